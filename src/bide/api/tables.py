"""A host's own tables in Bide's store."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from typing import TypeVar

from bide.model.errors import InvalidInput
from bide.model.units import valid_name
from bide.runtime.async_forms import async_form
from bide.runtime.client import Runtime
from bide.store.base import HostSql
from bide.store.callers.tables import TablesTransaction

T = TypeVar("T")


class Tables:
    """SQL here is the database's own. A job writes through its `on_commit` function."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime

    def migrate(self, name: str, scripts: Sequence[str]) -> None:
        """Apply, in one transaction, those of the scripts that this store has not had. Only ever append to the list.

        A store that the app is given later, as by `--store` or the simulator, gets them too.
        """
        if valid_name(name, "the name of a set of tables") == "bide" or isinstance(scripts, str):
            raise InvalidInput("migrate takes a name other than 'bide', and a list of SQL scripts")
        runtime, before = self._runtime, self._runtime.registry.table_scripts
        runtime.registry.table_scripts = before | {name: tuple(scripts)}
        try:
            if not runtime.importing:
                runtime.migrate_tables()
        except BaseException:
            runtime.registry.table_scripts = before  # Otherwise every later call would meet the same error.
            raise

    @contextmanager
    def read(self) -> Iterator[HostSql]:
        """A consistent snapshot, which keeps no writer waiting."""
        self._runtime.migrate_tables(asked=False)
        with self._runtime.store.read() as db, db.for_host(None, read_only=True) as sql:
            yield sql

    @contextmanager
    def write(self, *, wait: bool = True) -> Iterator[HostSql]:
        """A transaction, committed unless the block raises. Keep it short: the owner waits for it.

        An enqueue joins it with `options(connection=sql)`.
        Without `wait`, it raises StoreBusy at once if another writer has SQLite's lock.
        """
        self._runtime.migrate_tables(asked=False)
        store = self._runtime.store
        with (
            store.write() if wait else store.write_at_once() as db,
            db.for_host(None) as sql,
            closing(TablesTransaction(store, db, sql)) as transaction,
        ):
            yield transaction

    async def read_async(self, function: Callable[[HostSql], T]) -> T:
        """Call `function` within `read`, in a thread, and return its result."""
        return await self._runtime.offload(lambda: _within(self.read(), function))

    async def write_async(self, function: Callable[[HostSql], T]) -> T:
        """Call `function` within `write`, in a thread, and return its result."""
        return await self._runtime.offload(lambda: _within(self.write(), function))

    migrate_async = async_form(migrate)


def _within(transaction: AbstractContextManager[HostSql], function: Callable[[HostSql], T]) -> T:
    with transaction as sql:
        return function(sql)
