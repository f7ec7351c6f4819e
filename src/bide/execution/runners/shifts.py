"""One batch being worked through in this process, whether that is an owner, a worker or the simulator."""

import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from contextvars import copy_context
from functools import partial
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any

from bide.execution.lifespan import Lifespan
from bide.execution.runners.handlers import Brief, Handler
from bide.model.clock import Clock
from bide.model.states import Ending
from bide.model.units import Millis
from bide.model.work import Attempt, Cleaning, Commit, CommitRequest, Committed, Ended, Outcome, Progressed, Reporter

if TYPE_CHECKING:
    import asyncio


class Shift:
    """It is the engine's Execution and the handler's Link."""

    isolated = False
    lifespan: Lifespan  # Whoever runs the shift gives it this.
    task: "asyncio.Task[Any] | None" = None
    when_stuck: Callable[["Shift"], None] | None = None

    def __init__(self, brief: Brief, attempts: Sequence[Attempt], report: Reporter, clock: Clock) -> None:
        self.brief = brief
        self.began_at: Millis | None = None
        self.stopping = False
        self.now = clock.wall
        self.awake = clock.awake
        self._report = report
        self._current: Attempt | None = attempts[0]  # None once the last report has been made.
        self._reserved = deque(attempts[1:])
        self._outcomes: list[Outcome] = []
        self._guard = threading.RLock()
        self._interrupts: list[Callable[[], object]] = []

    @property
    def is_over(self) -> bool:
        return self._current is None

    def work(self, handler: Handler) -> None:
        attempt = self._begin()
        while attempt is not None:
            attempt = self._next(handler.call(attempt, self))

    async def work_async(self, handler: Handler) -> None:
        import asyncio

        first = self._begin()
        untouched = copy_context()
        attempt = first and self._next(await self._call_async(handler, first))
        while attempt is not None:  # Each has a task of its own, so that no context variable reaches the next.
            task = asyncio.create_task(self._call_async(handler, attempt), context=untouched.copy())
            attempt = self._next(await task)

    async def _call_async(self, handler: Handler, attempt: Attempt) -> Outcome:
        """This is `cancelling_on_stop` written out, since two context managers would be a tenth of a run's cost."""
        import asyncio

        self.task = task = asyncio.current_task()
        assert task is not None
        interrupt = partial(_cancel, task)
        self._add_interrupt(interrupt)
        try:
            return await handler.call_async(attempt, self)
        finally:
            self._interrupts.remove(interrupt)

    def _begin(self) -> Attempt | None:
        with self._guard:
            if self.stopping:
                return None
            self.began_at = self.awake()
            return self._current

    def _next(self, outcome: Outcome) -> Attempt | None:
        with self._guard:
            if self._current is None:  # It has been given up.
                return None
            self._outcomes.append(outcome)
            self._current = self._reserved.popleft() if self._reserved else None
            if self._current is None:
                self._report_outcomes()
            return self._current

    def _report_outcomes(self) -> None:
        outcomes, self._outcomes = self._outcomes, []
        self._report(Ended(self.brief.slot, outcomes, last=self.is_over))

    def recall(self) -> None:
        with self._guard:
            self._outcomes += (Outcome(attempt.run, Ending.RELEASED) for attempt in self._reserved)
            self._reserved.clear()
            if self._outcomes:
                self._report_outcomes()

    def stop(self) -> None:
        with self._guard:
            self.recall()
            self.stopping = True
            if self.began_at is None:  # Its event loop may be blocked, so the shift cannot be left to say this itself.
                self._end_as(Ending.RELEASED)
            interrupts = self._interrupts.copy()
        for interrupt in interrupts:
            with suppress(RuntimeError):  # Its loop has closed.
                interrupt()

    def release(self) -> None:
        """Hand back what is left of the batch, none of which is executing."""
        with self._guard:
            self.recall()
            self._end_as(Ending.RELEASED)

    def release_unless_begun(self) -> None:
        with self._guard:
            if self.began_at is None:
                self.stop()

    def give_up(self, why: str) -> None:
        """Stop the attempt, and report it as stopped without waiting for it."""
        with self._guard:
            self.stop()
            self._end_as(Ending.STOPPED, why)

    def _end_as(self, ending: Ending, why: str | None = None) -> None:
        if self._current is not None:
            self._outcomes.append(Outcome(self._current.run, ending, error=why))
            self._current = None
            self._report_outcomes()

    def kill(self) -> bool:
        if self.when_stuck:
            self.when_stuck(self)
        return self.is_over

    def _add_interrupt(self, interrupt: Callable[[], object]) -> None:
        with self._guard:
            self._interrupts.append(interrupt)
            if self.stopping:
                interrupt()

    @contextmanager
    def _interrupted_on_stop(self, interrupt: Callable[[], object]) -> Iterator[None]:
        self._add_interrupt(interrupt)
        try:
            yield
        finally:
            self._interrupts.remove(interrupt)

    @contextmanager
    def cancelling_on_stop(self) -> Iterator["asyncio.Task[Any]"]:
        import asyncio

        task = asyncio.current_task()
        assert task is not None
        with self._interrupted_on_stop(partial(_cancel, task)):
            yield task

    def output_not_kept(self) -> AbstractContextManager[None]:
        return nullcontext()

    def sleep(self, length: Millis) -> None:
        woken = threading.Event()
        with self._interrupted_on_stop(woken.set):
            woken.wait(length / 1000)

    async def sleep_async(self, length: Millis) -> None:
        import asyncio

        await asyncio.sleep(length / 1000)

    def tell(self, news: Cleaning | Progressed) -> None:
        if isinstance(news, Cleaning):
            self.recall()
        self._report(news)

    def commit(self, commit: Commit) -> Committed:
        answers: SimpleQueue[Committed] = SimpleQueue()
        self._report(CommitRequest(commit, answers.put))
        return answers.get()

    def commit_async(self, commit: Commit) -> "asyncio.Future[Committed]":
        import asyncio
        from concurrent.futures import Future

        answer: Future[Committed] = Future()
        self._report(CommitRequest(commit, answer.set_result))
        return asyncio.wrap_future(answer)


def _cancel(task: "asyncio.Task[Any]") -> None:
    task.get_loop().call_soon_threadsafe(task.cancel)
