"""Keeping a file watch on each Watch trigger, and checking by interval where that fails."""

import threading
from collections.abc import Callable

from bide.engine.ports import Files
from bide.engine.work import Work, log
from bide.model.clock import Clock
from bide.model.records import Timer
from bide.model.triggers import Watch
from bide.model.units import Millis
from bide.rules.admission import earliest
from bide.rules.schedule import signalled
from bide.store import timers
from bide.store.base import Stop


class _Watched:
    def __init__(self, timer: Timer, trigger: Watch) -> None:
        self.timer, self.trigger = timer, trigger
        self.checked_at = timer.anchored_at  # Changes up to here have been seen.
        self.stop: Stop | None = None
        self.problem: str | None = None
        self.retry_at: Millis | None = 0
        self.signs = 0
        self.last_sign_at = 0
        self.quiet_until = 0  # The owner is bound to step before the debounce ends, so it need not be woken.


class Watches:
    def __init__(self, files: Files, clock: Clock, notify: Callable[[], None]) -> None:
        self._files, self._clock, self._notify = files, clock, notify
        self._watched: dict[tuple[int, Watch], _Watched] = {}
        self._wanted: dict[tuple[int, Watch], Timer] = {}
        self._guard = threading.Lock()

    @property
    def problems(self) -> dict[str, str]:
        return {watched.trigger.path: watched.problem for watched in self._watched.values() if watched.problem}

    def choose(self, work: Work, device: str) -> None:
        """Paused jobs give up their watches, and catch up when they are resumed."""
        catalog = work.catalog
        self._wanted = {
            (timer.id, timer.trigger): timer
            for job in catalog.watchers.values()
            if job.paused_at is None and catalog.settings.paused_at is None and job.device in (None, device)
            for timer in timers.of_job(work.db, job.id)
            if isinstance(timer.trigger, Watch)
        }

    def store_signs(self, work: Work) -> bool:
        noted = [(watched, watched.signs) for watched in self._watched.values() if watched.signs]
        for watched, signs in noted:
            work.db.exclusive()
            at = work.now - (self._clock.elapsed() - watched.last_sign_at)
            for timer in timers.of_job(work.db, watched.timer.job_id):
                if timer.id == watched.timer.id and timer.trigger == watched.trigger:
                    timers.save(work.db, signalled(timer, at, count=signs))

        def forget() -> None:
            with self._guard:
                for watched, signs in noted:
                    watched.signs -= signs

        if noted:
            work.afterwards.append(forget)
        return bool(noted)

    def maintain(self) -> Millis | None:
        """Start and end watches, outside any transaction. Returns how soon to step again."""
        if not self._watched and not self._wanted:
            return None
        for key in self._watched.keys() - self._wanted.keys():
            self._end(self._watched.pop(key))
        soonest = None
        for key, timer in self._wanted.items():
            watched = self._watched.get(key) or self._watched.setdefault(key, _Watched(timer, key[1]))
            if watched.retry_at is not None and watched.retry_at <= self._clock.elapsed():
                if self._start(watched):
                    soonest = 0
            elif watched.problem:
                self._end(watched)
            if watched.retry_at is not None:
                soonest = earliest(soonest, max(0, watched.retry_at - self._clock.elapsed()))
        return soonest

    def _start(self, watched: _Watched) -> bool:
        """Return whether something changed while nobody was watching."""
        trigger, known_problem, now = watched.trigger, watched.problem, self._clock.wall()

        def failed(problem: str) -> None:
            if problem != known_problem:
                log.warning("%s is checked every %s, not watched: %s", trigger.path, trigger.fallback, problem)
            watched.problem, watched.retry_at = problem, self._clock.elapsed() + trigger.fallback
            self._notify()

        self._end(watched)
        watched.problem = watched.retry_at = None
        watched.stop = self._files.watch(trigger.path, trigger.recursive, lambda: self._sign(watched), failed)
        since, watched.checked_at = watched.checked_at, now
        if not self._files.changed_since(trigger.path, trigger.recursive, since):
            return False
        still = not self._files.changed_since(trigger.path, trigger.recursive, now - (trigger.debounce or 0))
        self._sign(watched)
        if still:  # The file has been quiet for its debounce already.
            watched.last_sign_at -= trigger.debounce or 0
        return True

    def _sign(self, watched: _Watched) -> None:
        with self._guard:
            watched.signs += 1
            watched.last_sign_at = now = self._clock.elapsed()
            watched.checked_at = self._clock.wall()
        if now >= watched.quiet_until:
            watched.quiet_until = now + (watched.trigger.debounce or 0) // 2
            self._notify()

    def _end(self, watched: _Watched) -> None:
        if watched.stop:
            watched.stop()
            watched.stop = None

    def close(self) -> None:
        self._wanted = {}
        self.maintain()
        self._files.close()
