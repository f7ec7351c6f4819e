"""A batch that is in a worker or waits for one, from the owner's side."""

import time
from collections.abc import Callable
from typing import Literal

from bide.execution.runners.frames import Assignment
from bide.execution.runners.handlers import Brief, Handler
from bide.execution.runners.threads import BEGIN_PATIENCE
from bide.model.clock import Clock
from bide.model.errors import ErrorClass
from bide.model.states import Ending
from bide.model.units import Millis
from bide.model.work import RESERVATION, Batch, Ended, Outcome, Reporter

Method = Literal["recall", "stop", "kill"]


class WorkerExecution:
    """Its pool's guard is held for every call but the three that the engine makes."""

    def __init__(
        self,
        batch: Batch,
        handler: Handler,
        isolated: bool,
        report: Reporter,
        clock: Clock,
        order: Callable[["WorkerExecution", Method], None],
    ) -> None:
        self.batch = batch
        self.slot = batch.slot
        self.handler = handler
        self.handler_name = str(batch.spec.handler)
        self.isolated = isolated
        self.report = report
        self.began_at: Millis | None = None
        self.assignment: Assignment | None = None  # It is set once it has been sent.
        self.queued = False  # It was sent to wait in its worker for the attempt before it.
        self.stopping = False
        self.killed = False
        self.output: str | None = None
        self.open = {attempt.run: attempt for attempt in batch.attempts}  # The first is the one that may be executing.
        self._clock = clock
        self._order = order
        self._outcomes: list[Outcome] = []
        self._started_at = 0

    def recall(self) -> None:
        self._order(self, "recall")

    def stop(self) -> None:
        self._order(self, "stop")

    def kill(self) -> bool:
        self._order(self, "kill")
        return True

    @property
    def needs_fresh_worker(self) -> bool:
        """So that neither a death nor memory left by another job is laid at this run's door."""
        return self.batch.alone or self.batch.spec.budget.memory is not None

    @property
    def may_queue(self) -> bool:
        """Whether it is one plain call, which its worker's main thread makes before it reads the next assignment."""
        batch = self.batch
        is_plain = not (self.handler.is_async or batch.alone or batch.spec.budget.metered)
        return is_plain and self.isolated and len(batch.attempts) == 1

    def assign(self) -> Assignment:
        """A lone attempt in a worker of its own is spared the announcement, since the owner knows when it begins."""
        now = time.monotonic()
        announced = not self.isolated or len(self.open) > 1 or self.batch.spec.budget.metered
        begin_by = None if self.isolated else now + BEGIN_PATIENCE
        attempts = list(self.open.values())
        start_by = now + RESERVATION / 1000
        if self.queued:
            begin_by = start_by
        self.assignment = Assignment(Brief.of(self.batch), attempts, self.isolated, announced, begin_by, start_by)
        if self.isolated and not self.queued:
            self.begin()
        return self.assignment

    def begin(self) -> None:
        if self.began_at is None:
            self.began_at = self._clock.awake()
            self._started_at = self._clock.wall()

    def deadline(self) -> float | None:
        """When to take back, or to report, what a silent worker would otherwise keep."""
        if self.assignment is None:
            return None
        if len(self.open) > 1 or self._outcomes:
            return self.assignment.start_by
        return self.assignment.begin_by if self.began_at is None else None

    def take(self, outcomes: list[Outcome]) -> None:
        for outcome in outcomes:
            if self.open.pop(outcome.run, None):  # Otherwise it was released here already.
                self._outcomes.append(outcome)
                if outcome.ending is not Ending.RELEASED:
                    self._started_at = outcome.finished_at
                    self.output = None

    def release_reservations(self, keep: int = 1) -> None:
        """Also report the outcomes so far."""
        while len(self.open) > keep:
            self._outcomes.append(Outcome(self.open.popitem()[0], Ending.RELEASED))
        if self._outcomes:
            outcomes, self._outcomes = self._outcomes, []
            self.report(Ended(self.slot, outcomes, last=False))

    def finish(self, ending: Ending = Ending.RELEASED, error: str | None = None, may_pass: bool = False) -> None:
        """Make the last report. `ending` is for the first attempt that is still open, and the rest are released."""
        if self.open:
            first, *reserved = self.open
            outcome = Outcome(first, ending, self._started_at, self._clock.wall(), output=self.output, error=error)
            outcome.error_class = ErrorClass.INTERNAL if may_pass else None
            self._outcomes += [outcome, *(Outcome(run, Ending.RELEASED) for run in reserved)]
            self.open.clear()
        self.report(Ended(self.slot, self._outcomes, last=True))
