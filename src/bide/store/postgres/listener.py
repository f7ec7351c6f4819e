"""LISTEN, on a connection of its own that comes back by itself. Where notifications do not arrive, it polls."""

import logging
import os
import selectors
import socket
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Protocol

import psycopg

from bide.model.errors import StoreError
from bide.model.records import OwnerInfo
from bide.store.postgres.server import BoundedConnection, Server
from bide.store.postgres.wakeups import Wakeups

POOLER_ADVICE = (
    "notifications do not arrive, as behind a pooler in transaction mode, so work is found only by polling: "
    "give owners a direct connection, or a pooler in session mode"
)
_POLL = 0.5
_LONGEST_RETRY = 2.0
_RECHECK = 300.0  # A connection that has frozen, with its socket still open, shows it only when it is asked.
_ECHO_PATIENCE, _POOLED_ECHO_PATIENCE = 5.0, 0.5

log = logging.getLogger("bide")


class Source(Protocol):
    """The store, as a listener uses it."""

    server: Server
    longest_delay: float
    """How many seconds an owner may leave a notification that is not urgent."""

    def peers(self) -> list[OwnerInfo]:
        """The owners that are running, in the same order for all who ask."""

    def announce(self, channel: str) -> None:
        """Notify the channel through another connection than the listener's."""

    def mark_present(self, name: str, present: bool) -> None:
        """Say for the next few seconds that a process is there, although it has no listening connection."""


class Listener:
    """Returns once it listens, or has failed to for the first time. Only an owner's listener has a `presence`."""

    def __init__(
        self, source: Source, channels: Sequence[str], heard: Callable[[], None], presence: str | None = None
    ) -> None:
        self._source, self._heard, self._presence = source, heard, presence
        self._wakeups = Wakeups(presence, source.peers, heard, source.longest_delay) if presence else None
        self._listens = "; ".join(f"LISTEN {channel}" for channel in channels)
        self._echo = f"bide_echo_{os.urandom(8).hex()}"
        self._closing, self._closed = socket.socketpair()
        self._polling = False
        self._tried = threading.Event()
        self._thread = threading.Thread(target=self._run, name="bide-listener", daemon=True)
        self._thread.start()
        self._tried.wait()

    def close(self) -> None:
        with suppress(OSError), self._closing:
            self._closing.send(b"\0")
        self._thread.join(1)

    def _run(self) -> None:
        pause = 0.0
        with self._closed:
            try:
                while not _readable([self._closed], pause):
                    try:
                        self._listen_or_poll()
                        pause = 0.05
                    except (psycopg.Error, OSError, StoreError) as error:
                        pause = min(_LONGEST_RETRY, 0.05 + pause * 1.5)
                        if pause > _POLL:  # A restart of the server is no cause for a warning.
                            self._poll(f"LISTEN fails ({_first_line(error)}), so work is found only by polling")
                    self._tried.set()
            finally:
                self._tried.set()
        if self._polling and self._presence:
            with suppress(StoreError):
                self._source.mark_present(self._presence, False)

    def _listen_or_poll(self) -> None:
        server = self._source.server
        if self._presence or server.delivers is not False:  # Followers come and go, and rely on an earlier finding.
            name = self._presence or "bide follower"
            with server.connect(application_name=name) as connection:
                if server.delivers is None or self._presence:
                    server.delivers = hears_echo(self._source, connection, self._echo)
                if server.delivers:
                    if connection.pooled:  # PgBouncer may have added to the name, by which an owner is known to run.
                        connection.execute("SELECT set_config('application_name', %s, false)", [name])
                    connection.execute(f"SET idle_session_timeout = 0; {self._listens}".encode())
                    self._polling = False
                    self._listen(connection)
                    return
        until = time.monotonic() + _RECHECK
        self._poll(POOLER_ADVICE)
        while time.monotonic() < until and not _readable([self._closed], _POLL):
            self._poll(POOLER_ADVICE)

    def _listen(self, connection: BoundedConnection) -> None:
        if self._tried.is_set():
            self._heard()  # Whatever was sent while we were away is gone.
        self._tried.set()
        while True:
            due_in = self._wakeups.due_in() if self._wakeups else None
            ready = _readable([connection, self._closed], _RECHECK if due_in is None else due_in)
            if self._closed in ready:
                return
            if ready:
                connection.pgconn.consume_input()
                self._hear([notification.extra.decode() for notification in iter(connection.pgconn.notifies, None)])
            elif due_in is None:
                connection.execute(b"")
                self._hear([notification.payload for notification in connection.notifies(timeout=0)])

    def _hear(self, payloads: list[str]) -> None:
        if self._wakeups:
            self._wakeups.hear(payloads)
        elif payloads:
            self._heard()

    def _poll(self, cause: str) -> None:
        try:
            if self._presence:
                self._source.mark_present(self._presence, True)
            elif self._source.server.delivers is not False:
                self._source.announce(self._echo)
        except StoreError:
            return  # The whole server is out of reach, which is not for a listener to report.
        if self._presence and not self._polling:
            log.warning("the store %s: %s", self._source.server.shown, cause)
        self._polling = True
        self._tried.set()
        self._heard()


def hears_echo(source: Source, connection: BoundedConnection, channel: str) -> bool:
    """Whether a notification from another connection reaches this one. A pooler may accept LISTEN, and deliver none."""
    connection.execute(f"LISTEN {channel}".encode())
    source.announce(channel)
    patience = _POOLED_ECHO_PATIENCE if connection.pooled else _ECHO_PATIENCE
    heard = bool(list(connection.notifies(timeout=patience, stop_after=1)))
    connection.execute(f"UNLISTEN {channel}".encode())
    return heard


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0]


def _readable(sources: list[BoundedConnection | socket.socket], timeout: float | None) -> list[object]:
    with selectors.DefaultSelector() as selector:
        for source in sources:
            selector.register(source, selectors.EVENT_READ)
        return [key.fileobj for key, _ in selector.select(timeout)]
