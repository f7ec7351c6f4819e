"""LISTEN, on a connection of its own that comes back by itself."""

import os
import selectors
import socket
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress

import psycopg

from bide.store.base import Ownership
from bide.store.postgres.server import Raw, Server

_LONGEST_RETRY = 2.0


class Listener:
    """Returns once it listens, or has failed to for the first time."""

    def __init__(self, server: Server, channels: Sequence[str], name: str, heard: Callable[[], None]) -> None:
        self._server, self._name, self._heard = server, name, heard
        self._listens = "; ".join(f"LISTEN {channel}" for channel in channels)
        self._closing, self._closed = socket.socketpair()
        self._tried = threading.Event()
        self._thread = threading.Thread(target=self._run, name="bide-listener", daemon=True)
        self._thread.start()
        self._tried.wait()

    def _run(self) -> None:
        pause = 0.0
        with self._closed:
            while not _readable([self._closed], pause):
                pause = min(_LONGEST_RETRY, 0.05 + pause * 1.5)
                with suppress(psycopg.Error, OSError), self._server.connect(application_name=self._name) as connection:
                    connection.execute(f"SET idle_session_timeout = 0; {self._listens}".encode())
                    pause = 0.05
                    self._listen(connection)
                self._tried.set()

    def _listen(self, connection: Raw) -> None:
        if self._tried.is_set():
            self._heard()  # whatever was sent while we were away is gone
        self._tried.set()
        while self._closed not in _readable([connection, self._closed], None):
            connection.pgconn.consume_input()
            if list(iter(connection.pgconn.notifies, None)):
                self._heard()

    def close(self) -> None:
        with suppress(OSError), self._closing:
            self._closing.send(b"\0")
        self._thread.join(1)


def _readable(sources: list[Raw | socket.socket], timeout: float | None) -> list[object]:
    with selectors.DefaultSelector() as selector:
        for source in sources:
            selector.register(source, selectors.EVENT_READ)
        return [key.fileobj for key, _ in selector.select(timeout)]


class SharedOwnership(Ownership):
    """Anyone may be an owner. It is present for as long as its listening connection is."""

    descriptor = None

    def __init__(self, server: Server, channel: str) -> None:
        self._server, self._channel = server, channel
        self.presence = f"bide owner {os.urandom(8).hex()}"
        self._listener: Listener | None = None

    def take(self) -> bool:
        return True

    def stand_by(self, taken: Callable[[], None]) -> None:
        taken()

    def listen(self, notified: Callable[[], None]) -> None:
        self._listener = Listener(self._server, (self._channel,), self.presence, notified)

    def notify_followers(self) -> None:
        """Each step's commit does."""

    def give_way(self) -> None:
        """Clients do not wait for owners here."""

    def release(self) -> None:
        if self._listener:
            self._listener.close()
            self._listener = None
