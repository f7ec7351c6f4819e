"""What Windows' and macOS's raw values mean. The calls that fetch them run only on those systems."""

import ctypes
import sys
from ipaddress import ip_interface

import pytest

from bide.model.device import Signal
from bide.system.sensors import macos, system_sensors, windows
from bide.system.sensors.interfaces import InterfaceSensor, address_readings


def values(readings, *signals):
    return tuple(readings[signal].value if signal in readings else None for signal in signals)


@pytest.mark.parametrize(
    ("raw", "expected"),
    [
        ((1, 8, 55, 0), ("mains", True, 55, False)),
        ((0, 2, 15, 1), ("battery", False, 15, True)),
        ((1, 128, 255, 0), ("mains", True, 100, False)),
        ((255, 128, 255, 0), ("mains", True, 100, False)),
        ((255, 255, 255, 0), (None, None, None, False)),
    ],
)
def test_windows_power(raw, expected):
    readings = windows.status_readings(windows.PowerStatus(*raw))
    assert values(readings, Signal.POWER, Signal.CHARGING, Signal.BATTERY, Signal.ENERGY_SAVER) == expected


@pytest.mark.parametrize(
    ("raw", "expected"),
    [
        ((0, 0), (None, None, None)),
        ((1, 1), (False, False, None)),
        ((2, 1), (False, True, "unmetered")),
        ((3, 0), (True, True, None)),
        ((3, 1), (True, True, "unmetered")),
        ((3, 2), (True, True, "metered")),
        ((3, 3), (True, True, "metered")),
        ((3, 1, 0, 1, 0), (True, True, "metered")),
        ((3, 1, 0, 0, 1), (True, True, "metered")),
        ((4, 1), (False, True, "unmetered")),
        ((5, 1), (False, False, None)),
    ],
)
def test_windows_connectivity(raw, expected):
    readings = windows.hint_readings(windows.ConnectivityHint(*raw))
    assert values(readings, Signal.ONLINE, Signal.LOCAL_NETWORK, Signal.NETWORK) == expected


def test_windows_structures_have_their_documented_sizes():
    assert (ctypes.sizeof(windows.PowerStatus), ctypes.sizeof(windows.ConnectivityHint)) == (12, 12)


def source(kind, current, maximum=100):
    return {"Type": kind, "Current Capacity": current, "Max Capacity": maximum}


@pytest.mark.parametrize(
    ("providing", "sources", "expected"),
    [
        ("AC Power", [], ("mains", 100)),
        ("AC Power", [source("InternalBattery", 0) | {"Is Present": False}], ("mains", 100)),
        ("Battery Power", [source("InternalBattery", 1500, 6000), source("UPS", 90)], ("battery", 25)),
        ("UPS Power", [source("UPS", 90)], ("battery", 90)),
        ("Battery Power", [source("InternalBattery", 0, 0)], ("battery", None)),
    ],
)
def test_macos_power(providing, sources, expected):
    assert values(macos.power_source_readings(providing, sources), Signal.POWER, Signal.BATTERY) == expected


def test_macos_heat_and_low_power_mode():
    levels = [values(macos.thermal_readings(state), Signal.THERMAL)[0] for state in (None, 0, 1, 2, 3, 4)]
    assert levels == [None, "normal", "warm", "hot", "critical", None]
    for enabled in (None, False, True):
        assert values(macos.low_power_readings(enabled), Signal.ENERGY_SAVER) == (enabled,)


@pytest.mark.parametrize(("flags", "online"), [(0, False), (0x2, True), (0x20003, True), (0x7, False)])
def test_macos_reachability(flags, online):
    assert values(macos.reachability_readings(flags), Signal.ONLINE) == (online,)


@pytest.mark.parametrize(
    ("addresses", "expected"),
    [
        (["127.0.0.1/8", "::1/64", "fe80::1/64"], (False, False)),
        (["169.254.3.4/16"], (False, True)),
        (["192.0.2.2/24"], (True, True)),
        (["2001:db8::2/64"], (True, True)),
    ],
)
def test_guessing_from_addresses(addresses, expected):
    assert values(address_readings(map(ip_interface, addresses)), Signal.ONLINE, Signal.LOCAL_NETWORK) == expected


def test_the_guessed_network_id_follows_the_subnet():
    first, renewed, other = (
        address_readings([ip_interface(address)])[Signal.NETWORK_ID]
        for address in ("192.0.2.2/24", "192.0.2.9/24", "198.51.100.2/24")
    )
    assert first == renewed != other


def test_interfaces_can_be_listed_here():
    assert InterfaceSensor().read({Signal.ONLINE}).keys() == {Signal.ONLINE}


@pytest.mark.parametrize(("platform", "first"), [("win32", windows.WindowsSensor), ("darwin", macos.MacSensor)])
def test_each_system_falls_back_on_its_interfaces(monkeypatch, platform, first):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", platform)
        sensors = system_sensors()
    assert [type(sensor) for sensor in sensors[:2]] == [first, InterfaceSensor]
    # On its own system it tells the power; on any other its libraries are missing, which must not raise.
    assert (Signal.POWER in sensors[0].read(set(Signal))) == (sys.platform == platform)
