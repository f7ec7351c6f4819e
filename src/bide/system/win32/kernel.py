"""Declaring functions of the system's libraries, and the few that need nothing more."""

import ctypes
import sys
from collections.abc import Callable
from ctypes import wintypes
from typing import Any

assert sys.platform == "win32"

import msvcrt

# Our own instances, since `ctypes.windll` shares its declarations with every other library in the process.
kernel32 = ctypes.WinDLL("kernel32", use_last_error=True)
advapi32 = ctypes.WinDLL("advapi32", use_last_error=True)
BOOL, DWORD, HANDLE, POINTER = wintypes.BOOL, wintypes.DWORD, wintypes.HANDLE, wintypes.LPVOID

_FAIL_IMMEDIATELY, _EXCLUSIVE = 1, 2
_LOCK_VIOLATION = 33


def _nonzero(result: Any, *_: object) -> Any:
    if not result:
        raise ctypes.WinError(ctypes.get_last_error())
    return result


def declare(function: Any, returns: type, *takes: type) -> Callable[..., Any]:
    """For a function that returns zero when it fails, which then raises OSError."""
    function.restype, function.argtypes, function.errcheck = returns, takes, _nonzero
    declared: Callable[..., Any] = function
    return declared


close = declare(kernel32.CloseHandle, BOOL, HANDLE)
_lock_file = declare(kernel32.LockFileEx, BOOL, HANDLE, DWORD, DWORD, DWORD, DWORD, POINTER)
_unlock_file = declare(kernel32.UnlockFile, BOOL, HANDLE, DWORD, DWORD, DWORD, DWORD)
_unbiased_time = declare(kernel32.QueryUnbiasedInterruptTime, BOOL, POINTER)


def lock(descriptor: int, wait: bool) -> bool:
    """`msvcrt.locking` cannot wait: it tries once a second, ten times."""
    overlapped = (ctypes.c_uint64 * 4)()  # The structure has offset zero and no event.
    try:
        _lock_file(
            msvcrt.get_osfhandle(descriptor), _EXCLUSIVE | (0 if wait else _FAIL_IMMEDIATELY), 0, 1, 0, overlapped
        )
    except OSError as error:
        if error.winerror != _LOCK_VIOLATION:
            raise
        return False
    return True


def unlock(descriptor: int) -> None:
    _unlock_file(msvcrt.get_osfhandle(descriptor), 0, 0, 1, 0)


def awake_milliseconds() -> int:
    """`time.monotonic` counts sleep here, and this does not."""
    ticks = ctypes.c_uint64()
    _unbiased_time(ctypes.byref(ticks))
    return ticks.value // 10_000


def has_console() -> bool:
    return bool(kernel32.GetConsoleCP())
