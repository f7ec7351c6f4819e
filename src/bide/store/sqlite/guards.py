"""What keeps a connection's commits safe from whatever the host does with the store's files."""

import os
import sys

from bide.system import descriptors

_WAL_MODE = (18, b"\2")  # These are the offset and the value of a byte in the database's header.


class Guard:
    """Windows needs no more than this: its locks belong to a handle, and SQLite's open files cannot be removed."""

    pinned = True
    excludes_writers = False

    def __init__(self, path: str) -> None:
        self._path, self._log = path, f"{path}-wal"

    def in_wal_mode(self) -> bool:
        offset, value = _WAL_MODE
        with open(self._path, "rb") as file:
            return file.read(offset + 1)[offset:] == value

    def hold_database(self) -> bool:
        """Call it before connecting. False means that the database is locked for now."""
        return True

    def hold_log(self) -> bool:
        """Call it after the connection's first read, which creates the log and its index."""
        return True

    def lock(self) -> bool:
        """Shut out Bide's other writers. False means that one of them is writing."""
        return True

    def unlock(self) -> None:
        """Let Bide's other writers in."""

    def log_size(self) -> int | None:
        """None if the log that the connection writes to is no longer the database's."""
        return os.stat(self._log).st_size

    def release(self) -> None:
        """Call it before the connection closes, so that the last one can fold the log into the database."""

    def close(self) -> None:
        """Call it after the connection has closed."""


if sys.platform == "win32":
    new_guard = Guard
else:
    import fcntl

    from bide.store.sqlite import pins

    class _PosixGuard(Guard):
        excludes_writers = True

        def __init__(self, path: str) -> None:
            super().__init__(path)
            self._database = pins.Pin(path, pins.DATABASE_IS_OPEN)
            self._index: pins.Pin | None = None
            self._index_path = f"{path}-shm"
            self._descriptor = self._inode = -1

        def in_wal_mode(self) -> bool:
            offset, value = _WAL_MODE
            return self._database.read(offset, 1) == value

        def hold_database(self) -> bool:
            return self._database.hold()

        def hold_log(self) -> bool:
            if self._index is None:
                self._index = pins.Pin(self._index_path, pins.INDEX_IS_OPEN)
                self._descriptor = descriptors.own(os.open(self._log, os.O_RDWR))
                self._inode = os.stat(self._index_path).st_ino
            free = self._index.hold()
            self.pinned = self._database.holds and self._index.holds
            return free

        def lock(self) -> bool:
            # SQLite's write lock is a POSIX lock too, and can be lost in mid-transaction. It never locks the log.
            try:
                fcntl.flock(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return False
            return True

        def unlock(self) -> None:
            if descriptors.is_owned(self._descriptor):
                fcntl.flock(self._descriptor, fcntl.LOCK_UN)

        def log_size(self) -> int | None:
            # The index comes and goes with the log, and stands in for it here. On Linux, a stat of the log would make
            # the next write give it a new time, and so make each sync write its inode too.
            try:
                is_ours = os.stat(self._index_path).st_ino == self._inode and os.access(self._log, os.F_OK)
            except FileNotFoundError:
                return None
            return os.lseek(self._descriptor, 0, os.SEEK_END) if is_ours else None

        def release(self) -> None:
            self._database.release()
            if self._index:
                self._index.release()

        def close(self) -> None:
            descriptors.close(self._descriptor)
            pins.close_unused()

    new_guard: type[Guard] = _PosixGuard
