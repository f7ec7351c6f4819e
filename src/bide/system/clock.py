"""The system's clocks, and word of when the device resumes or its clock is set."""

import errno
import os
import select
import sys
import threading
import time
from collections.abc import Callable

from bide.model.units import Millis

if sys.platform == "win32":
    from bide.system.win32.kernel import awake_milliseconds


class SystemClock:
    def wall(self) -> Millis:
        return time.time_ns() // 1_000_000

    def awake(self) -> Millis:
        if sys.platform == "win32":
            return awake_milliseconds()
        return time.monotonic_ns() // 1_000_000

    def elapsed(self) -> Millis:
        if sys.platform in ("linux", "android"):  # Android is "linux" only before Python 3.13
            return time.clock_gettime_ns(time.CLOCK_BOOTTIME) // 1_000_000
        elif sys.platform == "darwin":  # noqa: RET505 - mypy reads only this form as a platform test
            return time.clock_gettime_ns(time.CLOCK_MONOTONIC) // 1_000_000  # On macOS this clock counts sleep.
        else:
            return time.monotonic_ns() // 1_000_000  # On Windows this clock counts sleep.


def boot_id() -> str | None:
    """Linux draws one at each start of the machine."""
    try:
        with open("/proc/sys/kernel/random/boot_id", encoding="ascii") as file:
            return file.read().strip()
    except OSError:
        return None


def watch_clock(changed: Callable[[], None]) -> Callable[[], None] | None:
    """Call `changed` on each resume and each setting of the clock. Returns how to stop, or None where it cannot."""
    if sys.platform not in ("linux", "android"):
        return None
    if (timer := _cancellable_timer()) is None:
        return None
    reading, writing = os.pipe()

    def listen() -> None:
        poller = select.poll()
        for descriptor in (timer, reading):
            poller.register(descriptor, select.POLLIN)
        while all(descriptor == timer for descriptor, _ in poller.poll()):
            try:
                os.read(timer, 8)
            except OSError as error:
                if error.errno != errno.ECANCELED:
                    raise
            changed()

    thread = threading.Thread(target=listen, name="bide-clock", daemon=True)
    thread.start()

    def stop() -> None:
        os.write(writing, b"\0")
        thread.join()
        for descriptor in (timer, reading, writing):
            os.close(descriptor)

    return stop


def _cancellable_timer() -> int | None:
    """A timerfd that never expires. The kernel cancels it whenever UTC moves against the monotonic clock."""
    if sys.platform not in ("linux", "android"):
        return None
    import ctypes

    libc = ctypes.CDLL(None)
    timer: int = libc.timerfd_create(time.CLOCK_REALTIME, os.O_CLOEXEC)
    if timer < 0:
        return None
    never = (ctypes.c_long * 4)(0, 0, min(sys.maxsize, 2**33), 0)
    absolute_and_cancel_on_set = 0b11
    if libc.timerfd_settime(timer, absolute_and_cancel_on_set, never, None) < 0:
        os.close(timer)
        return None
    return timer
