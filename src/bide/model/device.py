"""What can be known about the device, and the interface of whatever measures it."""

from collections.abc import Callable, Mapping, Set
from enum import StrEnum
from typing import Protocol

import msgspec


class Signal(StrEnum):
    """One thing that a sensor can read. The comment gives the values of its readings."""

    POWER = "power"  # "mains" or "battery"; a machine without a battery is on mains
    CHARGING = "charging"  # True while external power is connected, whether or not the battery is full.
    BATTERY = "battery"  # 0 to 100; a machine without a battery reads 100
    ENERGY_SAVER = "energy_saver"  # True or False.
    THERMAL = "thermal"  # One of THERMAL_LEVELS.
    IDLE = "idle"  # True while nobody is using the device.
    ONLINE = "online"  # True or False.
    NETWORK = "network"  # "metered" or "unmetered"
    LOCAL_NETWORK = "local_network"  # True while a link is up, with or without the internet.
    ANONYMOUS_PATH = "anonymous_path"  # True or False.
    NETWORK_ID = "network_id"  # An opaque string that differs from one network to the next.
    MOUNTS = "mounts"  # The places where a file system is mounted, one on each line.
    INTERFACES = "interfaces"  # The names of the network interfaces that are up, one on each line.


LISTS = (Signal.MOUNTS, Signal.INTERFACES)
THERMAL_LEVELS = ("normal", "warm", "hot", "critical")

Level = bool | int | str


class Reading(msgspec.Struct, frozen=True):
    """A signal's value, and in a few words where it came from."""

    value: Level
    source: str


class Subscription(msgspec.Struct, frozen=True):
    """The signals whose changes a sensor will report, until `close` is called."""

    signals: frozenset[Signal]
    close: Callable[[], None]


class Sensor(Protocol):
    """A source of readings. Bide asks its sensors in order, and takes the first answer for each signal."""

    def read(self, signals: Set[Signal]) -> Mapping[Signal, Reading]:
        """Read now, leaving out the signals that this sensor cannot tell."""

    def watch(self, signals: Set[Signal], changed: Callable[[], None]) -> Subscription | None:
        """Call `changed`, from any thread, when one of `signals` may have changed.

        Return None if there is no notification for any of them; Bide then reads again from time to time.
        """
