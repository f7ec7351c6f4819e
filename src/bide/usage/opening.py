"""Opening an agent's file without getting in the agent's way."""

import sys
from io import FileIO

if sys.platform == "win32":
    import ctypes
    import msvcrt
    import os
    from ctypes.wintypes import DWORD, HANDLE, LPCWSTR, LPVOID

    _GENERIC_READ, _SHARE_ALL, _OPEN_EXISTING = 0x80000000, 0x7, 3
    _create_file = ctypes.WinDLL("kernel32", use_last_error=True).CreateFileW
    _create_file.restype, _create_file.argtypes = HANDLE, (LPCWSTR, DWORD, DWORD, LPVOID, DWORD, DWORD, HANDLE)

    def open_log(path: str) -> FileIO:
        """`open` would keep the agent from moving or deleting it, and report a sharing violation as a denial."""
        handle = _create_file(path, _GENERIC_READ, _SHARE_ALL, None, _OPEN_EXISTING, 0, None)
        if handle == HANDLE(-1).value:
            code = ctypes.get_last_error()
            raise OSError(None, ctypes.FormatError(code), path, code)
        return FileIO(msvcrt.open_osfhandle(handle, os.O_RDONLY | os.O_NOINHERIT))

else:

    def open_log(path: str) -> FileIO:
        return FileIO(path)
