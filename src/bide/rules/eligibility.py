"""What holds a run whatever its job's features: its owner, the switches that people set, and the device."""

import shlex
from collections.abc import Iterator, Sequence

from bide.model.records import JobRecord, Lane, OwnerInfo, Reason
from bide.model.spec import JobSpec
from bide.model.states import Origin
from bide.model.units import SECOND, Millis, roughly
from bide.rules.conditions import Requirement, device_policy, unmet_conditions, unmet_requirements
from bide.rules.facts import Facts

MOST_STUCK = 16
"""Threads that will not stop give up their slots, until there are this many."""


def reasons(job: JobRecord, lane: Lane, facts: Facts, required: Sequence[Requirement]) -> list[Reason]:
    found = [*_owner(job, lane, facts), *_switches(job, lane, facts), *unmet_requirements(required, facts)]
    if not lane.origin.forced:
        found += unmet_conditions(job.spec, lane, facts, required)
        found += device_policy(job.spec, lane, facts)
    return found


def free_slots(spec: JobSpec, lane: Lane, facts: Facts) -> int:
    """How many more of the lane's attempts the owner has room for."""
    owner, queue = facts.owner, lane.queue(spec)
    assert owner is not None
    _, most, taken = _slots(spec, owner, facts)
    if (limit := owner.queues.get(queue)) is not None:
        return min(most - taken, limit - facts.busy[f"queue {queue}"])
    return most - taken


def _slots(spec: JobSpec, owner: OwnerInfo, facts: Facts) -> tuple[str, int, int]:
    """What the owner's slots for such a job are called, how many there are, and how many are taken."""
    functions = facts.busy["function"] + max(0, len(owner.stuck) - MOST_STUCK)
    if owner.command_concurrency is None:
        return "slots", owner.concurrency, functions + facts.busy["command"]
    if spec.slot_kind == "command":
        return "slots for commands", owner.command_concurrency, facts.busy["command"]
    return "slots", owner.concurrency, functions


def _owner(job: JobRecord, lane: Lane, facts: Facts) -> Iterator[Reason]:
    spec, owner = job.spec, facts.owner
    if problem := owner.unreadable.get(spec.name) if owner else spec.unreadable:
        release = "replacing or removing the job, or an owner with the code or release that defined it"
        yield Reason("definition_unreadable", f"its stored definition cannot be read: {problem}", release)
    if owner is None:
        yield from _no_owner(spec, facts.headless_lifespan)
        return
    yield from _handler(spec, lane, owner)
    if job.device not in (None, owner.device):
        message = f"it was added on {job.device}, and no owner is running there"
        yield Reason("other_device", message, f"an owner starting on {job.device}")
    if owner.lifespan is not None:
        yield from _time_limit(spec, owner.lifespan, owner.time_left or 0)
    if owner.stopping and owner.stuck:
        message = f"the owner, process {owner.pid}, has shut down, but a thread of run {owner.stuck[0]} will not stop"
        yield Reason("owner_stopping", message, "that thread or process ending, or the process running the app again")
    elif owner.stopping:
        yield Reason("owner_stopping", "the owner is shutting down", "the next owner", passing=True)
    if spec.slot_kind is not None:
        yield from _room(spec, lane.queue(spec), owner, facts)


def _no_owner(spec: JobSpec, headless_lifespan: Millis | None) -> Iterator[Reason]:
    if headless_lifespan is None:
        yield Reason("no_owner", "no owner is running, so nothing starts", "an owner starting", override="bide run")
        return
    message = "no owner is running: the system is to start one when a run is due, at a time of its choosing"
    yield Reason("no_owner", message, "the system starting one", override="bide run")
    yield from _time_limit(spec, headless_lifespan, headless_lifespan)


def _handler(spec: JobSpec, lane: Lane, owner: OwnerInfo) -> Iterator[Reason]:
    problem, again = owner.broken.get(spec.loaded_as), f"bide resume {shlex.quote(spec.name)}"
    if not isinstance(spec.handler, str):
        if problem is not None:
            release = "an owner that can start it"
            yield Reason("handler_missing", f"the owner cannot start it: {problem}", release, override=again)
        return
    versions = owner.handlers.get(spec.handler)
    if versions is None or problem is not None:
        message = f"its handler {spec.handler!r} is missing: {problem or 'the owner has no function of that name'}"
        release = "an owner that can load the handler"
        yield Reason("handler_missing", message, release, override=again if versions else None)
    elif lane.version not in versions:
        message = f"its payload has version {lane.version}, which the owner does not understand"
        yield Reason("payload_version", message, f"an owner whose job has migrate={{{lane.version}: ...}}")


def _room(spec: JobSpec, queue: str, owner: OwnerInfo, facts: Facts) -> Iterator[Reason]:
    if owner.queues and queue not in owner.queues:
        override = shlex.join(["bide", "run", "--queue", queue])
        yield Reason("queue_unserved", f"no owner serves its queue {queue!r}", "an owner that does", override=override)
        return
    name, most, taken = _slots(spec, owner, facts)
    if name == "slots" and len(owner.stuck) - MOST_STUCK >= most:
        message = f"{len(owner.stuck)} threads of the owner, process {owner.pid}, will not stop, and fill its slots"
        yield Reason("stuck_threads", message, "some of those threads ending, or a new owner")
    elif taken >= most:
        message, override = f"all {most} of the owner's {name} are taken", f"bide run --concurrency {2 * most}"
        yield Reason("no_slot", message, "an attempt ending", override=override, passing=True, limit=name)
    if (limit := owner.queues.get(queue)) is not None and facts.busy[f"queue {queue}"] >= limit:
        message = f"the owner runs {limit} of the queue {queue!r} at once, and has that many going"
        yield Reason("queue_full", message, "an attempt in the queue ending", passing=True, limit=f"queue {queue}")


def needs_resident(spec: JobSpec, lifespan: Millis) -> bool:
    """Whether it would keep every headless owner to the end, or even a fresh one might have to leave a run unknown."""
    return spec.daemon or _might_outlast(spec, lifespan - min(5 * SECOND, lifespan // 10))


def _might_outlast(spec: JobSpec, length: Millis) -> bool:
    return not spec.idempotent and spec.slot_kind is not None and spec.timeout + spec.stop_grace > length


def _time_limit(spec: JobSpec, lifespan: Millis, left: Millis) -> Iterator[Reason]:
    if spec.daemon:
        message = "it needs the resident form: it is a daemon"
        yield Reason("needs_resident", message, "a resident owner", override="bide service install --resident")
    elif needs_resident(spec, lifespan):
        message = (
            f"it needs the resident form: it is not idempotent, and with a timeout of {spec.timeout} "
            f"it might outlast the {roughly(lifespan)} that a headless run has"
        )
        release = "a resident owner, or a shorter timeout"
        yield Reason("needs_resident", message, release, override="bide service install --resident")
    elif _might_outlast(spec, left):
        message = "it might outlast what is left of this headless run"
        yield Reason("owner_ending", message, "the next owner", passing=True)


def _switches(job: JobRecord, lane: Lane, facts: Facts) -> Iterator[Reason]:
    if job.quarantined_at is not None:
        message = "the job is quarantined: three runs in a row kept killing their processes"
        override = f"bide resume {shlex.quote(job.spec.name)}"
        yield Reason("quarantined", message, "resuming the job", job.quarantined_at, override=override)
    if job.review_at is not None:
        message, override = (
            "it was imported or recovered, and awaits your review",
            f"bide approve {shlex.quote(job.spec.name)}",
        )
        yield Reason("needs_review", message, "approving it", job.review_at, override=override)
    if job.paused_at is not None and lane.origin < Origin.MANUAL:
        override = f"bide resume {shlex.quote(job.spec.name)}"
        yield Reason("paused", "the job is paused", "resuming the job", job.paused_at, override=override)
    if facts.settings.paused_at is not None and lane.origin < Origin.ALERT:
        since = facts.settings.paused_at
        yield Reason("automation_paused", "all jobs are paused", "resuming them", since, override="bide resume")
    queue = lane.queue(job.spec)
    if (paused_at := facts.settings.paused_queues.get(queue)) is not None and lane.origin < Origin.ALERT:
        override = shlex.join(["bide", "resume", "--queue", queue])
        yield Reason("queue_paused", f"the queue {queue!r} is paused", "resuming it", paused_at, override=override)
