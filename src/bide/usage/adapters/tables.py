"""Reading rows of an agent's SQLite database as typed records. Only the columns that a record names are selected."""

import sqlite3
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from bide.usage.adapter import File, Visit

Record = TypeVar("Record", bound=msgspec.Struct)
_PAGE = 500
_BAD_ROWS_REMEMBERED = 1000
_BEFORE_ALL = -(2**63)


def database(path: Path) -> File:
    return File(str(path), str(path), companion=f"{path}-wal")


def columns(db: sqlite3.Connection, table: str) -> set[str]:
    """A table that does not exist has none."""
    return {name for (name,) in db.execute("SELECT name FROM pragma_table_info(?)", (table,))}


def all_rows(visit: Visit, db: sqlite3.Connection, table: str, kind: type[Record]) -> Iterator[Record]:
    """For a table whose rows change in place. It is read at each visit, but a bad row is reported only once."""
    if not columns(db, table):
        return
    reported = visit.state.setdefault(f"bad rows of {table}", [])
    for position, row in enumerate(db.execute(f"SELECT {_selected(db, table, kind)} FROM {table}")):
        if (record := _converted(row, kind)) is not None:
            yield record
        elif position not in reported and len(reported) < _BAD_ROWS_REMEMBERED:
            reported.append(position)
            visit.malformed()


def rows_where(db: sqlite3.Connection, table: str, kind: type[Record], condition: str, value: str) -> list[Record]:
    """For looking something up. A bad row is left for the pass over its table to report."""
    rows = db.execute(f"SELECT {_selected(db, table, kind)} FROM {table} WHERE {condition}", (value,))
    return [record for row in rows if (record := _converted(row, kind)) is not None]


def new_rows(visit: Visit, db: sqlite3.Connection, table: str, kind: type[Record], stamp: str) -> Iterator[Record]:
    """The rows added to a table since the last visit, a page at a time. It ends early if the visit's turn is over.

    `stamp` is SQL that tells the last row read from another one that has been given its rowid.
    """
    if not columns(db, table):
        return
    after, last_stamp = visit.state.get(table, (_BEFORE_ALL, None))
    if db.execute(f"SELECT {stamp} FROM {table} WHERE rowid = ?", (after,)).fetchone() != (last_stamp,):
        after = _BEFORE_ALL
    query = f"SELECT rowid, {stamp}, {_selected(db, table, kind)} FROM {table} WHERE rowid > ? ORDER BY rowid"
    while True:
        count = 0
        for rowid, its_stamp, *row in db.execute(f"{query} LIMIT {_PAGE}", (after,)):
            if (record := _converted(row, kind)) is None:
                visit.malformed()
            else:
                yield record
            after, count = rowid, count + 1
            visit.state[table] = [rowid, its_stamp]
        if count < _PAGE or not visit.checkpoint():
            return


def _selected(db: sqlite3.Connection, table: str, kind: type[msgspec.Struct]) -> str:
    """Older versions of a table lack some columns."""
    present = columns(db, table)
    return ", ".join(name if name in present else "NULL" for name in kind.__struct_fields__)


def _converted(row: Any, kind: type[Record]) -> Record | None:
    try:
        return msgspec.convert(dict(zip(kind.__struct_fields__, row, strict=True)), kind, strict=False)
    except msgspec.ValidationError:
        return None
