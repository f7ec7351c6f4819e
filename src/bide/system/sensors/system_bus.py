"""The sensor that asks UPower, power profiles, NetworkManager and logind, and follows their signals."""

import contextlib
import os
from collections.abc import Callable, Mapping, Set
from functools import cache

from bide.model.device import Reading, Signal, Subscription
from bide.system.sensors.dbus import DAEMON, PROPERTIES, Bus, BusError, BusObject, BusSignal, find_socket
from bide.system.sensors.listener import Listener
from bide.system.sensors.services import LOGIND, PROBES

_STANDARD_ADDRESS = "unix:path=/run/dbus/system_bus_socket;unix:path=/var/run/dbus/system_bus_socket"
_FIRST_RETRY_SECONDS, _LONGEST_RETRY_SECONDS = 0.1, 60.0


class SystemBusSensor:
    """Connects afresh for each read, which keeps it safe across threads, forks and restarts of the bus."""

    def __init__(self, address: str | None = None, timeout: float = 0.5) -> None:
        self._address = address
        self._timeout = timeout

    def read(self, signals: Set[Signal]) -> Mapping[Signal, Reading]:
        wanted = PROBES.keys() & signals
        bus = self._connect() if wanted else None
        if bus is None:
            return {}
        unresponsive: set[str] = set()

        @cache
        def get(target: BusObject, name: str) -> object:
            if target.service in unresponsive:
                return None
            try:
                return bus.get(target, name)
            except (BusError, TypeError, ValueError):
                # The service is absent, or its reply is not what the interface promises.
                return None
            except OSError:
                unresponsive.add(target.service)  # A stuck service then costs only one timeout.
                return None

        with bus:
            return {signal: reading for signal in wanted if (reading := PROBES[signal].read(get)) is not None}

    def watch(self, signals: Set[Signal], changed: Callable[[], None]) -> Subscription | None:
        wanted = frozenset(PROBES.keys() & signals)
        if not wanted:
            return None
        watch = _Watch(wanted, self._connect, changed)
        # Subscribed before returning, so that nothing is missed between this and the caller's next read.
        bus = watch.subscribe()
        if bus is None:
            return None
        return Subscription(wanted, Listener("bide-system-bus", lambda listener: watch.run(bus, listener)).close)

    def _connect(self) -> Bus | None:
        path = find_socket(self._address or os.environ.get("DBUS_SYSTEM_BUS_ADDRESS") or _STANDARD_ADDRESS)
        try:
            return None if path is None else Bus(path, self._timeout)
        except OSError:
            return None


class _Watch:
    def __init__(self, signals: Set[Signal], connect: Callable[[], Bus | None], changed: Callable[[], None]) -> None:
        self._connect = connect
        self._changed = changed
        probes = [PROBES[signal] for signal in signals]
        self._objects = {target for probe in probes for target in probe.objects}
        self._properties = {
            (target.path, name) for probe in probes for target in probe.objects for name in probe.properties
        }

    def subscribe(self) -> Bus | None:
        """Connect, with rules narrow enough that the bus keeps other traffic from waking us."""
        bus = self._connect()
        if bus is None:
            return None
        try:
            for service, path, interface in self._objects:
                bus.subscribe(sender=service, path=path, interface=PROPERTIES, arg0=interface)
            for service in {target.service for target in self._objects}:
                bus.subscribe(sender=DAEMON.service, member="NameOwnerChanged", arg0=service)
            bus.subscribe(sender=LOGIND.service, interface=LOGIND.interface, member="PrepareForSleep")
        except OSError:
            bus.close()
            return None
        return bus

    def run(self, bus: Bus | None, listener: Listener) -> None:
        # The caller may see the same sources after a quick restart of the bus, and so keep this subscription.
        while bus is not None:
            with bus, contextlib.suppress(OSError):
                self._follow(bus, listener)
                return
            self._changed()
            bus = self._resubscribe(listener)

    def _follow(self, bus: Bus, listener: Listener) -> None:
        while True:
            if any(map(self._matters, bus.take_signals())):
                self._changed()
            if not listener.wait(bus.socket):
                return
            bus.receive_signals()

    def _resubscribe(self, listener: Listener) -> Bus | None:
        delay = _FIRST_RETRY_SECONDS
        while listener.pause(delay):
            if (bus := self.subscribe()) is not None:
                self._changed()
                return bus
            delay = min(delay * 2, _LONGEST_RETRY_SECONDS)
        return None

    def _matters(self, signal: BusSignal) -> bool:
        match signal:
            case BusSignal(path, "PropertiesChanged", (_, dict(updated), list(invalidated))):
                return any((path, name) in self._properties for name in (*updated, *invalidated))
        return signal.member in ("NameOwnerChanged", "PrepareForSleep")
