"""How the processes of one store notify each other. A listener has a path that only the store's user can reach."""

import contextlib
import os
import sys

if sys.platform == "win32":
    from bide.store.sqlite.event_listeners import Listener, notify
else:
    from bide.store.sqlite.pipe_listeners import Listener, notify

__all__ = ["FOLLOWING", "WAITING", "WRITTEN", "Listener", "leave_notice", "notify"]

WRITTEN, WAITING, FOLLOWING = b"n", b"w", b"f"


def leave_notice(folder: str) -> None:
    """Leave word for the on-demand service. The folder is there only while one is desired."""
    # Looking is far cheaper than an exception, and each enqueue with no owner comes here.
    if not os.access(folder, os.F_OK):
        return
    with contextlib.suppress(OSError):  # A notice is a hint, and must not fail the write that it is about.
        os.close(os.open(f"{folder}{os.sep}notice", os.O_WRONLY | os.O_CREAT, 0o600))
