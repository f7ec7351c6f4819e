"""A thread that sleeps on a socket, at no cost, until it is closed."""

import contextlib
import select
import selectors
import socket
import sys
import threading
from collections.abc import Callable

_JOIN_SECONDS = 2.0


class Listener:
    """Runs `listen(listener)` in a daemon thread. It should block only in `wait` and `pause`."""

    def __init__(self, name: str, listen: Callable[["Listener"], None]) -> None:
        self._closed = threading.Event()
        self._stop_reader, self._stop_writer = socket.socketpair()
        self._thread = threading.Thread(target=self._run, args=(listen,), name=name, daemon=True)
        self._thread.start()

    def wait(self, source: socket.socket) -> bool:
        """Block until `source` can be read. False once the listener is closed."""
        with selectors.DefaultSelector() as selector:
            selector.register(source, selectors.EVENT_READ)
            selector.register(self._stop_reader, selectors.EVENT_READ)
            selector.select()
        return not self._closed.is_set()

    def wait_for_priority(self, descriptor: int) -> bool:
        """Block until the kernel flags a change in one of its tables. False once the listener is closed."""
        if sys.platform == "linux":
            poller = select.poll()
            poller.register(descriptor, select.POLLPRI)
            poller.register(self._stop_reader, select.POLLIN)
            poller.poll()
        return not self._closed.is_set()

    def pause(self, seconds: float) -> bool:
        """Let time pass. False once the listener is closed."""
        return not self._closed.wait(seconds)

    def close(self) -> None:
        self._closed.set()
        with contextlib.suppress(OSError):  # It may have been closed before.
            self._stop_writer.shutdown(socket.SHUT_WR)
        self._stop_writer.close()
        if threading.current_thread() is not self._thread:
            # Bounded, because the caller may hold a lock that a callback in flight is waiting for.
            self._thread.join(_JOIN_SECONDS)

    def _run(self, listen: Callable[["Listener"], None]) -> None:
        with self._stop_reader:
            listen(self)
