import subprocess
import sys
import threading
from pathlib import Path

import pytest
from support.programs import require, run_in_namespaces

from bide.model.device import Signal
from bide.system.sensors.routes import RouteSensor, procfs_routes

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="netlink")


@pytest.fixture(autouse=True)
def _iproute():
    require("ip")


def ip(*commands):
    subprocess.run([require("ip"), "-batch", "-"], input="\n".join(commands), text=True, check=True)


def plug_in():
    """A cable with nobody at its far end."""
    ip("link set lo up", "link add name lan type veth peer name far", "link set far up", "link set lan up")


class Follower:
    """Reads as the engine does: once, and after that only when told of a change."""

    def __init__(self, *signals):
        self.signals = signals
        self.calls = threading.Semaphore(0)
        self.subscription = RouteSensor().watch(set(signals), self.calls.release)
        self.values = self.read()

    def read(self):
        readings = RouteSensor().read(set(self.signals))
        return [readings[signal].value for signal in self.signals]

    def expect(self, *values):
        while self.values != list(values):
            assert self.calls.acquire(timeout=20), f"still {self.values}"
            self.values = self.read()


def follow_connectivity():
    follower = Follower(Signal.ONLINE, Signal.LOCAL_NETWORK)
    plug_in()
    assert follower.read() == [False, False]
    ip("address add 192.0.2.2/24 dev lan")
    follower.expect(False, True)
    for route in (
        "default via 192.0.2.1",
        "default dev lan table 51820",
        "128.0.0.0/1 via 192.0.2.1",
        "::/0 via fe80::1 dev lan",
        "default nexthop via 192.0.2.1 nexthop via 192.0.2.3",
    ):
        ip(f"route add {route}")
        follower.expect(True, True)
        ip(f"route del {route}")
        follower.expect(False, True)
    ip("route add unreachable default metric 900", "route add default dev lo table 7")
    assert follower.read() == [False, True]


def test_any_usable_default_route_means_online():
    run_in_namespaces(follow_connectivity)


def lose_routes_unannounced():
    plug_in()
    ip("address add 192.0.2.2/24 dev lan")
    follower = Follower(Signal.ONLINE)
    ip("route add default via 192.0.2.1")
    follower.expect(True)
    ip("link set far down")
    follower.expect(False)
    ip("link set far up")
    follower.expect(True)
    ip("address flush dev lan")
    follower.expect(False)
    ip("address add 192.0.2.2/24 dev lan", "route add default via 192.0.2.1")
    follower.expect(True)
    ip("link del lan")
    follower.expect(False)


def test_losing_the_cable_the_address_or_the_link_is_noticed():
    run_in_namespaces(lose_routes_unannounced)


def add_unrelated_routes():
    ip("link set lo up")
    calls = threading.Semaphore(0)
    subscription = RouteSensor().watch({Signal.ONLINE}, calls.release)
    ip("route add 198.51.100.0/24 dev lo", "route add blackhole default table 9", "route add default dev lo")
    assert calls.acquire(timeout=20)
    subscription.close()
    assert not calls.acquire(timeout=0)
    assert threading.active_count() == 1


def test_unrelated_routes_are_no_change():
    run_in_namespaces(add_unrelated_routes)


def move_between_networks():
    def identity():
        return RouteSensor().read({Signal.NETWORK_ID})[Signal.NETWORK_ID].value

    plug_in()
    assert RouteSensor().read({Signal.NETWORK_ID}) == {}
    ip("address add 192.0.2.2/24 dev lan", "route add default via 192.0.2.1")
    ip("neighbour add 192.0.2.1 lladdr 02:00:00:00:00:01 dev lan")
    home = identity()
    assert "192.0.2" not in home
    ip("route add ::/0 via fe80::1 dev lan", "route add 198.51.100.0/24 dev lan")
    assert identity() == home
    ip("neighbour replace 192.0.2.1 lladdr 02:00:00:00:00:02 dev lan")
    assert identity() != home


def test_network_id_tells_routers_with_one_address_apart():
    run_in_namespaces(move_between_networks)


def read_procfs():
    def routes():
        return {route for route in procfs_routes(Path("/proc/net")) if not route.is_automatic}

    plug_in()
    ip("route add unreachable default metric 900")
    assert routes() == set()
    ip("address add 192.0.2.2/24 dev lan", "route add default via 192.0.2.1", "route add ::/0 via fe80::1 dev lan")
    assert routes() == {
        ("lan", bytes([192, 0, 2, 0]), 24, bytes(4)),
        ("lan", bytes(4), 0, bytes([192, 0, 2, 1])),
        ("lan", bytes(16), 0, b"\xfe\x80" + bytes(13) + b"\x01"),
    }


def test_procfs_lists_the_usable_routes():
    run_in_namespaces(read_procfs)


def test_procfs_answers_where_netlink_is_forbidden(tmp_path, monkeypatch):
    def forbid(*_):
        raise PermissionError

    monkeypatch.setattr("socket.socket", forbid)
    sensor = RouteSensor(tmp_path)
    assert sensor.watch({Signal.ONLINE}, print) is None
    assert sensor.read({Signal.ONLINE}) == {}
    (tmp_path / "net").mkdir()
    (tmp_path / "net/route").write_text("Iface Destination\neth0 00000000 010200C0 0003 0 0 0 00000000 0 0 0\n")
    assert sensor.read({Signal.ONLINE})[Signal.ONLINE].value is True
