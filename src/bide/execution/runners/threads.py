"""Running handlers in this process: in threads, or on an event loop."""

import threading
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from contextvars import copy_context
from functools import partial
from queue import SimpleQueue
from typing import TYPE_CHECKING

from bide.execution.runners.handlers import Brief, Handler, run_past_exits
from bide.model.clock import Clock
from bide.model.states import Ending
from bide.model.units import Millis
from bide.model.work import (
    Attempt,
    Batch,
    Cleaning,
    Commit,
    CommitRequest,
    Committed,
    Ended,
    Outcome,
    Progressed,
    Reporter,
)

if TYPE_CHECKING:
    import asyncio
    from concurrent.futures import Future


class Shift:
    """One batch being worked through. It is the engine's Execution and the handler's Link."""

    isolated = False

    def __init__(self, batch: Batch, report: Reporter, clock: Clock) -> None:
        self.brief = Brief.of(batch)
        self.began_at: Millis | None = None
        self.stopping = False
        self.when_stuck: Callable[[], None] = lambda: None
        self.now, self.awake = clock.wall, clock.awake
        self._clock, self._report = clock, report
        self._first, *reserved = batch.attempts
        self._reserved = deque(reserved)
        self._outcomes: list[Outcome] = []
        self._guard = threading.Lock()
        self._interrupts: list[Callable[[], object]] = []

    def work(self, handler: Handler) -> None:
        attempt = self._begin()
        while attempt is not None:
            attempt = self._next(handler.call(attempt, self))

    async def work_async(self, handler: Handler) -> None:
        import asyncio

        untouched, first = copy_context(), self._begin()
        attempt = first and self._next(await self._call_async(handler, first))
        while attempt is not None:  # each in a task, so that no context variable reaches the next
            task = asyncio.create_task(self._call_async(handler, attempt), context=untouched.copy())
            attempt = self._next(await task)

    async def _call_async(self, handler: Handler, attempt: Attempt) -> Outcome:
        import asyncio

        task, loop = asyncio.current_task(), asyncio.get_running_loop()
        assert task is not None
        cancel = partial(loop.call_soon_threadsafe, task.cancel)
        with self._guard:
            self._interrupts.append(cancel)
            if self.stopping:
                cancel()
        try:
            return await handler.call_async(attempt, self)
        finally:
            self._interrupts.remove(cancel)

    def _begin(self) -> Attempt | None:
        with self._guard:
            if self.stopping:
                return None
            self.began_at = self._clock.awake()
        return self._first

    def _next(self, outcome: Outcome) -> Attempt | None:
        with self._guard:
            self._outcomes.append(outcome)
            if self._reserved:
                return self._reserved.popleft()
            outcomes, self._outcomes = self._outcomes, []
        self._report(Ended(self.brief.slot, outcomes, last=True))
        return None

    def recall(self) -> None:
        with self._guard:
            outcomes = self._outcomes + [Outcome(attempt.run, Ending.RELEASED) for attempt in self._reserved]
            self._outcomes = []
            self._reserved.clear()
            if outcomes:
                self._report(Ended(self.brief.slot, outcomes, last=False))

    def stop(self) -> None:
        self.recall()
        with self._guard:
            never_began, self.stopping = self.began_at is None and not self.stopping, True
            interrupts = self._interrupts.copy()
        if never_began:  # perhaps because its event loop is blocked
            self._report(Ended(self.brief.slot, [Outcome(self._first.run, Ending.RELEASED)], last=True))
        for interrupt in interrupts:
            with suppress(RuntimeError):  # its loop has closed
                interrupt()

    def kill(self) -> bool:
        self.when_stuck()
        return self.began_at is None

    def sleep(self, length: Millis) -> None:
        woken = threading.Event()
        self._interrupts.append(woken.set)
        if not self.stopping:
            woken.wait(length / 1000)
        self._interrupts.remove(woken.set)

    def tell(self, news: Cleaning | Progressed) -> None:
        if isinstance(news, Cleaning):
            self.recall()
        self._report(news)

    def commit(self, commit: Commit) -> Committed:
        answers: SimpleQueue[Committed] = SimpleQueue()
        self._report(CommitRequest(commit, answers.put))
        return answers.get()


class Threads:
    """Daemon threads, unlike the standard pool's, so that one which will not stop cannot keep the process alive."""

    def __init__(self) -> None:
        self._idle: list[SimpleQueue[Callable[[], None] | None]] = []
        self._closed = False

    def submit(self, task: Callable[[], None]) -> None:
        if self._idle:
            self._idle.pop().put(task)
        else:
            threading.Thread(target=self._serve, args=(task,), name="bide-attempt", daemon=True).start()

    def _serve(self, task: Callable[[], None] | None) -> None:
        tasks: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        while task is not None:
            task()
            del task
            self._idle.append(tasks)
            task = None if self._closed else tasks.get()

    def close(self) -> None:
        self._closed = True
        while self._idle:
            self._idle.pop().put(None)


class ThreadRunner:
    def __init__(self, handlers: Mapping[str, Handler], clock: Clock, loop: "asyncio.AbstractEventLoop | None") -> None:
        self._handlers, self._clock, self._loop = handlers, clock, loop
        self._threads = Threads()
        self._end_own_loop: Callable[[], object] | None = None
        self._tasks: dict[Future[None], Shift] = {}  # a loop keeps only weak references

    def start(self, batch: Batch, report: Reporter) -> Shift:
        handler, shift = self._handlers[str(batch.spec.handler)], Shift(batch, report, self._clock)
        if handler.is_async:
            import asyncio

            future = asyncio.run_coroutine_threadsafe(shift.work_async(handler), self._loop or self._start_loop())
            self._tasks[future] = shift
            future.add_done_callback(self._tasks.pop)
            if self._end_own_loop:
                shift.when_stuck = partial(self._abandon_loop, self._loop)
        else:
            self._threads.submit(lambda: shift.work(handler))
        return shift

    def _abandon_loop(self, loop: "asyncio.AbstractEventLoop | None") -> None:
        """A handler that will not stop may be blocking our loop, so later ones get another."""
        if loop is self._loop and self._end_own_loop:
            self._end_own_loop()
            self._loop = self._end_own_loop = None
            for shift in list(self._tasks.values()):
                if shift.began_at is None:
                    shift.stop()

    def _start_loop(self) -> "asyncio.AbstractEventLoop":
        import asyncio

        self._loop = loop = asyncio.new_event_loop()
        ended = loop.create_future()
        self._end_own_loop = lambda: loop.call_soon_threadsafe(ended.set_result, None)

        async def until_ended() -> None:
            await ended
            await asyncio.gather(*map(asyncio.wrap_future, list(self._tasks)), return_exceptions=True)

        def serve() -> None:
            with asyncio.Runner(loop_factory=lambda: loop) as runner:
                run_past_exits(runner.get_loop(), until_ended())

        threading.Thread(target=serve, name="bide-loop", daemon=True).start()
        return loop

    def close(self) -> None:
        self._threads.close()
        if self._end_own_loop:
            self._end_own_loop()
