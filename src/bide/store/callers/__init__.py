"""The connections that callers pass as `connection=`, each behind the one interface that its database's store takes."""

import sqlite3
import sys
from typing import Any

from bide.model.errors import InvalidInput
from bide.store.callers.driven import refuse_async
from bide.store.callers.postgres import (
    Asyncpg,
    AsyncPsycopg,
    PostgresCaller,
    Psycopg,
    Psycopg2,
    ThroughAsyncSqlAlchemy,
    ThroughSqlAlchemy,
)
from bide.store.callers.sqlite import Aiosqlite

Caller = sqlite3.Connection | Aiosqlite | PostgresCaller
_DRIVERS = (
    ("psycopg", "Connection", Psycopg),
    ("psycopg", "AsyncConnection", AsyncPsycopg),
    ("psycopg2.extensions", "connection", Psycopg2),
    ("asyncpg", "Connection", Asyncpg),
    ("aiosqlite", "Connection", Aiosqlite),
)
_ASYNC_SESSIONS = (("sqlalchemy.ext.asyncio", "AsyncSession"), ("sqlalchemy.ext.asyncio", "async_scoped_session"))
_ASYNC = (
    ("psycopg", "AsyncConnection"),
    ("asyncpg", "Connection"),
    ("aiosqlite", "Connection"),
    ("sqlalchemy.ext.asyncio", "AsyncConnection"),
    *_ASYNC_SESSIONS,
)


def is_async(connection: object) -> bool:
    return connection is not None and any(_is(connection, module, name) for module, name in _ASYNC)


def caller_of(connection: Any) -> Caller:
    if hasattr(connection, "ensure_connection"):  # It is Django's, or the proxy `django.db.connection`.
        connection.ensure_connection()
        return _of_driver(connection.connection)
    if is_async(connection):
        refuse_async()
    if _is(connection, "sqlalchemy.orm", "Session") or _is(connection, "sqlalchemy.orm", "scoped_session"):
        connection = connection.connection()
    if not _is(connection, "sqlalchemy.engine", "Connection"):
        return _of_driver(connection)
    if not connection.in_transaction():  # Otherwise SQLAlchemy would see nothing to commit.
        connection.begin()
    driver = _of_driver(connection.connection.driver_connection)
    return ThroughSqlAlchemy(connection, driver) if isinstance(driver, PostgresCaller) else driver


async def caller_of_async(connection: Any) -> Aiosqlite | PostgresCaller:
    if not is_async(connection):  # In another thread, a scoped session would be a new one that nobody commits.
        raise InvalidInput(
            "an async call takes a connection of aiosqlite, asyncpg or async psycopg, or SQLAlchemy's AsyncSession or "
            f"AsyncConnection, and not a {_kind_of(connection)}: with a plain connection, use `enqueue`"
        )
    if any(_is(connection, module, name) for module, name in _ASYNC_SESSIONS):
        connection = await connection.connection()
    caller: Caller
    if _is(connection, "sqlalchemy.ext.asyncio", "AsyncConnection"):
        if not connection.in_transaction():
            await connection.begin()
        driver = _of_driver(connection.sync_connection.connection.driver_connection)
        caller = ThroughAsyncSqlAlchemy(connection, driver) if isinstance(driver, PostgresCaller) else driver
    else:
        caller = _of_driver(connection)
    assert not isinstance(caller, sqlite3.Connection)
    return caller


def _of_driver(connection: Any) -> Caller:
    if isinstance(connection, sqlite3.Connection):
        return connection
    for module, name, kind in _DRIVERS:
        if _is(connection, module, name):
            return kind(connection)
    raise InvalidInput(
        "connection takes a connection of sqlite3, aiosqlite, psycopg, psycopg2, asyncpg, Django or SQLAlchemy, "
        f"or a SQLAlchemy session, and not a {_kind_of(connection)}"
    )


def _kind_of(connection: object) -> str:
    return f"{type(connection).__module__}.{type(connection).__name__}"


def _is(connection: object, module: str, name: str) -> bool:
    """Nothing is imported, since a caller who has such a connection has imported its library."""
    return isinstance(connection, getattr(sys.modules.get(module), name, ()))
