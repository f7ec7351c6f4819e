"""Making the runs of one step, or of its compensation."""

from collections.abc import Sequence

import msgspec

from bide.engine.work import Work
from bide.model.errors import InvalidInput
from bide.model.graphs import Call, Step
from bide.model.states import ACTIVE, Origin
from bide.model.units import format_size
from bide.model.work import MAX_PAYLOAD, NewRun
from bide.store import flows, jobs, pending
from bide.store.base import as_json
from bide.store.flows import Flow, Item
from bide.store.pending import RunRef

_decode_list = msgspec.json.Decoder(list[msgspec.Raw]).decode
_decode_arguments = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


def values_of(work: Work, flow: Flow, step: Step) -> Sequence[str | None]:
    if not step.each:
        return [None]
    source = step.over or step.over_argument
    listed = (
        flows.result(work.db, flow.id, step.over)
        if step.over
        else _decode_arguments(flows.arguments(work.db, flow.id)).get(source or "")
    )
    try:
        values = _decode_list(listed or "null")
    except msgspec.ValidationError:
        raise InvalidInput(f"it fans out over {source!r}, which is not a list") from None
    if len(values) > step.max_items:
        raise InvalidInput(f"it would fan out over {len(values):,} items, past its max_items of {step.max_items:,}")
    return [bytes(value).decode() for value in values]


def enqueue(
    work: Work, flow: Flow, parent: RunRef, step: Step, call: Call, items: list[Item], state: str, waits: bool
) -> None:
    from hashlib import blake2b  # It loads OpenSSL, which an app with no workflows should not pay for.

    db, arguments = work.db, _decode_arguments(flows.arguments(work.db, flow.id))
    job = work.catalog.named.get(call.job) or jobs.named_or_renamed(db, call.job)
    given = {name: value for name, value in arguments.items() if call.takes is None or name in call.takes}
    if step.over_argument and call.takes is None:
        given.pop(step.over_argument, None)
    # A person who starts a workflow by hand is waiting for its steps too.
    origin = min(parent.origin, Origin.FORCED) if parent.origin >= Origin.MANUAL else Origin.ENQUEUE
    fresh, reopened = list[tuple[Item, NewRun]](), list[Item]()
    for item in items:
        earlier = pending.find(db, item.run) if item.state in ("failed", "compensation_failed") else None
        if earlier and earlier.attempts and earlier.payload is not None and earlier.state not in ACTIVE:
            pending.reopen(db, earlier.id, work.now)  # It keeps its checkpoint.
            reopened.append(item._replace(state=state))
            continue
        if step.each and item.value and (call.takes is None or step.each in call.takes):
            given[step.each] = msgspec.Raw(item.value.encode())
        key = blake2b(f"{parent.key} {state} {item.number} {step.name}".encode(), digest_size=16).hexdigest()
        run = NewRun(call.job, as_json(given), call.version, origin=origin, key=key, parent=flow.id)
        run.step, run.item = step.name, item.number
        run.metadata = parent.metadata
        if len(run.payload.encode()) > MAX_PAYLOAD:
            raise InvalidInput(f"its arguments are over the limit of {format_size(MAX_PAYLOAD)}")
        if state == "running":
            run.delay, run.held = step.delay and int(step.delay), waits
            run.start_by = work.now + step.within if waits else None
        fresh.append((item, run))
    # A compensation must not be refused because the queue is full.
    ids = work.admitter.admit(db, job.spec, [run for _, run in fresh], work.now, state == "running")[0] if fresh else []
    added = [item._replace(run=id, state=state) for (item, _), id in zip(fresh, ids, strict=True)]
    flows.put_items(db, flow.id, reopened + added)
