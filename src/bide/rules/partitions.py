"""Which partition a run belongs to, and whether its partition lets it start."""

from collections.abc import Iterator
from typing import NamedTuple

import msgspec

from bide.model.limits import Partition
from bide.model.records import Reason
from bide.model.spec import JobSpec
from bide.model.states import State
from bide.model.units import Millis

_LONGEST_VALUE = 200
_arguments = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


class Standing(NamedTuple):
    """What a partition has in hand. `first` is its oldest open run, and is known only where the order counts."""

    running: int = 0
    rate_full_until: Millis | None = None
    first: int | None = None
    first_state: State | None = None
    first_due_at: Millis | None = None


def key(job: int, spec: JobSpec, payload: str) -> str:
    """The partition's name, which is the job's id unless it is shared, and the argument's value as text."""
    assert spec.partition is not None
    given = _arguments(payload or "{}").get(spec.partition.argument)
    value = msgspec.json.decode((spec.partition_default or "null") if given is None else given)
    text = value if isinstance(value, str) else msgspec.json.encode(value, order="sorted").decode()
    if len(text) > _LONGEST_VALUE or not text.isprintable():
        import hashlib

        text = f"sha256:{hashlib.sha256(text.encode()).hexdigest()}"
    return f"{spec.partition.name or f'#{job}'}={text}"


def value_of(key: str) -> str:
    return key.partition("=")[2]


def holds(partition: Partition, run: int, standing: Standing) -> Iterator[Reason]:
    """Why the run may not start. The value is left unsaid, since it is an argument and reasons reach logs."""
    if standing.first not in (None, run):
        yield _behind(run, standing)
    elif partition.concurrency is not None and standing.running >= partition.concurrency:
        message = f"the partition of run {run} has {standing.running} running, which is its limit"
        yield Reason("partition_full", message, "an attempt in that partition ending", passing=True)
    if partition.rate and standing.rate_full_until is not None:
        message = f"the partition of run {run} has reached its rate of {partition.rate.count} in {partition.rate.per}"
        yield Reason("partition_rate", message, "time passing", until=standing.rate_full_until, passing=True)


def _behind(run: int, standing: Standing) -> Reason:
    first, state = standing.first, standing.first_state
    message = f"run {run} comes after run {first} in its partition"
    if state in (State.FAILED, State.UNKNOWN):
        fate = "has failed" if state is State.FAILED else "may or may not have had its effect"
        release, override = f"resolving run {first}", f"bide resolve {first} --as retry"
        return Reason("partition_held", f"{message}, which {fate}", release, override=override)
    if state is State.WAITING and standing.first_due_at is None:
        return Reason("partition_order", f"{message}, which waits for an event", "that run ending")
    words = "waits to be retried" if state is State.RETRY_SCHEDULED else f"is {state}"
    until, behind = standing.first_due_at, first if state is State.READY else None
    return Reason(
        "partition_order", f"{message}, which {words}", "that run ending", until=until, passing=True, behind=behind
    )
