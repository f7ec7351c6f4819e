"""Goose: a row for each call, and for older sessions only running sums."""

import math
import re
import sqlite3
from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import datetime
from functools import reduce
from itertools import accumulate
from pathlib import Path

import msgspec

from bide import Watch
from bide.usage.adapter import Call, Count, File, NotUnderstood, Seconds, Visit, aware, from_seconds, withdrawn
from bide.usage.adapters import tables
from bide.usage.adapters.locations import ROOTS

Parts = tuple[int, ...]
"""input (with its cached and written parts), output, cached, written"""
_NOTHING: Parts = (0, 0, 0, 0)
_LONGEST_CALL = 3600
"""In seconds. A call's row is written at its end, and its message may be dated at its start."""


class _Session(msgspec.Struct, gc=False):
    id: str
    working_dir: str | None
    provider_name: str | None
    model_config_json: str | None
    created_at: datetime | None
    updated_at: datetime | None
    accumulated_input_tokens: Count
    accumulated_output_tokens: Count
    accumulated_cache_read_tokens: Count
    accumulated_cache_write_tokens: Count

    def parts(self) -> Parts:
        plain = self.accumulated_input_tokens, self.accumulated_output_tokens
        cache = self.accumulated_cache_read_tokens, self.accumulated_cache_write_tokens
        return tuple(count or 0 for count in (*plain, *cache))


class _Row(msgspec.Struct, gc=False):
    id: int | str | None
    session_id: str
    created_timestamp: Seconds
    model: str | None
    cost_source: str | None
    input_tokens: Count
    output_tokens: Count
    cache_read_tokens: Count
    cache_write_tokens: Count

    def parts(self) -> Parts:
        counts = self.input_tokens, self.output_tokens, self.cache_read_tokens, self.cache_write_tokens
        return tuple(count or 0 for count in counts)


class _ModelConfig(msgspec.Struct):
    model_name: str | None = None


class Goose:
    name = "goose"
    roots = staticmethod(ROOTS[name])

    def files(self, root: Path) -> Iterator[File]:
        return (tables.database(folder / "sessions.db") for folder in _folders(root))

    def watches(self, root: Path) -> Iterable[Watch]:
        return [Watch(folder, recursive=False) for folder in _folders(root)]

    def read(self, file: File, visit: Visit) -> None:
        with visit.database() as db:
            db.execute("BEGIN")  # The two tables must be compared as they were at one moment.
            if not tables.columns(db, "sessions") >= {"id", "accumulated_input_tokens"}:
                raise NotUnderstood("its sessions are not in any table layout that the collector knows")
            sessions = {session.id: session for session in tables.all_rows(visit, db, "sessions", _Session)}
            rows = defaultdict[str, list[_Row]](list)
            for row in tables.all_rows(visit, db, "usage_ledger", _Row):
                if resumed := sessions.get(row.session_id):
                    resumed.updated_at = None  # That is the time of its rows, and says nothing of its older sums.
                if row.cost_source != "carried_forward":  # Such a row repeats an older session's sums, dated today.
                    rows[row.session_id].append(row)
                    _add_row(visit, row, sessions.get(row.session_id))
            _add_excesses(visit, db, sessions.values(), rows)


def _folders(root: Path) -> tuple[Path, Path]:
    return root / "sessions", root / "data" / "sessions"


def _add_row(visit: Visit, row: _Row, session: _Session | None) -> None:
    # Each machine numbers its sessions and rows from one, so the counters belong to the identity.
    call = _call(f"{row.session_id} {row.id} {row.created_timestamp} {row.parts()}", row.parts(), session)
    call.at, call.model, call.conversation = from_seconds(row.created_timestamp), row.model, row.session_id
    visit.add(call)


def _add_excesses(
    visit: Visit, db: sqlite3.Connection, sessions: Iterable[_Session], rows: dict[str, list[_Row]]
) -> None:
    """What only a session's own sums hold. An imported session brings sums that its original once had."""
    earlier: set[Parts] = set()
    for session in sorted(sessions, key=lambda one: aware(one.created_at).timestamp() if one.created_at else 0):
        calls = [row.parts() for row in rows[session.id]]
        in_rows = reduce(_added, calls, _NOTHING)
        excess = tuple(max(0, whole - part) for whole, part in zip(session.parts(), in_rows, strict=True))
        if any(excess):
            call = _call(f"rest of {session.id} {session.created_at}", excess, session)
            call.since, call.at = session.created_at, session.updated_at or session.created_at
            call.model, call.conversation = _model(session), session.id
            call.running, call.revision = True, sum(excess)
            is_brought = excess in earlier or _is_imported(db, session, rows[session.id])
            visit.add(withdrawn(call) if is_brought else call)
        earlier.update(accumulate(calls, _added, initial=excess))


def _is_imported(db: sqlite3.Connection, session: _Session, rows: list[_Row]) -> bool:
    """Whether it has answers from before it was made, and no answer of its own that its rows leave out."""
    # Other ids are from the time of files. Such a session is dated by its file, which may be younger than its answers.
    if session.created_at is None or not re.fullmatch(r"[0-9]{8}_[0-9]{1,5}", session.id):
        return False
    if not tables.columns(db, "messages") >= {"session_id", "role", "created_timestamp"}:
        return False
    made = aware(session.created_at).timestamp()
    rows_begin = min((row.created_timestamp or 0 for row in rows), default=math.inf) - _LONGEST_CALL
    query = """SELECT max(created_timestamp < ?1), max(created_timestamp >= ?1 AND created_timestamp < ?2)
        FROM messages WHERE session_id = ?3 AND role = 'assistant'"""
    has_older, has_own = db.execute(query, (made, rows_begin, session.id)).fetchone()
    return bool(has_older and not has_own)


def _added(one: Parts, other: Parts) -> Parts:
    return tuple(map(sum, zip(one, other, strict=True)))


def _model(session: _Session) -> str | None:
    try:
        return msgspec.json.decode(session.model_config_json or "{}", type=_ModelConfig).model_name
    except (msgspec.DecodeError, RecursionError):
        return None


def _call(identity: str, parts: Parts, session: _Session | None) -> Call:
    prompt, output, cached, written = parts
    return Call(
        identity,
        None,
        None,
        input=max(0, prompt - cached - written),
        output=output,
        cache_read=cached,
        cache_write=written,
        project=session.working_dir if session else None,
        provider=session.provider_name if session else None,
    )


adapter = Goose()
