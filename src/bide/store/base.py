"""What a database must supply. Everything else in this package is written once, for all of them.

Statements use `?` for values, and four macros. `{ids}` is a set of integers passed as `db.ids(...)`. `{for_update}`
locks the rows selected, and `{skip_locked}` also passes over those that another owner has locked. `{for_keeps}` lets
others update the rows, but not delete them or lock them in those two ways.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeVar

import msgspec

from bide.model.units import Millis

if TYPE_CHECKING:
    from bide.store.callers import Caller
    from bide.store.callers.postgres import PostgresCaller
    from bide.store.drafts import Draft
    from bide.store.meta import OwnerRecord

T = TypeVar("T")
Row = tuple[Any, ...]
Query = tuple[str, Row]
Ahead = Callable[["Connection"], Sequence[Query]]
Access = Literal["read", "insert", "write"]
"""What is done in a caller's transaction. An "insert" adds one run, and so needs no savepoint."""
Stop = Callable[[], None]
_encode = msgspec.json.Encoder().encode


def as_json(value: object) -> str:
    return _encode(value).decode()


class Arrival(NamedTuple):
    """One new run, described so that the owners can tell which of them should wake for it."""

    run: int
    queue: str
    handler: str


class RowLocked(Exception):
    """Another transaction holds something that a `without_waiting` block needs. The block has been undone."""


class Connection(ABC):
    """A connection with a transaction open."""

    shared = False
    """Whether the store has many owners at once."""
    was_exclusive = False

    @abstractmethod
    def run(self, sql: str, *values: object) -> None:
        """Execute in order with the other statements. A server may be sent it, and fail, only with a later one."""

    def run_aside(self, sql: str, *values: object) -> None:
        """The same, for a write that does not change the answer to any query that was sent ahead."""
        self.run(sql, *values)

    @abstractmethod
    def changed(self, sql: str, *values: object) -> int:
        """Execute, and return the number of rows changed."""

    @abstractmethod
    def rows(self, sql: str, *values: object) -> list[Row]: ...

    @abstractmethod
    def insert(self, sql: str, rows: Sequence[Row]) -> Sequence[int]:
        """Insert rows into a table that has an `id`, and return their ids."""

    @abstractmethod
    def insert_all(self, sql: str, rows: Sequence[Row]) -> None: ...

    @abstractmethod
    def ids(self, ids: Iterable[int]) -> object: ...

    @abstractmethod
    def for_ids(self, sql: str, values: Row, ids: Sequence[int], test: str = "", test_values: Row = ()) -> None:
        """Execute `sql WHERE id IN ids test`, in whichever way is quickest for that many rows."""

    @abstractmethod
    def script(self, sql: str) -> None:
        """Execute several statements, within the transaction."""

    @abstractmethod
    def has_table(self, name: str) -> bool: ...

    @abstractmethod
    def has_running_owner(self) -> bool:
        """Whether an owner is at work, found in a way that holds for every format of the store."""

    @abstractmethod
    def now(self) -> Millis: ...

    @abstractmethod
    def exclusive(self) -> None:
        """Hold off other owners' decisions on shared things until this transaction ends."""

    @abstractmethod
    def notify(self) -> None:
        """Make the owners step once this transaction has ended, even if this process then dies."""

    @abstractmethod
    def for_host(self, deadline: Millis | None, read_only: bool = False) -> AbstractContextManager["HostSql"]:
        """The host's access to its own tables. It cannot end the transaction."""

    @contextmanager
    def for_bide(self) -> Iterator[None]:
        """Within `for_host`, lift what keeps the host from Bide's own tables."""
        yield

    def notify_one(self, arrival: Arrival) -> None:
        """The same, where one owner that serves the run is enough."""
        self.notify()

    def notify_later(self) -> None:
        """As an owner: the others should hear of this step within a second, and need not wake for it now."""
        self.notify_others()

    def notify_others(self) -> None:
        """As an owner: this step leaves something that another may have to act on."""
        if self.shared:
            self.notify()

    def row(self, sql: str, *values: object) -> Row | None:
        found = self.rows(sql, *values)
        return found[0] if found else None

    def value(self, sql: str, *values: object) -> Any:
        found = self.rows(sql, *values)
        return found[0][0] if found else None

    def column(self, sql: str, *values: object) -> list[Any]:
        return [row[0] for row in self.rows(sql, *values)]

    @contextmanager
    def savepoint(self) -> Iterator[None]:
        self.run("SAVEPOINT bide")
        try:
            yield
        except BaseException:
            if self.in_transaction():  # Some errors take the whole transaction with them.
                self.run("ROLLBACK TO bide")
                self.run("RELEASE bide")
            raise
        self.run("RELEASE bide")

    def without_waiting(self) -> AbstractContextManager[None]:
        """Raise RowLocked from the block rather than wait for another transaction. With one writer there is none."""
        return nullcontext()

    @abstractmethod
    def in_transaction(self) -> bool: ...


class HostSql(ABC):
    """SQL on the host's own tables, with `?` or `:name` for values, inside a transaction that Bide ends."""

    @abstractmethod
    def execute(self, sql: str, parameters: Any = ()) -> Any:
        """Execute one statement and return the driver's cursor."""

    @abstractmethod
    def executemany(self, sql: str, rows: Iterable[Any]) -> Any: ...


class Ownership(ABC):
    """The right to run the engine."""

    presence = ""

    @abstractmethod
    def take(self) -> bool:
        """Become an owner if that is possible now."""

    @abstractmethod
    def stand_by(self, taken: Callable[[], None]) -> None:
        """Wait, blocked, for the right, and call `taken` from another thread. `release` withdraws."""

    @abstractmethod
    def listen(self, notified: Callable[[], None]) -> None:
        """Call `notified`, from another thread, whenever a client has written."""

    @abstractmethod
    def notify_followers(self) -> None:
        """Tell the clients that follow the store that runs have changed."""

    @abstractmethod
    def give_way(self) -> None:
        """Let a client that is waiting to write go first."""

    @abstractmethod
    def release(self) -> None: ...

    def notify_service(self) -> None:  # noqa: B027
        """Have the on-demand service, if there is one, look at the store again."""

    @property
    @abstractmethod
    def descriptor(self) -> int | None:
        """A descriptor that keeps the next owner waiting for as long as any process holds it."""


class Store(ABC):
    location: str
    """Where it is, fit to be shown."""
    on_notify: Callable[[], None] | None = None
    """Called in each transaction of this process that notifies, for a system that must be asked to start an owner."""
    shared = False
    keeps_connections = True
    """Whether idle connections to a server are kept for the next transaction."""

    @abstractmethod
    def migrate(self) -> None:
        """Create Bide's tables, or bring them up to date."""

    @abstractmethod
    def read(self) -> AbstractContextManager[Connection]:
        """A consistent snapshot. It neither creates nor upgrades anything."""

    @abstractmethod
    def write(self) -> AbstractContextManager[Connection]:
        """A client's transaction, synced when it commits."""

    def write_at_once(self) -> AbstractContextManager[Connection]:
        """The same, but it raises StoreBusy rather than wait for another writer's turn to end."""
        return self.write()

    def rehearse(self) -> AbstractContextManager[Connection]:
        """The same as `write`, for a caller that will roll back, and so must leave no trace."""
        return self.write()

    def is_stand_in(self, db: Connection) -> bool:
        """Whether this look is at a copy, since the store is missing or in an earlier format."""
        return False

    @abstractmethod
    def step(self, ahead: Ahead | None = None) -> AbstractContextManager[Connection]:
        """An owner's transaction. It gives up soon if the store is busy, since the owner has attempts to watch.

        A server is sent the queries of `ahead` as it begins. Each answer serves once, if nothing else has been run.
        """

    @abstractmethod
    def joined(self, caller: "Caller", access: Access) -> AbstractContextManager[Connection]:
        """The caller's own transaction, which the caller commits."""

    def insert_draft(self, draft: "Draft") -> int | None:
        """Store the draft by one statement, notify, and return the run's id. With None, nothing has been stored."""
        return None

    def shortcut(self, caller: "PostgresCaller", draft: "Draft", arrival: Arrival) -> Query | None:
        """A statement that stores the draft and notifies, if this store knows the caller's connection to lead to it.

        Its one row starts with the run's id. It has none if the draft no longer holds, and has then done nothing.
        """
        return None

    @abstractmethod
    def ownership(self) -> Ownership: ...

    def temporary_ownership(self) -> Ownership:
        """For an owner that runs only some runs, and must not keep other owners from the rest."""
        return self.ownership()

    @abstractmethod
    def follow(self, changed: Callable[[], None]) -> Stop:
        """Call `changed`, from another thread, whenever an owner has made a change, or a client makes one."""

    @abstractmethod
    def living(self, db: Connection, owners: Sequence["OwnerRecord"]) -> list["OwnerRecord"]:
        """Those of the recorded owners that are still running."""

    def gone(self, db: Connection, owners: Sequence["OwnerRecord"], presence: str) -> list[int]:
        """Those of these owners that the one with this `presence` may take for dead, once their leases have run out."""
        living = {owner.id for owner in self.living(db, owners)}
        return [owner.id for owner in owners if owner.id not in living]

    @abstractmethod
    def check(self) -> list[str]:
        """What is wrong with the store's files or server."""

    def verify(self) -> None:  # noqa: B027
        """Raise if the store's file is damaged. It reads all of it."""

    @abstractmethod
    def backup(self, path: str) -> None:
        """Write a consistent copy of the whole database."""

    @abstractmethod
    def restore(self, path: str, prepare: Callable[[Connection], T]) -> tuple[T, str | None]:
        """Become that backup, as `prepare` leaves it. Returns its result, and where the old contents are kept."""

    @abstractmethod
    def close(self) -> None: ...
