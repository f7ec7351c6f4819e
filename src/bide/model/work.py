"""What passes between the engine and whatever executes an attempt."""

from collections.abc import Callable
from typing import Protocol

import msgspec

from bide.model import errors
from bide.model.errors import ErrorClass
from bide.model.grants import Use
from bide.model.retry import Defer, Fail, Retry
from bide.model.spec import JobSpec
from bide.model.states import Ending, Origin, Priority
from bide.model.units import Duration, Millis

MAX_PAYLOAD = 256 * 1024
MAX_BATCH = 16 * 1024 * 1024
MAX_CHILDREN = 10_000
MAX_DEPTH = 100
MAX_EFFECTS = 100
OUTPUT_TAIL = 64 * 1024
RESULT_NOT_KEPT = "its result was not kept"
MISFIT = "its stored arguments do not fit the function"
LONGEST_MISFIT_WAIT: Millis = 512_000
RESERVATION: Millis = 10
"""How long after a slot is filled a claim in it may still start."""


class NewRun(msgspec.Struct, gc=False):
    """A run to be admitted. Lengths of time count from the moment it is stored."""

    job: str
    payload: str
    version: int
    priority: Priority | None = None
    origin: Origin = Origin.ENQUEUE
    delay: Millis | None = None
    at: Millis | None = None
    unique: str | None = None
    replace: bool = False
    expires: Millis | None = None
    start_by: Millis | None = None
    finish_by: Millis | None = None
    key: str | None = None
    checkpoint: str | None = None
    cause: str | None = None
    parent: int | None = None
    depth: int = 0
    step: str | None = None
    item: int | None = None
    held: bool = False  # It waits until an event comes.
    queue: str = ""  # Empty for the queue that its job names.
    part: str | None = None  # Its partition, which is worked out when it is admitted.
    metadata: str | None = None  # The JSON of what middleware sends along with it.
    tags: tuple[str, ...] = ()  # Those that its enqueue gave.
    precedence: int = 0  # Among its job's runs of one priority, the highest goes first.


NOT_BEGUN = -1
"""The count of commits of a claim that has yet to pass its checks. A commit numbered 0 lets its handler begin."""


class Attempt(msgspec.Struct, array_like=True, gc=False):
    """A claimed run. `number` grows with each execution, so it is also the fencing token."""

    run: int
    number: int
    spent: int
    key: str
    payload: str
    checkpoint: str | None
    cause: str | None
    parent: int | None
    depth: int
    commits: int
    interruptions: int
    expires_at: Millis | None
    finish_by: Millis | None
    step: str | None
    item: int | None
    unique: str | None
    ready_at: Millis = 0  # When it fell due.
    part: str | None = None
    metadata: str | None = None
    job_state: str | None = None
    results: str | None = None  # In a workflow, these are the results of the steps before it.
    epoch: int = 0  # This is the epoch of its extension's grant.


class Changes(msgspec.Struct, omit_defaults=True):
    """What an attempt wants stored. None leaves a value as it is."""

    checkpoint: str | None = None
    job_state: str | None = None
    children: list[NewRun] = []
    storage: dict[str, str | None] = {}
    delivered: int | None = None  # The attempt has dealt with its job's events up to this position.
    warnings: list[str] = []


class Outcome(msgspec.Struct, array_like=True, omit_defaults=True, gc=False):
    """How an attempt ended. A runner reports STOPPED for any stop; the engine knows why it asked."""

    run: int
    ending: Ending
    started_at: Millis = 0
    finished_at: Millis = 0
    result: str | None = None
    output: str | None = None
    error: str | None = None
    error_class: ErrorClass | None = None
    delay: Millis | None = None
    changes: Changes | None = None
    effects: list[str] | None = None
    used: Use | None = None
    refused_by: str | None = None  # The check that said no, so that the claim goes back.
    retry_delay: Millis | None = None  # The job chose it for this failure, in place of its retry policy's.
    logged: bool = False  # The host's log has been told of this failure, where it happened.
    error_type: str | None = None  # The name of the exception's class, if the handler raised one of its own.


class Progress(msgspec.Struct, frozen=True, omit_defaults=True):
    """How far a run has come, in units of the handler's choosing."""

    done: float | None = None
    total: float | None = None
    message: str | None = None


class Batch(msgspec.Struct):
    """The work of one slot: one attempt, then perhaps some reservations, all of one job and version."""

    slot: int
    spec: JobSpec
    version: int
    alone: bool
    attempts: list[Attempt]
    forced: bool = False


class Ended(msgspec.Struct, array_like=True, gc=False):
    """Some of a batch's outcomes. After the `last`, its slot is free."""

    slot: int
    outcomes: list[Outcome]
    last: bool


class Cleaning(msgspec.Struct):
    """The handler is done and its cleanups have begun. If they overrun, this outcome stands. It ends the batch."""

    slot: int
    outcome: Outcome


class Progressed(msgspec.Struct):
    slot: int
    run: int
    progress: Progress | None = None
    output: str | None = None


class Commit(msgspec.Struct):
    """A checkpoint in mid-attempt, with a batch for the job's `on_commit` function. `number` makes it apply once."""

    slot: int
    run: int
    number: int
    changes: Changes
    batch: bytes | None
    effects: list[str]

    @classmethod
    def of_beginning(cls, batch: Batch) -> "Commit":
        """Once this is stored, a crash counts as one in mid-attempt."""
        return cls(batch.slot, batch.attempts[0].run, NOT_BEGUN + 1, Changes(), None, [])


class Committed(msgspec.Struct):
    """The answer to a Commit. `error` names one of Bide's exception types."""

    result: bytes | None = None
    error: str | None = None
    message: str = ""
    error_class: ErrorClass | None = None
    delay: Millis | None = None

    @classmethod
    def refusal(cls, error: BaseException) -> "Committed":
        if isinstance(error, Defer):
            return cls(error=Defer.__name__, delay=int(error.delay))
        if isinstance(error, Fail):
            after = None if error.after is None else int(error.after)
            kind = Retry if isinstance(error, Retry) else Fail
            return cls(error=kind.__name__, message=str(error), error_class=error.error_class, delay=after)
        if isinstance(error, errors.BideError):
            return cls(error=type(error).__name__, message=str(error))
        return cls(error=errors.StoreError.__name__, message=f"on_commit raised {type(error).__name__}: {error}")

    def exception(self) -> BaseException | None:
        """What the commit is to raise in the handler."""
        delay = None if self.delay is None else Duration(self.delay)
        if self.error == Defer.__name__:
            return Defer(delay or Duration(0))
        if self.error == Retry.__name__:
            return Retry(self.message, after=delay)
        if self.error == Fail.__name__:
            return Fail(self.message, self.error_class or ErrorClass.PERMANENT)
        return None if self.error is None else getattr(errors, self.error, Fail)(self.message)


class CommitRequest(msgspec.Struct):
    commit: Commit
    answer: Callable[[Committed], None]


Report = Ended | Cleaning | Progressed | CommitRequest
Reporter = Callable[[Report], None]


class Execution(Protocol):
    """A batch on its way through a runner. No method blocks."""

    @property
    def began_at(self) -> Millis | None:
        """From when, in awake time, its timeout counts. None while a worker is starting."""

    def recall(self) -> None:
        """Start no more of the batch, and report what has not started as released."""

    def stop(self) -> None:
        """Ask the attempt to stop."""

    def kill(self) -> bool:
        """End the attempt by force. False if that cannot be done, as with a thread."""


class Runner(Protocol):
    def start(self, batch: Batch, report: Reporter) -> Execution: ...

    def close(self) -> None:
        """End idle threads and processes, and wait for killed ones to be gone."""
