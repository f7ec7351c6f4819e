"""Running the engine for an app, and waiting on it."""

import time
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Protocol, TypeVar
from weakref import WeakSet

from bide.engine.owner import Goal, Notify, Owner
from bide.engine.ports import Purpose, describe_owner
from bide.engine.step import Engine
from bide.execution.runners.router import Router
from bide.model.errors import Conflict
from bide.model.limits import Workers
from bide.model.units import Millis
from bide.runtime.client import Runtime
from bide.runtime.offload import AsyncCaller, async_caller
from bide.runtime.runners import AppRunner
from bide.runtime.wiring import surroundings
from bide.store.base import Ownership
from bide.system import greenlets
from bide.system.clock import watch_clock
from bide.system.interruptible import InterruptibleEvent
from bide.system.relay import Wait, relay
from bide.system.watch import FileWatcher

if TYPE_CHECKING:
    import asyncio


T = TypeVar("T")


class Session(Protocol):
    """An owner, or one that stands by."""

    @property
    def standing_by(self) -> bool: ...

    def stop(self, grace: Millis | None) -> None: ...

    def hurry(self) -> None: ...

    def notify(self) -> None: ...

    def wait(self, seconds: float | None = None) -> bool: ...


class Driver(Protocol):
    def start(
        self,
        purpose: Purpose,
        goal: Goal | None,
        workers: bool | Workers = False,
        concurrency: int | None = None,
        loop: "asyncio.AbstractEventLoop | None" = None,
    ) -> Session: ...

    def follow(self, reached: Callable[[], bool], timeout: Millis | None) -> bool:
        """As a client, wait until `reached`, which is asked after each change. False if the time ran out."""

    async def await_run(self, run: int, timeout: Millis | None) -> bool:
        """Wait until the run is no longer active. False if the time ran out."""

    async def call_waiting(self, function: Callable[[], T]) -> T:
        """For async code: call a function that waits through this driver."""


class RealDriver:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._owners: WeakSet[Owner] = WeakSet()

    def start(
        self,
        purpose: Purpose,
        goal: Goal | None,
        workers: bool | Workers = False,
        concurrency: int | None = None,
        loop: "asyncio.AbstractEventLoop | None" = None,
    ) -> Session:
        if greenlets.replace_threads():
            raise Conflict(
                "gevent has patched this process, so it can enqueue and wait but not run jobs: "
                "run `bide run` on a module that does not call monkey.patch_all()"
            )
        runtime = self._runtime
        limits = runtime.limits._replace(
            concurrency=concurrency or runtime.limits.concurrency, concurrency_is_final=bool(concurrency)
        )

        def build(ownership: Ownership, notify: Notify, heir_to: Engine | None) -> Engine:
            router = Router(
                runtime.registry.handlers,
                runtime.clock,
                ownership.descriptor,
                prefer_workers=bool(workers),
                workers=workers if isinstance(workers, Workers) else runtime.workers,
                concurrency=describe_owner(runtime.device, limits, purpose).concurrency,
                loop=loop,
            )
            runner = AppRunner(runtime, router)
            files = FileWatcher(store=runtime.store.location)
            around = surroundings(runtime, runner, runtime.readings(), files, ownership.presence)
            return Engine(runtime.store, around, limits, purpose, notify, heir_to)

        previous = next((owner for owner in list(self._owners) if owner.lingers), None)
        owner = Owner(
            runtime.store, build, watch_clock, goal, purpose.lifespan is None, previous, purpose.only is not None
        )
        self._owners.add(owner)
        try:
            owner.start()
        except KeyboardInterrupt:  # Its first step may have started attempts already.
            wind_down(owner, None)
            raise
        return owner

    def follow(self, reached: Callable[[], bool], timeout: Millis | None) -> bool:
        if reached():
            return True
        changed, began = InterruptibleEvent(), time.monotonic()
        if caller := async_caller.get():
            caller.when_cancelled(changed.set)
        stop_following = self._runtime.followers.follow(changed.set)
        try:
            while not (caller and caller.cancelled) and not reached():
                left = None if timeout is None else timeout / 1000 - (time.monotonic() - began)
                if left is not None and left <= 0:
                    return False
                changed.wait(left)
                changed.clear()
        finally:
            stop_following()
        return True

    async def await_run(self, run: int, timeout: Millis | None) -> bool:
        import asyncio

        loop, outcomes = asyncio.get_running_loop(), asyncio.Queue[Exception | None]()

        def ended(error: Exception | None) -> None:
            with suppress(RuntimeError):  # The loop has closed.
                loop.call_soon_threadsafe(outcomes.put_nowait, error)

        stop_waiting = self._runtime.followers.await_run(run, ended)
        try:
            async with asyncio.timeout(None if timeout is None else timeout / 1000):
                error = await outcomes.get()
        except TimeoutError:
            return False
        finally:
            stop_waiting()
        if error:
            raise error
        return True

    async def call_waiting(self, function: Callable[[], T]) -> T:
        import asyncio

        caller = AsyncCaller(asyncio.get_running_loop())

        def call(_: Wait) -> T:
            async_caller.set(caller)
            return function()

        return await relay(call, caller.cancel)


def see_out(session: Session, grace: Millis | None, seconds: float | None = None) -> bool:
    """Wait for a session to reach its goal. An interrupt stops it with `grace`, and a second one without."""
    try:
        if session.wait(seconds):
            return True
    except BaseException:
        with suppress(Exception):
            wind_down(session, grace)
        raise
    wind_down(session, None)
    return False


def wind_down(session: Session, grace: Millis | None) -> None:
    session.stop(grace)
    try:
        session.wait()
    except KeyboardInterrupt:
        session.stop(0)
        session.wait()
        raise
