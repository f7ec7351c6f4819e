"""A server's address: connecting to it, and speaking of it without its password."""

import re
import time
from typing import Any, TypeVar
from urllib.parse import parse_qsl, quote, urlencode

import psycopg
from psycopg import errors
from psycopg.abc import PQGen
from psycopg.conninfo import conninfo_to_dict

from bide.model.errors import InvalidInput, StoreBusy, StoreError
from bide.model.units import SECOND, Duration, Millis

T = TypeVar("T")
OLDEST_SERVER = 14
Raw = psycopg.Connection[Any]
# A peer that has vanished must be noticed well within a lease. The address may set any of these itself.
_DEFAULTS = {
    "connect_timeout": 5,
    "keepalives_idle": 15,
    "keepalives_interval": 5,
    "keepalives_count": 3,
    "tcp_user_timeout": 15_000,
    "fallback_application_name": "bide",
}
# A lost connection, a shutdown or failover, a deadlock, a timeout or an administrator's cancel, or no room.
_PASSING = re.compile(r"08...|57P0.|57014|25006|26000|40001|40P01|55P03|25P0[34]|53[23]00")
# These are for SQLAlchemy's drivers, and libpq would refuse them. The first is usual behind a pooler.
_NOT_FOR_LIBPQ = ("prepared_statement_cache_size", "statement_cache_size", "prepare_threshold", "async_fallback")
_REFUSALS = re.compile(
    r"authentication failed|no password supplied|does not exist|no pg_hba|permission denied|invalid \w+ value|bad value"
    r"|SSL was required|certificate|no such database|unsupported startup parameter"
)


class BoundedConnection(psycopg.Connection[Any]):
    """It gives up on a server that says nothing. Keepalives do not notice one that has frozen, or a proxy that has."""

    patience: Millis | None = 5 * SECOND
    pooled = False

    def wait(self, gen: PQGen[T], *arguments: Any, **options: Any) -> T:
        return super().wait(gen if self.patience is None else self._bounded(gen, self.patience), *arguments, **options)

    def _bounded(self, gen: PQGen[T], patience: Millis) -> PQGen[T]:
        heard_at = time.monotonic()
        try:
            awaited = next(gen)
            while True:
                ready = yield awaited  # The driver resumes us ten times a second, whether or not anything has come.
                if ready:
                    heard_at = time.monotonic()
                elif time.monotonic() - heard_at > patience / 1000:
                    self.pgconn.finish()
                    raise psycopg.OperationalError(f"it has not answered for {Duration(patience)}")
                awaited = gen.send(ready)
        except StopIteration as end:
            result: T = end.value
            return result


class Server:
    def __init__(self, address: str) -> None:
        self.delivers: bool | None = None
        """Whether notifications reach a listener, once one has tried."""
        self._settings: dict[str, Any] = _DEFAULTS | _parse(address)
        user, host, port, database = (self._settings.get(key) for key in ("user", "host", "port", "dbname"))
        self.shown = (
            f"postgresql://{f'{user}@' if user else ''}{host or ''}{f':{port}' if port else ''}/{database or ''}"
        )

    def connect(self, **settings: Any) -> BoundedConnection:
        settings = self._settings | settings
        settings["client_encoding"] = "utf8"
        connection = BoundedConnection.connect(autocommit=True, prepare_threshold=None, **settings)
        try:
            if (version := connection.info.server_version // 10_000) < OLDEST_SERVER:
                raise StoreError(
                    f"the store {self.shown} is PostgreSQL {version}, and Bide needs {OLDEST_SERVER} or later"
                )
            # A pooler answers for many server processes, so it makes up the process id that it gives a client.
            ((process,),) = connection.execute("SELECT pg_backend_pid()").fetchall()
            connection.pooled = process != connection.info.backend_pid
        except BaseException:
            connection.close()
            raise
        return connection

    def explain(self, error: BaseException, committing: bool = False) -> StoreError | None:
        """The error in Bide's terms if the store is at fault, and not the statement."""
        if not isinstance(error, psycopg.Error):
            return None
        cause = str(error).strip().partition("\n")[0].rpartition("failed: ")[2].removeprefix("FATAL:  ")
        if isinstance(error, errors.DiskFull):
            return StoreError(f"the store {self.shown} cannot be written, as its disk is full: free some space")
        if isinstance(error, errors.InsufficientPrivilege | errors.InvalidSchemaName) or (
            error.sqlstate is None and _REFUSALS.search(str(error))
        ):
            return StoreError(f"the store {self.shown} refuses us ({cause}): check the address and the role's rights")
        raced = isinstance(error, errors.UniqueViolation) and (error.diag.table_name or "").startswith("bide_")
        lost = error.sqlstate is None and isinstance(error, psycopg.OperationalError)
        if not (raced or lost or _PASSING.fullmatch(error.sqlstate or "")):
            return None
        committing = committing and (lost or error.diag.severity_nonlocalized != "ERROR")
        doubt = "what was being written may or may not be stored" if committing else "nothing was changed"
        return StoreBusy(f"the store {self.shown} is not available ({cause}), and {doubt}: try again when it is back")


def _parse(address: str) -> dict[str, Any]:
    """A URL as libpq, SQLAlchemy or Django would take it, or libpq's key=value form."""
    try:
        if scheme := re.match(r"[\w+:]+://", address):
            rest = address[scheme.end() :]
            # libpq would read part of such a password as the host, and quote it in its errors.
            if re.search(r"[@/].*@", rest.partition("?")[0]) or re.search(
                r"^[^/]*\?.*@|^[^/@]*:[^@]*\D[^@]*/.*@", rest
            ):
                raise ValueError
            if "+" in scheme[0]:
                rest = _from_sqlalchemy(rest)
            rest = re.sub(r"(?<=[?&])ssl=(?!true\b)", "sslmode=", rest)  # The parameter `ssl` is asyncpg's name for it.
            address = f"postgresql://{rest}"
        return dict(conninfo_to_dict(address))
    except (psycopg.Error, ValueError):
        raise InvalidInput(
            "the store's address is not understood: write postgresql://USER:PASSWORD@HOST:PORT/DATABASE, "
            "with any @ / ? or % in the password percent-encoded, or host=HOST dbname=DATABASE"
        ) from None


def _from_sqlalchemy(rest: str) -> str:
    """SQLAlchemy writes a space in a query as +, and gives each of several servers as `host=NAME:PORT`."""
    place, _, query = rest.partition("?")
    pairs = [(name, value) for name, value in parse_qsl(query) if name not in _NOT_FOR_LIBPQ]
    options = dict(pairs)
    servers = [re.fullmatch(r"([^:]*):(\d+)|(.*)", value, re.DOTALL) for name, value in pairs if name == "host"]
    if servers:
        options["host"] = ",".join(server[1] or server[3] or "" for server in servers if server)
    if any(ports := [server[2] or "" for server in servers if server]):
        options["port"] = ",".join(ports)
    return f"{place.replace(' ', '%20')}?{urlencode(options, quote_via=quote)}"
