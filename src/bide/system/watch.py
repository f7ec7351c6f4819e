"""Hearing of changes to files as they happen."""

import errno
import os
import sys
import threading
from collections.abc import Callable
from itertools import islice
from typing import TYPE_CHECKING, Any, cast

from bide.system.changes import changed_since, entries_of, is_of_store

if TYPE_CHECKING:
    from watchdog.events import FileSystemEvent, FileSystemEventHandler
    from watchdog.observers.api import BaseObserver

MAX_WATCHES = 32
MAX_FOLDERS = 10_000  # This is the most within one recursive watch, since on Linux each costs kernel memory.

_REPLACEMENT_SECONDS = 1.0  # Some editors move a file away before they write its successor.
_SYSTEM_LIMIT = "the system's limit on file watches was reached"


class FileWatcher:
    """Callbacks come from other threads, except that `watch` itself calls `failed` if the watch cannot start."""

    def __init__(self, max_watches: int = MAX_WATCHES, max_folders: int = MAX_FOLDERS, store: str = "\0") -> None:
        self._store = store
        self._max_watches = max_watches
        self._max_folders = max_folders
        self._lock = threading.Lock()
        self._watches: set[_Watch] = set()
        self._inotify: Any = None  # It is made on Linux, once something is watched.

    def watch(
        self, path: str, recursive: bool, changed: Callable[[], None], failed: Callable[[str], None]
    ) -> Callable[[], None]:
        """Watch a folder or one file until the returned function is called. A failure, told once, also ends it."""
        try:
            watch = _Watch(path, recursive, self._max_folders, changed, failed)
            watch.store = self._store
            self._start(watch)
        except (OSError, RuntimeError, ValueError) as error:
            # The process may also be out of threads, or the path may hold a NUL.
            failed(_explain(path, error))
            return lambda: None
        return watch.end

    def changed_since(self, path: str, recursive: bool, since: int) -> bool:
        return changed_since(path, recursive, since, self._store)

    def close(self) -> None:
        with self._lock:
            watches, self._watches = self._watches, set()
            inotify, self._inotify = self._inotify, None
        for watch in watches:
            watch.end()
        if inotify is not None:
            inotify.close()

    def _start(self, watch: "_Watch") -> None:
        with self._lock:
            live = {other for other in self._watches if not other.ended}
            if len(live) >= self._max_watches:
                raise OSError(f"no more than {self._max_watches} paths can be watched at once")
            # The set is replaced and never altered, since _refused reads it without the lock.
            self._watches = live | {watch}
            try:
                watch.start(self._new_observer())
            except BaseException:
                watch.end()
                raise

    def _new_observer(self) -> "BaseObserver":
        # One observer for each watch, since an observer merges watches of the same path and ends them together.
        if sys.platform == "linux":
            from bide.system.inotify import Inotify

            self._inotify = self._inotify or Inotify(self._refused)
            observer: BaseObserver = self._inotify.new_observer()
        else:
            from watchdog.observers import Observer

            observer = Observer()
        return observer

    def _refused(self, folder: str) -> None:
        for watch in self._watches:
            watch.note_unwatched(folder)


class _Watch:
    store: str

    def __init__(
        self, path: str, recursive: bool, max_folders: int, changed: Callable[[], None], failed: Callable[[str], None]
    ) -> None:
        self._path, self._max_folders, self._changed, self._failed = path, max_folders, changed, failed
        target = os.path.realpath(path, strict=True)
        # A file is watched through its folder, so that the watch outlives its replacement.
        self._file = None if os.path.isdir(target) else target
        self._folder = target if self._file is None else os.path.dirname(target)
        os.scandir(self._folder).close()  # Watchdog accepts a folder that it may not read, and stays silent.
        self._identity = os.stat(self._folder)
        self._recursive = recursive and self._file is None
        self._folder_count = 0
        if self._recursive and (problem := self._recount()):
            raise OSError(problem)
        self._incomplete = False
        self._observer: BaseObserver | None = None
        self._grace: threading.Timer | None = None
        self._ending = threading.Lock()  # It is taken once and for good, by whoever ends the watch.

    @property
    def ended(self) -> bool:
        return self._ending.locked()

    def start(self, observer: "BaseObserver") -> None:
        from watchdog import events

        # The filter becomes the kernel's mask, so opening, reading and closing files wakes nothing.
        changes: list[type[FileSystemEvent]] = [
            *(events.FileCreatedEvent, events.FileDeletedEvent, events.FileMovedEvent, events.FileAttribEvent),
            *(events.DirCreatedEvent, events.DirDeletedEvent, events.DirMovedEvent, events.DirAttribEvent),
            *(events.FileModifiedEvent, events.EventsLostEvent),
        ]
        self._observer = observer
        # macOS reports whole trees anyway, and watchdog's own pruning there drops a subfolder's coming and going too.
        recursive = self._recursive or sys.platform == "darwin"
        observer.schedule(cast("FileSystemEventHandler", self), self._folder, recursive=recursive, event_filter=changes)
        observer.start()

    def end(self) -> None:
        if self._ending.acquire(blocking=False):
            self._stop()

    def note_unwatched(self, folder: str) -> None:
        """Called under watchdog's locks, so the failure waits for the event that announces the folder."""
        if self._recursive and folder.startswith(os.path.join(self._folder, "")):
            self._incomplete = True

    def dispatch(self, event: "FileSystemEvent") -> None:
        """watchdog calls this for each event."""
        if self.ended or self._is_too_deep(event):
            return
        if problem := self._problem(event):
            self._fail(problem)
        elif is_of_store(os.fsdecode(event.src_path), self.store):
            return
        elif self._file is None:
            self._changed()
        elif self._file in (event.src_path, event.dest_path):
            self._file_changed(self._file)

    def _is_too_deep(self, event: "FileSystemEvent") -> bool:
        paths = [os.fsdecode(path) for path in (event.src_path, event.dest_path) if path]
        inside = os.path.join(self._folder, "")
        return not self._recursive and all(os.sep in path[len(inside) :] for path in paths or [""])

    def _problem(self, event: "FileSystemEvent") -> str | None:
        from watchdog.events import DirCreatedEvent, DirDeletedEvent, EventsLostEvent

        if isinstance(event, EventsLostEvent):
            return f"changes in {self._path} came faster than the system could report them"
        if (isinstance(event, DirDeletedEvent) and event.src_path == self._folder) or not self._is_in_place():
            return self._gone()
        if self._incomplete:
            return _SYSTEM_LIMIT
        if self._recursive and isinstance(event, DirCreatedEvent):
            # Deletions and repeated events make this too high, so it is recounted before it matters.
            self._folder_count += 1
            return self._recount() if self._folder_count > self._max_folders else None
        return None

    def _is_in_place(self) -> bool:
        try:
            return os.path.samestat(self._identity, os.stat(self._folder))
        except OSError:
            return False

    def _recount(self) -> str | None:
        folders = (entry for entry in entries_of(self._folder, recursive=True) if entry.is_dir(follow_symlinks=False))
        self._folder_count = 1 + sum(1 for _ in islice(folders, self._max_folders))
        too_many = self._folder_count > self._max_folders
        return f"{self._path} has more than {self._max_folders:,} folders, too many to watch" if too_many else None

    def _file_changed(self, file: str) -> None:
        if self._grace is not None:
            self._grace.cancel()
        if os.path.exists(file):
            self._changed()
            return
        self._grace = threading.Timer(_REPLACEMENT_SECONDS, self._fail_if_missing, (file,))
        self._grace.daemon = True
        self._grace.start()

    def _fail_if_missing(self, file: str) -> None:
        if not os.path.exists(file):
            self._fail(self._gone())

    def _gone(self) -> str:
        return f"{self._path} was deleted or moved away"

    def _fail(self, reason: str) -> None:
        if self._ending.acquire(blocking=False):
            self._stop()
            self._failed(reason)

    def _stop(self) -> None:
        if self._grace is not None:
            self._grace.cancel()
        if self._observer is not None:
            self._observer.stop()


def _explain(path: str, error: Exception) -> str:
    if isinstance(error, FileNotFoundError | NotADirectoryError):
        return f"{path} does not exist"
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EMFILE):
        return _SYSTEM_LIMIT
    if isinstance(error, OSError) and error.errno is None:
        return str(error)
    return f"{path} cannot be watched: {getattr(error, 'strerror', error)}"
