"""Warm worker processes, from the owner's side. Each has a thread that talks to it."""

import threading
import time
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from queue import Empty, SimpleQueue

from bide.execution.runners.frames import RECALL, STOP, Assignment, Declined, Frame
from bide.execution.runners.handlers import Brief, Handler
from bide.execution.runners.trees import SAMPLE_EVERY, Guardian, Meter, describe_exit
from bide.execution.runners.worker_process import Worker
from bide.model.clock import Clock
from bide.model.errors import ErrorClass
from bide.model.states import Ending
from bide.model.units import Millis
from bide.model.work import (
    RESERVATION,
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

_GATHER = 0.0005  # results of a batch are read together, not one wakeup each


class WorkerExecution:
    def __init__(self, batch: Batch, handler: Handler, report: Reporter, clock: Clock) -> None:
        self.began_at: Millis | None = None
        self.batch, self._handler, self._report, self._clock = batch, handler, report, clock
        self._open = deque(batch.attempts)  # the first is the one that may be executing
        self._outcomes: list[Outcome] = []
        self._worker: Worker | None = None
        self._guard = threading.Lock()
        self._stopping = False
        self._started_at = 0
        self._output: str | None = None

    def recall(self) -> None:
        with self._guard:
            if self.began_at is None:
                self._release_reservations()
            elif self._worker:
                self._worker.order(RECALL, self.batch.slot)

    def stop(self) -> None:
        self.recall()
        with self._guard:
            self._stopping = True
            if self._worker and self.began_at is None:
                self._worker.tree.kill_soon()
            elif self._worker:
                self._worker.order(STOP, self.batch.slot)

    def kill(self) -> bool:
        with self._guard:
            if self._worker:
                self._worker.tree.kill_soon()
        return True

    def run(self, worker: Worker) -> bool:
        """See the batch through, all but its last report. Returns whether the worker is fit for another."""
        self._worker, ending, error = worker, Ending.DIED, None
        try:
            if self._handler_name not in worker.loaded and (error := worker.load(self._handler)):
                ending = Ending.UNAVAILABLE
            elif error := self._converse(worker):
                ending = Ending.OVER_BUDGET
        except (EOFError, OSError):
            pass
        except Exception as fault:  # whatever it was, the engine must hear that the batch is over
            error = f"its worker failed: {fault!r}"
        with self._guard:
            self._worker = None
        if not self._open and not self._stopping:
            return True
        code = worker.end(kill=True)  # after a stop too, since the handler may have left children
        if self.began_at is None and ending is Ending.DIED:
            fresh = self._handler_name not in worker.loaded and not self._stopping
            self.abandon(Ending.UNAVAILABLE if fresh else Ending.RELEASED, f"its worker {describe_exit(code)}", True)
        self.abandon(ending, error or f"its worker {describe_exit(code)}")
        return False

    def abandon(self, ending: Ending, error: str, may_pass: bool = False) -> None:
        with self._guard:
            if self._open:
                run, now = self._open.popleft().run, self._clock.wall()
                kind = ErrorClass.INTERNAL if may_pass else None
                self._outcomes.append(Outcome(run, ending, self._started_at, now, None, self._output, error, kind))
            self._outcomes += (Outcome(attempt.run, Ending.RELEASED) for attempt in self._open)
            self._open.clear()

    def finish(self) -> None:
        self._report(Ended(self.batch.slot, self._outcomes, last=True))

    @property
    def _handler_name(self) -> str:
        return str(self.batch.spec.handler)

    def _converse(self, worker: Worker) -> str | None:
        """Returns the overrun, if the budget ended it."""
        budget = self.batch.spec.budget
        meter = Meter(worker.tree, budget) if budget.metered else None
        with self._guard:
            if self._stopping:
                return None
            self.began_at, self._started_at = self._clock.awake(), self._clock.wall()
        start_by = time.monotonic() + RESERVATION / 1000
        worker.channel.send(Assignment(Brief.of(self.batch), start_by, list(self._open)))
        # The worker writes each outcome before it looks at the clock. So once that time has passed and there is
        # nothing more to read, it will start nothing after the attempt that it may be in.
        while len(self._open) > 1 or (self._open and self._outcomes):
            time.sleep(_GATHER)
            left = start_by - time.monotonic()
            if worker.has_news(left):
                self._take(worker, worker.channel.receive())
            elif left < 0:
                self._release_reservations()
        while self._open:
            if meter and (overrun := meter.overrun()):
                return overrun
            if meter is None or worker.has_news(SAMPLE_EVERY):
                self._take(worker, worker.channel.receive())
        return None

    def _take(self, worker: Worker, frames: list[Frame]) -> None:
        for frame in frames:
            if isinstance(frame, Outcome) and self._open and frame.run == self._open[0].run:
                self._open.popleft()
                self._outcomes.append(frame)
                self._started_at, self._output = frame.finished_at, None
            elif isinstance(frame, Declined):
                self._outcomes += (Outcome(attempt.run, Ending.RELEASED) for attempt in self._open)
                self._open.clear()
            elif isinstance(frame, Commit):
                answers: SimpleQueue[Committed] = SimpleQueue()
                self._report(CommitRequest(frame, answers.put))
                worker.channel.send(answers.get())
            elif isinstance(frame, Progressed):
                self._output = frame.output or self._output
                self._report(frame)
            elif isinstance(frame, Cleaning):
                self._release_reservations()
                self._report(frame)
            else:
                raise EOFError

    def _release_reservations(self) -> None:
        outcomes, self._outcomes = self._outcomes, []
        while len(self._open) > 1:
            outcomes.append(Outcome(self._open.pop().run, Ending.RELEASED))
        if outcomes:
            self._report(Ended(self.batch.slot, outcomes, last=False))


class WorkerRunner:
    def __init__(self, handlers: Mapping[str, Handler], clock: Clock, guardian: Guardian) -> None:
        self._handlers, self._clock, self._guardian = handlers, clock, guardian
        self._idle: list[SimpleQueue[WorkerExecution | None]] = []
        self._threads: list[threading.Thread] = []
        self._guard = threading.Lock()
        self._closed = False

    def start(self, batch: Batch, report: Reporter) -> WorkerExecution:
        execution = WorkerExecution(batch, self._handlers[str(batch.spec.handler)], report, self._clock)
        with self._guard:
            if self._idle and not _solitary(batch):
                self._idle.pop().put(execution)
                return execution
        thread = threading.Thread(target=self._serve, args=(execution,), name="bide-worker", daemon=True)
        self._threads = [*filter(threading.Thread.is_alive, self._threads), thread]
        thread.start()
        return execution

    def _serve(self, execution: WorkerExecution | None) -> None:
        assert execution is not None
        try:
            worker = Worker(self._guardian)
        except OSError as error:
            execution.abandon(Ending.UNAVAILABLE, f"no worker could be started: {error}", may_pass=True)
            execution.finish()
            return
        orders: SimpleQueue[WorkerExecution | None] = SimpleQueue()
        while execution is not None:
            if worker.loaded and worker.has_news(0):  # it died while idle, which is no fault of this run
                worker.end(kill=True)
                self._serve(execution)
                return
            if not execution.run(worker):
                execution.finish()
                return
            with self._guard:  # before the report, so that the next claim finds this worker warm
                stays = not self._closed and not _solitary(execution.batch)
                if stays:
                    self._idle.append(orders)
            execution.finish()
            execution = self._await_work(orders, worker.linger) if stays else None
        worker.end(kill=False)

    def _await_work(self, orders: SimpleQueue[WorkerExecution | None], linger: float) -> WorkerExecution | None:
        with suppress(Empty):
            return orders.get(timeout=linger)
        with self._guard:
            if orders in self._idle:
                self._idle.remove(orders)
                return None
        return orders.get()

    def close(self) -> None:
        with self._guard:
            self._closed = True
            while self._idle:
                self._idle.pop().put(None)
        for thread in self._threads:
            thread.join(10)


def _solitary(batch: Batch) -> bool:
    """A fresh worker, so that neither a death nor memory left by another job is laid at this run's door."""
    return batch.alone or batch.spec.budget.memory is not None
