"""The ways in which an app becomes an owner: for a while, until it is idle, or just for some runs."""

from collections.abc import Callable, Collection, Mapping
from typing import TYPE_CHECKING, Self, TypeVar

from bide.engine.ports import Purpose
from bide.model.errors import Conflict, StoreBusy
from bide.model.limits import Workers
from bide.model.states import ACTIVE, State
from bide.model.units import SECOND, Millis
from bide.model.views import RunInfo
from bide.runtime.client import Runtime
from bide.runtime.offload import async_caller
from bide.runtime.status import Explainer
from bide.store import flows, history, meta
from bide.store.base import Connection
from bide.store.meta import DRAIN
from bide.system import greenlets

if TYPE_CHECKING:
    import asyncio

    from bide.engine.owner import Goal
    from bide.engine.step import Step
    from bide.runtime.driver import Driver, Session

T = TypeVar("T")
_REQUEST_PATIENCE = 30 * SECOND
Served = Mapping[str, int | None]
"""The queues that an owner serves, each with its limit if it has one."""
EVERY_QUEUE: Served = {}


class OwnerControl:
    """Starts an app's owners in this process, and has requests carried out by whichever owner there is."""

    def __init__(self, runtime: Runtime) -> None:
        self.runtime = runtime
        self.sessions: set[Session] = set()
        self._driver: Driver | None = None

    @property
    def driver(self) -> "Driver":
        if self._driver is None:  # A mere client never loads the engine.
            from bide.runtime.driver import RealDriver

            self._driver = RealDriver(self.runtime)
        return self._driver

    @driver.setter
    def driver(self, driver: "Driver | None") -> None:
        self._driver = driver

    def purpose(
        self, only: Collection[int] | None = None, draining: bool = False, queues: Served = EVERY_QUEUE
    ) -> Purpose:
        self.runtime.refuse_while_importing()
        try:
            if not self.runtime.store.shared:
                self.runtime.store.migrate()  # Otherwise the look below would upgrade a copy first.
            self.runtime.store_declarations()
            with self.runtime.store.read() as db:
                self.runtime.require_own(db)
        except StoreBusy:
            if draining or only is not None:
                raise  # An owner that has come to stay waits for the store.
        return Purpose(None if only is None else frozenset(only), draining, self.runtime.import_path, queues=queues)

    async def offload_wait(self, function: Callable[[], T]) -> T:
        """For async code: make a call that waits for an owner, or is one."""
        runtime = self.runtime
        if runtime.database is not None and await runtime.offload(runtime.in_hosts_transaction):
            return await runtime.offload(function)  # It belongs to that transaction, in which it waits for nothing.
        return await self.driver.call_waiting(function)

    def _start(
        self,
        grace: Millis | None,
        purpose: Purpose,
        goal: "Goal",
        workers: bool | Workers,
        concurrency: int | None = None,
    ) -> "Session":
        """For an async caller, the owner has that caller's loop, and stops with `grace` if it is cancelled."""
        caller = async_caller.get()
        session = self.driver.start(purpose, goal, workers, concurrency, caller.loop if caller else None)
        if caller:
            caller.when_cancelled(lambda: session.stop(grace))
        return session

    def _refuse_in_transaction(self) -> None:
        if self.runtime.in_hosts_transaction():
            raise Conflict(
                "jobs cannot be run from inside a transaction, since they would not see what it has stored: "
                "do this after it has ended or, in a test, use bide.testing.Harness"
            )

    def drain(self, workers: bool | Workers, concurrency: int | None, grace: Millis | None, queues: Served) -> None:
        from bide.runtime.driver import see_out

        self._refuse_in_transaction()
        runtime, request = self.runtime, list[int]()

        def idle(step: "Step | None") -> bool:
            if step is not None:
                return step.idle
            if not request:  # Another owner is at work, and will say when it is idle.
                with runtime.write() as db:
                    request.append(meta.add_request(db, DRAIN))
                    db.notify()
            with runtime.store.read() as db:
                return not meta.has_request(db, request[0])

        see_out(self._start(grace, self.purpose(draining=True, queues=queues), idle, workers, concurrency), grace)

    def finish(
        self,
        runs: Collection[int],
        workers: bool | Workers,
        timeout: Millis | None,
        wait_for_retries: bool,
        on_change: Callable[[list[RunInfo]], None] | None,
    ) -> list[RunInfo]:
        self._refuse_in_transaction()
        runtime, explainer, seen = self.runtime, Explainer(self.runtime), list[RunInfo]()
        runtime.store_declarations()
        with runtime.read() as db:
            own = self._could_own(db)

        def settled(step: "Step | None" = None) -> bool:
            with runtime.read() as db:  # Without a single snapshot, a run that is claimed meanwhile would look held.
                infos = [history.run(db, run) for run in runs]
                at_rest = all(has_come_to_rest(db, info, step) for info in infos)
            if infos != seen:
                seen[:] = infos
                if on_change:
                    on_change(infos)
            return at_rest

        def has_come_to_rest(db: Connection, info: RunInfo, step: "Step | None") -> bool:
            if info.state not in ACTIVE:
                return True
            # A workflow is as far from ending as the runs of its steps are. One of them mostly settles the question.
            if not (one := flows.open_runs(db, [info.id], 1)):
                return rests(db, info, step)
            return rests(db, history.run(db, one[0]), step) and all(
                rests(db, history.run(db, run), step) for run in flows.open_runs_of_each_kind(db, info.id)
            )

        def rests(db: Connection, run: RunInfo, step: "Step | None") -> bool:
            if run.due_at is not None and not wait_for_retries:
                return True
            idle = step is None or step.idle
            return idle and run.state is not State.RUNNING and explainer.is_held(db, run, own)

        if not self._pursue(runs, settled, own, workers, timeout):
            raise TimeoutError(
                f"run {', '.join(str(info.id) for info in seen if info.state in ACTIVE)} did not end in time"
            )
        return seen

    def request(self, kind: str, run: int, wait: bool) -> bool:
        """Ask the owner to change a run, and be that owner if there is none. Returns whether it has been done."""
        with self.runtime.write_requests() as db:
            request = meta.add_request(db, kind, run)
            db.notify()
            if self.runtime.joins_transaction():
                return False
            owned = bool(self.runtime.owners(db))
        return (wait or not owned) and self.see_done(lambda db: not meta.has_request(db, request))

    def see_done(self, done: Callable[[Connection], bool]) -> bool:
        """Wait until an owner has acted on what was just stored, and be that owner if there is none."""
        runtime = self.runtime
        if runtime.holds_write_lock():  # No owner can act until the caller has committed.
            return False

        def reached(step: "Step | None" = None) -> bool:
            with runtime.read() as db:
                return done(db)

        with runtime.read() as db:
            own, owned = self._could_own(db), bool(runtime.owners(db))
        return reached() or ((own or owned) and self._pursue((), reached, own, False, _REQUEST_PATIENCE))

    def _could_own(self, db: Connection) -> bool:
        """A shared store would always let us, but the work is better left to the owners that it has."""
        served = db.shared and any(not (info.temporary or info.stopping) for *_, info in self.runtime.owners(db))
        return self.runtime.is_own(db) and not served and not greenlets.replace_threads()

    def _pursue(
        self,
        runs: Collection[int],
        goal: Callable[..., bool],
        own: bool,
        workers: bool | Workers,
        timeout: Millis | None,
    ) -> bool:
        from bide.runtime.driver import see_out

        if not own:
            return self.driver.follow(goal, timeout)
        session = self._start(0, self.purpose(only=runs), goal, workers)
        return see_out(session, 0, None if timeout is None else timeout / 1000)


class Running:
    """An owner at work in the background, or standing by to take over. Use it with `with` or `async with`."""

    def __init__(
        self,
        control: OwnerControl,
        workers: bool | Workers,
        concurrency: int | None,
        grace: Millis | None,
        queues: Served,
    ) -> None:
        self._control, self._workers, self._concurrency, self._grace = control, workers, concurrency, grace
        self._queues = queues
        self._started: Session | None = None

    @property
    def _session(self) -> "Session":
        if self._started is None:
            raise Conflict("the app is not running: use `with app.running():`")
        return self._started

    @property
    def standing_by(self) -> bool:
        """Whether another process is the owner for now."""
        return self._session.standing_by

    def wait(self) -> None:
        """Block until `stop` has been called and the owner has wound down."""
        self._session.wait()

    def stop(self, *, now: bool = False, quickly: bool = False) -> None:
        """Begin to shut down, with the grace or without it. Safe to call from a signal handler.

        `quickly` is for a window that has closed: idempotent attempts get a quarter of a second, whatever their
        `stop_grace`, and run again at the next start. Others still have the grace.
        """
        if quickly:
            self._session.hurry()
        self._session.stop(0 if now else self._grace)

    def _start(self, loop: "asyncio.AbstractEventLoop | None") -> Self:
        control = self._control
        purpose = control.purpose(queues=self._queues)
        self._started = session = control.driver.start(purpose, None, self._workers, self._concurrency, loop)
        session.wait(0)  # This raises whatever kept the owner from starting.
        control.sessions.add(session)
        return self

    def __enter__(self) -> Self:
        return self._start(None)

    def __exit__(self, *exception: object) -> None:
        from bide.runtime.driver import wind_down

        self._control.sessions.discard(self._session)
        wind_down(self._session, self._grace)

    async def __aenter__(self) -> Self:
        import asyncio

        starting = asyncio.ensure_future(asyncio.to_thread(self._start, asyncio.get_running_loop()))
        try:
            return await asyncio.shield(starting)
        except asyncio.CancelledError:  # No __aexit__ will follow, so the owner is stopped here.
            await starting
            await self.__aexit__()
            raise

    async def __aexit__(self, *exception: object) -> None:
        import asyncio

        await asyncio.to_thread(self.__exit__)  # The loop must keep turning, for async handlers to finish.
