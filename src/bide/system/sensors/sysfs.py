"""Power, heat and the firmware's power profile, from the files in which Linux publishes them."""

import os
from collections.abc import Callable, Mapping, Set
from pathlib import Path

from bide.model.device import THERMAL_LEVELS, Reading, Signal, Subscription
from bide.system.sensors.readings import POWER_SIGNALS, only, power_readings

_KERNEL_UEVENTS = 1
_FIRST_USER_NAMESPACE = ["0", "0", "4294967295"]

_DEGREE = 1000
_PLAUSIBLE_TRIPS = range(20 * _DEGREE, 200 * _DEGREE)  # Unused trip points hold 0, absolute zero or the like.
# For each kind of trip point, the degrees below it at which "warm", "hot" and "critical" begin. At "passive" the
# kernel throttles; at "hot" and "critical" it sleeps or shuts down. "active" only starts a fan.
_MARGINS = {"passive": (10, 0), "hot": (20, 10, 0), "critical": (25, 15, 5)}


class PowerSupplySensor:
    def __init__(self, sysfs: str | Path = "/sys", procfs: str | Path = "/proc") -> None:
        self._supplies = f"{sysfs}/class/power_supply"
        self._uid_map = f"{procfs}/self/uid_map"

    def read(self, signals: Set[Signal]) -> Mapping[Signal, Reading]:
        if not signals & POWER_SIGNALS:
            return {}
        try:
            batteries, chargers = self._list()
        except OSError:
            return {}
        if not batteries:
            return only(signals, power_readings(True, 100, "sysfs: no battery"))
        on_mains = _on_mains(batteries, chargers) if signals & {Signal.POWER, Signal.CHARGING} else None
        percent = _percent(batteries) if Signal.BATTERY in signals else None
        return only(signals, power_readings(on_mains, percent, "sysfs"))

    def watch(self, signals: Set[Signal], changed: Callable[[], None]) -> Subscription | None:
        from bide.system.sensors import netlink

        covered = POWER_SIGNALS & signals
        try:
            has_battery = bool(covered and self._list()[0])
        except OSError:
            return None
        if has_battery:
            covered -= {Signal.BATTERY}  # Many batteries drain without an event.
            if (_text(self._uid_map) or "").split() not in ([], _FIRST_USER_NAMESPACE):
                return None  # A rootless container can subscribe, but may never be sent an event.
        if not covered:
            return None
        return netlink.subscribe(netlink.UEVENT, _KERNEL_UEVENTS, covered, _is_about_power, changed)

    def _list(self) -> tuple[list[str], list[str]]:
        """The folders of the machine's own batteries, and of its chargers."""
        batteries, chargers = [], []
        for supply in _children(self._supplies):
            if _text(f"{supply}/scope") == "Device":  # This battery belongs to something like a mouse or a headset.
                continue
            if _text(f"{supply}/type") not in ("Battery", "UPS"):
                chargers.append(supply)
            elif _text(f"{supply}/present") != "0":
                batteries.append(supply)
        return batteries, chargers


def _is_about_power(uevent: bytes) -> bool:
    return b"SUBSYSTEM=power_supply" in uevent.split(b"\0")


def _on_mains(batteries: list[str], chargers: list[str]) -> bool:
    if any(_number(f"{charger}/online") for charger in chargers):
        return True
    statuses = {_text(f"{battery}/status") for battery in batteries}
    return "Charging" in statuses if chargers else "Discharging" not in statuses


def _percent(batteries: list[str]) -> float | None:
    levels = {battery: level for battery in batteries if (level := _battery_percent(battery)) is not None}
    if len(levels) <= 1:
        return next(iter(levels.values()), None)
    sizes = [_number(f"{battery}/energy_full") or 0 for battery in levels]
    weights = sizes if min(sizes) > 0 else [1] * len(levels)
    return sum(level * weight for level, weight in zip(levels.values(), weights, strict=True)) / sum(weights)


def _battery_percent(battery: str) -> float | None:
    if (capacity := _number(f"{battery}/capacity")) is not None:
        return capacity
    for measure in ("energy", "charge"):
        now, full = _number(f"{battery}/{measure}_now"), _number(f"{battery}/{measure}_full")
        if now is not None and full:
            return 100 * now / full
    return None


class PlatformProfileSensor:
    def __init__(self, sysfs: str | Path = "/sys") -> None:
        self._profile = f"{sysfs}/firmware/acpi/platform_profile"

    def read(self, signals: Set[Signal]) -> Mapping[Signal, Reading]:
        profile = _text(self._profile) if Signal.ENERGY_SAVER in signals else None
        return {Signal.ENERGY_SAVER: Reading(profile == "low-power", "platform profile")} if profile else {}

    def watch(self, signals: Set[Signal], changed: Callable[[], None]) -> Subscription | None:
        return None


class ThermalSensor:
    """The level of whichever thermal zone is closest to its own trip points."""

    def __init__(self, sysfs: str | Path = "/sys") -> None:
        self._zones = f"{sysfs}/class/thermal"
        # They are kept, since a laptop has a hundred trip files.
        self._thresholds: dict[str, list[tuple[int, int]]] = {}

    def read(self, signals: Set[Signal]) -> Mapping[Signal, Reading]:
        if Signal.THERMAL not in signals:
            return {}
        try:
            zones = [zone for zone in _children(self._zones) if os.path.basename(zone).startswith("thermal_zone")]
        except OSError:
            return {}
        levels = [level for zone in zones if (level := self._level(zone)) is not None]
        return {Signal.THERMAL: Reading(THERMAL_LEVELS[max(levels)], "thermal zones")} if levels else {}

    def watch(self, signals: Set[Signal], changed: Callable[[], None]) -> Subscription | None:
        return None

    def _level(self, zone: str) -> int | None:
        if zone not in self._thresholds:
            self._thresholds[zone] = _thresholds(zone)
        thresholds = self._thresholds[zone]
        if not thresholds or _text(f"{zone}/mode") == "disabled" or (heat := _number(f"{zone}/temp")) is None:
            return None
        return max((level for level, start in thresholds if heat >= start), default=0)


def _thresholds(zone: str) -> list[tuple[int, int]]:
    """Pairs of an index into THERMAL_LEVELS and a temperature at which that level begins."""
    thresholds = []
    point = 0
    while kind := _text(f"{zone}/trip_point_{point}_type"):
        trip = _number(f"{zone}/trip_point_{point}_temp") or 0
        if trip in _PLAUSIBLE_TRIPS:
            thresholds += [(level, trip - below * _DEGREE) for level, below in enumerate(_MARGINS.get(kind, ()), 1)]
        point += 1
    return thresholds


def _children(folder: str) -> list[str]:
    try:
        return [f"{folder}/{name}" for name in os.listdir(folder)]
    except FileNotFoundError:  # The kernel has no driver of this class.
        return []


def _text(path: str) -> str | None:
    try:
        with open(path, "rb", buffering=0) as file:
            return (file.read(4096) or b"").decode(errors="replace").strip()
    except OSError:  # Drivers fail reads of what they cannot tell.
        return None


def _number(path: str) -> int | None:
    try:
        return int(_text(path) or "")
    except ValueError:
        return None
