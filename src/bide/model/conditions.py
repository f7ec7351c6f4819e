"""States of the device that a run waits for."""

from collections.abc import Iterable, Mapping
from typing import ClassVar, Literal

from bide.model.device import THERMAL_LEVELS, Level, Reading, Signal
from bide.model.errors import InvalidInput
from bide.model.units import did_you_mean, one_of, whole_number
from bide.model.value import Value

IfUnknown = Literal["wait", "run"]


class Condition(Value):
    """Holds when its signals all read as it needs. `if_unknown` decides for a signal that no sensor can read."""

    word: ClassVar[str]
    phrase: ClassVar[str]
    needs: ClassVar[Mapping[Signal, Level]]

    def __init__(self, *, if_unknown: IfUnknown = "wait") -> None:
        self.if_unknown = one_of(if_unknown, "if_unknown", ("wait", "run"))

    def accepts(self, signal: Signal, value: Level) -> bool:
        return value == self.needs[signal]

    def unmet(self, readings: Mapping[Signal, Reading]) -> Signal | None:
        """The first signal that keeps this condition from holding."""
        for signal in self.needs:
            reading = readings.get(signal)
            if self.if_unknown == "wait" if reading is None else not self.accepts(signal, reading.value):
                return signal
        return None

    def describe(self) -> str:
        return self.phrase.format(**self.arguments())


class Online(Condition):
    """The device has a route to the internet."""

    word, phrase, needs = "online", "a network connection", {Signal.ONLINE: True}


class Unmetered(Condition):
    """The device is online, on a network that is not paid for by the byte."""

    word, phrase, needs = "unmetered", "an unmetered network", {Signal.ONLINE: True, Signal.NETWORK: "unmetered"}


class LocalNetwork(Condition):
    """A network link is up, with or without the internet."""

    word, phrase, needs = "local_network", "a local network", {Signal.LOCAL_NETWORK: True}


class AnonymousPath(Condition):
    """An anonymous route is available. It has no fallback: not knowing never counts as having one."""

    word, phrase, needs = "anonymous_path", "an anonymous route", {Signal.ANONYMOUS_PATH: True}

    def __init__(self, *, if_unknown: Literal["wait"] = "wait") -> None:
        one_of(if_unknown, "if_unknown of an anonymous path", ("wait",))
        super().__init__()


class Mains(Condition):
    """The device runs on mains power, as one without a battery always does."""

    word, phrase, needs = "mains", "mains power", {Signal.POWER: "mains"}


class Charging(Condition):
    """The device is plugged in to charge."""

    word, phrase, needs = "charging", "the charger", {Signal.CHARGING: True}


class Idle(Condition):
    """Nobody is using the device."""

    word, phrase, needs = "idle", "the device to be idle", {Signal.IDLE: True}


class BatteryAbove(Condition):
    """The battery holds more than `percent`."""

    word, phrase, needs = "battery", "a battery above {percent}%", {Signal.BATTERY: 100}

    def __init__(self, percent: int, *, if_unknown: IfUnknown = "wait") -> None:
        self.percent = whole_number(percent, "the battery level", 0, 99)
        super().__init__(if_unknown=if_unknown)

    def accepts(self, signal: Signal, value: Level) -> bool:
        return int(value) > self.percent


class ThermalBelow(Condition):
    """The device is cooler than `level`: "warm", "hot" or "critical"."""

    word, phrase, needs = "thermal", "the device to be less than {level}", {Signal.THERMAL: "normal"}

    def __init__(self, level: str, *, if_unknown: IfUnknown = "wait") -> None:
        self.level = one_of(level, "the thermal level", THERMAL_LEVELS[1:])
        super().__init__(if_unknown=if_unknown)

    def accepts(self, signal: Signal, value: Level) -> bool:
        return value in THERMAL_LEVELS[: THERMAL_LEVELS.index(self.level)]


_PLAIN = {kind.word: kind for kind in (Online, Unmetered, LocalNetwork, Mains, Charging, Idle)}


def parse_conditions(given: Iterable[str], if_unknown: IfUnknown = "wait") -> list[Condition]:
    """Conditions as people type them, with one or several, between commas, in each text."""
    return [parse_condition(word, if_unknown) for text in given for word in text.split(",") if word.strip()]


def parse_condition(given: str, if_unknown: IfUnknown = "wait") -> Condition:
    """A condition as the command line spells it: `mains`, `battery>40`, `thermal<hot`."""
    text = "".join(given.lower().split()).replace("-", "_")
    if text in _PLAIN:
        return _PLAIN[text](if_unknown=if_unknown)
    if text == AnonymousPath.word:
        return AnonymousPath()
    if text.startswith("battery>") and (level := text.removeprefix("battery>").rstrip("%")).isdecimal():
        return BatteryAbove(int(level), if_unknown=if_unknown)
    if text.startswith("thermal<"):
        return ThermalBelow(text.removeprefix("thermal<"), if_unknown=if_unknown)
    known = [*_PLAIN, AnonymousPath.word, "battery>40", "thermal<hot"]
    raise InvalidInput(f"unknown condition {given!r}{did_you_mean(text, known)}: use {', '.join(known)}")
