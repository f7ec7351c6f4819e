"""A simulated clock, device and file system."""

import os
from collections.abc import Callable, Mapping, Set

from bide.model.device import Level, Reading, Signal, Subscription
from bide.model.units import Millis

_HEALTHY: dict[Signal, Level] = {
    Signal.POWER: "mains",
    Signal.CHARGING: True,
    Signal.BATTERY: 100,
    Signal.ENERGY_SAVER: False,
    Signal.THERMAL: "normal",
    Signal.IDLE: True,
    Signal.ONLINE: True,
    Signal.NETWORK: "unmetered",
    Signal.LOCAL_NETWORK: True,
    Signal.ANONYMOUS_PATH: False,
    Signal.NETWORK_ID: "home",
}


class SimClock:
    def __init__(self, wall: Millis) -> None:
        self.now, self.slept, self.waked = wall, 0, 1

    def wall(self) -> Millis:
        return self.now

    def elapsed(self) -> Millis:
        return self.waked + self.slept

    def awake(self) -> Millis:
        return self.waked


class SimSensor:
    def __init__(self) -> None:
        self.levels = dict(_HEALTHY)
        self.reads = 0
        self.watchers: dict[object, tuple[Set[Signal], Callable[[], None]]] = {}

    def read(self, signals: Set[Signal]) -> Mapping[Signal, Reading]:
        self.reads += 1
        return {signal: Reading(level, "simulated") for signal, level in self.levels.items() if signal in signals}

    def watch(self, signals: Set[Signal], changed: Callable[[], None]) -> Subscription:
        ticket = object()
        self.watchers[ticket] = (signals, changed)
        return Subscription(frozenset(signals), lambda: self._end(ticket))

    def _end(self, ticket: object) -> None:
        del self.watchers[ticket]

    def change(self, levels: Mapping[Signal, Level | None]) -> None:
        self.levels = {signal: level for signal, level in {**self.levels, **levels}.items() if level is not None}
        for signals, changed in list(self.watchers.values()):
            if signals & levels.keys():
                changed()


class SimFiles:
    def __init__(self, clock: SimClock) -> None:
        self._clock = clock
        self._changed_at: dict[str, Millis] = {}
        self._watches: dict[object, tuple[str, bool, Callable[[], None], Callable[[str], None]]] = {}
        self.problem: str | None = None

    def watch(
        self, path: str, recursive: bool, changed: Callable[[], None], failed: Callable[[str], None]
    ) -> Callable[[], None]:
        ticket = object()
        if self.problem:
            failed(self.problem)
        else:
            self._watches[ticket] = (path, recursive, changed, failed)

        def stop() -> None:
            self._watches.pop(ticket, None)

        return stop

    def changed_since(self, path: str, recursive: bool, since: Millis) -> bool:
        return any(time > since and _within(file, path, recursive) for file, time in self._changed_at.items())

    def touch(self, file: str) -> None:
        self._changed_at[file] = self._clock.wall()
        for path, recursive, changed, _ in list(self._watches.values()):
            if _within(file, path, recursive):
                changed()

    def break_watches(self, problem: str | None) -> None:
        self.problem = problem
        while problem and self._watches:
            self._watches.popitem()[1][3](problem)

    def close(self) -> None:
        self._watches.clear()


def _within(file: str, path: str, recursive: bool) -> bool:
    return path in (file, os.path.dirname(file)) or (recursive and file.startswith(path + os.sep))
