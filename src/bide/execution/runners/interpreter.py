"""The owner's own Python, which its workers and its guardian run on."""

import os


class Unavailable(OSError):
    """The owner cannot start its own helper processes. That is no fault of any job, so the job is held."""


def require_python(*paths: str) -> None:
    for path in paths:
        if not os.path.exists(path):
            raise Unavailable(
                f"the owner's Python environment has been moved or rebuilt, and {path} is gone: restart the owner"
            )
