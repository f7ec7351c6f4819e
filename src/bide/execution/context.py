"""What a handler is given."""

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any, ParamSpec, Protocol, TypeVar

import msgspec

from bide.execution.payloads import to_plain_json
from bide.execution.runners.handlers import Link, Target
from bide.execution.runners.tail import storable
from bide.model import errors
from bide.model.encoding import encode_other
from bide.model.errors import Cancelled, Conflict, InvalidInput
from bide.model.records import Alert, Cause
from bide.model.retry import Fail
from bide.model.units import Duration, DurationLike, format_size
from bide.model.work import (
    MAX_BATCH,
    MAX_CHILDREN,
    MAX_DEPTH,
    MAX_EFFECTS,
    Attempt,
    Changes,
    Commit,
    NewRun,
    Progress,
    Progressed,
)

if TYPE_CHECKING:
    from bide.execution.http import Http

P = ParamSpec("P")
_Cleanup = TypeVar("_Cleanup", bound=Callable[[], object])
_LONGEST_NOTE = 500


class Enqueueable(Protocol[P]):
    def _new_run(self, *args: P.args, **kwargs: P.kwargs) -> NewRun: ...


class Home(Protocol):
    """The app, as a handler needs it."""

    def locate(self) -> Target: ...

    def way(self, job: str) -> tuple[bool, str | None]: ...


class Context:
    """One attempt's view of its run.

    `state`, `job_state` and child runs are stored together: by `commit`, or when the handler returns or defers.
    If it fails or is cut short, what it has not committed is dropped, so a retry starts from a consistent point.
    """

    # Most handlers use none of these, so each attempt starts with the class's values.
    _state: dict[str, Any] | None = None
    _job_state: dict[str, Any] | None = None
    _children: tuple[()] | list[NewRun] = ()
    _effects: tuple[()] | list[str] = ()
    _cleanups: tuple[()] | list[Callable[[], object]] = ()
    _child_count = _child_bytes = _commits = 0
    _saw_stop = _over = False

    def __init__(self, attempt: Attempt, link: Link, home: Home) -> None:
        self._attempt = attempt
        self._link = link
        self._home = home
        self._began = link.awake()

    @property
    def key(self) -> str:
        """Random for each run, and the same in all of its attempts. Give it to whatever must act only once."""
        return self._attempt.key

    @property
    def run_id(self) -> int:
        return self._attempt.run

    @property
    def job(self) -> str:
        return self._link.brief.job

    @property
    def attempt(self) -> int:
        """1 in the run's first execution, 2 in its second, and so on."""
        return self._attempt.number

    @property
    def last_attempt(self) -> bool:
        """Whether a failure now is final."""
        return self._attempt.spent + 1 >= self._link.brief.max_attempts

    @property
    def isolated(self) -> bool:
        """Whether the attempt has a process to itself, so that a crash would take nothing else down."""
        return self._link.isolated

    @property
    def elapsed(self) -> float:
        """Seconds of awake time since this attempt began, as its timeout counts them."""
        return (self._link.awake() - self._began) / 1000

    @property
    def cause(self) -> Cause | None:
        """What the trigger had to say, if a trigger created this run."""
        return msgspec.json.decode(self._attempt.cause, type=Cause) if self._attempt.cause else None

    @property
    def alert(self) -> Alert:
        """The alert that an `OnAlert` job is running for."""
        if not (cause := self.cause) or cause.alert is None:
            raise Conflict(f"run {self.run_id} of {self.job} was not started by an alert")
        return cause.alert

    @cached_property
    def http(self) -> "Http":
        """Blocking HTTP, with an Idempotency-Key made from `key`. In anonymous mode it goes only by the route."""
        from bide.execution.http import Http, RequestKeys, Way

        attempt, home, job = self._attempt, self._home, self.job  # not the context, which would make a cycle
        return Http(RequestKeys(self.key, lambda: attempt.checkpoint), lambda: Way(*home.way(job)))

    @property
    def results(self) -> dict[str, Any]:
        """In a workflow: the results of the steps that this one comes after. A compensation also sees its step's."""
        results: dict[str, Any] = msgspec.json.decode(self._attempt.results or "{}")
        return results

    @property
    def state(self) -> dict[str, Any]:
        """The run's checkpoint: plain JSON values that its later attempts see."""
        if self._state is None:
            self._state = msgspec.json.decode(self._attempt.checkpoint or "{}")
        return self._state

    @property
    def job_state(self) -> dict[str, Any]:
        """Plain JSON values that the job's later runs see."""
        if self._job_state is None:
            if self._attempt.job_state is None:
                raise Conflict(f"job_state is for jobs that run one at a time: give {self.job} concurrency=1")
            self._job_state = msgspec.json.decode(self._attempt.job_state)
        return self._job_state

    @property
    def stopping(self) -> bool:
        """Whether the attempt has been told to stop. Once a handler has seen that, returning is not success."""
        self._saw_stop = stopping = self._link.stopping
        return stopping

    def check(self) -> None:
        """Raise Cancelled if the attempt has been told to stop."""
        if self.stopping:
            raise Cancelled

    def sleep(self, length: DurationLike) -> None:
        """Block, until the time is up or the attempt is told to stop. The simulator leaps over it."""
        self._link.sleep(Duration.parse(length, "the sleep"))
        self.check()

    def progress(self, done: float | None = None, total: float | None = None, message: str | None = None) -> None:
        """Show how far the run has come. Call it as often as you like."""
        note = None if message is None else storable(str(message)[:_LONGEST_NOTE])
        progress = Progress(None if done is None else float(done), None if total is None else float(total), note)
        self._link.tell(Progressed(self._link.brief.slot, self.run_id, progress))

    def effect(self, reference: str) -> None:
        """Note on the receipt something that has happened outside the store, whatever becomes of the attempt."""
        self._effects = [*self._effects[1 - MAX_EFFECTS :], storable(str(reference)[:_LONGEST_NOTE])]

    def cleanup(self, action: _Cleanup) -> _Cleanup:
        """Call `action` when the handler ends, however it ends. The last one registered goes first."""
        self._cleanups = [*self._cleanups, action]
        return action

    def enqueue(self, job: Enqueueable[P], /, *args: P.args, **kwargs: P.kwargs) -> None:
        """Add a child run, of a job or of `job.options(...)`. It is stored exactly once, with the checkpoint."""
        if self._attempt.depth >= MAX_DEPTH:
            raise InvalidInput(f"runs may be nested {MAX_DEPTH} deep: to carry on, raise bide.Continue or bide.Defer")
        run = job._new_run(*args, **kwargs)
        if self._child_count >= MAX_CHILDREN or self._child_bytes + len(run.payload.encode()) > MAX_BATCH:
            raise InvalidInput(
                f"one commit may hold {MAX_CHILDREN:,} child runs and {format_size(MAX_BATCH)} of their arguments: "
                "call ctx.commit() on the way"
            )
        self._children = self._children or []
        self._children.append(run)
        self._child_count += 1
        self._child_bytes += len(run.payload.encode())

    def commit(self, batch: object = None) -> Any:
        """Store the checkpoint and child runs now, and block until they are on disk.

        A `batch` goes to the job's `on_commit` function in the same transaction, and its return value comes back.
        Raises Cancelled if the attempt no longer has the right to store anything.
        """
        if self._over:
            raise Conflict("this attempt's handler has returned, so it can commit no more")
        try:
            packed = None if batch is None else msgspec.msgpack.encode(batch, enc_hook=encode_other)
        except (TypeError, ValueError, OverflowError) as error:
            raise InvalidInput(f"the batch cannot be encoded: {error}") from None
        if packed and len(packed) > MAX_BATCH:
            raise InvalidInput(f"a batch of {format_size(len(packed))} is over {format_size(MAX_BATCH)}: split it")
        changes = self._changes() or Changes()
        answer = self._link.commit(
            Commit(self._link.brief.slot, self.run_id, self._commits + 1, changes, packed, list(self._effects))
        )
        if answer.error:
            raise getattr(errors, answer.error, Fail)(answer.message)
        self._commits += 1
        self._children = self._effects = ()
        self._child_count = self._child_bytes = 0
        self._attempt.checkpoint = changes.checkpoint or self._attempt.checkpoint
        self._attempt.job_state = changes.job_state or self._attempt.job_state
        return None if answer.result is None else msgspec.msgpack.decode(answer.result)

    def _changes(self) -> Changes | None:
        if self._state is None and self._job_state is None and not self._children:
            return None
        return Changes(
            _if_changed(self._state, self._attempt.checkpoint, "ctx.state"),
            _if_changed(self._job_state, self._attempt.job_state, "ctx.job_state"),
            list(self._children),
        )


def _if_changed(state: dict[str, Any] | None, stored: str | None, what: str) -> str | None:
    text = None if state is None else to_plain_json(state, what)
    return None if text == (stored or "{}") else text
