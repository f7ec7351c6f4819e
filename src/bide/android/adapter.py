"""Between JobScheduler and the engine. Android says when there is time to work, and the engine alone says on what.

Whenever there is work, Android holds a request for it: one is made before a change commits, and a job that has started
is not reported finished until its successors are scheduled. So the process may die at any moment.
"""

import logging
import threading
from collections.abc import Callable, Collection, Iterable
from typing import TYPE_CHECKING, Any, Protocol

import msgspec

from bide.android.requests import SOON, JobRequest, requests_for
from bide.api.app import App
from bide.api.run import Run
from bide.model.errors import Conflict
from bide.model.states import ACTIVE
from bide.model.units import MINUTE, SECOND
from bide.model.views import RunInfo
from bide.runtime.service_intent import lifespan
from bide.service.headless import Headless

if TYPE_CHECKING:
    from bide.runtime.driver import Session

log = logging.getLogger("bide")

TIME_LIMIT = 10 * MINUTE
PRECISION = "when Android allows: not before their time, and in Doze or standby hours after it"
_IDS = 100
_GRACE = 2 * SECOND

Finished = Callable[[bool], object]
"""Tells Android that a job has ended, and whether to start it again."""


class Scheduler(Protocol):
    def schedule(self, id: int, request: JobRequest) -> bool: ...

    def cancel(self, id: int) -> None: ...

    def pending(self) -> Collection[int]:
        """The ids that Android holds, including those of jobs that have started."""

    def restriction(self) -> str | None:
        """What is known to delay background work just now."""


class Notice(Protocol):
    """The notification of a foreground service."""

    def show(self, text: str) -> bool:
        """False if the user would not see it."""

    def dismiss(self) -> None: ...


class AndroidStatus(msgspec.Struct, frozen=True):
    """It holds no time, since Android promises none."""

    scheduled: bool
    working: bool
    restriction: str | None
    precision: str = PRECISION


def _in_a_thread(session: "Session", then: Callable[[], None]) -> None:
    def wait() -> None:
        try:
            session.wait()
        except Exception:
            log.exception("a headless run failed")
        then()

    threading.Thread(target=wait, name="bide-android", daemon=True).start()


class Android:
    def __init__(
        self,
        app: App,
        scheduler: Scheduler,
        first_id: int = 0,
        when_over: Callable[["Session", Callable[[], None]], None] = _in_a_thread,
    ) -> None:
        self._app, self._runtime, self._scheduler, self._when_over = app, app.internals.runtime, scheduler, when_over
        self._ids = range(first_id, first_id + _IDS)
        self._turn = threading.RLock()
        self._started: dict[int, Finished] = {}
        self._session: Session | None = None
        self._look_requested = False  # It is touched only under the store's write lock.
        self._runtime.host_lifespan = lifespan(TIME_LIMIT)
        self._runtime.store.on_notify = self._request_a_look
        self.push()  # A force-stop clears Android's requests, and an update may bring new jobs.

    def start(self, id: int, finished: Finished) -> None:
        """From `onStartJob`. Jobs that start together share one owner."""
        with self._turn:
            self._started[id] = finished
            if self._session:
                self._session.notify()
                return
            headless = Headless(self._app.internals, lifespan(TIME_LIMIT), workers=False)
            try:
                self._session = headless.begin()
            except Exception:
                log.exception("a headless run could not start")
                self._finish(again=True)
                return
            if self._session:
                self._when_over(self._session, lambda: self._conclude(headless))
            else:
                self._conclude(headless)

    def start_from_java(self, id: int, finished: Any) -> None:
        self.start(id, finished.accept)

    def stop(self, id: int) -> None:
        """From `onStopJob`. What is cut short spends no attempt."""
        with self._turn:
            if self._started.pop(id, None) and not self._started and self._session:
                self._session.stop(_GRACE)

    def push(self) -> None:
        """From a push message's handler: look at the store soon. It takes no payload, so a push can add no work."""
        with self._runtime.write() as db:
            db.notify()

    def status(self) -> AndroidStatus:
        return AndroidStatus(bool(self._pending()), self._session is not None, self._scheduler.restriction())

    def foreground(self, runs: Iterable[Run[Any]], notice: Notice) -> list[RunInfo]:
        """From the app's own foreground service: see these runs through, and no others, while the user can see it."""
        runs = list(runs)
        try:
            if not notice.show(_progress([run.info() for run in runs])):
                raise Conflict("foreground work must be visible, and notifications are off: ask the user to allow them")

            def show(infos: list[RunInfo]) -> None:
                notice.show(_progress(infos))

            return self._app.finish(runs, wait_for_retries=False, on_change=show)
        finally:
            notice.dismiss()
            self.push()  # Android is asked again for the work that is left.

    def _pending(self) -> set[int]:
        return {id for id in self._scheduler.pending() if id in self._ids}

    def _schedule(self, request: JobRequest) -> bool:
        taken = self._pending()  # Using a pending request's id again would stop its job.
        id = next((id for id in self._ids if id not in taken), None)
        return id is not None and self._scheduler.schedule(id, request)

    def _request_a_look(self) -> None:
        if not self._look_requested:
            self._look_requested = self._schedule(JobRequest(SOON, SOON))
            if not self._look_requested:
                log.warning("Android refused a job request; it is made again at the next change")

    def _conclude(self, headless: Headless) -> None:
        with self._turn:
            self._session, planned = None, False
            try:
                with self._runtime.store.write() as db:
                    outdated, self._look_requested = self._pending() - self._started.keys(), False
                    planned = all(map(self._schedule, requests_for(headless.forecast(db), headless.ran_out)))
                    for id in outdated if planned else ():
                        self._scheduler.cancel(id)
            except Exception:
                log.exception("the next headless run could not be planned")
            self._finish(again=not planned)

    def _finish(self, again: bool) -> None:
        while self._started:
            self._started.popitem()[1](again)


def _progress(runs: list[RunInfo]) -> str:
    left = [run for run in runs if run.state in ACTIVE]
    doing = next((f"Running {run.job}" for run in left if run.state == "running"), "Waiting" if left else "Ended")
    return f"{doing} ({len(runs) - len(left)} of {len(runs)} ended)"
