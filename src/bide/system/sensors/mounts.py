"""The places where a file system is mounted. None of them is touched, since a dead share would hang."""

import re
import sys
from collections.abc import Callable, Mapping, Set

from bide.model.device import Reading, Signal, Subscription
from bide.system.sensors.listener import Listener

_TABLE = "/proc/self/mounts"


class MountSensor:
    def read(self, signals: Set[Signal]) -> Mapping[Signal, Reading]:
        if Signal.MOUNTS not in signals:
            return {}
        try:
            # An automounter's entry is there whether or not its disk is.
            places = {place for place, kind in _mounts() if kind != "autofs" and "\n" not in place}
        except (ImportError, OSError):
            return {}
        return {Signal.MOUNTS: Reading("\n".join(sorted(places)), "the table of mounts")}

    def watch(self, signals: Set[Signal], changed: Callable[[], None]) -> Subscription | None:
        if Signal.MOUNTS not in signals or sys.platform != "linux":
            return None
        table = open(_TABLE, "rb")  # noqa: SIM115  The listener's thread closes it.

        def listen(listener: Listener) -> None:
            with table:
                while listener.wait_for_priority(table.fileno()):
                    changed()

        return Subscription(frozenset({Signal.MOUNTS}), Listener("bide-mounts", listen).close)


def _mounts() -> list[tuple[str, str]]:
    """Each mount's place and its kind of file system."""
    if sys.platform == "linux":
        with open(_TABLE, "rb") as table:
            rows = [line.split(b" ") for line in table]
        return [(_unescaped(row[1]), _unescaped(row[2])) for row in rows]
    import psutil

    return [(each.mountpoint, each.fstype) for each in psutil.disk_partitions(all=True) if each.fstype]


def _unescaped(field: bytes) -> str:
    return re.sub(rb"\\([0-3][0-7]{2})", lambda octal: bytes([int(octal[1], 8)]), field).decode(errors="replace")
