"""An owner's end: when it was asked to stop or its lifespan is over, and when each attempt is then stopped."""

from msgspec.structs import replace

from bide.engine.ports import GRACE, OUT_OF_TIME
from bide.engine.slots import Slot, Slots
from bide.model.records import OwnerInfo
from bide.model.states import Ending
from bide.model.units import Millis
from bide.rules.admission import earliest


class Shutdown:
    def __init__(self, slots: Slots, lifespan: Millis | None, awake: Millis) -> None:
        self._slots, self._lifespan = slots, lifespan
        self._ends_at = None if lifespan is None else awake + lifespan
        self._stop_idempotent_at: Millis | None = None
        self._stop_all_at: Millis | None = None

    @property
    def begun(self) -> bool:
        return self._stop_idempotent_at is not None

    def begin(self, grace: Millis | None, awake: Millis) -> None:
        self._stop_idempotent_at = earliest(self._stop_idempotent_at, awake + (GRACE if grace is None else grace))
        if grace is not None:
            self._stop_all_at = earliest(self._stop_all_at, awake + grace)

    def describe(self, info: OwnerInfo, awake: Millis) -> OwnerInfo:
        if self._ends_at is not None:
            info = replace(info, lifespan=self._lifespan, time_left=max(0, self._ends_at - awake))
            if awake >= self._ends_at:
                self.begin(0, awake)
        return replace(info, stopping=True) if self.begun and not info.stopping else info

    def enforce(self, awake: Millis) -> Millis | None:
        """Stop the attempts whose grace is over, and return how soon to look again."""
        if not self.begun:
            return None if self._ends_at is None else max(0, self._ends_at - awake)
        soonest = None
        for slot in self._slots:
            slot.recall()
            spec = slot.job.spec
            # A daemon never finishes by itself, so it cannot be waited for.
            stop_at = self._stop_idempotent_at if spec.idempotent or spec.daemon else self._stop_all_at
            if stop_at is not None and stop_at <= awake:
                slot.stop(
                    Ending.STOPPED, OUT_OF_TIME if self._had_its_time(slot, awake) else "its owner shut down", awake
                )
            elif stop_at is not None:
                soonest = earliest(soonest, stop_at - awake)
        return soonest

    def _had_its_time(self, slot: Slot, awake: Millis) -> bool:
        if self._ends_at is None or self._lifespan is None or not slot.job.spec.idempotent:
            return False
        return awake >= self._ends_at and awake - slot.filled_at >= self._lifespan // 2
