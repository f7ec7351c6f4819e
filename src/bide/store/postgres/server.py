"""A server's address: connecting to it, and speaking of it without its password."""

import re
from typing import Any

import psycopg
from psycopg import errors
from psycopg.conninfo import conninfo_to_dict

from bide.model.errors import InvalidInput, StoreBusy, StoreError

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
# A lost connection, a shutdown or failover, a deadlock, a lock or a transaction that was held too long, no room.
_PASSING = re.compile(r"08...|57P0.|25006|40001|40P01|55P03|25P03|53[23]00")
_REFUSALS = re.compile(
    r"authentication failed|no password supplied|does not exist|no pg_hba|permission denied|invalid \w+ value|bad value"
    r"|SSL was required|certificate"
)


class Server:
    def __init__(self, url: str) -> None:
        # libpq would read part of such a password as the host, and quote it in its errors.
        address = url.partition("://")[2]
        try:
            if re.search(r"[@/].*@", address.partition("?")[0]) or re.search(
                r"^[^/]*\?.*@|^[^/@]*:[^@]*\D[^@]*/.*@", address
            ):
                raise ValueError
            self._settings: dict[str, Any] = _DEFAULTS | conninfo_to_dict(url)
        except (psycopg.Error, ValueError):
            raise InvalidInput(
                "the store's address is not understood: write postgresql://USER:PASSWORD@HOST:PORT/DATABASE, "
                "with any @ / ? or % in the password percent-encoded"
            ) from None
        user, host, port, database = (self._settings.get(key) for key in ("user", "host", "port", "dbname"))
        self.shown = (
            f"postgresql://{f'{user}@' if user else ''}{host or ''}{f':{port}' if port else ''}/{database or ''}"
        )

    def connect(self, **settings: Any) -> Raw:
        return psycopg.connect(autocommit=True, client_encoding="utf8", **(self._settings | settings))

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
        doubt = "what was being written may or may not be stored" if committing else "nothing was changed"
        return StoreBusy(f"the store {self.shown} is not available ({cause}), and {doubt}: try again when it is back")
