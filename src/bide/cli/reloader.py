"""`bide run --reload`: an owner in a child process, started again whenever the code in the working folder changes.

The files are polled, since events do not cross a container's mounts, and editors save in many different ways.
"""

import os
import subprocess
import sys
import time
from contextlib import suppress

from bide.cli.output import say

CHILD_VARIABLE = "BIDE_RELOADING"
_LOOK_EVERY = 0.5
_NOT_SOURCE = ("__pycache__", "node_modules", "site-packages")


def supervise() -> None:
    """Until an interrupt. An owner that fails, as on a syntax error, is started again at the next change."""
    while True:
        sources = _sources()
        # In a group of its own, it gets Ctrl+C once, from here. A second signal would cut its attempts short.
        owner = subprocess.Popen(
            [sys.executable, *sys.orig_argv[1:]], env={**os.environ, CHILD_VARIABLE: "1"}, start_new_session=True
        )
        try:
            while (latest := _sources()) == sources:
                time.sleep(_LOOK_EVERY)
            path = min(latest.items() ^ sources.items())[0]
            say(f"{os.path.relpath(path)} has changed: restarting", "yellow", err=True)
        finally:
            _stop(owner)


def _stop(owner: "subprocess.Popen[bytes]") -> None:
    owner.terminate()
    try:
        owner.wait()
    except KeyboardInterrupt:
        owner.terminate()
        owner.wait()
        raise


def _sources() -> dict[str, int]:
    """When each Python file was changed, leaving out hidden folders and virtual environments."""
    found = {}
    for folder, inner, names in os.walk(os.getcwd()):
        if "pyvenv.cfg" in names:
            inner.clear()
            continue
        inner[:] = [name for name in inner if not name.startswith(".") and name not in _NOT_SOURCE]
        for path in (os.path.join(folder, name) for name in names if name.endswith(".py")):
            with suppress(OSError):  # It has just been deleted.
                found[path] = os.stat(path).st_mtime_ns
    return found
