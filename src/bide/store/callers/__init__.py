"""The connections that callers pass as `connection=`, each behind the one interface that its database's store takes."""

import sqlite3
import sys
from collections.abc import Awaitable, Callable
from typing import Any, NoReturn

from bide.model.errors import InvalidInput
from bide.store.callers.postgres import Asyncpg, AsyncPsycopg, PostgresCaller, Psycopg, Psycopg2, ThroughSqlAlchemy
from bide.store.callers.sqlite import Aiosqlite
from bide.system.relay import Wait

Caller = sqlite3.Connection | Aiosqlite | PostgresCaller
_ASYNC = (
    ("psycopg", "AsyncConnection"),
    ("asyncpg", "Connection"),
    ("aiosqlite", "Connection"),
    ("sqlalchemy.ext.asyncio", "AsyncConnection"),
    ("sqlalchemy.ext.asyncio", "AsyncSession"),
    ("sqlalchemy.ext.asyncio", "async_scoped_session"),
)


def caller_of(connection: Any, wait: Wait | None = None) -> Caller:
    """`wait` is how an async connection is driven. Without it, one is refused."""
    wait = wait or _refuse_async
    if isinstance(connection, Caller):
        return connection
    if _is(connection, "psycopg", "Connection"):
        return Psycopg(connection)
    if _is(connection, "psycopg", "AsyncConnection"):
        return AsyncPsycopg(connection, wait)
    if _is(connection, "psycopg2.extensions", "connection"):
        return Psycopg2(connection)
    if _is(connection, "asyncpg", "Connection"):
        return Asyncpg(connection, wait)
    if _is(connection, "aiosqlite", "Connection"):
        return Aiosqlite(connection, wait)
    if hasattr(connection, "ensure_connection"):  # It is Django's, or the proxy `django.db.connection`.
        connection.ensure_connection()
        return caller_of(connection.connection)
    return _of_sqlalchemy(connection, wait)


def is_async(connection: object) -> bool:
    return any(_is(connection, module, name) for module, name in _ASYNC)


def _of_sqlalchemy(given: Any, wait: Wait) -> Caller:
    if _is(given, "sqlalchemy.orm", "Session") or _is(given, "sqlalchemy.orm", "scoped_session"):
        given = given.connection()
    elif any(_is(given, "sqlalchemy.ext.asyncio", name) for name in ("AsyncSession", "async_scoped_session")):
        given = wait(given.connection)
    if _is(given, "sqlalchemy.engine", "Connection"):
        connection = given

        def call(function: Callable[[], Any]) -> Any:
            return function()

    elif _is(given, "sqlalchemy.ext.asyncio", "AsyncConnection"):
        connection = given.sync_connection

        def call(function: Callable[[], Any]) -> Any:
            return wait(lambda: given.run_sync(lambda _: function()))

    else:
        raise InvalidInput(
            "connection takes a connection of sqlite3, aiosqlite, psycopg, psycopg2, asyncpg, Django or SQLAlchemy, "
            f"or a SQLAlchemy session, and not a {type(given).__module__}.{type(given).__name__}"
        )
    if not connection.in_transaction():  # Otherwise SQLAlchemy would see nothing to commit.
        call(connection.begin)
    driver = caller_of(connection.connection.driver_connection, wait)
    return ThroughSqlAlchemy(connection, driver, call) if isinstance(driver, PostgresCaller) else driver


def _is(connection: object, module: str, name: str) -> bool:
    """Nothing is imported, since a caller who has such a connection has imported its library."""
    return isinstance(connection, getattr(sys.modules.get(module), name, ()))


def _refuse_async(call: Callable[[], Awaitable[Any]], /) -> NoReturn:
    raise InvalidInput("that connection is async: use `await job.options(connection=...).enqueue_async(...)`")
