"""Idle connections, none of which is carried across a fork."""

import atexit
import os
import threading
import time
from collections.abc import Callable
from weakref import WeakSet

from bide.store.sqlite.connection import OwnConnection

_MOST_IDLE = 4
_FORK_PATIENCE = 2.0


class Pool:
    """SQLite keeps its record of file locks per process. A child that inherits it believes that it holds
    locks which it does not, and can lose what it writes. So connections are closed before each fork.
    """

    def __init__(self, connect: Callable[[], OwnConnection]) -> None:
        self._connect = connect
        self._idle: list[OwnConnection] = []
        self._lent: dict[OwnConnection, int] = {}
        self._gate = threading.RLock()
        _pools.add(self)

    def take(self) -> OwnConnection:
        with self._gate:
            try:
                connection = self._idle.pop()
            except IndexError:
                connection = None
            connection = connection or self._connect()
            self._lent[connection] = threading.get_ident()
        return connection

    def give_back(self, connection: OwnConnection) -> None:
        if connection not in self._lent:
            return
        if connection.raw.in_transaction or len(self._idle) >= _MOST_IDLE:
            connection.close()
        else:
            self._idle.append(connection)
        del self._lent[connection]

    def close_idle(self) -> None:
        while True:
            try:
                connection = self._idle.pop()
            except IndexError:
                return
            connection.close()

    def hold_for_fork(self) -> None:
        self._gate.acquire()
        deadline = time.monotonic() + _FORK_PATIENCE
        while set(self._lent.copy().values()) - {threading.get_ident()} and time.monotonic() < deadline:
            time.sleep(0.001)
        self.close_idle()

    def resume_in_parent(self) -> None:
        self._gate.release()

    def reset_in_child(self) -> None:
        _never_closed.extend([*self._idle, *self._lent])
        self._idle, self._lent, self._gate = [], {}, threading.RLock()


_pools: WeakSet[Pool] = WeakSet()
_forking = threading.local()
_never_closed: list[OwnConnection] = []  # Closing one of these in the child would end the parent's transaction.


def _before_fork() -> None:
    _forking.pools = sorted(_pools, key=id)
    for pool in _forking.pools:
        pool.hold_for_fork()


def _in_parent() -> None:
    for pool in _forking.__dict__.pop("pools"):
        pool.resume_in_parent()


def _in_child() -> None:
    for pool in _forking.__dict__.pop("pools"):
        pool.reset_in_child()


@atexit.register
def _close_idle() -> None:
    """The last connection to close folds the log into the database, but only once its guard has let go."""
    for pool in list(_pools):
        pool.close_idle()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_in_parent, after_in_child=_in_child)
