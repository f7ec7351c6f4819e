"""One of Django's databases as Bide's store."""

import os
import sys
import tempfile
from collections.abc import Awaitable, Callable
from functools import cached_property
from importlib.util import find_spec
from typing import Any, TypeVar
from urllib.parse import quote, urlencode, urlsplit

from asgiref.sync import async_to_sync, sync_to_async
from django.apps import apps
from django.db import connections

import bide

T = TypeVar("T")
_NOT_FOR_LIBPQ = ("context", "cursor_factory", "prepare_threshold", "client_encoding")


class DjangoDatabase(bide.HostDatabase):
    def __init__(self, alias: str, bad_setting: str | None = None) -> None:
        self.alias, self.bad_setting = alias, bad_setting
        self._known: tuple[object, str] | None = None  # This is the database's name, and the address made for it.

    def problem(self) -> str | None:
        """Why this database cannot be a store."""
        if self.alias not in connections:
            return f"BIDE['DATABASE'] is {self.alias!r}, and DATABASES has no such alias"
        vendor = self.connection().vendor
        if vendor not in ("postgresql", "sqlite"):
            engine = self.connection().settings_dict["ENGINE"]
            return (
                f"Bide needs PostgreSQL or SQLite, and DATABASES[{self.alias!r}] uses {engine}: "
                "name another alias in BIDE['DATABASE']"
            )
        if vendor == "postgresql" and find_spec("psycopg") is None:
            return "Bide needs psycopg 3 for PostgreSQL: install it with its `postgres` extra"
        return None

    def address(self) -> str:
        if not apps.apps_ready:
            raise bide.Conflict("Django is not set up: use `manage.py bide`, or `bide --app bide.django.standalone`")
        if self._known is None and (problem := self.bad_setting or self.problem()):
            raise bide.InvalidInput(problem)
        name = connections.settings[self.alias]["NAME"]
        if self._known is None or self._known[0] != name:
            self._known = name, self._address()
        return self._known[1]

    def _address(self) -> str:
        connection = self.connection()
        if not self.holds_store():
            return f"sqlite:///{os.path.join(self._stand_in.name, 'bide.db')}"
        if connection.vendor == "sqlite":
            return f"sqlite:///{_path_of(str(connection.settings_dict['NAME']))}"
        given = connection.get_connection_params()
        parameters = {key: value for key, value in given.items() if key not in _NOT_FOR_LIBPQ and value is not None}
        if role := connection.settings_dict["OPTIONS"].get("assume_role"):
            escaped = role.replace("\\", "\\\\").replace(" ", "\\ ")
            parameters["options"] = f"{parameters.get('options', '')} -c role={escaped}".strip()
        return f"postgresql://?{urlencode(parameters, quote_via=quote)}"

    @cached_property
    def _stand_in(self) -> tempfile.TemporaryDirectory[str]:
        return tempfile.TemporaryDirectory(prefix="bide-", ignore_cleanup_errors=True)

    def connection(self) -> Any:
        return connections[self.alias]

    def in_transaction(self) -> bool:
        connection = self.connection()
        if connection.in_atomic_block:  # With DJANGO_ALLOW_ASYNC_UNSAFE, as in a notebook, that can be on a loop.
            return True
        if self.on_event_loop():  # Django would refuse to connect there.
            return False
        return not (connection.settings_dict["AUTOCOMMIT"] if connection.connection is None else connection.autocommit)

    def holds_store(self) -> bool:
        return not (self._is_sqlite and self.connection().is_in_memory_db())

    @cached_property
    def _is_sqlite(self) -> bool:
        return bool(self.connection().vendor == "sqlite")

    def keeps_connections(self) -> bool:
        return not in_tests()

    def offload(self, function: Callable[[], T]) -> Awaitable[T]:
        return sync_to_async(function)()

    def block_on(self, call: Callable[[], Awaitable[T]]) -> T:
        async def awaited() -> T:
            return await call()

        return async_to_sync(awaited)()


def _path_of(name: str) -> str:
    """Django has SQLite take a name that starts with file: as a URI."""
    if not name.startswith("file:"):
        return name
    from urllib.request import url2pathname

    return url2pathname(urlsplit(name).path)


def in_tests() -> bool:
    return hasattr(sys.modules.get("django.core.mail"), "outbox")  # Every test runner sets this up.
