"""Where an app's store is."""

import os
import re
from contextlib import suppress

from bide.model import extras
from bide.model.clock import Clock
from bide.model.errors import InvalidInput, StoreError
from bide.model.units import Millis
from bide.store.base import Store
from bide.system.clock import SystemClock

_SQLITE = "sqlite:///"
# SQLAlchemy names a driver after a plus sign, Django has postgis, and libpq also takes key=value pairs.
_POSTGRES = re.compile(
    r"(postgres(ql)?|postgis)(\+\w+)?://|(\w+\s*=.*\s)?(host|hostaddr|dbname|service|user|port)\s*=", re.DOTALL
)
_FILE = "bide.db"
# In a file that the app shares, the likeliest holder of the lock is the caller itself, and waiting cannot help.
_PATIENCE_OWN, _PATIENCE_SHARED = 30.0, 3.0


def store_url(app: str, data_dir: str | os.PathLike[str] | None, store: str | None) -> str:
    """An absolute address, so that workers and a changed working folder find the same store."""
    if store is not None:
        return _checked(store)
    if data_dir is None and (home := os.environ.get("BIDE_HOME")):
        data_dir = os.path.join(home, app)
    if data_dir is None:
        import platformdirs

        data_dir = platformdirs.user_data_dir(app, appauthor=False)
    return _SQLITE + os.path.join(_absolute(data_dir), _FILE)


def _checked(url: str) -> str:
    if _POSTGRES.match(url.strip()):
        if ":***@" in url:
            raise InvalidInput(
                "the store's address has *** for its password, as SQLAlchemy prints it: "
                "give url.render_as_string(hide_password=False)"
            )
        return url.strip()
    scheme = re.match(r"sqlite(\+\w+)?:///", url.strip())
    path = url.strip()[scheme.end() :] if scheme else ""
    if path in ("", ":memory:"):
        shown = re.sub(r"(?s)(://|[=@]).*", r"\1...", url)  # What follows may hold a password.
        raise InvalidInput(f"{shown!r} is not a store's address: write sqlite:///app.db or postgresql://host/database")
    if not os.path.exists(_absolute(path)):  # To SQLAlchemy, what follows a ? is options and no part of the name.
        path = re.sub(r"\?\w+=[^/]*$", "", path)
    return _SQLITE + _absolute(path)


def valid_tenant(given: str) -> str:
    if not re.fullmatch(r"[a-z0-9_]{1,40}", name := given.strip().lower()):
        raise InvalidInput(f"the tenant {given[:50]!r} must be up to 40 letters, digits and _")
    return name


def service_folder(app: str, url: str, location: str) -> str:
    """Beside a SQLite file. That of a server is in the app's data folder, under a digest of its address."""
    if url.startswith(_SQLITE):
        return os.path.join(f"{location}-bide", "service")
    import hashlib

    home = os.path.dirname(store_url(app, None, None).removeprefix(_SQLITE))
    return os.path.join(home, f"service-{hashlib.sha256(location.encode()).hexdigest()[:16]}")


def _absolute(path: str | os.PathLike[str]) -> str:
    return os.path.abspath(os.path.expanduser(path))


def open_store(url: str, app: str, clock: Clock, lease: Millis, tenant: str | None) -> Store:
    if _POSTGRES.match(url):
        if not extras.is_installed("postgres"):
            raise StoreError(extras.advice("postgres", "a PostgreSQL store"))
        from bide.store.postgres.store import PostgresStore

        return PostgresStore(url, app, lease, None if isinstance(clock, SystemClock) else clock, tenant)
    from bide.store.sqlite.store import SqliteStore

    path = url.removeprefix(_SQLITE)
    folder, name = os.path.split(path)
    if tenant:
        path = os.path.join(folder := os.path.join(folder, "tenants", tenant), name)
    if name == _FILE:
        with suppress(OSError):  # The store says what is wrong with its folder.
            if not os.listdir(folder):  # An empty folder was made for us. One that holds other things keeps its mode.
                os.chmod(folder, os.stat(folder).st_mode & 0o700)
    return SqliteStore(path, app, clock, _PATIENCE_OWN if name == _FILE else _PATIENCE_SHARED)


def without_passwords(text: str) -> str:
    """The text with any password left out of the addresses in it, whichever form they have."""
    text = re.sub(r"(://[^:/@\s]*):\S*@", r"\1@", text)
    text = re.sub(r"(?<=[?&])(ssl)?password=[^&\s]*&?", "", text)
    return re.sub(r"\b(ssl)?password\s*=\s*('(\\.|[^'\\])*'|(\\.|\S)*)", "", text)
