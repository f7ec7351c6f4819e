import socket
import sys
import threading
from pathlib import Path

import pytest
from support.programs import run_in_namespaces

from bide.model.device import Signal
from bide.system.sensors.sysfs import PlatformProfileSensor, PowerSupplySensor, ThermalSensor

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="netlink")

PLUGGED, UNPLUGGED = {"type": "Mains", "online": 1}, {"type": "Mains", "online": 0}


def write(folder, **files):
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (folder / name).write_text(f"{content}\n")


def battery(status="Discharging", **files):
    return {"type": "Battery", "status": status, **files}


def values(sensor):
    return {signal.value: reading.value for signal, reading in sensor.read(set(Signal)).items()}


@pytest.mark.parametrize(
    ("supplies", "power", "percent"),
    [
        ([], "mains", 100),
        ([UNPLUGGED], "mains", 100),
        ([battery(scope="Device", capacity=5)], "mains", 100),
        ([battery(present=0, capacity=0)], "mains", 100),
        ([UNPLUGGED, battery(capacity=40), battery(scope="Device", capacity=5)], "battery", 40),
        ([UNPLUGGED, battery("Full", capacity=104)], "battery", 100),
        ([PLUGGED, battery("Not charging", capacity=80)], "mains", 80),
        ([UNPLUGGED, {"type": "USB", "online": 2}, battery(capacity=80)], "mains", 80),
        ([UNPLUGGED, battery("Charging", capacity=10)], "mains", 10),
        ([battery(charge_now=1, charge_full=4)], "battery", 25),
        ([battery("Full", energy_now=9, energy_full=10)], "mains", 90),
        ([battery(capacity=100, energy_full=10), battery(capacity=20, energy_full=30)], "battery", 40),
        ([battery(capacity=100), battery(capacity=20, energy_full=30)], "battery", 60),
        ([battery(capacity="?", energy_now=0, energy_full=0)], "battery", None),
    ],
)
def test_power_supplies(tmp_path, supplies, power, percent):
    for index, files in enumerate(supplies):
        write(tmp_path / f"class/power_supply/supply{index}", **files)
    found = values(PowerSupplySensor(tmp_path))
    assert (found["power"], found["charging"], found.get("battery")) == (power, power == "mains", percent)


def test_unreadable_power_supplies_are_not_taken_for_mains(tmp_path):
    write(tmp_path / "class", power_supply="not a folder")
    assert values(PowerSupplySensor(tmp_path)) == {}


def write_zone(root, number, degrees, trips, **files):
    for index, (kind, trip) in enumerate(trips.items()):
        files |= {f"trip_point_{index}_type": kind, f"trip_point_{index}_temp": trip * 1000}
    write(root / f"class/thermal/thermal_zone{number}", temp=degrees * 1000, **files)


@pytest.mark.parametrize(
    ("trips", "levels"),
    [
        ({"active": 40, "passive": 80, "critical": 105}, {69: "normal", 70: "warm", 80: "hot", 100: "critical"}),
        ({"critical": 100}, {74: "normal", 75: "warm", 85: "hot", 95: "critical"}),
        ({"passive": -274, "hot": 90}, {60: "normal", 89: "hot", 90: "critical"}),
        ({"passive": 0, "active": 50}, {60: None}),
    ],
)
def test_heat_is_measured_against_trip_points(tmp_path, trips, levels):
    sensor = ThermalSensor(tmp_path)
    for degrees, level in levels.items():
        write_zone(tmp_path, 0, degrees, trips)
        assert values(sensor).get("thermal") == level


def test_the_worst_working_zone_decides(tmp_path):
    assert values(ThermalSensor(tmp_path)) == {}
    write_zone(tmp_path, 0, 30, {"critical": 100})
    write_zone(tmp_path, 1, 60, {"passive": 60})
    write_zone(tmp_path, 2, 127, {"critical": 100}, mode="disabled")
    assert values(ThermalSensor(tmp_path)) == {"thermal": "hot"}


def test_platform_profile(tmp_path):
    sensor = PlatformProfileSensor(tmp_path)
    assert values(sensor) == {}
    for profile, saving in [("low-power", True), ("balanced", False)]:
        write(tmp_path / "firmware/acpi", platform_profile=profile)
        assert values(sensor) == {"energy_saver": saving}


@pytest.mark.parametrize("kind", [PowerSupplySensor, PlatformProfileSensor, ThermalSensor])
def test_other_signals_get_no_answer(tmp_path, kind):
    write(tmp_path / "firmware/acpi", platform_profile="low-power")
    write_zone(tmp_path, 0, 30, {"critical": 100})
    assert kind(tmp_path).read({Signal.ONLINE}) == {}
    assert kind(tmp_path).watch({Signal.ONLINE}, print) is None


def test_a_rootless_container_does_not_count_on_events(tmp_path):
    write(tmp_path / "class/power_supply/BAT0", **battery())
    write(tmp_path / "self", uid_map="0 1000 1")
    assert PowerSupplySensor(tmp_path, tmp_path).watch({Signal.POWER}, print) is None


def hear_uevents(root):
    write(Path(root, "class/power_supply/BAT0"), **battery())
    calls = threading.Semaphore(0)
    subscription = PowerSupplySensor(root, root).watch({Signal.POWER, Signal.BATTERY}, calls.release)
    assert subscription.signals == {Signal.POWER}
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, 15) as broadcaster:
        broadcaster.connect((0, 1))
        for subsystem in (b"usb", b"power_supply"):
            broadcaster.send(b"change@/devices/test\0ACTION=change\0SUBSYSTEM=" + subsystem + b"\0")
    assert calls.acquire(timeout=20)
    subscription.close()
    assert not calls.acquire(timeout=0)


@linux_only
def test_only_power_uevents_are_changes(tmp_path):
    run_in_namespaces(hear_uevents, tmp_path)
