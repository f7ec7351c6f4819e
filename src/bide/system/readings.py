"""The device's readings: taken when needed, kept briefly, and followed only while a run waits on them."""

from collections.abc import Callable, Mapping, Sequence, Set
from contextlib import suppress
from logging import getLogger

from bide.model.clock import Clock
from bide.model.device import Reading, Sensor, Signal, Subscription
from bide.model.records import Sensed
from bide.model.units import MINUTE, SECOND, Millis
from bide.rules.readings import checked

FRESH_FOR = 2 * SECOND
SLOW_CHECK = MINUTE

log = getLogger("bide")


class Readings:
    def __init__(self, sensors: Sequence[Sensor], clock: Clock) -> None:
        self._sensors, self._clock = sensors, clock
        self.sensed: Mapping[Signal, Sensed] = {}
        self._read_at: dict[Signal, Millis] = {}
        self._sources: dict[Signal, int] = {}  # It notes which sensor answered for each signal.
        self._subscriptions: dict[int, Subscription] = {}
        self._followed: Set[Signal] = frozenset()
        self._changes = self._changes_read = 0

    def knows(self, signals: Set[Signal]) -> bool:
        if self._changes != self._changes_read:
            self._changes_read, self._read_at = self._changes, {}
        stale_before = self._clock.elapsed() - FRESH_FOR
        return all(self._read_at.get(signal, stale_before) > stale_before for signal in signals)

    def forget(self) -> None:
        self._changes += 1

    def refresh(self, signals: Set[Signal]) -> None:
        self.knows(signals)  # A change from here on makes these readings stale.
        found: dict[Signal, Reading] = {}
        for index, sensor in enumerate(self._sensors):
            if unanswered := signals - found.keys():
                try:
                    answers = {
                        signal: checked(signal, value)
                        for signal, value in sensor.read(unanswered).items()
                        if signal in unanswered
                    }
                except Exception:  # A host's sensor must not take the owner down.
                    log.exception("a sensor failed, and its readings are unknown")
                    continue
                found |= answers
                self._sources |= dict.fromkeys(answers, index)
        sensed = {signal: entry for signal, entry in self.sensed.items() if signal not in signals}
        for signal, reading in found.items():
            before = self.sensed.get(signal)
            unchanged = before is not None and before.reading.value == reading.value
            sensed[signal] = Sensed(reading, before.since if before and unchanged else self._clock.wall())
        self.sensed = sensed
        self._read_at |= dict.fromkeys(signals, self._clock.elapsed())

    def follow(self, awaited: Set[Signal], welcome: Set[Signal], changed: Callable[[], None]) -> Millis | None:
        if (wanted := frozenset(awaited | welcome)) != self._followed:
            grew = not wanted <= self._followed
            self._subscribe(wanted, changed)
            if grew:  # A signal may have changed between the reading and the subscription.
                self.forget()
                return 0
        return None if all(map(self._is_reported, awaited)) else SLOW_CHECK

    def _subscribe(self, signals: Set[Signal], changed: Callable[[], None]) -> None:
        def note() -> None:
            self.forget()
            changed()

        ended, self._subscriptions, self._followed = self._subscriptions, {}, signals
        for index, sensor in enumerate(self._sensors if signals else ()):
            try:
                if subscription := sensor.watch(signals, note):
                    self._subscriptions[index] = subscription
            except Exception:
                log.exception("a sensor cannot be watched, and will be read from time to time")
        # They are closed only now, so that no change falls between the old and the new.
        for subscription in ended.values():
            with suppress(Exception):
                subscription.close()

    def _is_reported(self, signal: Signal) -> bool:
        subscription = self._subscriptions.get(self._sources[signal]) if signal in self.sensed else None
        return subscription is not None and signal in subscription.signals
