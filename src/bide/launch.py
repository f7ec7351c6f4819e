"""What the system starts for the on-demand form. It runs as a script, and loads Bide only if something may be due.

A service's folder holds its intent, the `alarm` that the last headless run set, and `notices`, where a client leaves a
file when it has changed the store and found no owner. That folder exists only while the on-demand form is desired.
"""

import os
import sys
import time

ALARM, NOTICES = "alarm", "knocks"
# Task Scheduler expands %NAME% and $(Arg0), and has no escape. No Windows path can hold the stand-ins.
DISGUISE, _REVEAL = str.maketrans("%$", "*|"), str.maketrans("*|", "%$")


def folder_from(argument: str) -> str:
    return argument.translate(_REVEAL) if sys.platform == "win32" else argument


def set_alarm(folder: str, at: float) -> None:
    with open(os.path.join(folder, ALARM), "w", encoding="ascii") as file:
        file.write(f"{time.time()} {time.monotonic()} {at} set")


def alarm(folder: str) -> float | None:
    """None if it cannot be trusted: the clock has been set back, or a restart may have lost a notice."""
    try:
        with open(os.path.join(folder, ALARM), encoding="ascii") as file:
            set_at, uptime, at = map(float, file.read().split()[:-1])
    except (OSError, ValueError):
        return None
    return at if set_at <= time.time() and uptime <= time.monotonic() else None


def may_be_due(argument: str) -> bool:
    folder = folder_from(argument)
    try:
        if os.listdir(os.path.join(folder, NOTICES)):
            return True
    except FileNotFoundError:
        return False
    at = alarm(folder)
    return at is None or at <= time.time()


def main() -> int:
    began, folder = time.monotonic(), folder_from(sys.argv[1])
    if not may_be_due(sys.argv[1]):
        return 0
    from contextlib import suppress
    from importlib import import_module

    notices = []
    with suppress(FileNotFoundError):
        notices = [entry.path for entry in os.scandir(os.path.join(folder, NOTICES))]
    # The alarm first: if this run dies, the next one is not skipped.
    for path in (os.path.join(folder, ALARM), *notices):
        with suppress(FileNotFoundError, PermissionError):
            os.unlink(path)
    code: int = import_module("bide.serving").serve(folder, "on-demand", began)
    return code


if __name__ == "__main__":
    sys.exit(main())
