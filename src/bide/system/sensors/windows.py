"""Power and connectivity on Windows."""

import ctypes
import sys
from collections.abc import Callable, Mapping, Set
from functools import cache

from bide.model.device import Reading, Signal, Subscription
from bide.system.sensors.readings import POWER_SIGNALS, Readings, only, power_readings

_POWER_SOURCE, _NETWORK_SOURCE = "Windows power status", "Windows connectivity hint"

_UNKNOWN, _NO_BATTERY = 255, 128
_LINE_ONLINE = 1
_LEVEL_NONE, _LEVEL_LOCAL, _LEVEL_INTERNET, _LEVEL_PORTAL, _LEVEL_HIDDEN = range(1, 6)
_COST_UNRESTRICTED, _COST_FIXED, _COST_VARIABLE = range(1, 4)


class PowerStatus(ctypes.Structure):
    """SYSTEM_POWER_STATUS"""

    _fields_ = (
        ("line", ctypes.c_uint8),
        ("battery_flags", ctypes.c_uint8),
        ("percent", ctypes.c_uint8),
        ("saver", ctypes.c_uint8),
        ("seconds_left", ctypes.c_uint32),
        ("seconds_when_full", ctypes.c_uint32),
    )


class ConnectivityHint(ctypes.Structure):
    """NL_NETWORK_CONNECTIVITY_HINT"""

    _fields_ = (
        ("level", ctypes.c_int32),
        ("cost", ctypes.c_int32),
        ("near_limit", ctypes.c_uint8),
        ("over_limit", ctypes.c_uint8),
        ("roaming", ctypes.c_uint8),
    )


class WindowsSensor:
    def read(self, signals: Set[Signal]) -> Mapping[Signal, Reading]:
        readings: Readings = {}
        if signals & {*POWER_SIGNALS, Signal.ENERGY_SAVER}:
            status = PowerStatus()
            if _fill("kernel32", "GetSystemPowerStatus", status):  # This call returns a BOOL.
                readings |= status_readings(status)
        if signals & {Signal.ONLINE, Signal.LOCAL_NETWORK, Signal.NETWORK}:
            hint = ConnectivityHint()
            if _fill("iphlpapi", "GetNetworkConnectivityHint", hint) == 0:  # This call returns an error code.
                readings |= hint_readings(hint)
        return only(signals, readings)

    def watch(self, signals: Set[Signal], changed: Callable[[], None]) -> Subscription | None:
        return None


def status_readings(status: PowerStatus) -> Readings:
    if status.battery_flags != _UNKNOWN and status.battery_flags & _NO_BATTERY:
        readings = power_readings(True, 100, f"{_POWER_SOURCE}: no battery")
    else:
        on_mains = None if status.line == _UNKNOWN else status.line == _LINE_ONLINE
        readings = power_readings(on_mains, None if status.percent == _UNKNOWN else status.percent, _POWER_SOURCE)
    return readings | {Signal.ENERGY_SAVER: Reading(status.saver == 1, _POWER_SOURCE)}


def hint_readings(hint: ConnectivityHint) -> Readings:
    if not _LEVEL_NONE <= hint.level <= _LEVEL_HIDDEN:
        return {}
    linked = hint.level in (_LEVEL_LOCAL, _LEVEL_INTERNET, _LEVEL_PORTAL)
    readings = {
        Signal.ONLINE: Reading(hint.level == _LEVEL_INTERNET, _NETWORK_SOURCE),
        Signal.LOCAL_NETWORK: Reading(linked, _NETWORK_SOURCE),
    }
    metered = hint.cost in (_COST_FIXED, _COST_VARIABLE) or hint.over_limit or hint.roaming
    if linked and (metered or hint.cost == _COST_UNRESTRICTED):
        readings[Signal.NETWORK] = Reading("metered" if metered else "unmetered", _NETWORK_SOURCE)
    return readings


def _fill(library: str, name: str, answer: ctypes.Structure) -> int | None:
    """Call a function that takes one structure to fill. None if this Windows does not have it."""
    function = _function(library, name)
    return None if function is None else function(ctypes.byref(answer))


@cache
def _function(library: str, name: str) -> Callable[[object], int] | None:
    function: Callable[[object], int] | None = None
    if sys.platform == "win32":
        try:
            function = ctypes.WinDLL(library)[name]
        except (AttributeError, OSError):  # The connectivity hint came with Windows 10, version 2004.
            return None
    return function
