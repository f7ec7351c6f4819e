"""Kills an owner's children when the owner dies. It runs as a script, and holds the owner's lock until they are gone.

The owner writes a line for each tree: its mark before starting it, the mark and process id after, and `-mark` once
it has ended. The mark is in the tree's environment, which finds a child that the owner had no time to name, and a
grandchild that has left the group.
"""

import os
import signal
import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import psutil

assert sys.platform != "win32"  # There, a Job Object does this.

MARK_VARIABLE = "BIDE_TREE"
_PATIENCE = 5.0


def members(trees: Mapping[str, int | None]) -> "list[psutil.Process]":
    import psutil

    found, others = {}, {}
    for pid in psutil.pids():
        with suppress(psutil.Error, OSError):
            process = psutil.Process(pid)
            if pid == os.getpid() or process.status() == psutil.STATUS_ZOMBIE:
                continue
            others[process] = process.ppid()
            if os.getsid(pid) in trees.values() or process.environ().get(MARK_VARIABLE) in trees:
                found[pid] = process
    while more := {process.pid: process for process, up in others.items() if up in found and process.pid not in found}:
        found |= more
    return list(found.values())


def kill_trees(trees: Mapping[str, int | None]) -> None:
    import psutil

    deadline = time.monotonic() + _PATIENCE
    while (living := members(trees)) and time.monotonic() < deadline:
        for process in living:
            with suppress(psutil.Error):
                process.kill()
        time.sleep(0.002)


def main() -> None:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    trees: dict[str, int | None] = {}
    for line in sys.stdin:
        mark, _, pid = line.strip().partition(" ")
        if mark.startswith("-"):
            trees.pop(mark[1:], None)
        else:
            trees[mark] = int(pid) if pid else None
    if trees:
        # This is where psutil is. Starting without site-packages keeps this process small.
        sys.path.append(sys.argv[1])
        kill_trees(trees)


if __name__ == "__main__":
    main()
