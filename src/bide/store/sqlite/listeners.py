"""How the processes of one store wake each other. A bell is known by a path, and only the store's user can ring it."""

import contextlib
import os
import sys

if sys.platform == "win32":
    from bide.store.sqlite.event_listeners import Bell, ring
else:
    from bide.store.sqlite.pipe_listeners import Bell, ring

__all__ = ["FOLLOWING", "WAITING", "WRITTEN", "Bell", "knock", "ring"]

WRITTEN, WAITING, FOLLOWING = b"n", b"w", b"f"


def knock(folder: str) -> None:
    """Leave word for the on-demand service. The folder is there only while one is desired."""
    if not os.access(folder, os.F_OK):  # far cheaper than an exception, and each enqueue with no owner comes here
        return
    with contextlib.suppress(OSError):  # a knock is a hint, and must not fail the write that it is about
        os.close(os.open(f"{folder}{os.sep}knock", os.O_WRONLY | os.O_CREAT, 0o600))
