"""Listeners on Windows: a named event for each message. The file at a listener's path is empty, and only lists it."""

import contextlib
import hashlib
import os
import sys
import threading
from collections.abc import Callable
from functools import lru_cache

assert sys.platform == "win32"

from bide.system.win32 import events, kernel

_MESSAGES = b"wfn"  # Messages that come together are told in this order, since a client waits before it has written.


@lru_cache(maxsize=256)
def _name(path: str, message: int) -> str:
    return f"bide-{hashlib.sha256(os.fsencode(os.path.normcase(path))).hexdigest()[:32]}-{message}"


def notify(path: str, message: bytes) -> bool:
    """Whether anyone listens. An empty message only asks."""
    return events.reach(_name(path, (message or _MESSAGES)[0]), and_signal=bool(message))


class Listener:
    """Its events, and a thread that is blocked on them."""

    def __init__(self, path: str, received: Callable[[bytes], None]) -> None:
        self._path, self._closing = path, events.create(None)
        self._events = [events.create(_name(path, message)) for message in _MESSAGES]
        # The file is made only now, or it could be cleared away as abandoned.
        os.close(os.open(path, os.O_WRONLY | os.O_CREAT))
        self._thread = threading.Thread(target=self._listen, args=(received,), name="bide-listener", daemon=True)
        self._thread.start()

    def _listen(self, received: Callable[[bytes], None]) -> None:
        while first := events.first_signalled([self._closing, *self._events], block=True):
            received(
                bytes(
                    message
                    for place, (message, event) in enumerate(zip(_MESSAGES, self._events, strict=True), 1)
                    if place == first or events.first_signalled([event], block=False) is not None
                )
            )

    def close(self) -> None:
        if not self._events:
            return
        with contextlib.suppress(OSError):  # A virus scanner may have it open; the next owner clears it away.
            os.unlink(self._path)
        events.signal(self._closing)
        self._thread.join()
        handles, self._events = [self._closing, *self._events], []
        for handle in handles:
            kernel.close(handle)
