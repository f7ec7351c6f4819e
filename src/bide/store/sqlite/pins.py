"""Read locks on a store's files that stay when the host closes a descriptor of its own.

SQLite says "this process has the database open" with POSIX locks, and a process loses those when it closes any
descriptor of the file, as it does when a job copies the store's folder. The next process to close the database would
then take itself for the last, and delete the log that we still write to. A pin repeats such a lock as an open file
description lock, which belongs to one descriptor alone. Windows's locks already do, so nothing is pinned there.
"""

import errno
import os
import struct
import sys
import threading
from contextlib import suppress

import msgspec

from bide.system import descriptors

assert sys.platform != "win32"

import fcntl

DATABASE_IS_OPEN = (0x40000002, 510)
"""The bytes of the database that each connection to it holds a read lock on."""
INDEX_IS_OPEN = (128, 1)
"""The same for the -shm file. Whoever finds this byte free empties the file."""

_DARWIN = sys.platform == "darwin"
_SET_LOCK = 90 if _DARWIN else 37  # F_OFD_SETLK, which not every build of Python names
_DESCRIPTORS = "/dev/fd" if _DARWIN else "/proc/self/fd"

Identity = tuple[int, int]


class _OpenFile(msgspec.Struct):
    descriptor: int
    pins: int = 0


# Closing one of our descriptors would cost the host's own connections their locks. So a process has one for each
# file, and closes it only when nothing else in the process has that file open.
_files: dict[Identity, _OpenFile] = {}
_guard = threading.RLock()


class Pin:
    def __init__(self, path: str, span: tuple[int, int]) -> None:
        self._span = span
        self.holds = False
        with _guard:
            file = _files.get(_identity(path))
            if file is None:
                file = _OpenFile(descriptors.own(os.open(path, os.O_RDONLY)))
                file = _files.setdefault(_identity(file.descriptor), file)
            file.pins += 1
        self._file = file

    def read(self, offset: int, count: int) -> bytes:
        return os.pread(self._file.descriptor, count, offset)

    def hold(self) -> bool:
        """False while another process has those bytes to itself. `holds` stays false where there are no such locks."""
        try:
            self._set(fcntl.F_RDLCK)
            self.holds = True
        except OSError as error:
            return error.errno not in (errno.EAGAIN, errno.EACCES)
        return True

    def release(self) -> None:
        with _guard, suppress(OSError):
            self._file.pins -= 1
            if not self._file.pins and descriptors.is_owned(self._file.descriptor):
                self._set(fcntl.F_UNLCK)

    def _set(self, kind: int) -> None:
        start, length = self._span
        if _DARWIN:
            request = struct.pack("qqihh", start, length, 0, kind, os.SEEK_SET)
        else:
            request = struct.pack("hhqqi4x", kind, os.SEEK_SET, start, length, 0)
        fcntl.fcntl(self._file.descriptor, _SET_LOCK, request)


def close_unused() -> None:
    with _guard, suppress(OSError):
        unused = {identity for identity, file in _files.copy().items() if not file.pins}
        for descriptor in map(int, os.listdir(_DESCRIPTORS)) if unused else ():
            with suppress(OSError):  # The descriptor may have been closed since the listing.
                if not descriptors.is_owned(descriptor):
                    unused.discard(_identity(descriptor))
        for identity in unused:
            if file := _files.pop(identity, None):
                descriptors.close(file.descriptor)


def _identity(file: str | int) -> Identity:
    status = os.stat(file)
    return status.st_dev, status.st_ino


def _forget_in_child() -> None:
    global _guard
    _guard = threading.RLock()
    _files.clear()


os.register_at_fork(after_in_child=_forget_in_child)
