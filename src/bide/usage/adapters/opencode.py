"""OpenCode and its fork Kilo: a live database whose rows change in place and are copied, and older files."""

import sqlite3
import time
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any

import msgspec

from bide import Watch
from bide.usage.adapter import Call, Count, File, NotUnderstood, Visit, version_of, walk
from bide.usage.adapters import tables
from bide.usage.adapters.locations import ROOTS

_MESSAGE_TABLES = ("message", "session_message")
_MESSAGE_COLUMNS = {"id", "session_id", "time_updated", "data"}
_PAGE = 500
_BAD_ROWS_REMEMBERED = 100
_OVERLAP = 10 * 60_000

_Millis = Annotated[int, msgspec.Meta(ge=0, le=10**14)] | None


class _Cache(msgspec.Struct, gc=False):
    read: Count = None
    write: Count = None


class _Tokens(msgspec.Struct, gc=False):
    input: Count = None
    output: Count = None
    reasoning: Count = None
    total: Count = None
    cache: _Cache | None = None

    def parts(self) -> tuple[int, int, int, int, int]:
        cache = self.cache or _Cache()
        return self.input or 0, self.output or 0, cache.read or 0, cache.write or 0, self.reasoning or 0

    def output_has_reasoning(self, old_version: bool) -> bool:
        *others, reasoning = self.parts()
        return 0 < reasoning <= (self.output or 0) and (self.total == sum(others) if self.total else old_version)


class _Times(msgspec.Struct, gc=False):
    created: _Millis = None
    completed: _Millis = None


class _Model(msgspec.Struct, gc=False):
    id: str | None = None
    provider: str | None = msgspec.field(default=None, name="providerID")


class _Place(msgspec.Struct, gc=False):
    cwd: str | None = None


class _Message(msgspec.Struct, gc=False):
    id: str | None = None
    session: str | None = msgspec.field(default=None, name="sessionID")
    model_id: str | None = msgspec.field(default=None, name="modelID")
    provider: str | None = msgspec.field(default=None, name="providerID")
    model: _Model | str | None = None
    time: _Times | None = None
    path: _Place | None = None
    tokens: _Tokens | None = None


class _Part(msgspec.Struct, gc=False):
    type: str | None = None
    tokens: _Tokens | None = None


class OpenCode:
    name = "opencode"
    roots = staticmethod(ROOTS[name])
    reasoning_apart_from: tuple[int, ...] = (1, 3, 16)
    """Earlier versions counted reasoning as output too."""

    def files(self, root: Path) -> Iterator[File]:
        if root.is_dir():
            databases = [path for path in root.iterdir() if path.match(f"{self.name}*.db")]
        else:
            databases = [root] if root.exists() else []
        yield from map(tables.database, databases)
        yield from walk(root / "storage" / "message", lambda name: name.endswith(".json"))

    def watches(self, root: Path) -> Iterable[Watch]:
        return [Watch(root), Watch(f"{root}-wal")] if root.is_file() else [Watch(root, recursive=False)]

    def read(self, file: File, visit: Visit) -> None:
        if file.companion:
            with visit.database() as db:
                _Database(db, visit, self.reasoning_apart_from).read()
        elif (message := visit.document(_Message)) and message.tokens:
            times = message.time or _Times()
            row = (message.id or Path(file.path).stem, times.completed or times.created or 0)
            _count(visit, message, message.tokens, [], row, None, old_version=bool(self.reasoning_apart_from))


class _Database:
    """It also holds credentials. Only the message, part and session tables are ever selected from."""

    def __init__(self, db: sqlite3.Connection, visit: Visit, reasoning_apart_from: tuple[int, ...]) -> None:
        self._db, self._visit, self._reasoning_apart_from = db, visit, reasoning_apart_from
        self._has_parts = {"message_id", "data"} <= self._columns("part")
        self._session_tables = [name for name in ("session", "session_v2") if "id" in self._columns(name)]
        self._session = lru_cache(256)(self._look_up_session)

    def _columns(self, table: str) -> set[str]:
        return tables.columns(self._db, table)

    def read(self) -> None:
        present = {table: columns for table in _MESSAGE_TABLES if (columns := self._columns(table))}
        known = [table for table, columns in present.items() if columns >= _MESSAGE_COLUMNS]
        done = self._visit.state.setdefault("tables_done", [])
        for table in known:
            if table not in done:
                if not self._pass_over(table):
                    return
                done.append(table)
        done.clear()
        if not present or len(known) < len(present):
            self._visit.checkpoint()
            raise NotUnderstood("its messages are not in any table layout that the collector knows")

    def _pass_over(self, table: str) -> bool:
        """Nothing indexes `time_updated`, so the table is walked by rowid, in one short transaction a page."""
        db, state = self._db, self._visit.state.setdefault(table, {})
        if "after" not in state:
            self._begin_pass(table, state)
        page = f"SELECT max(rowid) FROM (SELECT rowid FROM {table} WHERE rowid > ? ORDER BY rowid LIMIT {_PAGE})"
        changed = f"""SELECT id, session_id, time_updated, CAST(data AS BLOB) FROM {table}
            WHERE rowid > ? AND rowid <= ? AND (time_updated >= ? OR rowid > ?)"""
        while (end := db.execute(page, (state["after"],)).fetchone()[0]) is not None:
            for row in db.execute(changed, (state["after"], end, state["since"], state["last"][0])):
                self._take(*row)
            state["after"] = end
            if not self._visit.checkpoint():
                return False
        state["since"], state["last"] = state.pop("next")
        del state["after"]
        return True

    def _begin_pass(self, table: str, state: dict[str, Any]) -> None:
        db, (rowid, id) = self._db, state.get("last", (0, None))
        if db.execute(f"SELECT id FROM {table} WHERE rowid = ?", (rowid,)).fetchone() != (id,):
            state.update(since=0, last=[0, None])  # Rowids have been freed or renumbered, so they prove nothing.
        last = db.execute(f"SELECT rowid, id, time_updated FROM {table} ORDER BY rowid DESC LIMIT 1").fetchone()
        newest = last[2] if last and isinstance(last[2], int) else 0
        since = min(newest, int(time.time() * 1000)) - _OVERLAP
        state.update(after=0, next=[since, last[:2] if last else [0, None]])

    def _take(self, id: str, session: str, updated: object, data: bytes | None) -> None:
        bad, version = self._visit.state.setdefault("bad", []), f"{id} {updated}"
        if version in bad:  # Passes overlap, and this row has been reported.
            return
        message = self._visit.decode(data or b"", _Message)
        if message is None:
            bad[:] = [*bad, version][-_BAD_ROWS_REMEMBERED:]
        if message is None or message.tokens is None:
            return
        message.session, (directory, old_version) = session, self._session(session)
        steps = []
        if self._has_parts:
            query = "SELECT CAST(data AS BLOB) FROM part WHERE message_id = ? AND instr(data, '\"step-finish\"')"
            parts = (self._visit.decode(part, _Part) for (part,) in self._db.execute(query, (id,)))
            steps = [part.tokens for part in parts if part and part.type == "step-finish" and part.tokens]
        row = (id, updated if isinstance(updated, int) else 0)
        _count(self._visit, message, message.tokens, steps, row, directory, old_version)

    def _look_up_session(self, id: str) -> tuple[str | None, bool]:
        """Its folder, and whether its version counted reasoning as output."""
        for table in self._session_tables:
            present = self._columns(table)
            columns = ", ".join(
                f"CAST({name} AS TEXT)" if name in present else "NULL" for name in ("directory", "version")
            )
            if found := self._db.execute(f"SELECT {columns} FROM {table} WHERE id = ?", (id,)).fetchone():
                version = version_of(found[1])
                return found[0], (0, 0, 0) < version < self._reasoning_apart_from  # All previews are called 0.0.0.
        return None, False


def _count(
    visit: Visit,
    message: _Message,
    tokens: _Tokens,
    steps: list[_Tokens],
    row: tuple[str, int],
    directory: str | None,
    old_version: bool,
) -> None:
    if tokens.input is None and tokens.output is None:
        visit.malformed()
        return
    times, named = message.time or _Times(), message.model if isinstance(message.model, _Model) else _Model()
    model, provider = message.model_id or named.id, message.provider or named.provider
    steps = [step for step in steps if any(step.parts())]
    steps = steps if len(steps) > 1 else [tokens]  # A message keeps only the counters of its last step.
    fresh, output, read, written, reasoning = map(sum, zip(*(step.parts() for step in steps), strict=True))
    inside = sum(step.reasoning or 0 for step in steps if step.output_has_reasoning(old_version))
    visit.add(
        Call(
            f"{times.created} {times.completed} {provider} {model} {tokens.parts()}",  # A fork changes none of it.
            datetime.fromtimestamp(times.created / 1000, UTC) if times.created else None,
            model,
            input=fresh,
            output=output + reasoning - inside,
            cache_read=read,
            cache_write=written,
            reasoning=reasoning,
            calls=len(steps),
            project=(message.path.cwd if message.path else None) or directory,
            conversation=message.session,
            provider=provider,
            revision=2 * len(steps) + bool(inside),  # A fork's session has a newer version than its copies.
            row=row,
        )
    )


adapter = OpenCode()
