"""What a handler is given."""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, ParamSpec, Protocol, TypeVar

import msgspec

from bide.execution.attempt_state import AttemptState
from bide.execution.middleware import Hooks
from bide.execution.runners.handlers import Target
from bide.execution.runners.tail import storable
from bide.execution.zoned_times import decode_plainly
from bide.model.errors import Cancelled, Conflict, InvalidInput
from bide.model.records import Alert, Cause
from bide.model.units import Duration, DurationLike
from bide.model.work import MAX_DEPTH, NewRun, Progress, Progressed

if TYPE_CHECKING:
    import asyncio

    from bide.execution.async_http import AsyncHttp
    from bide.execution.http import Http

P = ParamSpec("P")
_Cleanup = TypeVar("_Cleanup", bound=Callable[[], object])
_LONGEST_NOTE = 500


class Enqueueable(Protocol[P]):
    def child_run(self, *args: P.args, **kwargs: P.kwargs) -> NewRun: ...


class Home(Protocol):
    """The app, as a handler needs it."""

    @property
    def hooks(self) -> Hooks: ...

    def locate(self) -> Target: ...

    def way(self, job: str) -> tuple[bool, str | None]: ...

    def holds_write_lock(self) -> bool: ...


class Context:
    """One attempt's view of its run.

    `state`, `job_state` and child runs are stored together: by `commit`, or when the handler returns or defers.
    If it fails or is cut short, what it has not committed is dropped, so a retry starts from a consistent point.
    """

    def __init__(self, gathered: AttemptState, home: Home) -> None:
        self._gathered = gathered
        self._attempt = gathered.attempt
        self._link = gathered.link
        self._home = home
        self._began = gathered.link.awake()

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
        return self._gathered.is_last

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

        attempt, home, job = self._attempt, self._home, self.job  # Holding the context would make a cycle.
        return Http(RequestKeys(self.key, lambda: attempt.checkpoint), lambda: Way(*home.way(job)))

    @cached_property
    def http_async(self) -> "AsyncHttp":
        """The same as `http`, with methods to await."""
        from bide.execution.async_http import AsyncHttp

        return AsyncHttp(self.http)

    @property
    def metadata(self) -> Mapping[str, str]:
        """What middleware stored with the run when it was enqueued, such as a request's id."""
        metadata: dict[str, str] = msgspec.json.decode(self._attempt.metadata or "{}")
        return metadata

    @property
    def resources(self) -> Mapping[str, Any]:
        """What the app's lifespans have yielded in this process, such as pools and clients."""
        return self._link.lifespan.resources

    @property
    def results(self) -> dict[str, Any]:
        """In a workflow: the results of the steps that this one comes after. A compensation also sees its step's."""
        results: dict[str, Any] = decode_plainly(self._attempt.results or "{}")
        return results

    @property
    def state(self) -> dict[str, Any]:
        """The run's checkpoint: plain JSON values that its later attempts see."""
        if self._gathered.checkpoint is None:
            self._gathered.checkpoint = msgspec.json.decode(self._attempt.checkpoint or "{}")
        return self._gathered.checkpoint

    @property
    def job_state(self) -> dict[str, Any]:
        """Plain JSON values that the job's later runs see."""
        if self._gathered.job_state is None:
            if self._attempt.job_state is None:
                raise Conflict(f"job_state is for jobs that run one at a time: give {self.job} concurrency=1")
            self._gathered.job_state = msgspec.json.decode(self._attempt.job_state)
        return self._gathered.job_state

    @property
    def stopping(self) -> bool:
        """Whether the attempt has been told to stop. Once a handler has seen that, returning is not success."""
        self._gathered.saw_stop = stopping = self._link.stopping
        return stopping

    def check(self) -> None:
        """Raise Cancelled if the attempt has been told to stop."""
        if self.stopping:
            raise Cancelled

    def sleep(self, length: DurationLike) -> None:
        """Block, until the time is up or the attempt is told to stop. The simulator leaps over it."""
        self._link.sleep(Duration.parse(length, "the sleep"))
        self.check()

    async def sleep_async(self, length: DurationLike) -> None:
        """The same as `sleep`, without blocking the event loop."""
        await self._link.sleep_async(Duration.parse(length, "the sleep"))
        self.check()

    def progress(self, done: float | None = None, total: float | None = None, message: str | None = None) -> None:
        """Show how far the run has come. Call it as often as you like."""
        note = None if message is None else storable(str(message)[:_LONGEST_NOTE])
        progress = Progress(None if done is None else float(done), None if total is None else float(total), note)
        self._link.tell(Progressed(self._link.brief.slot, self.run_id, progress))

    def effect(self, reference: str) -> None:
        """Note on the receipt something that has happened outside the store, whatever becomes of the attempt."""
        self._gathered.add_effect(storable(str(reference)[:_LONGEST_NOTE]))

    def warn(self, message: str) -> None:
        """Raise an alert of the kind "warning" without failing. It is stored exactly once, with the checkpoint."""
        self._gathered.add_warning(storable(str(message)[:_LONGEST_NOTE]))

    def cleanup(self, action: _Cleanup) -> _Cleanup:
        """Call `action` when the handler ends, however it ends. The last one registered goes first."""
        self._gathered.cleanups = [*self._gathered.cleanups, action]
        return action

    def enqueue(self, job: Enqueueable[P], /, *args: P.args, **kwargs: P.kwargs) -> None:
        """Add a child run, of a job or of `job.options(...)`. It is stored exactly once, with the checkpoint."""
        run = self._child_run(job, *args, **kwargs)
        with self._home.hooks.enqueueing([run]):
            self._gathered.add_child(run)

    async def enqueue_async(self, job: Enqueueable[P], /, *args: P.args, **kwargs: P.kwargs) -> None:
        """The same as `enqueue`, which blocks only if the app has async middleware. This awaits that."""
        run = self._child_run(job, *args, **kwargs)
        async with self._home.hooks.enqueueing_async([run]):
            self._gathered.add_child(run)

    def _child_run(self, job: Enqueueable[P], /, *args: P.args, **kwargs: P.kwargs) -> NewRun:
        if self._attempt.depth >= MAX_DEPTH:
            raise InvalidInput(f"runs may be nested {MAX_DEPTH} deep: to carry on, raise bide.Continue or bide.Defer")
        return job.child_run(*args, **kwargs)

    def commit(self, batch: object = None) -> Any:
        """Store the checkpoint and child runs now, and block until they are on disk.

        A `batch` goes to the job's `on_commit` function in the same transaction, and its return value comes back.
        Raises Cancelled if the attempt no longer has the right to store anything.
        """
        if self._home.holds_write_lock():
            raise Conflict("ctx.commit needs the lock that your transaction has: call it when that has ended")
        commit = self._gathered.next_commit(batch)
        return self._gathered.committed(commit, self._link.commit(commit))

    async def commit_async(self, batch: object = None) -> Any:
        """The same as `commit`, without blocking the event loop. If cancelled, it first waits for the answer."""
        import asyncio

        async with self._committing:
            commit = self._gathered.next_commit(batch)
            answering, cancellation = self._link.commit_async(commit), None
            # Without the answer there is no telling whether the child runs are stored, or are still to be.
            while not answering.done():
                try:
                    await asyncio.wait([answering])
                except asyncio.CancelledError as error:
                    cancellation = error
            try:
                return self._gathered.committed(commit, answering.result())
            finally:
                if cancellation:
                    raise cancellation

    @cached_property
    def _committing(self) -> "asyncio.Lock":
        import asyncio

        return asyncio.Lock()
