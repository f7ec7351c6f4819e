"""How far ahead to claim each job's runs. Short idempotent attempts go in batches that share one commit."""

from bide.engine.slots import Slot
from bide.model.records import JobRecord, Lane
from bide.model.units import Millis
from bide.model.work import RESERVATION

MOST_AHEAD = 128


class Pace:
    def __init__(self) -> None:
        self._ahead: dict[int, int] = {}

    def batch_size(self, job: JobRecord, lane: Lane) -> int:
        # A run that was interrupted goes singly, so that a second crash is not blamed on runs that never started.
        return self._ahead.get(job.id, 1) if job.spec.may_be_claimed_ahead and not lane.suspect else 1

    def is_quick(self, job: JobRecord) -> bool:
        return job.id in self._ahead

    def note(self, slot: Slot, awake: Millis) -> None:
        """Claim further ahead while a job's batches prove short, and less once one does not."""
        if slot.released:
            self._ahead[slot.job.id] = max(1, (slot.size - slot.released) // 2)
        elif awake - (slot.execution.began_at or slot.filled_at) <= RESERVATION // 2:
            self._ahead[slot.job.id] = min(MOST_AHEAD, max(2 * slot.size, self._ahead.get(slot.job.id, 1)))
        elif slot.size == 1:
            self._ahead.pop(slot.job.id, None)
