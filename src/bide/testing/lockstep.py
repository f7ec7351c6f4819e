"""Handlers in real threads that take turns, so that a simulation is repeatable and can stop in mid-attempt."""

import threading
from collections.abc import Callable
from queue import SimpleQueue
from typing import TYPE_CHECKING

from bide.execution.lifespan import Lifespan
from bide.execution.loops import EventLoop
from bide.execution.runners.handlers import Brief, Handler
from bide.execution.runners.router import Router
from bide.execution.runners.shifts import Shift
from bide.model.clock import Clock
from bide.model.conditions import Check
from bide.model.errors import Cancelled
from bide.model.states import Ending
from bide.model.units import Millis
from bide.model.work import Batch, Commit, CommitRequest, Committed, Ended, Execution, Outcome, Report, Reporter
from bide.runtime.client import Runtime
from bide.runtime.runners import AppRunner

if TYPE_CHECKING:
    import asyncio


class Turn(Shift):
    """A shift that runs only while the simulator waits for it."""

    def __init__(
        self,
        batch: Batch,
        handler: Handler,
        report: Reporter,
        clock: Clock,
        in_worker: bool,
        lifespan: Lifespan | None = None,
    ) -> None:
        """Without a `lifespan` to share, it has one of its own, which is on its own event loop if it has one."""
        super().__init__(Brief.of(batch), batch.attempts, self._relay, clock)
        self._clock, self._shared_lifespan = clock, lifespan
        self.in_worker, self.alive, self.done = in_worker, True, False
        self.wake_at: Millis | None = None
        self.may_go_on: Callable[[], bool] = lambda: True
        self._handler, self._owner = handler, report
        self._unreported = [attempt.run for attempt in batch.attempts]
        self._go, self._paused = threading.Semaphore(0), threading.Semaphore(0)
        self.thread: threading.Thread | None = None
        self._start_thread()

    def _start_thread(self) -> None:
        self.thread = threading.Thread(target=self._main, name="bide-simulated", daemon=True)
        self.thread.start()

    def _relay(self, report: Report) -> None:
        if self.alive:
            if isinstance(report, Ended):
                ended = {outcome.run for outcome in report.outcomes}
                self._unreported = [run for run in self._unreported if run not in ended]
            self._owner(report)

    def _main(self) -> None:
        self._go.acquire()
        try:
            if self._handler.is_async:
                import asyncio

                asyncio.run(self._work_on_own_loop())
            else:
                self._work_in_this_thread()
        finally:
            self.done = True
            self._paused.release()

    def _work_in_this_thread(self) -> None:
        self.lifespan = self._shared_lifespan or Lifespan(EventLoop())
        self.work(self._handler)
        self._end_own_lifespan()

    async def _work_on_own_loop(self) -> None:
        import asyncio

        self.lifespan = self._shared_lifespan or Lifespan(EventLoop(asyncio.get_running_loop()))
        await self.work_async(self._handler)
        if self.lifespan.entered:
            await asyncio.to_thread(self._end_own_lifespan)

    def _end_own_lifespan(self) -> None:
        if self._shared_lifespan is None:
            self.lifespan.close()

    def take_turn(self) -> None:
        self._go.release()
        self._paused.acquire()

    def pause(self, until: Callable[[], bool], wake_at: Millis | None = None) -> None:
        if self.done:
            raise Cancelled
        self.may_go_on, self.wake_at = until, wake_at
        self._paused.release()
        self._go.acquire()
        self.wake_at = None
        if self.done:
            raise Cancelled

    def block(self, length: Millis) -> None:
        end = self._clock.awake() + length
        self.pause(lambda: self._clock.awake() >= end, end)

    def sleep(self, length: Millis) -> None:
        end = self._clock.awake() + length
        self.pause(lambda: self.stopping or self._clock.awake() >= end, end)

    def commit(self, commit: Commit) -> Committed:
        answers: list[Committed] = []
        self._relay(CommitRequest(commit, answers.append))
        self.pause(lambda: bool(answers))
        return answers[0]

    async def sleep_async(self, length: Millis) -> None:
        self.sleep(length)

    def commit_async(self, commit: Commit) -> "asyncio.Future[Committed]":
        import asyncio

        answer: asyncio.Future[Committed] = asyncio.get_running_loop().create_future()
        answer.set_result(self.commit(commit))
        return answer

    def kill(self) -> bool:
        if self.in_worker and self.alive:
            self.recall()
            outcomes = [Outcome(run, Ending.DIED, error="its worker was killed") for run in self._unreported]
            self._relay(Ended(self.brief.slot, outcomes, last=True))
            self.alive = False
        return self.in_worker

    def unwind(self) -> None:
        """Let the thread end. Until now it was frozen, since a dead process runs no `finally`."""
        if not self.done:
            self.alive, self.done = False, True
            self.stop()
            self.take_turn()


class Relay:
    """An execution in a real process. The simulator waits for it, except while it waits for the engine."""

    thread = wake_at = None

    def __init__(self, report: Reporter) -> None:
        self.alive, self.done = True, False
        self._owner, self._asking = report, False
        self.reports: SimpleQueue[Report] = SimpleQueue()

    def may_go_on(self) -> bool:
        return not self._asking

    def take_turn(self) -> None:
        report = self.reports.get()
        if isinstance(report, CommitRequest):
            self._asking, answer = True, report.answer

            def answered(committed: Committed) -> None:
                self._asking = False
                answer(committed)

            report = CommitRequest(report.commit, answered)
        self.done = isinstance(report, Ended) and report.last
        self._owner(report)

    def unwind(self) -> None:
        """Its runner kills it."""


class LockstepRunner:
    def __init__(
        self, runtime: Runtime, workers: bool, turns: list[Turn | Relay], new_turn: Callable[..., Turn] = Turn
    ) -> None:
        self._new_turn = new_turn
        self._handlers, self._clock, self._workers, self._all = runtime.registry.handlers, runtime.clock, workers, turns
        self._real = AppRunner(runtime, Router({}, runtime.clock))
        self._hooks, self._lifespan = runtime.hooks, Lifespan(EventLoop())
        self._own: list[Turn] = []

    def start(self, batch: Batch, report: Reporter) -> Execution:
        if not isinstance(batch.spec.handler, str):  # A real program or sandbox takes no simulated time.
            self._all.append(relay := Relay(report))
            return self._real.start(batch, relay.reports.put)
        if any(isinstance(condition, Check) for condition in batch.spec.when):  # A function's checks count as passed.
            report(CommitRequest(Commit.of_beginning(batch), lambda answer: None))
        in_worker = self._workers or batch.alone or batch.spec.needs_worker
        handler = self._handlers[str(batch.spec.handler)]
        # What an async lifespan yields is bound to its loop, and each async turn has a loop of its own.
        lifespan = None if handler.is_async and self._hooks.has_async_lifespan else self._lifespan
        turn = self._new_turn(batch, handler, report, self._clock, in_worker, lifespan)
        self._own = [*(other for other in self._own if not other.done), turn]
        self._all.append(turn)
        return turn

    def close(self) -> None:
        for turn in self._own:
            turn.alive = False
        self._real.close()
        self._lifespan.close()
