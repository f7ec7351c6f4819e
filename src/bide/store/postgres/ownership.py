"""On PostgreSQL anyone may be an owner."""

import os
from collections.abc import Callable

from bide.store.base import Ownership
from bide.store.postgres.listener import Listener, Source


class SharedOwnership(Ownership):
    """An owner is present for as long as its listening connection is, or, if it has to poll, while it does so."""

    descriptor = None

    def __init__(self, source: Source, channel: str) -> None:
        self._source, self._channel = source, channel
        self.presence = f"bide owner {os.urandom(8).hex()}"
        self._listener: Listener | None = None

    def take(self) -> bool:
        return True

    def stand_by(self, taken: Callable[[], None]) -> None:
        taken()

    def listen(self, notified: Callable[[], None]) -> None:
        self._listener = Listener(self._source, (self._channel,), notified, self.presence)

    def notify_followers(self) -> None:
        """There is nothing to do, since each step notifies the followers as it commits."""

    def give_way(self) -> None:
        """There is nothing to do, since clients do not wait for an owner's transaction."""

    def release(self) -> None:
        if self._listener:
            self._listener.close()
            self._listener = None
