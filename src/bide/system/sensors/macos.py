"""Power, heat and reachability on macOS."""

import contextlib
import ctypes
import plistlib
import socket
from collections.abc import Callable, Iterable, Iterator, Mapping, Set
from ctypes import c_bool, c_char_p, c_long, c_uint32, c_ulong, c_void_p
from functools import cache
from typing import Any

from bide.model.device import THERMAL_LEVELS, Reading, Signal, Subscription
from bide.system.sensors.readings import POWER_SIGNALS, Readings, only, power_readings

_CORE, _FOUNDATION, _IOKIT, _CONFIGURATION = (
    f"/System/Library/Frameworks/{name}.framework/{name}"
    for name in ("CoreFoundation", "Foundation", "IOKit", "SystemConfiguration")
)
_OBJC = "/usr/lib/libobjc.A.dylib"

_XML_PLIST = 100
_REACHABLE, _CONNECTION_REQUIRED = 0x2, 0x4
# A sockaddr_in for 0.0.0.0, which reachability takes to mean the default route.
_ANY_ADDRESS = bytes([16, socket.AF_INET]) + bytes(14)


class MacSensor:
    def read(self, signals: Set[Signal]) -> Mapping[Signal, Reading]:
        readings: Readings = {}
        for told, read in _READERS:
            if signals & told:
                # This version of macOS may lack the call.
                with contextlib.suppress(AttributeError, OSError, ValueError):
                    readings |= read()
        return only(signals, readings)

    def watch(self, signals: Set[Signal], changed: Callable[[], None]) -> Subscription | None:
        return None


def power_source_readings(providing: str, sources: Iterable[Mapping[str, Any]]) -> Readings:
    on_mains = providing == "AC Power"  # The other values are "Battery Power" and "UPS Power".
    present = [source for source in sources if source.get("Is Present", True)]
    batteries = [source for source in present if source.get("Type") == "InternalBattery"]
    batteries = batteries or [source for source in present if source.get("Type") == "UPS"]
    if not batteries:
        return power_readings(on_mains, 100, "macOS power sources: no battery")
    measured = [battery for battery in batteries if "Current Capacity" in battery and battery.get("Max Capacity")]
    levels = [100 * battery["Current Capacity"] / battery["Max Capacity"] for battery in measured]
    return power_readings(on_mains, sum(levels) / len(levels) if levels else None, "macOS power sources")


def thermal_readings(state: int | None) -> Readings:
    """Apple's nominal, fair, serious and critical are our four levels, in order."""
    if state is None or not 0 <= state < len(THERMAL_LEVELS):
        return {}
    return {Signal.THERMAL: Reading(THERMAL_LEVELS[state], "macOS thermal state")}


def low_power_readings(enabled: bool | None) -> Readings:
    return {} if enabled is None else {Signal.ENERGY_SAVER: Reading(enabled, "macOS Low Power Mode")}


def reachability_readings(flags: int) -> Readings:
    online = flags & (_REACHABLE | _CONNECTION_REQUIRED) == _REACHABLE
    return {Signal.ONLINE: Reading(online, "macOS reachability")}


def _read_power() -> Readings:
    describe = _function(_IOKIT, "IOPSGetPowerSourceDescription", c_void_p, c_void_p, c_void_p)
    item = _function(_CORE, "CFArrayGetValueAtIndex", c_void_p, c_void_p, c_long)
    with (
        _owned(_function(_IOKIT, "IOPSCopyPowerSourcesInfo", c_void_p)()) as snapshot,
        _owned(_function(_IOKIT, "IOPSCopyPowerSourcesList", c_void_p, c_void_p)(snapshot)) as sources,
    ):
        providing = _function(_IOKIT, "IOPSGetProvidingPowerSourceType", c_void_p, c_void_p)(snapshot)
        count = _function(_CORE, "CFArrayGetCount", c_long, c_void_p)(sources)
        descriptions = [describe(snapshot, item(sources, index)) for index in range(count)]
        return power_source_readings(_to_python(providing), [_to_python(found) for found in descriptions if found])


def _read_reachability() -> Readings:
    create = _function(_CONFIGURATION, "SCNetworkReachabilityCreateWithAddress", c_void_p, c_void_p, c_char_p)
    get_flags = _function(_CONFIGURATION, "SCNetworkReachabilityGetFlags", c_bool, c_void_p, c_void_p)
    flags = c_uint32()
    with _owned(create(None, _ANY_ADDRESS)) as target:
        return reachability_readings(flags.value) if get_flags(target, ctypes.byref(flags)) else {}


def _process_info(name: bytes, result: type) -> Any:
    """A property of NSProcessInfo, or None on a macOS too old to have it."""
    _library(_FOUNDATION)  # Loading the framework registers the class.
    selector = _function(_OBJC, "sel_registerName", c_void_p, c_char_p)
    info_class = _function(_OBJC, "objc_getClass", c_void_p, c_char_p)(b"NSProcessInfo")
    info = _function(_OBJC, "objc_msgSend", c_void_p, c_void_p, c_void_p)(info_class, selector(b"processInfo"))
    ask = _function(_OBJC, "objc_msgSend", c_bool, c_void_p, c_void_p, c_void_p)
    if not ask(info, selector(b"respondsToSelector:"), selector(name)):  # An unknown selector ends the process.
        return None
    return _function(_OBJC, "objc_msgSend", result, c_void_p, c_void_p)(info, selector(name))


def _to_python(reference: int | None) -> Any:
    """Convert a Core Foundation value by way of a property list, which spares a call for each type in it."""
    if not reference:
        raise OSError("macOS gave no answer")
    serialise = _function(_CORE, "CFPropertyListCreateData", c_void_p, c_void_p, c_void_p, c_long, c_ulong, c_void_p)
    with _owned(serialise(None, reference, _XML_PLIST, 0, None)) as data:
        start = _function(_CORE, "CFDataGetBytePtr", c_void_p, c_void_p)(data)
        return plistlib.loads(ctypes.string_at(start, _function(_CORE, "CFDataGetLength", c_long, c_void_p)(data)))


@contextlib.contextmanager
def _owned(reference: int | None) -> Iterator[int]:
    """Release what a Copy or Create function returned."""
    if not reference:
        raise OSError("macOS gave no answer")
    try:
        yield reference
    finally:
        _function(_CORE, "CFRelease", None, c_void_p)(reference)


def _function(library: str, name: str, result: type | None, *arguments: type) -> Callable[..., Any]:
    # A prototype of its own for each use: on Apple silicon, objc_msgSend must be called with the method's exact types.
    return ctypes.CFUNCTYPE(result, *arguments)((name, _library(library)))


@cache
def _library(path: str) -> ctypes.CDLL:
    return ctypes.CDLL(path)


_READERS: tuple[tuple[Set[Signal], Callable[[], Readings]], ...] = (
    (POWER_SIGNALS, _read_power),
    ({Signal.ENERGY_SAVER}, lambda: low_power_readings(_process_info(b"isLowPowerModeEnabled", c_bool))),
    ({Signal.THERMAL}, lambda: thermal_readings(_process_info(b"thermalState", c_long))),
    ({Signal.ONLINE}, _read_reachability),
)
