"""Telling a host what its extensions are doing, in order and from one thread."""

import logging
import threading
from collections.abc import Callable, Iterator
from queue import SimpleQueue
from typing import Literal

from bide.extensions import views
from bide.extensions.offers import Offers
from bide.model.errors import NotFound, StoreError
from bide.model.extension_views import ChangeKind, ExtensionChange
from bide.model.grants import UNGRANTED
from bide.model.states import INACTIVE, State
from bide.model.views import RunInfo
from bide.store import extensions, history, meta
from bide.store.base import Connection, Store

_RECENT = 100
_PAUSE_SECONDS = 0.05
log = logging.getLogger("bide")


class Watcher:
    """An owner in this process reports starts, progress and notices itself. All else is read from the store.

    The store is read only when it says that something has changed.
    """

    def __init__(self, store: Store, offers: Offers, listener: Callable[[ExtensionChange], object]) -> None:
        self._store, self._offers, self._listener = store, offers, listener
        self._inbox: SimpleQueue[ExtensionChange | Literal["look", "stop"]] = SimpleQueue()
        self._stopped, self._will_look = threading.Event(), threading.Event()
        self._grants: dict[str, tuple[str, str | None, int]] = {}
        self._running: dict[int, ExtensionChange] = {}
        self._reported_here: set[int] = set()
        self._ended: set[int] = set()
        self._stop_following = store.follow(self._changed)
        with store.read() as db:
            list(self._news(db))  # What is so already is no news.
        offers.listeners.append(self._inbox.put)
        self._thread = threading.Thread(target=self._run, name="bide-extension-watcher", daemon=True)
        self._thread.start()

    def stop(self) -> None:
        if not self._stopped.is_set():
            self._stopped.set()
            self._offers.listeners.remove(self._inbox.put)
            self._stop_following()
            self._inbox.put("stop")

    def _changed(self) -> None:
        if not self._will_look.is_set():
            self._will_look.set()
            self._inbox.put("look")

    def _run(self) -> None:
        while (item := self._inbox.get()) != "stop":
            if isinstance(item, ExtensionChange):
                self._pass_on(item)
            elif not self._inbox.empty():  # What was reported here comes before the end that the store shows.
                self._inbox.put("look")
            else:
                self._look()

    def _pass_on(self, change: ExtensionChange) -> None:
        if change.run is not None and change.kind != "notice":
            if change.kind == "started":
                self._ended.discard(change.run)
            self._reported_here.add(change.run)
            is_known = change.run in self._running
            self._running[change.run] = change
            if change.kind == "started" and is_known:
                return
        self._tell(change)

    def _look(self) -> None:
        self._will_look.clear()
        try:
            with self._store.read() as db:
                meta.revision(db)  # This fixes the snapshot, so whatever it shows was reported before the next line.
                if not self._inbox.empty():
                    self._changed()
                    return
                changes = list(self._news(db))
        except StoreError:  # The store notifies again once it is back.
            return
        for change in changes:
            self._tell(change)
        self._stopped.wait(_PAUSE_SECONDS)  # A busy host would otherwise be read at each of its commits.

    def _tell(self, change: ExtensionChange) -> None:
        try:
            if not self._stopped.is_set():
                self._listener(change)
        except Exception:
            log.exception("a function that watches extensions failed")

    def _news(self, db: Connection) -> Iterator[ExtensionChange]:
        grants = extensions.grants(db)
        yield from self._news_of_runs(db, [job for id in grants for job in extensions.job_ids(db, id)])
        before = self._grants
        self._grants = {id: (views.standing(db, grant), grant.update, grant.serial) for id, grant in grants.items()}
        for id in sorted(before.keys() | self._grants.keys()):
            if before.get(id) != self._grants.get(id):
                yield ExtensionChange(_kind(before.get(id), self._grants.get(id)), id)

    def _news_of_runs(self, db: Connection, jobs: list[int]) -> Iterator[ExtensionChange]:
        running = {run.id: run for run in history.newest(db, jobs, [State.RUNNING], _RECENT)}
        ended = {run.id: run for run in history.newest(db, jobs, INACTIVE, _RECENT)}
        for id in sorted(ended.keys() - self._ended - self._running.keys()):
            if ended[id].attempts:  # It began and ended between two looks, under an owner in another process.
                yield _about(ended[id], "started")
            yield _about(ended[id], "ended")
        self._ended = set(ended)
        for id in sorted(self._running.keys() - running.keys()):
            last = self._running.pop(id)
            self._reported_here.discard(id)
            yield ExtensionChange("ended", last.extension, last.job, id, _state_of(db, id))
        for id in sorted(running.keys() - self._reported_here):
            if id not in self._running:
                self._running[id] = _about(running[id], "started")
                yield self._running[id]
            if running[id].progress != self._running[id].progress:
                self._running[id] = _about(running[id], "progress")
                yield self._running[id]


def _about(run: RunInfo, kind: ChangeKind) -> ExtensionChange:
    state = run.state if kind == "ended" else None
    progress = run.progress if kind == "progress" else None
    return ExtensionChange(kind, run.extension or "", run.job, run.id, state, progress)


def _state_of(db: Connection, run: int) -> str | None:
    try:
        return history.run(db, run).state
    except NotFound:  # A later run of its job has ended, and only the last is kept.
        return None


def _kind(old: tuple[str, str | None, int] | None, new: tuple[str, str | None, int] | None) -> ChangeKind:
    old_standing, old_update, _ = old or ("", None, 0)
    standing, update, _ = new or ("", None, 0)
    if standing == "quarantined" and old_standing != standing:
        return "quarantined"
    if (update and update != old_update) or (standing == "needs_consent" and old_standing not in UNGRANTED):
        return "needs_consent"
    return "changed"
