"""The owner's own Python, which its workers and its guardian run on."""

import os
import sys

from bide.system import frozen


class Unavailable(OSError):
    """The owner cannot start its own helper processes. That is no fault of any job, so the job is held."""


def require_python(*paths: str) -> None:
    for path in paths:
        if not os.path.exists(path):
            raise Unavailable(
                f"the owner's Python environment has been moved or rebuilt, and {path} is gone: restart the owner"
            )


def frozen_command(role: frozen.Role) -> list[str]:
    """How a frozen app starts a helper. It never does so if the new process would only be the app again."""
    if not frozen.supported:
        raise Unavailable(frozen.MISSING_CALL)
    require_python(sys.executable)
    return frozen.command(role)
