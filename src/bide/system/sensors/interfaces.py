"""The last resort on any system: guess the connection from the addresses of its network interfaces."""

import socket
from collections.abc import Callable, Iterable, Mapping, Set
from ipaddress import IPv4Interface, IPv6Interface, ip_interface

from bide.model.device import Reading, Signal, Subscription
from bide.system.sensors.readings import LINK_SIGNALS, Readings, network_id, only

_SOURCE = "a guess from interface addresses"


class InterfaceSensor:
    def read(self, signals: Set[Signal]) -> Mapping[Signal, Reading]:
        if not signals & LINK_SIGNALS:
            return {}
        try:
            return only(signals, address_readings(_addresses()))
        except (ImportError, OSError, ValueError):
            return {}

    def watch(self, signals: Set[Signal], changed: Callable[[], None]) -> Subscription | None:
        return None


def address_readings(addresses: Iterable[IPv4Interface | IPv6Interface]) -> Readings:
    external = [address for address in addresses if not address.ip.is_loopback]
    routable = [address for address in external if not address.ip.is_link_local]
    # A link-local IPv6 address proves nothing: idle tunnels have one too.
    local = routable or [address for address in external if address.version == 4]
    readings = {Signal.ONLINE: Reading(bool(routable), _SOURCE), Signal.LOCAL_NETWORK: Reading(bool(local), _SOURCE)}
    if local:
        steady = [address for address in local if address.version == 4] or local
        readings[Signal.NETWORK_ID] = Reading(network_id(str(address.network) for address in steady), _SOURCE)
    return readings


def _addresses() -> list[IPv4Interface | IPv6Interface]:
    import psutil

    up = {name for name, link in psutil.net_if_stats().items() if link.isup}
    found = []
    for name, entries in psutil.net_if_addrs().items():
        for entry in entries if name in up else ():
            if entry.family == socket.AF_INET:
                found.append(ip_interface(f"{entry.address}/{entry.netmask or 32}"))
            elif entry.family == socket.AF_INET6:  # The second half of the address changes daily, for privacy.
                found.append(ip_interface(f"{entry.address.partition('%')[0]}/64"))
    return found
