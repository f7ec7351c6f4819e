"""Hermes: only running sums, for each model of a session and once more for the whole session."""

import sqlite3
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec

from bide import Watch
from bide.usage.adapter import Call, Count, File, NotUnderstood, Seconds, Visit, from_seconds
from bide.usage.adapters import tables
from bide.usage.adapters.locations import ROOTS


class _Sums(msgspec.Struct, gc=False):
    model: str | None
    billing_provider: str | None
    api_call_count: Count
    input_tokens: Count
    output_tokens: Count
    cache_read_tokens: Count
    cache_write_tokens: Count
    reasoning_tokens: Count

    def parts(self) -> list[int]:
        counts = (self.api_call_count, self.input_tokens, self.output_tokens, self.cache_read_tokens)
        return [count or 0 for count in (*counts, self.cache_write_tokens, self.reasoning_tokens)]


class _Session(_Sums, gc=False):
    id: str
    cwd: str | None
    started_at: Seconds
    ended_at: Seconds


class _ModelUsage(_Sums, gc=False):
    session_id: str
    billing_base_url: str | None
    billing_mode: str | None
    task: str | None
    first_seen: Seconds
    last_seen: Seconds


class Hermes:
    name = "hermes"
    roots = staticmethod(ROOTS[name])

    def files(self, root: Path) -> Iterator[File]:
        return (tables.database(folder / "state.db") for folder in _profiles(root))

    def watches(self, root: Path) -> Iterable[Watch]:
        return [Watch(folder, recursive=False) for folder in _profiles(root)]

    def read(self, file: File, visit: Visit) -> None:
        with visit.database() as db:
            db.execute("BEGIN")  # The two tables must be compared as they were at one moment.
            if not tables.columns(db, "sessions") >= {"id", "input_tokens", "output_tokens"}:
                raise NotUnderstood("its sessions are not in any table layout that the collector knows")
            rows = defaultdict[str, list[_ModelUsage]](list)
            for row in tables.all_rows(visit, db, "session_model_usage", _ModelUsage):
                rows[row.session_id].append(row)
            has_messages = tables.columns(db, "messages") >= {"session_id", "timestamp"}
            for session in tables.all_rows(visit, db, "sessions", _Session):
                own = rows.pop(session.id, [])
                _add_rows(visit, own, session)
                _add_excess(visit, session, own, db if has_messages else None)
            for orphans in rows.values():
                _add_rows(visit, orphans, None)


def _profiles(root: Path) -> list[Path]:
    return [root, *((root / "profiles").iterdir() if (root / "profiles").is_dir() else ())]


def _add_rows(visit: Visit, rows: list[_ModelUsage], session: _Session | None) -> None:
    for row in rows:
        key = (row.session_id, row.model, row.billing_provider, row.billing_base_url, row.billing_mode, row.task)
        began = row.first_seen or (session.started_at if session else None)
        call = _reading(repr(key), row, row.parts(), began, row.last_seen or began)
        call.revision, call.conversation = sum(row.parts()), row.session_id
        call.project = session.cwd if session else None
        visit.add(call)


def _add_excess(visit: Visit, session: _Session, rows: list[_ModelUsage], messages: sqlite3.Connection | None) -> None:
    """What only the session's own sums hold. It falls again when a migration fills the other table from them."""
    main = [row.parts() for row in rows if not row.task]
    in_rows = [sum(column) for column in zip(*main, strict=True)] or [0] * len(session.parts())
    excess = [max(0, whole - part) for whole, part in zip(session.parts(), in_rows, strict=True)]
    times = [session.started_at, session.ended_at, *(row.last_seen for row in rows)]
    if messages and any(excess) and not session.ended_at:
        query = "SELECT max(timestamp) FROM messages WHERE session_id = ? AND timestamp BETWEEN 0 AND 1e11"
        times += messages.execute(query, (session.id,)).fetchone()
    last = max((time for time in times if isinstance(time, int | float)), default=None)
    call = _reading(f"rest of {session.id}", session, excess, session.started_at, last)
    call.revision, call.conversation, call.project = sum(session.parts()) + sum(in_rows), session.id, session.cwd
    visit.add(call)


def _reading(identity: str, sums: _Sums, parts: list[int], first: float | None, last: float | None) -> Call:
    calls, fresh, output, read, written, reasoning = parts
    return Call(
        identity,
        from_seconds(last),
        sums.model,
        input=fresh,
        output=output,
        cache_read=read,
        cache_write=written,
        reasoning=reasoning,
        calls=max(1, calls) if fresh or output or read or written else 0,
        provider=sums.billing_provider,
        since=from_seconds(first),
        running=True,
    )


adapter = Hermes()
