"""Which readings the engine needs, and what it does when a running attempt loses a condition."""

from collections.abc import Callable

from bide.engine.ports import Sensors
from bide.engine.slots import Slot, Slots
from bide.engine.work import Work
from bide.model.device import Signal
from bide.model.records import Lane
from bide.model.settings import Settings
from bide.model.states import Ending, Origin
from bide.model.units import SECOND, Millis
from bide.rules import readings
from bide.rules.admission import earliest
from bide.rules.eligibility import Facts, condition_signals, privacy_holds, signals_needed, unmet_conditions
from bide.store import meta

_FOLLOW_AFTER = SECOND
"""Subscribing costs more than a short attempt does."""


class Sensing:
    def __init__(self, sensors: Sensors, slots: Slots, device: str, notify: Callable[[], None]) -> None:
        self._device = device
        self._sensors, self._slots, self._notify = sensors, slots, notify
        self._stale: set[Signal] = set()
        self.followed: frozenset[Signal] = frozenset()

    def ready_for(self, work: Work, lanes: list[Lane]) -> bool:
        """Whether the readings are fresh enough to decide by. If not, they are read after this step."""
        settings, needed = work.catalog.settings, set[Signal]()
        for lane in lanes:
            needed |= signals_needed(work.job(lane.job_id).spec, lane.origin, settings)
        for slot in self._guarded():
            needed |= condition_signals(slot.job.spec, settings)
        needed = _not_overridden(needed, settings, work.now)
        if self._sensors.knows(needed):
            return True
        self._stale = needed
        return False

    def drop_lapsed_overrides(self, work: Work) -> None:
        overrides = work.catalog.settings.overrides
        in_force = readings.in_force(overrides, self._sensors.sensed, work.now)
        if len(in_force) < len(overrides) and self._sensors.knows({Signal.NETWORK_ID}):
            meta.set_overrides(work.db, self._device, in_force)
            work.again = True

    def stop_if_unmet(self, facts: Facts, awake: Millis) -> None:
        """An idempotent attempt that loses a condition is stopped and waits again. Any other finishes."""
        for slot in self._guarded():
            for reason in (*unmet_conditions(slot.job.spec, facts), *privacy_holds(slot.job.spec, facts)):
                slot.stop(Ending.STOPPED, reason.message, awake)

    def follow(
        self, awaited: set[Signal], settings: Settings, flexible: bool, now: Millis, awake: Millis
    ) -> Millis | None:
        """After a step: read what was stale and subscribe to what is awaited. Returns how soon to step again."""
        if self._stale:
            self._sensors.refresh(self._stale)
            self._stale = set()
            return 0
        soonest = None
        for slot in self._guarded():
            if awake >= slot.filled_at + _FOLLOW_AFTER:
                awaited = awaited | condition_signals(slot.job.spec, settings)
            else:
                soonest = earliest(soonest, slot.filled_at + _FOLLOW_AFTER - awake)
        for signal in awaited & settings.overrides.keys():
            if (until := settings.overrides[signal].until) is not None and until > now:
                soonest = earliest(soonest, until - now)
        self.followed = frozenset(_not_overridden(awaited, settings, now))
        # Plugging in is a good moment for work whose window is open, but not one worth polling for.
        welcome = {Signal.POWER} if flexible else set()
        return earliest(soonest, self._sensors.follow(self.followed, welcome, self._notify))

    def _guarded(self) -> list[Slot]:
        return [
            slot
            for slot in self._slots.active.values()
            if (spec := slot.job.spec).idempotent
            and (spec.when or spec.large_transfer or spec.routed)
            and slot.lane.origin is not Origin.FORCED
        ]

    def close(self) -> None:
        self._sensors.follow(set(), set(), self._notify)


def _not_overridden(signals: set[Signal], settings: Settings, now: Millis) -> set[Signal]:
    """An override stands in for its sensor, but then the network that it was set on must be watched."""
    if not settings.overrides:
        return signals
    overrides = readings.in_force(settings.overrides, {}, now)
    tied = any(overrides[signal].network for signal in signals & overrides.keys())
    return (signals - overrides.keys()) | ({Signal.NETWORK_ID} if tied else set())
