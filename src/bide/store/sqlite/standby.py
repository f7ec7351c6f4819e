"""Waiting for a store's lock. A blocked wait cannot be withdrawn, so all who wait in a process share one thread."""

import os
import threading
from collections.abc import Callable

from bide.store.sqlite import locks

Taker = Callable[[int], None]

_guard = threading.RLock()
_waiting: dict[str, list[Taker]] = {}


def join(name: str, acquire: Callable[[], int], taker: Taker) -> None:
    """`taker` is given the descriptor that `acquire` returns, once it is its turn."""
    with _guard:
        if name not in _waiting:
            threading.Thread(target=_wait, args=(name, acquire), name="bide-standby", daemon=True).start()
        _waiting.setdefault(name, []).append(taker)


def withdraw(name: str, taker: Taker) -> None:
    """After this, `taker` has either been called or never will be."""
    with _guard:
        if taker in _waiting.get(name, ()):
            _waiting[name].remove(taker)


def _wait(name: str, acquire: Callable[[], int]) -> None:
    while True:
        descriptor = acquire()
        with _guard:
            takers = _waiting[name]
            (takers.pop(0) if takers else locks.release)(descriptor)
            if not takers:
                del _waiting[name]
                return


def _forget_in_child() -> None:
    global _guard
    _guard = threading.RLock()
    _waiting.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_in_child)
