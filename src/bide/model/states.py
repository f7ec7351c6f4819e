"""The life of a run: its states and the legal moves between them, and how runs are ranked."""

from enum import IntEnum, StrEnum

from bide.model.units import one_of


class State(StrEnum):
    WAITING = "waiting"
    READY = "ready"
    RUNNING = "running"
    RETRY_SCHEDULED = "retry_scheduled"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"
    EXPIRED = "expired"
    UNKNOWN = "unknown"


PENDING = (State.WAITING, State.READY, State.RETRY_SCHEDULED)
ACTIVE = (*PENDING, State.RUNNING)
ENDED = (State.SUCCEEDED, State.FAILED, State.CANCELLED, State.EXPIRED)
INACTIVE = (*ENDED, State.UNKNOWN)

_NEVER_RAN = (State.CANCELLED, State.EXPIRED, State.FAILED)
TRANSITIONS: dict[State, frozenset[State]] = {
    State.WAITING: frozenset({State.READY, *_NEVER_RAN}),
    State.READY: frozenset({State.RUNNING, State.WAITING, *_NEVER_RAN}),
    State.RETRY_SCHEDULED: frozenset({State.READY, *_NEVER_RAN}),
    State.RUNNING: frozenset(set(State) - {State.RUNNING}),
    State.SUCCEEDED: frozenset(),
    State.FAILED: frozenset({State.READY, State.SUCCEEDED}),
    State.CANCELLED: frozenset({State.READY}),
    State.EXPIRED: frozenset({State.READY}),
    State.UNKNOWN: frozenset({State.READY, State.RETRY_SCHEDULED, State.SUCCEEDED, State.FAILED, State.CANCELLED}),
}


def sources_of(state: State) -> tuple[State, ...]:
    """The states from which a run may move to `state`."""
    return tuple(source for source, targets in TRANSITIONS.items() if state in targets)


class Origin(IntEnum):
    """What created a run. It decides which pauses and policies hold the run."""

    ENQUEUE = 0
    TRIGGER = 1
    ALERT = 2
    MANUAL = 3
    FORCED = 4
    FORCED_ENQUEUE = 5  # It was enqueued, and a person has since told it not to wait for its conditions.

    @property
    def serves_triggers(self) -> bool:
        return self in (Origin.TRIGGER, Origin.MANUAL, Origin.FORCED)

    @property
    def enqueued(self) -> bool:
        return self in (Origin.ENQUEUE, Origin.FORCED_ENQUEUE)

    @property
    def forced(self) -> bool:
        return self >= Origin.FORCED

    @property
    def word(self) -> str:
        return "forced" if self.forced else self.name.lower()


class Priority(IntEnum):
    """A free slot goes to the lowest number. Background and maintenance work is optional."""

    SECURITY = 0
    CORE = 1
    INTERACTIVE = 2
    NORMAL = 3
    BACKGROUND = 4
    MAINTENANCE = 5

    @classmethod
    def parse(cls, given: str) -> "Priority":
        return cls[one_of(given, "priority", [member.name.lower() for member in cls]).upper()]


class Ending(StrEnum):
    """How an attempt ended, as its receipt says."""

    SUCCEEDED = "succeeded"
    FAILED = "failed"
    DEFERRED = "deferred"  # The handler asked to be run again, later or at once.
    CANCELLED = "cancelled"
    TIMED_OUT = "timed_out"
    OVER_BUDGET = "over_budget"
    MISSED_DEADLINE = "missed_deadline"
    STOPPED = "stopped"  # A shutdown or a lost condition stopped it.
    DIED = "died"  # Its process was killed or crashed.
    INTERRUPTED = "interrupted"  # Its owner was killed or crashed.
    # The handler was never called, so these two leave no receipt.
    RELEASED = "released"
    UNAVAILABLE = "unavailable"
