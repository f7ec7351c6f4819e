"""A temporary owner runs only its own runs, so it must not keep the store's lock from an owner that would run the rest.

It takes that lock just long enough to know that no other owner is there, and then holds a lock file of its own.
"""

import os
from collections.abc import Callable
from contextlib import suppress

from bide.store.sqlite import listeners, locks
from bide.store.sqlite.ownership import FOLLOWER_PREFIX, FileOwnership, followers_in, notify_all
from bide.system import descriptors

_PREFIX = "temporary-"


def listener_path(folder: str, presence: str) -> str:
    """It listens as a follower does, so that both clients and the lock's holder notify it."""
    return os.path.join(folder, FOLLOWER_PREFIX + presence)


def is_locked(folder: str, name: str) -> bool:
    """Whether some process holds that lock file, as an owner's guardian does until its children are gone."""
    path = os.path.join(folder, name)
    descriptor = locks.open_file(path)
    if not locks.take(descriptor, wait=False):
        descriptors.close(descriptor)
        return True
    locks.release(descriptor)
    if name.startswith(_PREFIX):
        with suppress(OSError):
            os.unlink(path)
    return False


def any_in(folder: str) -> bool:
    """For one who holds the store's lock, so that none can begin meanwhile."""
    return any(is_locked(folder, name) for name in os.listdir(folder) if name.startswith(_PREFIX))


class TemporaryOwnership(FileOwnership):
    def __init__(self, folder: str) -> None:
        super().__init__(folder)
        self.presence = _PREFIX + os.urandom(8).hex()

    def take(self) -> bool:
        if self._lock is None and super().take():
            self._exchange_locks()
        return self._lock is not None

    def stand_by(self, taken: Callable[[], None]) -> None:
        def exchange() -> None:
            self._exchange_locks()
            taken()

        super().stand_by(exchange)

    def _exchange_locks(self) -> None:
        assert self._lock is not None
        stores, self._lock = self._lock, locks.open_file(os.path.join(self._folder, self.presence))
        locks.take(self._lock, wait=True)
        locks.release(stores)

    def listen(self, notified: Callable[[], None]) -> None:
        self._listener = listeners.Listener(listener_path(self._folder, self.presence), lambda _: notified())

    def notify_followers(self) -> None:
        """Owners are left out, or two would keep each other stepping."""
        others = listener_path(self._folder, _PREFIX)
        notify_all([path for path in followers_in(self._folder) if not path.startswith(others)])

    def release(self) -> None:
        super().release()
        with suppress(OSError):
            os.unlink(os.path.join(self._folder, self.presence))
