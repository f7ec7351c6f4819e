"""States of the device that a run waits for."""

import os
from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from typing import ClassVar, Literal

from bide.model.device import THERMAL_LEVELS, Level, Reading, Signal
from bide.model.errors import InvalidInput
from bide.model.units import SECOND, Duration, DurationLike, did_you_mean, one_of, whole_number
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

    def absence(self) -> str | None:
        """How the device stands while this does not hold, where the reading alone does not say it."""
        return None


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


class Mounted(Condition):
    """A file system is mounted at `path`. A folder that merely exists there does not count."""

    word, phrase, needs = "mounted", "a disk at {path}", {Signal.MOUNTS: "PATH"}

    def __init__(self, path: str | os.PathLike[str], *, if_unknown: IfUnknown = "wait") -> None:
        if not os.fspath(path) or not os.fspath(path).isprintable():
            raise InvalidInput(f"mounted takes the folder where the disk appears, such as /mnt/backup, not {path!r}")
        self.path = os.path.abspath(os.path.expanduser(path))
        super().__init__(if_unknown=if_unknown)

    def accepts(self, signal: Signal, value: Level) -> bool:
        return os.path.normcase(self.path) in os.path.normcase(str(value)).split("\n")

    def absence(self) -> str:
        return "nothing is mounted there"


class InterfaceUp(Condition):
    """A network interface is up, such as a VPN's "wg0". In its name, `*` stands for any text."""

    word, phrase, needs = "interface", "the interface {name}", {Signal.INTERFACES: "NAME"}

    def __init__(self, name: str, *, if_unknown: IfUnknown = "wait") -> None:
        if not isinstance(name, str) or not name or not name.isprintable():
            raise InvalidInput(f"an interface is given by its name, such as wg0 or 'tun*', not {name!r}")
        self.name = name
        super().__init__(if_unknown=if_unknown)

    def accepts(self, signal: Signal, value: Level) -> bool:
        return any(fnmatchcase(name, self.name) for name in str(value).splitlines())

    def absence(self) -> str:
        return "none of that name is up"


class Check(Condition):
    """A line of shell exits with 0. It is asked when a run is due, and again `every` so often while it says no."""

    word, phrase, needs = "check", "the check `{command}` to pass", {}

    def __init__(self, command: str, *, every: DurationLike = "1m", timeout: DurationLike = "30s") -> None:
        if not isinstance(command, str) or not command.strip() or "\0" in command:
            raise InvalidInput(f"a check is a line of shell, such as 'test -e /tmp/ready', not {command!r}")
        self.command = command
        self.every = Duration.parse(every, "the interval of a check", least=SECOND)
        self.timeout = Duration.parse(timeout, "the timeout of a check", least=1)
        super().__init__()

    def arguments(self) -> dict[str, object]:
        return {"command": self.command, "every": self.every, "timeout": self.timeout}


_PLAIN = {kind.word: kind for kind in (Online, Unmetered, LocalNetwork, Mains, Charging, Idle)}


def parse_conditions(given: Iterable[str], if_unknown: IfUnknown = "wait") -> list[Condition]:
    """Conditions as people type them, with one or several, between commas, in each text."""
    return [parse_condition(word, if_unknown) for text in given for word in text.split(",") if word.strip()]


def parse_condition(given: str, if_unknown: IfUnknown = "wait") -> Condition:
    """A condition as the command line spells it: `mains`, `battery>40`, `thermal<hot`, `mounted:/mnt/disk`."""
    kind, colon, subject = (part.strip() for part in given.partition(":"))
    if colon and kind.lower() == Mounted.word:
        return Mounted(subject, if_unknown=if_unknown)
    if colon and kind.lower() in (InterfaceUp.word, "vpn"):
        return InterfaceUp(subject, if_unknown=if_unknown)
    text = "".join(given.lower().split()).replace("-", "_")
    if text in _PLAIN:
        return _PLAIN[text](if_unknown=if_unknown)
    if text == AnonymousPath.word:
        return AnonymousPath()
    if text.startswith("battery>") and (level := text.removeprefix("battery>").rstrip("%")).isdecimal():
        return BatteryAbove(int(level), if_unknown=if_unknown)
    if text.startswith("thermal<"):
        return ThermalBelow(text.removeprefix("thermal<"), if_unknown=if_unknown)
    known = [*_PLAIN, AnonymousPath.word, "battery>40", "thermal<hot", "mounted:PATH", "interface:NAME"]
    raise InvalidInput(f"unknown condition {given!r}{did_you_mean(text, known)}: use {', '.join(known)}")


def spell_condition(condition: Condition) -> str | None:
    """The inverse of `parse_condition`. None for one that only Python can give."""
    if type(condition) in (*_PLAIN.values(), AnonymousPath):
        return condition.word.replace("_", "-")
    spellings: dict[type, str] = {
        BatteryAbove: "battery>{percent}",
        ThermalBelow: "thermal<{level}",
        Mounted: "mounted:{path}",
        InterfaceUp: "interface:{name}",
    }
    word = spellings.get(type(condition), "").format(**condition.arguments())
    return word if word and "," not in word else None
