"""An event whose wait gives way to signal handlers.

Python runs a handler only in the main thread, and only once that thread is awake. POSIX may hand a signal to any
thread, as it often does to one that is just starting, and on Windows Ctrl+C never ends a wait for a lock. So a main
thread that waits on a plain event can sleep through a SIGTERM.
"""

import sys

__all__ = ["InterruptibleEvent"]

if sys.platform == "win32":
    from multiprocessing import Event as InterruptibleEvent
else:
    import os
    import select
    import signal
    import threading
    import time
    from collections.abc import Callable, Iterator
    from contextlib import contextmanager, suppress

    _SET = b"\0"  # No signal has this number.
    _LONGEST_POLL = 24 * 3600.0

    class InterruptibleEvent(threading.Event):
        def __init__(self) -> None:
            super().__init__()
            self._guard = threading.RLock()
            self._pipes: list[int] = []  # A handler that interrupts a wait may wait as well.

        def set(self) -> None:
            super().set()
            with self._guard:
                for pipe in self._pipes:
                    with suppress(BlockingIOError):
                        os.write(pipe, _SET)

        def wait(self, timeout: float | None = None) -> bool:
            if self.is_set() or timeout == 0 or threading.current_thread() is not threading.main_thread():
                return super().wait(timeout)
            deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
            with _told_of_signals() as (pipe, sleep):
                self._pipes.append(pipe)
                try:
                    while not self.is_set() and (left := deadline - time.monotonic()) > 0:
                        sleep(min(left, _LONGEST_POLL))
                finally:
                    with self._guard:
                        self._pipes.remove(pipe)
            return self.is_set()

    @contextmanager
    def _told_of_signals() -> Iterator[tuple[int, Callable[[float], None]]]:
        """A pipe that every signal is written to, and how to sleep until something is."""
        reading, writing = os.pipe()
        os.set_blocking(writing, False)
        poller = select.poll()
        poller.register(reading, select.POLLIN)

        def sleep(seconds: float) -> None:
            if poller.poll(seconds * 1000) and (numbers := os.read(reading, 4096).replace(_SET, b"")):
                with suppress(OSError):  # An event loop learns of its signals this way, if there is one.
                    os.write(previous, numbers)

        previous = signal.set_wakeup_fd(writing, warn_on_full_buffer=False)
        try:
            yield writing, sleep
        finally:
            signal.set_wakeup_fd(previous)
            sleep(0)
            os.close(reading)
            os.close(writing)
