"""Goose: a row for each call, and for older sessions only running sums."""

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
            rows = defaultdict[str, list[Parts]](list)
            for row in tables.all_rows(visit, db, "usage_ledger", _Row):
                if resumed := sessions.get(row.session_id):
                    resumed.updated_at = None  # That is the time of its rows, and says nothing of its older sums.
                if row.cost_source != "carried_forward":  # Such a row repeats an older session's sums, dated today.
                    rows[row.session_id].append(row.parts())
                    _add_row(visit, row, sessions.get(row.session_id))
        _add_excesses(visit, sessions.values(), rows)


def _folders(root: Path) -> tuple[Path, Path]:
    return root / "sessions", root / "data" / "sessions"


def _add_row(visit: Visit, row: _Row, session: _Session | None) -> None:
    # Each machine numbers its sessions and rows from one, so the counters belong to the identity.
    call = _call(f"{row.session_id} {row.id} {row.created_timestamp} {row.parts()}", row.parts(), session)
    call.at, call.model, call.conversation = from_seconds(row.created_timestamp), row.model, row.session_id
    visit.add(call)


def _add_excesses(visit: Visit, sessions: Iterable[_Session], rows: dict[str, list[Parts]]) -> None:
    """What only a session's own sums hold. An imported session brings sums that its original once had."""
    earlier: set[Parts] = set()
    for session in sorted(sessions, key=lambda one: aware(one.created_at).timestamp() if one.created_at else 0):
        in_rows = reduce(_added, rows[session.id], _NOTHING)
        excess = tuple(max(0, whole - part) for whole, part in zip(session.parts(), in_rows, strict=True))
        if any(excess):
            call = _call(f"rest of {session.id} {session.created_at}", excess, session)
            call.since, call.at = session.created_at, session.updated_at or session.created_at
            call.model, call.conversation = _model(session), session.id
            call.running, call.revision = True, sum(excess)
            visit.add(withdrawn(call) if excess in earlier else call)
        earlier.update(accumulate(rows[session.id], _added, initial=excess))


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
