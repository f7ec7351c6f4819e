"""Everything in a process that waits on one store, behind one listener."""

import os
import threading
from collections.abc import Callable

from bide.model.errors import StoreBusy
from bide.store import history
from bide.store.base import Stop, Store

Ended = Callable[[Exception | None], None]
_RETRY_SECONDS = 1.0


class Followers:
    """The listener, and the thread that looks at awaited runs, exist only while someone waits."""

    def __init__(self, store: Store) -> None:
        self.store, self.pid = store, os.getpid()
        self._callbacks: dict[object, Callable[[], None]] = {}
        self._stop_listening: Stop | None = None
        self._listening = threading.Lock()
        self._awaited: dict[Ended, int] = {}
        self._changed = threading.Event()
        self._has_thread = False
        self._awaiting = threading.Lock()

    def follow(self, changed: Callable[[], None]) -> Stop:
        """Call `changed`, from another thread, after each change. This and what it returns can both block."""
        ticket = object()
        with self._listening:
            self._stop_listening = self._stop_listening or self.store.follow(self._tell_all)
            self._callbacks[ticket] = changed

        def stop() -> None:
            with self._listening:
                self._callbacks.pop(ticket, None)
                last = None if self._callbacks else self._stop_listening
                if last:
                    self._stop_listening = None
            if last:
                last()

        return stop

    def _tell_all(self) -> None:
        for changed in self._callbacks.copy().values():
            changed()

    def await_run(self, run: int, ended: Ended) -> Stop:
        """Call `ended`, from another thread, once the run is not active or cannot be looked at. Nothing blocks."""
        with self._awaiting:
            self._awaited[ended] = run
            if not self._has_thread:
                threading.Thread(target=self._watch, name="bide-results", daemon=True).start()
                self._has_thread = True
        self._changed.set()

        def stop() -> None:
            with self._awaiting:
                self._awaited.pop(ended, None)
                if not self._awaited:
                    self._changed.set()

        return stop

    def _watch(self) -> None:
        stop_following = None
        while awaited := self._still_awaited():
            patience = None
            try:
                stop_following = stop_following or self.follow(self._changed.set)
                with self.store.read() as db:
                    active = history.active_among(db, set(awaited.values()))
                self._end([ended for ended, run in awaited.items() if run not in active], None)
            except StoreBusy:  # The runs outlast a restart of the database, and so must the wait.
                patience = _RETRY_SECONDS
            except Exception as error:
                self._end(list(awaited), error)
            if self._awaited:
                self._changed.wait(patience)
        if stop_following:
            stop_following()

    def _still_awaited(self) -> dict[Ended, int]:
        with self._awaiting:
            self._changed.clear()
            self._has_thread = bool(self._awaited)
            return self._awaited.copy()

    def _end(self, waiters: list[Ended], error: Exception | None) -> None:
        with self._awaiting:
            present = [ended for ended in waiters if self._awaited.pop(ended, None) is not None]
        for ended in present:
            ended(error)
