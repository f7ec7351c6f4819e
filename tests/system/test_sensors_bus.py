import os
import signal
import socket
import subprocess
import sys
import threading

import pytest
from support.bus import BATTERY, NETWORK_MANAGER, PATIENCE, UPOWER

from bide.model.device import Reading, Signal
from bide.system.sensors.system_bus import SystemBusSensor

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Linux's services")

EVERYTHING = frozenset(Signal)


def read(wanted):
    return SystemBusSensor(timeout=PATIENCE).read({wanted}).get(wanted)


def values(*wanted):
    return [read(one).value for one in wanted]


@pytest.fixture
def watch(bus):
    """Subscribes, and gives a function that takes the next call of `changed`."""
    subscriptions = []

    def subscribe(*signals):
        calls = threading.Semaphore(0)
        subscriptions.append(SystemBusSensor(timeout=PATIENCE).watch(set(signals), calls.release))
        assert subscriptions[-1].signals == set(signals)
        return lambda timeout=PATIENCE: calls.acquire(timeout=timeout)

    yield subscribe
    for subscription in subscriptions:
        subscription.close()


def test_upower_tells_and_announces_power(bus, watch):
    bus.start("upower")
    assert values(Signal.POWER, Signal.CHARGING, Signal.BATTERY) == ["mains", True, 100]
    power_changed, battery_changed = watch(Signal.POWER), watch(Signal.BATTERY)
    bus.set_on_battery(True)
    assert power_changed()
    bus.set_battery(41.6)
    assert battery_changed()
    assert values(Signal.POWER, Signal.CHARGING, Signal.BATTERY) == ["battery", False, 42]
    assert SystemBusSensor(timeout=PATIENCE).read({Signal.POWER}) == {Signal.POWER: Reading("battery", "UPower")}


@pytest.mark.parametrize("service", ["power_profiles_daemon", "upower_power_profiles_daemon"])
def test_power_profiles_under_either_name(bus, watch, service):
    bus.start(service)
    assert read(Signal.ENERGY_SAVER).value is False
    changed = watch(Signal.ENERGY_SAVER)
    bus.set_profile("power-saver")
    assert changed()
    assert read(Signal.ENERGY_SAVER).value is True


def test_metering_says_when_it_is_a_guess(bus, watch):
    bus.start("networkmanager")
    changed = watch(Signal.NETWORK)
    for metered, value in [(True, "metered"), (False, "unmetered")]:
        for guessed, source in [(False, "NetworkManager"), (True, "NetworkManager's guess")]:
            bus.set_metered(metered, guessed)
            assert changed()
            assert read(Signal.NETWORK) == Reading(value, source)


def test_a_link_without_the_internet_is_local_only(bus, watch):
    bus.start("networkmanager")
    assert values(Signal.ONLINE, Signal.LOCAL_NETWORK) == [True, True]
    changed = watch(Signal.ONLINE)
    bus.set_online(False)
    assert changed()
    assert values(Signal.ONLINE, Signal.LOCAL_NETWORK) == [False, True]
    bus.set(NETWORK_MANAGER, Connectivity=("u", 2))
    assert "sign-in page" in read(Signal.ONLINE).source


def test_network_manager_without_a_connection_leaves_the_answer_to_the_kernel(bus):
    bus.start("networkmanager")
    for state in (0, 10, 20, 40, 50):
        bus.set(NETWORK_MANAGER, State=("u", state), Metered=("u", 0))
        assert SystemBusSensor(timeout=PATIENCE).read(EVERYTHING) == {}


def test_network_id_follows_the_network_and_not_the_reconnection(bus, watch):
    bus.start("networkmanager")
    changed = watch(Signal.NETWORK_ID)
    ids = []
    for network in ("home", "cafe", "home"):
        bus.join_network(network)
        assert changed()
        ids.append(read(Signal.NETWORK_ID).value)
    assert ids[0] == ids[2] != ids[1]
    assert "home" not in ids[0]


def test_logind_tells_idleness_and_sleep_is_a_change_for_every_signal(bus, watch):
    bus.start("logind")
    assert read(Signal.IDLE).value is False
    idle_changed, power_changed = watch(Signal.IDLE), watch(Signal.POWER)
    bus.set_idle(True)
    assert idle_changed()
    assert read(Signal.IDLE).value is True
    bus.prepare_for_sleep(False)
    assert power_changed()


def test_a_service_coming_and_going_is_a_change(bus, watch):
    changed = watch(Signal.POWER)
    for _ in range(2):
        assert read(Signal.POWER) is None
        bus.start("upower")
        assert changed()
        bus.set_on_battery(True)
        assert changed()
        bus.stop("upower")
        assert changed()


def test_a_subscription_outlives_the_bus(bus, watch):
    changed = watch(Signal.POWER)
    bus.stop_daemon()
    assert changed()
    assert read(Signal.POWER) is None
    bus.start_daemon()
    assert changed()
    bus.start("upower")
    assert changed()


def test_unrelated_traffic_wakes_nothing(bus, watch, context_switches):
    bus.start("upower", "logind")
    changed = watch(Signal.POWER)
    before = context_switches()
    bus.set_idle(True)
    bus.set(BATTERY, EnergyRate=("d", 7.5))
    assert read(Signal.POWER)  # a client comes and goes
    assert context_switches() == before

    bus.set(UPOWER, LidIsClosed=("b", True))
    assert read(Signal.POWER)
    context_switches()
    assert not changed(timeout=0)


def test_close_ends_the_thread_and_frees_its_sockets(bus):
    sensor = SystemBusSensor(timeout=PATIENCE)
    threads, descriptors = set(threading.enumerate()), set(os.listdir("/proc/self/fd"))
    subscription = sensor.watch(EVERYTHING, lambda: None)
    assert subscription.signals == EVERYTHING - {
        Signal.THERMAL,
        Signal.ANONYMOUS_PATH,
        Signal.MOUNTS,
        Signal.INTERFACES,
    }
    subscription.close()
    subscription.close()
    assert set(threading.enumerate()) <= threads
    assert set(os.listdir("/proc/self/fd")) <= descriptors


def test_a_stuck_service_does_not_hide_the_others(bus):
    bus.start("upower", "logind")
    bus.processes["upower"].send_signal(signal.SIGSTOP)
    assert SystemBusSensor(timeout=1).read(EVERYTHING).keys() == {Signal.IDLE}


def test_a_value_of_the_wrong_type_is_no_answer(bus):
    bus.start("upower")
    bus.set(UPOWER, OnBattery=("s", "perhaps"))
    assert read(Signal.POWER) is None


def test_reading_starts_no_service(bus):
    started = bus.folder / "started"
    service = f"[D-BUS Service]\nName={UPOWER[0]}\nExec=/bin/sh -c 'touch {started}; exit 1'\n"
    (bus.folder / f"{UPOWER[0]}.service").write_text(service)
    bus.stop_daemon()
    bus.start_daemon()
    assert read(Signal.POWER) is None
    assert not started.exists()


@pytest.mark.parametrize("greeting", [b"", b"REJECTED\r\n", b"OK 0123\r\n"])
def test_a_bus_that_stalls_or_refuses_gives_no_answer(greeting):
    name = f"bide-test-{os.getpid()}"
    with socket.create_server(f"\0{name}", family=socket.AF_UNIX) as server:

        def serve():
            with server.accept()[0] as client:
                client.recv(1)
                client.sendall(greeting)
                while client.recv(4096):
                    pass

        thread = threading.Thread(target=serve)
        thread.start()
        assert SystemBusSensor(f"unix:abstract={name}", timeout=0.1).read(EVERYTHING) == {}
        thread.join()


def test_a_machine_without_a_bus_loads_no_heavy_library(tmp_path):
    program = """
import sys
from bide.model.device import Signal
from bide.system.sensors import system_sensors

answered = set()
for sensor in system_sensors():
    answered |= sensor.read({Signal.POWER, Signal.BATTERY, Signal.ENERGY_SAVER, Signal.THERMAL}).keys()
assert system_sensors()[0].watch({Signal.POWER}, print) is None
assert Signal.POWER in answered
assert not {"jeepney", "watchdog", "psutil"} & sys.modules.keys()
"""
    environment = {**os.environ, "DBUS_SYSTEM_BUS_ADDRESS": f"unix:path={tmp_path}/absent"}
    result = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
