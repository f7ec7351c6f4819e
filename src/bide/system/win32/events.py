"""Named events that only this user can signal, from any of the user's sessions."""

import ctypes
import sys
from collections.abc import Sequence
from ctypes import byref, wintypes
from functools import cache

assert sys.platform == "win32"

from bide.system.win32.kernel import BOOL, DWORD, HANDLE, POINTER, advapi32, close, declare, kernel32

_MODIFY_STATE, _TOKEN_QUERY, _TOKEN_USER, _SDDL_REVISION = 0x2, 0x8, 1, 1
_FOREVER, _TIMED_OUT, _FAILED = 0xFFFFFFFF, 0x102, 0xFFFFFFFF
_THIS_PROCESS = HANDLE(-1)

_create = declare(kernel32.CreateEventW, HANDLE, POINTER, BOOL, BOOL, wintypes.LPCWSTR)
_open = declare(kernel32.OpenEventW, HANDLE, DWORD, BOOL, wintypes.LPCWSTR)
signal = declare(kernel32.SetEvent, BOOL, HANDLE)
_open_token = declare(advapi32.OpenProcessToken, BOOL, HANDLE, DWORD, POINTER)
_read_token = declare(advapi32.GetTokenInformation, BOOL, HANDLE, ctypes.c_int, POINTER, DWORD, POINTER)
_spell_sid = declare(advapi32.ConvertSidToStringSidW, BOOL, POINTER, POINTER)
_parse_descriptor = declare(
    advapi32.ConvertStringSecurityDescriptorToSecurityDescriptorW, BOOL, wintypes.LPCWSTR, DWORD, POINTER, POINTER
)
_wait = kernel32.WaitForMultipleObjects
_wait.restype, _wait.argtypes = DWORD, (DWORD, POINTER, BOOL, DWORD)


class _SecurityAttributes(ctypes.Structure):
    _fields_ = (("length", DWORD), ("descriptor", POINTER), ("inherit", BOOL))


@cache
def _for_this_user() -> _SecurityAttributes:
    """By default, an elevated process's events could not be signalled by the same user's other processes."""
    token, user, sid, descriptor = HANDLE(), (POINTER * 32)(), wintypes.LPWSTR(), POINTER()
    _open_token(_THIS_PROCESS, _TOKEN_QUERY, byref(token))
    try:
        _read_token(token, _TOKEN_USER, user, ctypes.sizeof(user), byref(DWORD()))
    finally:
        close(token)
    _spell_sid(user[0], byref(sid))
    _parse_descriptor(f"D:P(A;;GA;;;{sid.value})", _SDDL_REVISION, byref(descriptor), None)
    return _SecurityAttributes(ctypes.sizeof(_SecurityAttributes), descriptor, False)


def create(name: str | None) -> int:
    """An event that resets itself when a wait ends. It lasts until its last handle is closed."""
    handle: int = _create(byref(_for_this_user()), False, False, name and f"Global\\{name}")
    return handle


def reach(name: str, and_signal: bool) -> bool:
    """Whether the event exists."""
    try:
        handle = _open(_MODIFY_STATE, False, f"Global\\{name}")
    except FileNotFoundError:
        return False
    try:
        if and_signal:
            signal(handle)
    finally:
        close(handle)
    return True


def first_signalled(handles: Sequence[int], block: bool) -> int | None:
    """Its place among the handles."""
    found: int = _wait(len(handles), (HANDLE * len(handles))(*handles), False, _FOREVER if block else 0)
    if found == _FAILED:
        raise ctypes.WinError(ctypes.get_last_error())
    return None if found == _TIMED_OUT else found
