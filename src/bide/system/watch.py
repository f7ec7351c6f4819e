"""Hearing of changes to files as they happen, and finding out afterwards whether there were any."""

import contextlib
import errno
import os
import stat
import sys
import threading
import time
from collections.abc import Callable, Iterator
from itertools import islice
from typing import TYPE_CHECKING, Any, cast

if TYPE_CHECKING:
    from watchdog.events import FileSystemEvent, FileSystemEventHandler
    from watchdog.observers.api import BaseObserver

MAX_WATCHES = 32
MAX_FOLDERS = 10_000  # within one recursive watch; on Linux each costs kernel memory

_REPLACEMENT_SECONDS = 1.0  # some editors move a file away before they write its successor
_SYSTEM_LIMIT = "the system's limit on file watches was reached"


class FileWatcher:
    """Callbacks come from other threads, except that `watch` itself calls `failed` if the watch cannot start."""

    def __init__(self, max_watches: int = MAX_WATCHES, max_folders: int = MAX_FOLDERS, ignore: str = "\0") -> None:
        self._ignore = ignore  # paths that start with this: the store, or storing a change would be the next one
        self._max_watches = max_watches
        self._max_folders = max_folders
        self._lock = threading.Lock()
        self._watches: set[_Watch] = set()
        self._inotify: _Inotify | None = None

    def watch(
        self, path: str, recursive: bool, changed: Callable[[], None], failed: Callable[[str], None]
    ) -> Callable[[], None]:
        """Watch a folder or one file until the returned function is called. A failure, told once, also ends it."""
        try:
            watch = _Watch(path, recursive, self._max_folders, changed, failed)
            watch.ignore = self._ignore
            self._start(watch)
        except (OSError, RuntimeError, ValueError) as error:  # also: no more threads, a NUL in the path
            failed(_explain(path, error))
            return lambda: None
        return watch.end

    def changed_since(self, path: str, recursive: bool, since: int) -> bool:
        return changed_since(path, recursive, since, self._ignore)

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
            self._watches = live | {watch}  # replaced, never altered: _refused reads it without the lock
            try:
                watch.start(self._new_observer())
            except BaseException:
                watch.end()
                raise

    def _new_observer(self) -> "BaseObserver":
        # One observer for each watch, since an observer merges watches of the same path and ends them together.
        if sys.platform == "linux":
            self._inotify = self._inotify or _Inotify(self._refused)
            observer = self._inotify.new_observer()
        else:
            from watchdog.observers import Observer

            observer = Observer()
        return observer

    def _refused(self, folder: str) -> None:
        for watch in self._watches:
            watch.note_unwatched(folder)


class _Watch:
    ignore: str

    def __init__(
        self, path: str, recursive: bool, max_folders: int, changed: Callable[[], None], failed: Callable[[str], None]
    ) -> None:
        self._path, self._max_folders, self._changed, self._failed = path, max_folders, changed, failed
        target = os.path.realpath(path, strict=True)
        # A file is watched through its folder, so that the watch outlives its replacement.
        self._file = None if os.path.isdir(target) else target
        self._folder = target if self._file is None else os.path.dirname(target)
        os.scandir(self._folder).close()  # watchdog accepts a folder it may not read, and stays silent
        self._identity = os.stat(self._folder)
        self._recursive = recursive and self._file is None
        self._folder_count = 0
        if self._recursive and (problem := self._recount()):
            raise OSError(problem)
        self._incomplete = False
        self._observer: BaseObserver | None = None
        self._grace: threading.Timer | None = None
        self._ending = threading.Lock()  # taken once and for good, by whoever ends the watch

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
        observer.schedule(
            cast("FileSystemEventHandler", self), self._folder, recursive=self._recursive, event_filter=changes
        )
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
        if self.ended:
            return
        if problem := self._problem(event):
            self._fail(problem)
        elif os.fsdecode(event.src_path).startswith(self.ignore):
            return
        elif self._file is None:
            self._changed()
        elif self._file in (event.src_path, event.dest_path):
            self._file_changed(self._file)

    def _problem(self, event: "FileSystemEvent") -> str | None:
        from watchdog.events import DirCreatedEvent, DirDeletedEvent, EventsLostEvent

        if isinstance(event, EventsLostEvent):
            return f"changes in {self._path} came faster than the system could report them"
        if (isinstance(event, DirDeletedEvent) and event.src_path == self._folder) or not self._is_in_place():
            return self._gone()
        if self._incomplete:
            return _SYSTEM_LIMIT
        if self._recursive and isinstance(event, DirCreatedEvent):
            self._folder_count += 1  # too high after deletions and repeated events, hence the recount
            return self._recount() if self._folder_count > self._max_folders else None
        return None

    def _is_in_place(self) -> bool:
        try:
            return os.path.samestat(self._identity, os.stat(self._folder))
        except OSError:
            return False

    def _recount(self) -> str | None:
        folders = (entry for entry in _entries(self._folder, recursive=True) if entry.is_dir(follow_symlinks=False))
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


if sys.platform == "linux":

    class _Inotify:
        """One inotify instance for all watches, mended where watchdog would go deaf without saying so.

        By itself it misses the watched folder being moved or unmounted, and only logs it when the kernel refuses
        to watch a new subfolder.
        """

        def __init__(self, refused: Callable[[str], None]) -> None:
            from watchdog.observers.inotify_c import InotifyFD

            class Instance(InotifyFD):
                def add_callback(self, path: bytes, *arguments: Any, **options: Any) -> Any:
                    try:
                        return super().add_callback(path, *arguments, **options)
                    except OSError as error:
                        if error.errno == errno.ENOSPC:
                            refused(os.fsdecode(path))
                        raise

            self._instance = Instance()
            self._instance.start()

        def new_observer(self) -> "BaseObserver":
            from watchdog.events import DirDeletedEvent
            from watchdog.observers.api import BaseObserver
            from watchdog.observers.inotify import InotifyEmitter
            from watchdog.observers.inotify_c import InotifyConstants, Mask
            from watchdog.observers.inotify_move_event_grouper import GroupedInotifyEvent, PathedInotifyEvent

            departures = InotifyConstants.IN_MOVE_SELF | InotifyConstants.IN_UNMOUNT

            class Emitter(InotifyEmitter):
                def get_event_mask_from_filter(self) -> Mask:
                    return Mask(super().get_event_mask_from_filter() | InotifyConstants.IN_MOVE_SELF)

                def build_and_queue_event(self, event: GroupedInotifyEvent, *, full_events: bool = False) -> None:
                    if not (isinstance(event, PathedInotifyEvent) and event.ev.mask & departures):
                        super().build_and_queue_event(event, full_events=full_events)
                    elif os.fsdecode(event.path) == self.watch.path:
                        self.queue_event(DirDeletedEvent(self.watch.path))

            return BaseObserver(Emitter, inotify_fd=self._instance)

        def close(self) -> None:
            self._instance.stop()

else:
    _Inotify = Any


def _explain(path: str, error: Exception) -> str:
    if isinstance(error, FileNotFoundError | NotADirectoryError):
        return f"{path} does not exist"
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EMFILE):
        return _SYSTEM_LIMIT
    if isinstance(error, OSError) and error.errno is None:
        return str(error)
    return f"{path} cannot be watched: {getattr(error, 'strerror', error)}"


def changed_since(path: str, recursive: bool, since_ms: int, ignore: str = "\0") -> bool:
    """Whether anything at `path` was created, changed or deleted after a Unix time. False if `path` is missing."""
    since = since_ms * 1_000_000

    def is_newer(status: os.stat_result) -> bool:
        # ctime catches a file moved in with its old date. A file dated in the future has not changed every time.
        return status.st_ctime_ns > since or since < status.st_mtime_ns <= time.time_ns()

    try:
        root = os.stat(path := os.path.realpath(path))
    except (OSError, ValueError):
        return False
    holder = os.path.dirname(ignore)  # its times move whenever an ignored file comes or goes
    if path != holder and is_newer(root):  # a folder's own times cover its deleted entries
        return True
    for entry in _entries(path, recursive) if stat.S_ISDIR(root.st_mode) else ():
        if entry.path == holder or entry.path.startswith(ignore):
            continue
        with contextlib.suppress(OSError):
            if (recursive or not entry.is_dir(follow_symlinks=False)) and is_newer(entry.stat(follow_symlinks=False)):
                return True
    return False


def _entries(root: str, recursive: bool) -> Iterator[os.DirEntry[str]]:
    """What a folder holds, passing over whatever cannot be read and never following a link."""
    pending = [root]
    while pending:
        with contextlib.suppress(OSError), os.scandir(pending.pop()) as entries:
            for entry in entries:
                yield entry
                if recursive and entry.is_dir(follow_symlinks=False):
                    pending.append(entry.path)
