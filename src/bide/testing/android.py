"""A simulated phone: the real Android adapter, above a stand-in for JobScheduler."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, NamedTuple

from bide.android.adapter import TIME_LIMIT, Android
from bide.android.requests import JobRequest
from bide.api.app import App
from bide.model.device import Signal
from bide.model.units import HOUR, SECOND, Millis, one_of
from bide.rules.admission import earliest
from bide.runtime.driver import Session
from bide.testing.simulator import Simulator

_STANDBY_DELAYS = {"active": 0, "working_set": 2 * HOUR, "frequent": 8 * HOUR, "rare": 24 * HOUR}
_LONGEST_DOZE = 6 * HOUR
_BACKOFF = 30 * SECOND


class _Held(NamedTuple):
    request: JobRequest
    from_: Millis


class AndroidSimulator(Simulator):
    """The app has no owner but those that the simulated Android starts. `android` is the app's adapter.

    `starts` counts the jobs that Android has started. Set `refuses_requests` to make it refuse new ones.
    """

    def __init__(self, app: App, **options: Any) -> None:
        super().__init__(app, **options)
        self.starts, self.refuses_requests, self._down = 0, False, True
        self._held: dict[int, _Held] = {}
        self._running: dict[int, Millis] = {}
        self._watched: tuple[Session, Callable[[], None]] | None = None
        self._android: Android | None = None
        self._bucket, self._last_start = "active", 0
        self._window_at: Millis | None = None  # In Doze, jobs may next start at this time.
        self._doze_length = 0
        self._dispatching = self._died = False
        self._launch()

    @property
    def android(self) -> Android:
        """After `kill`, asking for it starts the app's process again."""
        return self._android or self._launch()

    @property
    def requests(self) -> list[JobRequest]:
        """What Android holds for the app, soonest first."""
        return [held.request for held in sorted(self._held.values(), key=lambda held: held.from_)]

    def doze(self, on: bool = True) -> None:
        """In Doze, running jobs are stopped, and others start only in windows that come ever more rarely."""
        self.run()
        self._doze_length, self._window_at = HOUR, self._clock.waked + HOUR if on else None
        if on:
            self.stop_jobs()
        self.run()

    def standby(self, bucket: str) -> None:
        """Put the app in a bucket: active, working_set, frequent or rare. Charging lifts its delay."""
        self._bucket = one_of(bucket, "the standby bucket", _STANDBY_DELAYS)
        self.run()

    def stop_jobs(self) -> None:
        """Android wants its resources back."""
        for id in list(self._running):
            self._stop(id)
        self._settle()

    def kill(self) -> None:
        """The process dies without a word. Android starts its jobs again after a while."""
        super().crash()
        self._android = self._watched = self._runtime.store.on_notify = None
        for id in list(self._running):
            self._release(id, again=True)

    def close(self) -> None:
        super().close()
        self._runtime.host_lifespan = None

    def die(self) -> None:
        self._died = not self._current_turn().in_worker
        super().die()

    def _launch(self) -> Android:
        scheduler = SimpleNamespace(
            schedule=self._schedule,
            cancel=self._cancel,
            pending=lambda: list(self._held),
            restriction=self._restriction,
        )
        self._android = Android(self.app, scheduler, when_over=self._watch)
        return self._android

    def _watch(self, session: Session, then: Callable[[], None]) -> None:
        self._watched = (session, then)

    def _settle(self) -> None:
        super()._settle()
        if not self._dispatching:
            self._dispatching = True
            try:
                while self._dispatch():
                    super()._settle()
            finally:
                self._dispatching = False

    def set(self, **levels: Any) -> None:
        super().set(**levels)
        self._settle()

    def _leap(self, limit: Millis | None) -> bool:
        now = self._clock.waked
        times = [
            *map(self._allowed_at, self._held.values()),
            *(started + TIME_LIMIT for started in self._running.values()),
            self._window_at,
        ]
        return super()._leap(earliest(limit, *(time for time in times if time is not None and time > now)))

    def _dispatch(self) -> bool:
        """Do the next thing that Android or the adapter's thread would do now, if there is one."""
        now = self._clock.waked
        if self._died:
            self._died = False
            self.kill()
        if self._watched and (self._engine is None or self._last.idle):
            (session, then), self._watched = self._watched, None
            session.stop(0)
            then()
            return True
        for id, started in self._running.items():
            if now >= started + TIME_LIMIT or not self._is_met(self._held[id].request):
                self._stop(id)
                return True
        for id, held in self._held.items():
            if id not in self._running and self._allowed_at(held) <= now and self._is_met(held.request):
                self._start(id)
                return True
        if self._window_at is not None and self._window_at <= now:
            self._doze_length = min(2 * self._doze_length, _LONGEST_DOZE)
            self._window_at = now + self._doze_length
        return False

    def _allowed_at(self, held: _Held) -> Millis:
        delay = 0 if self.sensor.levels.get(Signal.CHARGING) else _STANDBY_DELAYS[self._bucket]
        together = self._last_start == self._clock.waked
        return max(held.from_, self._window_at or 0, 0 if together or not delay else self._last_start + delay)

    def _is_met(self, request: JobRequest) -> bool:
        level = self.sensor.levels.get
        return bool(
            (not request.network or level(Signal.ONLINE))
            and (request.network != "unmetered" or level(Signal.NETWORK) == "unmetered")
            and (not request.charging or level(Signal.CHARGING))
            and (not request.idle or level(Signal.IDLE))
        )

    def _start(self, id: int) -> None:
        self.starts += 1
        self._running[id] = self._last_start = self._clock.waked
        self.android.start(id, lambda again: self._release(id, again))

    def _stop(self, id: int) -> None:
        self._release(id, again=True)
        self.android.stop(id)

    def _release(self, id: int, again: bool) -> None:
        del self._running[id]
        request = self._held.pop(id).request
        if again:
            self._held[id] = _Held(request, self._clock.waked + _BACKOFF)

    def _schedule(self, id: int, request: JobRequest) -> bool:
        if not self.refuses_requests:
            self._cancel(id)
            self._held[id] = _Held(request, self._clock.waked + request.not_before)
        return not self.refuses_requests

    def _cancel(self, id: int) -> None:
        if id in self._running:
            self._stop(id)
        self._held.pop(id, None)

    def _restriction(self) -> str | None:
        if self._window_at is not None:
            return "the device is in Doze"
        return None if self._bucket == "active" else f"the app is in the {self._bucket} standby bucket"
