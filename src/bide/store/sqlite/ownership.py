"""The one owner of a SQLite store is whoever holds its lock file. The system frees it when that process ends."""

import contextlib
import os
import threading
from collections.abc import Callable

from bide.launch import NOTICES
from bide.store.base import Ownership
from bide.store.sqlite import listeners, locks, standby
from bide.system import descriptors

LOCK = "lock"
OWNER_LISTENER, FOLLOWER_PREFIX = "owner", "follower-"
_CLIENTS_TURN = 0.003


def notices_in(folder: str) -> str:
    return os.path.join(folder, "service", NOTICES)


def followers_in(folder: str) -> list[str]:
    names = os.listdir(folder) if os.access(folder, os.F_OK) else []
    return [os.path.join(folder, name) for name in names if name.startswith(FOLLOWER_PREFIX)]


def notify_all(followers: list[str]) -> None:
    """Those that have gone are taken off the list."""
    for path in [path for path in followers if not listeners.notify(path, listeners.WRITTEN)]:
        followers.remove(path)
        with contextlib.suppress(OSError):
            os.unlink(path)


class FileOwnership(Ownership):
    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._lock: int | None = None
        self._taken: Callable[[], None] = lambda: None
        self._listener: listeners.Listener | None = None
        self._followers: list[str] | None = None
        self._client_waits = False
        self._client_wrote = threading.Event()

    @property
    def descriptor(self) -> int | None:
        return self._lock

    def _open(self) -> int:
        return locks.open_file(os.path.join(self._folder, LOCK))

    def take(self) -> bool:
        if self._lock is None:
            descriptor = self._open()
            if not locks.take(descriptor, wait=False):
                descriptors.close(descriptor)
                return False
            self._lock = descriptor
        return True

    def stand_by(self, taken: Callable[[], None]) -> None:
        self._taken = taken
        standby.join(self._folder, self._wait_for_lock, self._receive)

    def _wait_for_lock(self) -> int:
        descriptor = self._open()
        locks.take(descriptor, wait=True)
        return descriptor

    def _receive(self, lock: int) -> None:
        self._lock = lock
        self._taken()

    def listen(self, notified: Callable[[], None]) -> None:
        def received(messages: bytes) -> None:
            if listeners.FOLLOWING in messages:
                self._followers = None
            if listeners.WRITTEN in messages:
                self._client_wrote.set()
            if listeners.WAITING in messages:
                self._client_waits = messages.rfind(listeners.WAITING) > messages.rfind(listeners.WRITTEN)
            if messages.strip(listeners.WAITING):
                notified()

        self._listener = listeners.Listener(os.path.join(self._folder, OWNER_LISTENER), received)

    def give_way(self) -> None:
        # SQLite's lock is not fair: back-to-back steps would starve a client for seconds.
        if self._client_waits:
            self._client_waits = False
            self._client_wrote.clear()
            self._client_wrote.wait(_CLIENTS_TURN)

    def notify_followers(self) -> None:
        followers = self._followers
        if followers is None:
            self._followers = followers = []  # It is set first, so that a follower who comes meanwhile resets it.
            followers += followers_in(self._folder)
        notify_all(followers)

    def notify_service(self) -> None:
        listeners.leave_notice(notices_in(self._folder))

    def release(self) -> None:
        if self._listener:
            self._listener.close()
            self._listener = None
        standby.withdraw(self._folder, self._receive)
        if self._lock is not None:
            descriptors.close(self._lock)
            self._lock = None
