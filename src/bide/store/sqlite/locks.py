"""An exclusive lock on a file, which the system frees when its process ends."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from bide.system import descriptors

if sys.platform == "win32":
    from bide.system.win32.kernel import lock as take
    from bide.system.win32.kernel import unlock

    def release(descriptor: int) -> None:
        unlock(descriptor)  # Closing frees the lock too, but in Windows's own time.
        descriptors.close(descriptor)

else:
    import fcntl

    def take(descriptor: int, wait: bool) -> bool:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        except BlockingIOError:
            return False
        return True

    def release(descriptor: int) -> None:
        # It is not unlocked, since a guardian that shares it may still have children to kill.
        descriptors.close(descriptor)


__all__ = ["held", "open_file", "release", "take"]


def open_file(path: str) -> int:
    return descriptors.own(os.open(path, os.O_RDWR | os.O_CREAT, 0o600))


@contextmanager
def held(path: str) -> Iterator[None]:
    descriptor = open_file(path)
    take(descriptor, wait=True)
    try:
        yield
    finally:
        release(descriptor)
