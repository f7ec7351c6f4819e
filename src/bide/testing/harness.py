"""Testing an app's use of its jobs: what it enqueues, and what the handlers then do."""

import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import partial
from typing import Any, NamedTuple, ParamSpec, TypeVar

from bide.api.app import App
from bide.api.job import Job
from bide.api.run import Run
from bide.execution.context import Context
from bide.execution.payloads import signature_of
from bide.model.errors import Conflict, InvalidInput
from bide.model.retry import Defer
from bide.model.states import PENDING
from bide.model.units import did_you_mean
from bide.model.views import RunInfo
from bide.model.work import NewRun
from bide.rules.admission import Admission
from bide.runtime.client import Admitted
from bide.store import history, meta, pending
from bide.store.callers import Caller, caller_of, caller_of_async, is_async
from bide.store.meta import CANCEL
from bide.system.relay import Wait, relay
from bide.testing.inline import InlineTurn
from bide.testing.lockstep import Turn
from bide.testing.simulator import Simulator
from bide.testing.transactions import Marks

P = ParamSpec("P")
R = TypeVar("R")


class Enqueued(NamedTuple):
    """A pending run. `arguments` has those that were given, by name."""

    job: str
    arguments: dict[str, Any]
    run: Run[Any]
    info: RunInfo


class Harness(Simulator):
    """Gives an app a fresh store. Nothing runs until the test says so, and then it runs in the test's own thread.

    `connection` is the connection or session whose transaction the test runs in; a Django app knows its own.
    A run or an event from a transaction or savepoint which has been rolled back then does not count.
    """

    def __init__(self, app: App, *, connection: object = None) -> None:
        super().__init__(app, start=datetime.now(UTC))
        self._connection, self._marks, self._event_marks = connection, Marks(), Marks()
        self._raised: dict[int, Exception] = {}
        self._wait: Wait | None = None
        self._looked_at = time.monotonic()
        self._down = True
        runtime = self._runtime
        self._limits, runtime.limits = runtime.limits, runtime.limits._replace(concurrency=1)
        runtime.instead_of_joining = self._store_and_mark
        runtime.mark_request = self._mark_event
        self._note_errors = contextmanager(self._noting_errors)
        runtime.hooks.around_attempt.insert(0, self._note_errors)

    def close(self) -> None:
        self._runtime.limits, self._runtime.mark_request = self._limits, None
        if self._note_errors in self._runtime.hooks.around_attempt:
            self._runtime.hooks.around_attempt.remove(self._note_errors)
        super().close()

    def enqueued(self, job: Job[..., Any] | None = None) -> list[Enqueued]:
        """The pending runs, of one job or of all, oldest first."""
        rolled_back = self._rolled_back(self._marks)
        with self._runtime.store.read() as db:
            infos = history.newest(db, None, PENDING, self._limits.max_pending)
        runs = [
            (Run[Any](self.app.internals, info.id), info)
            for info in reversed(infos)
            if info.id not in rolled_back and (job is None or info.job == job.name)
        ]
        return [Enqueued(info.job, run.arguments() or {}, run, info) for run, info in runs]

    def assert_enqueued(self, job: Job[..., Any], /, **arguments: Any) -> Enqueued:
        """Fail unless a pending run of the job has these arguments, among others. Returns the first that has."""
        __tracebackhide__ = True
        for each in self._matching(job, arguments):
            return each
        raise AssertionError(f"no run of {job.name} is enqueued with {arguments}. {_listing(self.enqueued())}")

    def assert_not_enqueued(self, job: Job[..., Any], /, **arguments: Any) -> None:
        """Fail if a pending run of the job has these arguments, among others."""
        __tracebackhide__ = True
        if found := self._matching(job, arguments):
            raise AssertionError(f"no such run of {job.name} should be enqueued. {_listing(found)}")

    def call(self, job: Job[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R:
        """Make one attempt of a new run, and of no other. Return or raise what its handler does."""
        run = job.enqueue(*args, **kwargs)
        (info,) = self.app.finish([run], wait_for_retries=False)
        if error := self._raised.pop(run.id, None):
            raise error
        if info.state in PENDING:
            reasons = "; ".join(reason.message for reason in self.app.why(job.name).reasons)
            raise Conflict(f"{job.name} is held: {reasons}")
        return run.result()

    def drain(self, *, check: bool = True) -> None:
        """Run all that is due, and what that enqueues. With `check`, then raise the first error of any handler."""
        self._raised.clear()
        self.app.drain()
        for error in self._raised.values() if check else ():
            if not isinstance(error, Defer):
                raise error

    async def enqueued_async(self, job: Job[..., Any] | None = None) -> list[Enqueued]:
        """`enqueued`, in an async test."""
        return await self._in_thread(partial(self.enqueued, job))

    async def assert_enqueued_async(self, job: Job[..., Any], /, **arguments: Any) -> Enqueued:
        """`assert_enqueued`, in an async test."""
        return await self._in_thread(partial(self.assert_enqueued, job, **arguments))

    async def assert_not_enqueued_async(self, job: Job[..., Any], /, **arguments: Any) -> None:
        """`assert_not_enqueued`, in an async test."""
        await self._in_thread(partial(self.assert_not_enqueued, job, **arguments))

    async def call_async(self, job: Job[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R:
        """`call`, in an async test, on whose loop an async handler then runs."""
        return await self._in_thread(lambda: self.call(job, *args, **kwargs))

    async def drain_async(self, *, check: bool = True) -> None:
        """`drain`, in an async test, on whose loop async handlers then run."""
        await self._in_thread(partial(self.drain, check=check))

    def run(self) -> None:
        if self._engine is not None:
            self.undo_rolled_back()
            # The app takes its times from the real clock, so a run for "now" must be due.
            passed = round((time.monotonic() - self._looked_at) * 1000) + 1
            self._clock.now += passed
            self._clock.waked += passed
            self._looked_at = time.monotonic()
        super().run()

    def block_on(self, call: Callable[[], Awaitable[None]]) -> None:
        import asyncio

        async def in_own_task() -> None:
            await asyncio.ensure_future(call())  # An attempt that is stopped has its task cancelled.

        if self._wait:
            self._wait(in_own_task)
        elif self._runtime.database:
            self._runtime.database.block_on(in_own_task)
        else:
            asyncio.run(in_own_task())

    def run_until(self, reached: Callable[[], bool]) -> None:
        self._settle()
        while not reached():
            if not self._leap(None):
                raise Conflict("the handler waits for something that will never happen")

    def undo_rolled_back(self) -> None:
        runs, events = self._rolled_back(self._marks), self._rolled_back(self._event_marks)
        self._marks.clear()
        self._event_marks.clear()
        with self._runtime.store.write() as db:
            for event in events:
                meta.remove_request(db, event)
            for run in runs:
                meta.add_request(db, CANCEL, run)

    def _new_turn(self, *arguments: Any) -> Turn:
        turn = InlineTurn(*arguments)
        turn.stage = self
        return turn

    async def _in_thread(self, function: Callable[[], R]) -> R:
        if self._runtime.database and (offloaded := self._runtime.database.offload(function)):
            return await offloaded

        def work(wait: Wait) -> R:
            outer, self._wait = self._wait, wait
            try:
                return function()
            finally:
                self._wait = outer

        return await relay(work)

    def _noting_errors(self, ctx: Context) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._raised[ctx.run_id] = error
            raise

    def _matching(self, job: Job[..., Any], wanted: dict[str, Any]) -> list[Enqueued]:
        defaults = {}
        if job.handler:
            parameters = signature_of(job.handler.function).parameters
            defaults = {name: parameters[name].default for name in job.handler.signature.names}
            for name in wanted.keys() - defaults.keys():
                raise InvalidInput(f"{job.name} has no parameter {name!r}{did_you_mean(name, defaults)}")
        return [each for each in self.enqueued(job) if wanted.items() <= (defaults | each.arguments).items()]

    def _store_and_mark(self, caller: Caller, runs: Sequence[NewRun], store: Callable[[], Admitted]) -> Admitted:
        if self._connection is None and not self._runtime.database:
            return store()
        if runs[0].unique and self._marks:  # It must not merge with a run that has been rolled back.
            rolled_back = self._marks.rolled_back(caller)
            with self._runtime.store.write() as db:
                pending.free_names(db, rolled_back)
        ids, admission = store()
        if admission is not Admission.COALESCE:
            self._marks.add(caller, ids)
        return ids, admission

    def _mark_event(self, caller: Caller, request: int) -> None:
        if self._connection is not None or self._runtime.database:
            self._event_marks.add(caller, [request])

    def _rolled_back(self, marks: Marks) -> set[int]:
        if not marks:
            return set()
        database = self._runtime.database
        connection = database.connection() if database and self._connection is None else self._connection
        if not is_async(connection):
            return marks.rolled_back(caller_of(connection))
        if self._wait is None:
            raise InvalidInput("the test's connection is async: use the harness's async forms, such as `drain_async`")
        caller = self._wait(lambda: caller_of_async(connection))
        caller.wait = self._wait
        return marks.rolled_back(caller)


def _listing(runs: list[Enqueued]) -> str:
    return "Enqueued:" + ("".join(f"\n  {each.job} {each.arguments}" for each in runs[:20]) or " nothing")
