"""Telling open pages that something has changed. The store is followed only while one is open."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable

import anyio
from starlette.concurrency import run_in_threadpool

import bide

_GATHER = 0.3  # A busy owner reports every step, so the reports are gathered.


class Changes:
    def __init__(self, app: bide.App) -> None:
        self._app, self._closed = app, False
        self._listeners: set[Callable[[], object]] = set()

    def announce(self) -> None:
        """From any thread."""
        for listener in self._listeners.copy():
            listener()

    def close(self) -> None:
        """End the streams, which would otherwise keep a server from stopping."""
        self._closed = True
        self.announce()

    async def events(self, still_allowed: Callable[[], Awaitable[bool]]) -> AsyncIterator[str]:
        """An event says nothing but that the page should be fetched again."""
        changed, loop = asyncio.Event(), asyncio.get_running_loop()

        def note() -> None:
            if not changed.is_set():
                loop.call_soon_threadsafe(changed.set)

        stop_following = await run_in_threadpool(self._app.follow, note)
        self._listeners.add(note)
        try:
            # The first event covers what happened between the page being made and its asking for these.
            while not self._closed and await still_allowed():
                yield "retry: 2000\ndata: changed\n\n"
                await asyncio.sleep(_GATHER)
                await changed.wait()
                changed.clear()
        finally:
            self._listeners.discard(note)
            with anyio.CancelScope(shield=True):
                await run_in_threadpool(stop_following)
