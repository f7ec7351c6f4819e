"""The processes that a command leaves running when it exits."""

import os
import sys
from contextlib import suppress


def in_group(group: int) -> list[str]:
    """The names of the living processes in a group whose leader has been waited for."""
    names: list[str] = []
    if sys.platform != "win32":
        try:
            os.killpg(group, 0)  # Nearly always there are none, and this spares a look at every process.
        except OSError:
            return []
        import psutil

        for process in psutil.process_iter():
            with suppress(psutil.Error, OSError):
                if os.getpgid(process.pid) == group and process.status() != psutil.STATUS_ZOMBIE:
                    names.append(process.name())
    return names
