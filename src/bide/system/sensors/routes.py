"""Whether a Linux machine is connected, and to what, from the kernel's routing tables."""

import contextlib
import socket
import struct
import sys
from collections.abc import Callable, Mapping, Set
from pathlib import Path
from typing import NamedTuple

from bide.model.device import Reading, Signal, Subscription
from bide.system.sensors import netlink
from bide.system.sensors.readings import LINK_SIGNALS, network_id, only

_SOURCE = "routing table"

_NEW_LINK, _DELETE_LINK, _GET_LINK, _DELETE_ADDRESS, _NEW_ROUTE, _DELETE_ROUTE, _GET_ROUTE = 16, 17, 18, 21, 24, 25, 26
# IPv4 routes vanish unannounced along with their link or address, so those are followed too.
_GROUPS = 0x1 | 0x10 | 0x40 | 0x400  # The groups are those of links, IPv4 addresses, IPv4 routes and IPv6 routes.

_LINK = struct.Struct("=4xiI4x")  # It holds the index and flags.
_LINK_NAME = 3
_UP_AND_RUNNING, _LOOPBACK = 0x41, 0x8

_ROUTE = struct.Struct("=BB5xBI")  # It holds the family, prefix length, type and flags.
_DESTINATION, _OUTPUT_LINK, _GATEWAY = 1, 4, 5
_UNICAST = 1
_DEAD_OR_LINK_DOWN = 0x11
_PROC_UP, _PROC_REJECT, _PROC_LOCAL = 0x1, 0x200, 0x80000000


class Route(NamedTuple):
    link: str
    destination: bytes  # 4 bytes for IPv4, 16 for IPv6
    prefix: int
    gateway: bytes

    @property
    def is_default(self) -> bool:
        return self.prefix <= 1  # VPNs often cover the default route with its two halves

    @property
    def is_automatic(self) -> bool:
        """IPv6 gives every link these routes, connected to anything or not."""
        return len(self.destination) == 16 and self.destination.startswith((b"\xfe\x80", b"\xff"))


class RouteSensor:
    def __init__(self, procfs: str | Path = "/proc") -> None:
        self._tables = Path(procfs, "net")

    def read(self, signals: Set[Signal]) -> Mapping[Signal, Reading]:
        if not signals & LINK_SIGNALS:
            return {}
        try:
            routes = self._routes()
        except (OSError, ValueError):
            return {}
        defaults = [route for route in routes if route.is_default]
        readings = {
            Signal.ONLINE: Reading(bool(defaults), _SOURCE),
            Signal.LOCAL_NETWORK: Reading(bool(routes), _SOURCE),
        }
        if routes and Signal.NETWORK_ID in signals:
            readings[Signal.NETWORK_ID] = Reading(self._identify(defaults or routes), _SOURCE)
        return only(signals, readings)

    def watch(self, signals: Set[Signal], changed: Callable[[], None]) -> Subscription | None:
        wanted = LINK_SIGNALS & signals
        if not wanted:
            return None
        changes = _Changes(defaults_only=wanted == {Signal.ONLINE})
        return netlink.subscribe(netlink.ROUTE, _GROUPS, wanted, changes.matter, changed)

    def _routes(self) -> list[Route]:
        try:
            routes = _netlink_routes()
        except OSError:  # Sandboxes may forbid netlink.
            routes = procfs_routes(self._tables)
        return [route for route in routes if not route.is_automatic]

    def _identify(self, routes: list[Route]) -> str:
        # IPv6 routes come and go with router advertisements, so they count only where there are no others.
        routes = [route for route in routes if len(route.destination) == 4] or routes
        # Half the world's routers are 192.168.1.1; their hardware addresses tell them apart.
        neighbours = {}
        with contextlib.suppress(OSError, ValueError):
            for address, _, _, hardware, _, link in _rows(self._tables / "arp")[1:]:
                neighbours[link, socket.inet_aton(address)] = hardware
        return network_id(f"{route} {neighbours.get((route.link, route.gateway))}" for route in routes)


class _Changes:
    """Picks out the broadcasts that can alter a reading. Wi-Fi announces its link anew at every scan."""

    def __init__(self, defaults_only: bool) -> None:
        self._defaults_only = defaults_only
        self._usable: dict[int, bool] = {}

    def matter(self, data: bytes) -> bool:
        verdicts = [self._matters(kind, body) for kind, body in netlink.messages(data)]
        return any(verdicts)

    def _matters(self, kind: int, body: bytes) -> bool:
        if kind in (_NEW_ROUTE, _DELETE_ROUTE):
            route = _parse_route(body, "")
            return route is not None and not route.is_automatic and (route.is_default or not self._defaults_only)
        if kind in (_NEW_LINK, _DELETE_LINK):
            index, flags = _LINK.unpack_from(body)
            before = self._usable.pop(index, None)
            if kind == _NEW_LINK:
                self._usable[index] = _is_usable(flags)
            return before != self._usable.get(index, False)
        return kind == _DELETE_ADDRESS


def _is_usable(link_flags: int) -> bool:
    return link_flags & (_UP_AND_RUNNING | _LOOPBACK) == _UP_AND_RUNNING


def _netlink_routes() -> list[Route]:
    # Links first: that dump waits for a change in progress, so the routes of a dead link are gone by the next.
    links = {0: ""}  # A route with several next hops names no link.
    for body in netlink.dump(_GET_LINK, bytes(_LINK.size)):
        index, flags = _LINK.unpack_from(body)
        if _is_usable(flags):
            links[index] = netlink.attributes(body[_LINK.size :])[_LINK_NAME].rstrip(b"\0").decode(errors="replace")
    routes = []
    for body in netlink.dump(_GET_ROUTE, bytes(_ROUTE.size)):
        index = int.from_bytes(netlink.attributes(body[_ROUTE.size :]).get(_OUTPUT_LINK, b""), sys.byteorder)
        alive = index in links and not _ROUTE.unpack_from(body)[3] & _DEAD_OR_LINK_DOWN
        if alive and (route := _parse_route(body, links[index])):
            routes.append(route)
    return routes


def _parse_route(body: bytes, link: str) -> Route | None:
    family, prefix, kind, _ = _ROUTE.unpack_from(body)
    if kind != _UNICAST or family not in (socket.AF_INET, socket.AF_INET6):
        return None
    details = netlink.attributes(body[_ROUTE.size :])
    anywhere = bytes(4 if family == socket.AF_INET else 16)
    return Route(link, details.get(_DESTINATION, anywhere), prefix, details.get(_GATEWAY, anywhere))


def procfs_routes(tables: Path) -> list[Route]:
    """The routes listed in /proc/net, which shows only the main IPv4 table and not a pulled cable."""
    flagged = []
    for link, destination, gateway, flags, _, _, _, mask, *_ in _rows(tables / "route")[1:]:
        target, via = (int(word, 16).to_bytes(4, sys.byteorder) for word in (destination, gateway))
        flagged.append((int(flags, 16), Route(link, target, int(mask, 16).bit_count(), via)))
    with contextlib.suppress(FileNotFoundError):  # IPv6 is turned off
        for destination, prefix, _, _, gateway, _, _, _, flags, *name in _rows(tables / "ipv6_route"):
            route = Route("".join(name), bytes.fromhex(destination), int(prefix, 16), bytes.fromhex(gateway))
            flagged.append((int(flags, 16), route))
    return [
        route
        for flags, route in flagged
        if flags & (_PROC_UP | _PROC_REJECT | _PROC_LOCAL) == _PROC_UP and route.link not in ("lo", "*")
    ]


def _rows(table: Path) -> list[list[str]]:
    return [line.split() for line in table.read_text(errors="replace").splitlines()]
