"""watchdog on Linux."""

import errno
import os
import sys
from collections.abc import Callable
from typing import Any

assert sys.platform == "linux"

from watchdog.events import DirDeletedEvent
from watchdog.observers.api import BaseObserver
from watchdog.observers.inotify import InotifyEmitter
from watchdog.observers.inotify_c import InotifyConstants, InotifyFD, Mask
from watchdog.observers.inotify_move_event_grouper import GroupedInotifyEvent, PathedInotifyEvent


class Inotify:
    """One inotify instance for all watches, mended where watchdog would go deaf without saying so.

    By itself it misses the watched folder being moved or unmounted, and only logs it when the kernel refuses
    to watch a new subfolder.
    """

    def __init__(self, refused: Callable[[str], None]) -> None:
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

    def new_observer(self) -> BaseObserver:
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
