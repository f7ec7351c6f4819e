"""What becomes of a run that is offered to the store."""

from enum import StrEnum
from typing import NamedTuple

from bide.model.errors import InvalidInput, QueueFull
from bide.model.spec import JobSpec
from bide.model.units import Millis
from bide.model.work import NewRun


class Admission(StrEnum):
    """The fourth decision, to reject, is the error QueueFull."""

    ADMIT = "admit"
    DELAY = "delay"
    COALESCE = "coalesce"


class Timing(NamedTuple):
    due_at: Millis | None  # None: at once
    deadline: Millis | None  # The first attempt must start by then.
    expires_at: Millis | None  # No attempt may start after this.


AT_ONCE = Timing(None, None, None)


def timing(spec: JobSpec, run: NewRun, now: Millis) -> Timing:
    start = max(now, now + (run.delay or 0) if run.at is None else run.at)
    lifetime = spec.expires if run.expires is None else run.expires
    if start == now and lifetime is None and run.start_by is None and run.finish_by is None:
        return AT_ONCE
    expires_at = earliest(None if lifetime is None else start + lifetime, run.finish_by)
    deadline = earliest(expires_at, run.start_by)
    if start > now and deadline is not None and deadline <= start:
        raise InvalidInput(f"this run of {spec.name!r} would pass its deadline before it is due: move one of the two")
    return Timing(start if start > now else None, deadline, expires_at)


def room(pending: int, offered: int, limit: int, whose: str, counted: str = "pending or awaiting a person") -> int:
    """How many more runs fit, if those offered do."""
    if pending + offered > limit:
        raise QueueFull(
            f"{whose} has {pending:,} runs {counted}, and {offered:,} more would pass its limit "
            f"of {limit:,}: let some run, cancel or resolve some, or raise max_pending"
        )
    return limit - pending


def earliest(*instants: Millis | None) -> Millis | None:
    first = None
    for instant in instants:
        if instant is not None and (first is None or instant < first):
            first = instant
    return first
