"""Which readings the engine needs, and what it does when a running attempt loses a condition."""

from collections.abc import Callable, Iterator

from bide.engine.catalog import Catalog
from bide.engine.ports import Sensors
from bide.engine.slots import Slot, Slots
from bide.engine.work import Work
from bide.model.device import Signal
from bide.model.settings import Settings
from bide.model.states import Ending
from bide.model.units import SECOND, Millis
from bide.rules import readings
from bide.rules.admission import earliest
from bide.rules.conditions import unmet_conditions, unmet_requirements
from bide.rules.facts import Facts
from bide.store import meta

_FOLLOW_AFTER = SECOND
"""Subscribing costs more than a short attempt does."""


class Conditions:
    def __init__(self, sensors: Sensors, slots: Slots, device: str, notify: Callable[[], None]) -> None:
        self._device = device
        self._sensors, self._slots, self._notify = sensors, slots, notify
        self._stale: set[Signal] = set()
        self._guarded: dict[int, frozenset[Signal]] = {}
        self.followed: frozenset[Signal] = frozenset()

    def guard(self, slot: Slot, catalog: Catalog) -> None:
        """An idempotent attempt that loses a condition is stopped and waits again. Any other finishes."""
        spec = slot.job.spec
        if spec.idempotent and not slot.lane.origin.forced and (signals := catalog.condition_signals(spec)):
            self._guarded[slot.id] = signals

    def are_fresh(self, work: Work, needed: set[Signal]) -> bool:
        """Whether the readings are fresh enough to decide by. If not, they are read after this step."""
        for _, signals in self._guarded_slots():
            needed |= signals
        needed = _not_overridden(needed, work.catalog.settings, work.now)
        if self._sensors.knows(needed):
            return True
        self._stale = needed
        return False

    def drop_lapsed_overrides(self, work: Work) -> None:
        overrides = work.catalog.settings.overrides
        in_force = readings.in_force(overrides, self._sensors.sensed, work.now) if overrides else {}
        if len(in_force) < len(overrides) and self._sensors.knows({Signal.NETWORK_ID}):
            meta.set_overrides(work.db, self._device, in_force)
            work.again = True

    def stop_if_unmet(self, catalog: Catalog, facts: Facts, awake: Millis) -> None:
        for slot, _ in self._guarded_slots():
            spec, required = slot.job.spec, catalog.requirements(slot.job.spec)
            for reason in (*unmet_conditions(spec, slot.lane, facts, required), *unmet_requirements(required, facts)):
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
        for slot, signals in self._guarded_slots():
            if awake >= slot.filled_at + _FOLLOW_AFTER:
                awaited = awaited | signals
            else:
                soonest = earliest(soonest, slot.filled_at + _FOLLOW_AFTER - awake)
        for signal in awaited & settings.overrides.keys():
            if (until := settings.overrides[signal].until) is not None and until > now:
                soonest = earliest(soonest, until - now)
        self.followed = frozenset(_not_overridden(awaited, settings, now))
        # Plugging in is a good moment for work whose window is open, but not one worth polling for.
        welcome = {Signal.POWER} if flexible else set()
        return earliest(soonest, self._sensors.follow(self.followed, welcome, self._notify))

    def _guarded_slots(self) -> Iterator[tuple[Slot, frozenset[Signal]]]:
        for id, signals in list(self._guarded.items()):
            if slot := self._slots.active.get(id):
                yield slot, signals
            else:
                del self._guarded[id]

    def close(self) -> None:
        self._sensors.follow(set(), set(), self._notify)


def _not_overridden(signals: set[Signal], settings: Settings, now: Millis) -> set[Signal]:
    """An override stands in for its sensor, but then the network that it was set on must be watched."""
    if not settings.overrides:
        return signals
    overrides = readings.in_force(settings.overrides, {}, now)
    tied = any(overrides[signal].network for signal in signals & overrides.keys())
    return (signals - overrides.keys()) | ({Signal.NETWORK_ID} if tied else set())
