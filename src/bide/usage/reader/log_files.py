"""Looking at an agent's file without getting in the agent's way."""

import os
import sqlite3
import sys
from io import FileIO
from pathlib import Path

if sys.platform == "win32":
    import ctypes
    import msvcrt
    from ctypes.wintypes import DWORD, HANDLE, LPCWSTR, LPVOID

    _GENERIC_READ, _READ_ATTRIBUTES, _SHARE_ALL, _OPEN_EXISTING, _BASIC_INFO = 0x80000000, 0x80, 0x7, 3, 0
    _UNIX_EPOCH = 116_444_736_000_000_000  # This is in ticks of 100 ns since 1601.
    _kernel = ctypes.WinDLL("kernel32", use_last_error=True)
    _kernel.CreateFileW.restype = HANDLE
    _kernel.CreateFileW.argtypes = (LPCWSTR, DWORD, DWORD, LPVOID, DWORD, DWORD, HANDLE)

    def _failure(path: str) -> OSError:
        code = ctypes.get_last_error()
        return OSError(None, ctypes.FormatError(code), path, code)

    def _open(path: str, access: int) -> int:
        handle: int = _kernel.CreateFileW(path, access, _SHARE_ALL, None, _OPEN_EXISTING, 0, None)
        if handle == HANDLE(-1).value:
            raise _failure(path)
        return handle

    def open_log(path: str) -> FileIO:
        """`open` would keep the agent from moving or deleting it, and report a sharing violation as a denial."""
        return FileIO(msvcrt.open_osfhandle(_open(path, _GENERIC_READ), os.O_RDONLY | os.O_NOINHERIT))

    def changed_at(path: str, found: os.stat_result) -> int:
        """In nanoseconds. Here `st_ctime` is when the file was made, which a rewrite does not move."""
        handle = HANDLE(_open(path, _READ_ATTRIBUTES))
        info = (ctypes.c_int64 * 5)()  # It starts with the times when the file was made, read, written and changed.
        try:
            if not _kernel.GetFileInformationByHandleEx(handle, _BASIC_INFO, info, ctypes.sizeof(info)):
                raise _failure(path)
        finally:
            _kernel.CloseHandle(handle)
        return max(0, int(info[3]) - _UNIX_EPOCH) * 100  # FAT keeps no such time, and gives zero.

else:

    def open_log(path: str) -> FileIO:
        return FileIO(path)

    def changed_at(path: str, found: os.stat_result) -> int:
        return found.st_ctime_ns


def open_database(path: str) -> sqlite3.Connection:
    address = f"{Path(path).as_uri()}?mode=ro"
    if not os.path.exists(f"{path}-wal") and not os.access(os.path.dirname(path), os.W_OK):
        address += "&immutable=1"  # This is a backup: nothing has it open, and SQLite could not make its side files.
    db = sqlite3.connect(address, uri=True, timeout=0.2, isolation_level=None)
    db.text_factory = lambda text: text.decode(errors="replace")
    return db
