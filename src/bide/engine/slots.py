"""The attempts that this owner has in hand: their time limits, and stopping them."""

from collections import Counter
from collections.abc import Iterator
from itertools import count

import msgspec

from bide.model.errors import ErrorClass
from bide.model.records import JobRecord, Lane
from bide.model.states import Ending
from bide.model.units import Millis
from bide.model.work import RESERVATION, Attempt, Ended, Execution, Outcome

_HURRIED_GRACE: Millis = 250


class Finished(msgspec.Struct, gc=False):
    """Outcomes that wait to be completed, each with its attempt."""

    lane: Lane
    attempts: list[Attempt]
    outcomes: list[Outcome]


class Slot:
    """Its times are awake time, so closing a lid fails nothing."""

    def __init__(
        self,
        id: int,
        job: JobRecord,
        lane: Lane,
        attempts: list[Attempt],
        filled_at: Millis,
        load_keys: tuple[str, ...],
    ) -> None:
        self.id, self.job, self.lane, self.filled_at = id, job, lane, filled_at
        self.open = {attempt.run: attempt for attempt in attempts}
        self.size = len(attempts)
        self.execution: Execution
        self.released = 0
        self.load_keys = load_keys
        self.quick = False  # Its job's last attempts were short.
        self.recalled = self.size == 1
        self.stopped_as: tuple[Ending, str] | None = None
        self.kill_at: Millis | None = None
        self.killed = False
        self.cleaning: Outcome | None = None
        self.in_time_until: Millis = 0  # No time limit can end before this, unless it is stopped.

    def recall(self) -> None:
        if not self.recalled:
            self.recalled = True
            self.execution.recall()

    def stop(self, ending: Ending, why: str, awake: Millis) -> None:
        if self.stopped_as is None and self.cleaning is None:
            self.stopped_as, self.kill_at = (ending, why), awake + self.job.spec.stop_grace
            self.recall()
            self.execution.stop()

    def hurry(self, awake: Millis) -> None:
        """Stop it now, and leave it only a moment to do so."""
        self.stop(Ending.STOPPED, "its owner shut down", awake)
        self.kill_at = min(self.kill_at or awake, awake + _HURRIED_GRACE)

    def clean_up(self, outcome: Outcome, awake: Millis) -> None:
        self.cleaning, self.kill_at = outcome, awake + self.job.spec.budget.cleanup

    def supervise(self, awake: Millis, now: Millis) -> Millis | None:
        """Stop it if its time is up, and return when to look again."""
        if self.kill_at is not None:
            return None if self.killed else self.kill_at
        if not self.recalled:
            if awake < self.filled_at + RESERVATION:
                return self.filled_at + RESERVATION
            self.recall()
        spec, began_at = self.job.spec, self.execution.began_at
        limit = spec.timeout + (RESERVATION if self.size > 1 else 0)
        timeout_at = (awake if began_at is None else began_at) + limit  # A worker's start-up is not counted.
        finish_by = next(iter(self.open.values())).finish_by if len(self.open) == 1 else None
        if awake >= timeout_at:
            self.stop(Ending.TIMED_OUT, f"timed out after {spec.timeout}", awake)
        elif finish_by is not None and now >= finish_by:
            self.stop(Ending.MISSED_DEADLINE, "was stopped at its deadline", awake)
        elif finish_by is not None:
            return min(timeout_at, awake + finish_by - now)
        else:
            self.in_time_until = timeout_at if self.size == 1 else 0
            return timeout_at
        return self.kill_at

    def explain(self, outcome: Outcome) -> Outcome:
        """A runner knows that an attempt stopped or died. The slot knows why."""
        if self.cleaning and self.cleaning.run == outcome.run and (self.killed or outcome.ending is Ending.DIED):
            outcome = self.cleaning
            outcome.output = f"{outcome.output or ''}bide: its cleanups did not finish\n"
        if self.stopped_as and outcome.ending in (Ending.STOPPED, Ending.DIED):
            outcome.ending, outcome.error = self.stopped_as
            outcome.error_class = None
        elif outcome.ending is Ending.OVER_BUDGET:
            outcome.error_class = ErrorClass.RESOURCE_LIMIT
        return outcome


class Slots:
    def __init__(self) -> None:
        self.active: dict[int, Slot] = {}
        self.stuck: dict[int, int] = {}  # The run of each slot whose thread will not stop.
        self.busy: Counter[str] = Counter()
        self.finished: list[Finished] = []
        self.ids = count(1)
        self.hurried = False  # The owner is leaving, and will not wait for attempts that can be repeated.

    def __iter__(self) -> Iterator[Slot]:
        return iter(self.active.values())

    def fill(self, slot: Slot) -> None:
        self.active[slot.id] = slot
        for key in slot.load_keys:
            self.busy[key] += 1

    def count_quick_since(self, instant: Millis, most: int) -> int:
        """How many slots were filled since then with attempts that should be short, counting no further than `most`."""
        found = 0
        for slot in reversed(self.active.values()):
            if found == most or slot.filled_at < instant:
                break
            found += slot.quick
        return found

    def holding(self, run: int) -> Slot | None:
        return next((slot for slot in self if run in slot.open), None)

    def take(self, ended: Ended) -> Slot | None:
        """Keep the outcomes for completion, and return the slot if they free it."""
        slot = self.active.get(ended.slot)
        if slot is None:  # Its attempt has been fenced out.
            if ended.last:
                self.stuck.pop(ended.slot, None)
            return None
        outcomes = ended.outcomes
        for index, outcome in enumerate(outcomes):
            if outcome.ending is not Ending.SUCCEEDED:
                slot.released += outcome.ending is Ending.RELEASED
                outcomes[index] = slot.explain(outcome)
        attempts = [slot.open.pop(outcome.run) for outcome in outcomes]
        if self.finished and self.finished[-1].lane is slot.lane:  # Runs that were claimed together are judged once.
            self.finished[-1].attempts += attempts
            self.finished[-1].outcomes += outcomes
        else:
            self.finished.append(Finished(slot.lane, attempts, list(outcomes)))
        if not ended.last:
            return None
        for key in slot.load_keys:
            self.busy[key] -= 1
        return self.active.pop(slot.id)

    def supervise(self, awake: Millis, now: Millis) -> Millis | None:
        """Enforce the time limits, and return how soon to do so again."""
        next_at = None
        for slot in list(self.active.values()):
            if self.hurried and slot.job.spec.idempotent:
                slot.hurry(awake)
            in_time = slot.kill_at is None and awake < slot.in_time_until
            check_at = slot.in_time_until if in_time else slot.supervise(awake, now)
            if check_at is not None and check_at <= awake:
                self._kill(slot)
            elif check_at is not None and (next_at is None or check_at < next_at):
                next_at = check_at
        return None if next_at is None else next_at - awake

    def _kill(self, slot: Slot) -> None:
        slot.killed = True
        if not slot.execution.kill() and slot.open:
            self.stuck[slot.id] = next(iter(slot.open))
            self.take(Ended(slot.id, [Outcome(run, Ending.STOPPED) for run in slot.open], last=True))
