"""The names of the network interfaces that are up, such as a VPN's."""

import sys
from collections.abc import Callable, Mapping, Set

from bide.model.device import Reading, Signal, Subscription
from bide.system.sensors import netlink

_LINK_CHANGES = 1  # The kernel's RTMGRP_LINK.


class LinkSensor:
    def read(self, signals: Set[Signal]) -> Mapping[Signal, Reading]:
        if Signal.INTERFACES not in signals:
            return {}
        try:
            import psutil

            up = sorted(name for name, link in psutil.net_if_stats().items() if link.isup)
        except (ImportError, OSError):
            return {}
        return {Signal.INTERFACES: Reading("\n".join(up), "the list of interfaces")}

    def watch(self, signals: Set[Signal], changed: Callable[[], None]) -> Subscription | None:
        if Signal.INTERFACES not in signals or sys.platform != "linux":
            return None
        return netlink.subscribe(netlink.ROUTE, _LINK_CHANGES, {Signal.INTERFACES}, lambda message: True, changed)
