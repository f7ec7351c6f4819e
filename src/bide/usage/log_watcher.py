"""Hearing at once, and with no polling, that usage may have changed."""

import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Literal, Self

from watchdog import events
from watchdog.observers import Observer
from watchdog.observers.api import ObservedWatch

import bide
from bide.usage.configuration import Configuration

_GATHERING = 0.3
"""An agent writes a response in several lines, and they should cause one collection."""
_ARRIVALS: list[type[events.FileSystemEvent]] = [events.DirCreatedEvent, events.DirMovedEvent]
_CHANGES = [*_ARRIVALS, events.FileCreatedEvent, events.FileModifiedEvent, events.FileMovedEvent]

_Place = tuple[str, bool, bool]
"""A path, whether its subfolders are watched too, and whether only new folders matter."""


class LogWatcher(events.FileSystemEventHandler):
    """Watches every source's logs, the sync folder and the store, for the length of a `with` block."""

    def __init__(self, app: bide.App, look: Callable[[], Configuration]) -> None:
        self._app, self._look = app, look
        self._changed, self._logs_changed = threading.Event(), threading.Event()
        self._observer, self._watches = Observer(), dict[_Place, ObservedWatch]()

    def __enter__(self) -> Self:
        self._observer.start()
        self._stop_following = self._app.follow(self._changed.set)
        self._watch()
        return self

    def __exit__(self, *exception: object) -> None:
        self._stop_following()
        self._observer.stop()
        self._observer.join()

    def wait(self, timeout: float | None = None) -> Literal["logs", "store"] | None:
        """Block until something has changed since the last call, or for `timeout` seconds, and say what has.

        Collect after "logs". After "store", another process may have collected, so only report again.
        """
        if self._watch():  # Whatever was written to a new folder before its watch began has not been heard.
            return "logs"
        if not self._changed.wait(timeout):
            return None
        time.sleep(_GATHERING)
        self._changed.clear()
        if not self._logs_changed.is_set():
            return "store"
        self._logs_changed.clear()
        return "logs"

    def on_any_event(self, event: events.FileSystemEvent) -> None:
        if not _is_left_by_a_reader(os.fsdecode(event.src_path)):
            self._logs_changed.set()
            self._changed.set()

    def _watch(self) -> bool:
        """Returns whether anything new is being watched."""
        wanted = set(self._places())
        for place in self._watches.keys() - wanted:
            with suppress(KeyError):
                self._observer.unschedule(self._watches.pop(place))
        new = wanted - self._watches.keys()
        for place in new:
            path, recursive, only_folders = place
            try:
                kinds = _ARRIVALS if only_folders else _CHANGES
                self._watches[place] = self._observer.schedule(self, path, recursive=recursive, event_filter=kinds)
            except OSError as error:
                if not only_folders and not isinstance(error, FileNotFoundError):
                    raise bide.BideError(f"{path} cannot be watched: {error.strerror or error}") from None
        return not new.isdisjoint(self._watches)

    def _places(self) -> Iterator[_Place]:
        config = self._look()
        settings = config.settings()
        watches = [bide.Watch(settings.sync_folder, recursive=False)] if settings.sync_folder else []
        for source in config.sources_in_sight():
            if source.is_read(settings) and source.agent in config.adapters:
                watches += config.adapters[source.agent].watches(Path(source.root))
        for watch in watches:
            if os.path.isdir(watch.path):
                yield watch.path, watch.recursive, False
            else:
                yield _nearest_folder(watch.path), False, False
        for _, root in config.absent_roots():
            yield _nearest_folder(root), False, True


def _is_left_by_a_reader(path: str) -> bool:
    """Merely reading a SQLite database makes its side files, which must not call for another reading."""
    if path.endswith("-wal"):
        with suppress(OSError):
            return not os.path.getsize(path)
    return path.endswith(("-shm", "-wal"))


def _nearest_folder(path: str) -> str:
    return str(next((parent for parent in Path(path).parents if parent.is_dir()), path))
