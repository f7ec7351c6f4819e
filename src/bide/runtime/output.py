"""Reading an attempt's output: from its files where they are kept, and otherwise from its receipt."""

import os

from bide.execution.runners.tail import CUT
from bide.model.errors import NotFound
from bide.model.output import Output, cleaned, finished_part
from bide.model.states import ACTIVE
from bide.model.views import Receipt
from bide.runtime.client import Runtime
from bide.store import history
from bide.system import log_files


def private_folder(runtime: Runtime, purpose: str) -> str:
    """A folder on this machine that belongs to the store. It lies beside the service's."""
    parent, name = os.path.split(runtime.service_folder)
    return os.path.join(parent, name.replace("service", purpose, 1))


def read(runtime: Runtime, run: int, attempt: int | None, start: int, limit: int) -> Output:
    with runtime.read() as db:  # Before the files, so that those of an attempt that has ended are whole.
        info, receipts = history.run(db, run), history.receipts(db, run)
    if attempt is None and not receipts:
        return Output("", 0, info.state not in ACTIVE)
    receipt = next((each for each in reversed(receipts) if attempt in (None, each.attempt)), None)
    if receipt is None:
        raise NotFound(f"run {run} has no attempt {attempt}: `bide logs --run {run}` lists those that it has")
    folder = log_files.attempt_folder(private_folder(runtime, "logs"), run, receipt.attempt, info.key)
    if log_files.offsets(folder):
        return _from_files(folder, receipt, start, limit)
    return _from_receipt(receipt, start)


def _from_files(folder: str, receipt: Receipt, start: int, limit: int) -> Output:
    stretches, position, taken = [bytearray()], start, 0
    lost_its_end = False
    for offset, content in log_files.read(folder, start, limit):
        if lost_its_end := offset > position:
            stretches += (bytearray(f"\n[{offset - position:,} bytes are left out]\n".encode()), bytearray())
        stretches[-1] += content
        position, taken = offset + len(content), taken + len(content)
        lost_its_end &= not content
    complete = receipt.ending is not None and taken < limit
    if not complete:
        whole = finished_part(bytes(stretches[-1]))
        position -= len(stretches[-1]) - len(whole)
        del stretches[-1][len(whole) :]
    text = "".join(cleaned(stretch.decode(errors="replace")) for stretch in stretches)
    if complete and lost_its_end and receipt.output:
        text += (
            f"[the log could not be written; the output ended with this]\n{cleaned(receipt.output.removeprefix(CUT))}"
        )
    return Output(text, position, complete)


def _from_receipt(receipt: Receipt, start: int) -> Output:
    text, complete = receipt.output or "", receipt.ending is not None
    content = text.encode()
    if text.startswith(CUT):  # Offsets mean nothing in a tail that moves, so a follower gets it once more at the end.
        return Output(cleaned(text) if complete or not start else "", max(start, len(content)), complete)
    rest = content[start:] if complete else finished_part(content[start:])
    return Output(cleaned(rest.decode(errors="replace")), start + len(rest), complete)
