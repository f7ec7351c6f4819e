"""Keeping an app's blocking calls off its callers' event loops."""

import os
from collections.abc import Callable
from contextvars import ContextVar, copy_context
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    import asyncio
    from concurrent.futures import ThreadPoolExecutor

T = TypeVar("T")
_THREADS = 4  # A store keeps this many connections, so that a burst of calls opens no more.


class StoreThreads:
    """The threads for short calls on a store. They are not the loop's own, which the host's code may need."""

    def __init__(self) -> None:
        self._pools: dict[int, ThreadPoolExecutor] = {}  # They go by process, since a fork leaves a pool no threads.

    async def call(self, function: Callable[[], T]) -> T:
        import asyncio
        from concurrent.futures import ThreadPoolExecutor

        pid = os.getpid()
        pool = self._pools.get(pid) or self._pools.setdefault(pid, ThreadPoolExecutor(_THREADS, "bide-store"))
        return await asyncio.wrap_future(pool.submit(copy_context().run, function))


class AsyncCaller:
    """The task for which a thread is waiting on an owner. Async handlers run on its loop, and it may be cancelled."""

    def __init__(self, loop: "asyncio.AbstractEventLoop") -> None:
        self.loop = loop
        self.cancelled = False
        self._on_cancel: list[Callable[[], object]] = []

    def when_cancelled(self, action: Callable[[], object]) -> None:
        self._on_cancel.append(action)
        if self.cancelled:
            action()

    def cancel(self) -> None:
        self.cancelled = True
        for action in self._on_cancel.copy():
            action()


async_caller = ContextVar[AsyncCaller | None]("bide_async_caller", default=None)
