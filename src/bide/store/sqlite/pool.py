"""Idle connections, none of which is carried across a fork."""

import os
import sqlite3
import threading
import time
from collections.abc import Callable
from weakref import WeakSet

from bide.store.sqlite.dialect import SqliteConnection

_MOST_IDLE = 4
_FORK_PATIENCE = 2.0


class Pool:
    """SQLite keeps its record of file locks per process. A child that inherits it believes that it holds
    locks which it does not, and can lose what it writes. So connections are closed before each fork.
    """

    def __init__(self, connect: Callable[[], SqliteConnection]) -> None:
        self._connect = connect
        self._idle: list[SqliteConnection] = []
        self._lent: dict[SqliteConnection, int] = {}
        self._gate = threading.RLock()
        _pools.add(self)

    def take(self) -> SqliteConnection:
        with self._gate:
            connection = self._idle.pop() if self._idle else self._connect()
            self._lent[connection] = threading.get_ident()
        return connection

    def give_back(self, connection: SqliteConnection) -> None:
        if connection not in self._lent:
            return
        if connection.raw.in_transaction or len(self._idle) >= _MOST_IDLE:
            connection.close()
        else:
            self._idle.append(connection)
        del self._lent[connection]

    def close_idle(self) -> None:
        with self._gate:
            while self._idle:
                self._idle.pop().close()

    def _before_fork(self) -> None:
        self._gate.acquire()
        deadline = time.monotonic() + _FORK_PATIENCE
        while set(self._lent.copy().values()) - {threading.get_ident()} and time.monotonic() < deadline:
            time.sleep(0.001)
        self.close_idle()

    def _in_child(self) -> None:
        _never_closed.extend(connection.raw for connection in (*self._idle, *self._lent))
        self._idle, self._lent, self._gate = [], {}, threading.RLock()


_pools: WeakSet[Pool] = WeakSet()
_forking = threading.local()
_never_closed: list[sqlite3.Connection] = []  # closing one in the child would end the parent's transaction


def _before_fork() -> None:
    _forking.pools = sorted(_pools, key=id)
    for pool in _forking.pools:
        pool._before_fork()


def _in_parent() -> None:
    for pool in _forking.__dict__.pop("pools"):
        pool._gate.release()


def _in_child() -> None:
    for pool in _forking.__dict__.pop("pools"):
        pool._in_child()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_in_parent, after_in_child=_in_child)
