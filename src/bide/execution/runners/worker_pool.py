"""An owner's workers: which of them a batch goes to, and how many there may be."""

import threading
from collections import deque
from collections.abc import Mapping

from bide.execution.lifespan import EXIT_PATIENCE
from bide.execution.runners.assignments import Method, WorkerExecution
from bide.execution.runners.handlers import Handler
from bide.execution.runners.trees import Guardian
from bide.execution.runners.workers import Worker
from bide.model.clock import Clock
from bide.model.limits import Workers
from bide.model.work import Batch, Reporter

USUAL_PROCESSES = 4
USUAL_PROCESSES_FOR_ASYNC = 2
"""Async attempts that share workers mostly wait, so more processes would cost memory and gain little."""
SPARE_PROCESSES = 8
"""So many workers may be finishing their last attempts, and at least so many may each serve an isolated attempt."""


class WorkerPool:
    """Attempts share workers only if more of them may run at once than there are to be processes."""

    def __init__(
        self, handlers: Mapping[str, Handler], clock: Clock, guardian: Guardian, settings: Workers, concurrency: int
    ) -> None:
        self.guard = threading.RLock()
        self.guardian = guardian
        self.settings = settings
        self.undeclared: set[str] = set()  # No import declares these handlers, so no worker can have them.
        self._handlers = handlers
        self._clock = clock
        self._processes = settings.processes or USUAL_PROCESSES
        self._processes_for_async = settings.processes or USUAL_PROCESSES_FOR_ASYNC
        self._shares = concurrency > self._processes
        self._most_isolated = max(self._processes, SPARE_PROCESSES)
        self._most_workers = self._processes + self._most_isolated + SPARE_PROCESSES
        self._workers: list[Worker] = []
        self._waiting: dict[bool, deque[WorkerExecution]] = {False: deque(), True: deque()}  # They are kept by kind.
        self._placing = False

    def start(self, batch: Batch, report: Reporter) -> WorkerExecution:
        handler = self._handlers[str(batch.spec.handler)]
        with self.guard:
            if not self._shares and len(self._workers) >= self._processes:
                # The stored concurrency can be raised while the owner runs, which shows only in what it starts.
                self._shares = len(self._busy(isolated=True)) >= self._processes
            isolated = not self._shares or batch.alone or batch.spec.needs_worker
            execution = WorkerExecution(batch, handler, isolated, report, self._clock, self._order)
            if self._waiting[isolated] or not self._place(execution):
                self._waiting[isolated].append(execution)
        return execution

    def _place(self, execution: WorkerExecution) -> bool:
        """False if it must wait until another attempt or a worker has ended."""
        worker = self._own_worker(execution) if execution.isolated else self._shared_worker(execution)
        if worker is not None:
            worker.take(execution)
        return worker is not None

    def _own_worker(self, execution: WorkerExecution) -> Worker | None:
        if execution.may_queue and self.settings.max_memory is None:
            for worker in self._workers:
                if worker.is_about_to_finish(execution.handler_name):
                    return worker
        has_room = not self._shares or len(self._busy(isolated=True)) < self._most_isolated
        return self._unused_worker(execution.needs_fresh_worker) if has_room else None

    def _shared_worker(self, execution: WorkerExecution) -> Worker | None:
        serving = [worker for worker in self._busy(isolated=False) if worker.accepting]
        most = self._processes_for_async if execution.handler.is_async else self._processes
        unused = self._unused_worker(fresh=False) if len(serving) < most else None
        return unused or min(serving, key=lambda worker: len(worker.executions), default=None)

    def _busy(self, isolated: bool) -> list[Worker]:
        return [worker for worker in self._workers if worker.executions and worker.isolated == isolated]

    def _unused_worker(self, fresh: bool) -> Worker | None:
        """The oldest that is idle, so that the others can linger out, or else a new one."""
        if not fresh:
            for worker in self._workers:
                if worker.accepting and not worker.executions:
                    return worker
        if len(self._workers) >= self._most_workers:
            return None
        worker = Worker(self)
        self._workers.append(worker)
        worker.thread.start()
        return worker

    def has_room_again(self) -> None:
        if self._placing:  # Placing one can end it at once, which leads back here.
            return
        self._placing = True
        try:
            for waiting in self._waiting.values():
                while waiting and self._place(waiting[0]):
                    waiting.popleft()
        finally:
            self._placing = False

    def remove(self, worker: Worker) -> None:
        self._workers.remove(worker)
        self.has_room_again()

    def _order(self, execution: WorkerExecution, method: Method) -> None:
        with self.guard:
            execution.stopping |= method != "recall"
            for worker in self._workers:
                if execution.slot in worker.executions:
                    worker.order(execution, method)
                    return
            if execution.open and method == "recall":
                execution.release_reservations()
            elif execution.open:
                self._waiting[execution.isolated].remove(execution)
                execution.finish()

    def close(self) -> None:
        with self.guard:
            workers = list(self._workers)
            for worker in workers:
                worker.retire()
        for worker in workers:
            worker.thread.join(2 * EXIT_PATIENCE)
