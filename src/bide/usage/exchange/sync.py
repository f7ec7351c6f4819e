"""Keeping machines in step through a folder. Each writes only its own files, and imports those of the others.

A machine's calls are spread over several files, so that new calls change only the last.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import chain

import bide
from bide.usage.storage import machines, records, schema
from bide.usage.storage.entries import digest
from bide.usage.views import Transfer

SUFFIX = ".bide-usage"
_PAGES_IN_A_FILE = 16
_FOLDED = -1
"""The number of the file that holds everything folded."""


def is_due(app: bide.App, folder: str) -> bool:
    try:
        return any(_arrived(app, folder)) or any(_outdated(app, folder))
    except OSError:  # A run says what is wrong, unless one already has.
        return os.fsencode(folder) not in _noted(app)


def problems(app: bide.App) -> list[str]:
    with app.tables.read() as sql:
        return [problem for (problem,) in sql.execute("SELECT problem FROM usage_synced WHERE problem IS NOT NULL")]


def run(app: bide.App, folder: str, check: Callable[[], None]) -> Transfer:
    """A file that cannot be imported, as when it is still arriving, is tried again once it has changed."""
    try:
        transfers = [_import(app, path, fingerprint, check) for path, fingerprint in list(_arrived(app, folder))]
        for path, number, fingerprint in list(_outdated(app, folder)):
            check()
            _write(app, path, number)
            _note(app, path, f"{fingerprint} {_fingerprint(path)}")
        _forget_missing(app, folder)
    except OSError as error:
        problem = records.shown(f"the sync folder {folder} cannot be used: {error.strerror}")
        is_news = os.fsencode(folder) not in _noted(app)
        _note(app, folder, "", problem)
        if is_news:
            raise bide.Fail(problem) from None
        transfers = []
    with app.tables.read() as sql:
        names = sorted(machines.names(sql).values())
    calls, new_calls = sum(one.calls for one in transfers), sum(one.new_calls for one in transfers)
    return Transfer(calls, new_calls, names, problems(app))


def _import(app: bide.App, path: str, fingerprint: str, check: Callable[[], None]) -> Transfer:
    from bide.usage.exchange.transfer import import_file

    check()
    try:
        transfer = import_file(app, path)
    except bide.InvalidInput as error:
        _note(app, path, fingerprint, str(error))
        return Transfer(0, 0, [])
    _note(app, path, fingerprint)
    return transfer


def _write(app: bide.App, path: str, number: int) -> None:
    from bide.usage.exchange import export_file, transfer

    now, first = records.millis(app.time()), number * _PAGES_IN_A_FILE
    with app.tables.read() as sql:
        chunks = transfer.call_chunks(sql, first, first + _PAGES_IN_A_FILE)
        export_file.write(
            path, transfer.header(sql, now), chain(chunks, transfer.folded_chunks(sql) if number == _FOLDED else ())
        )


def _own_prefix(app: bide.App) -> str:
    """A copy of the store has its machine's id, but is another file, and must not write to the same names."""
    with app.tables.read() as sql:
        machine = records.own_machine(sql)
    return f"{machine:08x}{digest(str(os.stat(str(schema.store_path(app))).st_ino)) % 2**16:04x}-"


def _arrived(app: bide.App, folder: str) -> Iterator[tuple[str, str]]:
    """The other machines' files that have changed, with their fingerprints."""
    own, noted = _own_prefix(app), _noted(app)
    for name in sorted(os.listdir(folder)):
        if name.endswith(SUFFIX) and not name.startswith((own, ".")):
            path = os.path.join(folder, name)
            if (fingerprint := _fingerprint(path)) and noted.get(os.fsencode(path)) != fingerprint:
                yield path, fingerprint


def _outdated(app: bide.App, folder: str) -> Iterator[tuple[str, int, str]]:
    """This machine's files that must be written, with their numbers and the fingerprints of what they will hold."""
    own, noted = _own_prefix(app), _noted(app)
    with app.tables.read() as sql:
        query = f"SELECT id / {_PAGES_IN_A_FILE}, sum(version) FROM usage_pages GROUP BY 1"
        states = {number: str(changes) for number, changes in sql.execute(query)} or {0: ""}
        # Every file has the names, limits and links, but a change to those rewrites only the last.
        (links,) = sql.execute("SELECT count(*) FROM usage_families WHERE member != family").fetchone()
        (limits,) = sql.execute("SELECT total(read_at) FROM usage_limits").fetchone()
        states[max(states)] += f" {links} {limits} {machines.own_name(sql)}"
        if (folded := sql.execute("SELECT sum(folded) FROM usage_pages").fetchone()[0]) is not None and folded:
            states[_FOLDED] = f"{folded} {sql.execute('SELECT count(*), sum(calls) FROM usage_folded').fetchone()}"
    for number, state in states.items():
        path = os.path.join(folder, f"{own}{'folded' if number == _FOLDED else f'{number:04}'}{SUFFIX}")
        if noted.get(os.fsencode(path)) != f"{state} {_fingerprint(path)}":
            yield path, number, state


def _fingerprint(path: str) -> str | None:
    with suppress(FileNotFoundError):
        found = os.stat(path)
        return f"{found.st_size} {found.st_mtime_ns} {found.st_ctime_ns}"
    return None


def _noted(app: bide.App) -> dict[bytes, str]:
    with app.tables.read() as sql:
        return dict(sql.execute("SELECT path, fingerprint FROM usage_synced"))


def _note(app: bide.App, path: str, fingerprint: str, problem: str | None = None) -> None:
    with app.tables.write() as sql:
        sql.execute("INSERT OR REPLACE INTO usage_synced VALUES (?, ?, ?)", (os.fsencode(path), fingerprint, problem))


def _forget_missing(app: bide.App, folder: str) -> None:
    """A problem with the folder itself is forgotten too, since it has just been used."""
    present = {os.fsencode(os.path.join(folder, name)) for name in os.listdir(folder)}
    if missing := _noted(app).keys() - present:
        with app.tables.write() as sql:
            sql.executemany("DELETE FROM usage_synced WHERE path = ?", [(path,) for path in missing])
