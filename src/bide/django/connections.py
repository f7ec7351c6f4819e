"""Django's connections around an attempt, which is treated as a request is."""

from collections.abc import Iterator
from typing import Any

from asgiref.sync import ThreadSensitiveContext, sync_to_async
from django.db import connections

import bide
from bide.django.database import in_tests


class FreshConnections:
    """Middleware for plain and async handlers."""

    def __init__(self, ctx: bide.Context) -> None:
        pass

    def __enter__(self) -> None:
        for connection in _open_connections():
            connection.close_if_unusable_or_obsolete()
            # A request that meets a dead connection is simply repeated by its sender, but an attempt would be spent.
            if connection.connection is not None and not connection.is_usable():
                connection.close()

    def __exit__(self, *exception: object) -> None:
        if in_tests():  # A connection of this thread's would keep the runner from dropping its database.
            _close_all()
        for connection in _open_connections():
            connection.close_if_unusable_or_obsolete()

    async def __aenter__(self) -> None:
        self._own_thread = ThreadSensitiveContext()
        await self._own_thread.__aenter__()  # type: ignore[no-untyped-call]

    async def __aexit__(self, *exception: object) -> None:
        try:
            await sync_to_async(_close_all)()  # The thread that the attempt's queries ran in is about to end.
        finally:
            await self._own_thread.__aexit__(*exception)  # type: ignore[no-untyped-call]


def _close_all() -> None:
    for connection in _open_connections():
        connection.close()


def _open_connections() -> Iterator[Any]:
    """One in an atomic block is a test's, and is left alone."""
    for connection in connections.all(initialized_only=True):
        if connection.connection is not None and not connection.in_atomic_block:
            yield connection
