"""GitHub Copilot CLI: a row for each call, or a line for each, or in early versions only a sum at each shutdown."""

import sqlite3
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from contextlib import closing
from datetime import datetime
from functools import cached_property
from pathlib import Path

import msgspec

from bide import Watch
from bide.usage.adapter import Call, Count, File, NotUnderstood, Visit, aware, withdrawn
from bide.usage.adapters import tables
from bide.usage.adapters.locations import ROOTS
from bide.usage.reader.log_files import open_database

_DATABASE, _TABLE = "session-store.db", "assistant_usage_events"
_MARKERS = (b'"session.usage_record"', b'"session.shutdown"', b'"session.start"')

Parts = tuple[int, ...]
"""input (with its cached and written parts), output, cached, written, reasoning"""


class _Usage(msgspec.Struct, gc=False, rename="camel"):
    model: str | None = None
    input_tokens: Count = None
    output_tokens: Count = None
    cache_read_tokens: Count = None
    cache_write_tokens: Count = None
    reasoning_tokens: Count = None


class _Row(msgspec.Struct, gc=False):
    session_id: str
    created_at: datetime
    model: str | None
    input_tokens: Count
    output_tokens: Count
    cache_read_tokens: Count
    cache_write_tokens: Count
    reasoning_tokens: Count


class _Requests(msgspec.Struct, gc=False):
    count: Count = None


class _Metrics(msgspec.Struct, gc=False):
    requests: _Requests | None = None
    usage: _Usage | None = None


class _Context(msgspec.Struct, gc=False):
    cwd: str | None = None


class _Data(msgspec.Struct, gc=False, rename="camel"):
    session_id: str | None = None
    context: _Context | None = None
    usage: _Usage | None = None
    model_metrics: dict[str, _Metrics] | None = None


class _Line(msgspec.Struct, gc=False):
    type: str | None = None
    timestamp: datetime | None = None
    data: _Data | None = None


class Copilot:
    name = "copilot"
    roots = staticmethod(ROOTS[name])

    def files(self, root: Path) -> Iterator[File]:
        yield tables.database(root / _DATABASE)
        # A database that comes later, as in a copy of the folder, has the events read again beside its rows.
        suffix = " with rows" if (root / _DATABASE).is_file() else ""
        if (root / "session-state").is_dir():
            for session in (root / "session-state").iterdir():
                path = str(session if session.suffix == ".jsonl" else session / "events.jsonl")
                yield File(path, path + suffix)

    def watches(self, root: Path) -> Iterable[Watch]:
        return [Watch(root / "session-state"), Watch(root, recursive=False)]

    def read(self, file: File, visit: Visit) -> None:
        if file.companion:
            with visit.database() as db:
                _read_rows(db, visit)
            return
        session, line = _Session(Path(file.path), visit), None
        for line in visit.lines(_Line, _MARKERS):
            session.take(line)
        if line is not None and line.type is None and not visit.state:
            raise NotUnderstood("its lines are not the events of any version of Copilot that the collector knows")


def _read_rows(db: sqlite3.Connection, visit: Visit) -> None:
    present = tables.columns(db, _TABLE)
    if present and not present >= {"session_id", "created_at", "input_tokens", "output_tokens"}:
        raise NotUnderstood("its usage is not in any table layout that the collector knows")
    has_folders = tables.columns(db, "sessions") >= {"id", "cwd"}
    for row in tables.new_rows(visit, db, _TABLE, _Row, "session_id || created_at"):
        query = "SELECT CAST(cwd AS TEXT) FROM sessions WHERE id = ?"
        (project,) = (has_folders and db.execute(query, (row.session_id,)).fetchone()) or (None,)
        visit.add(_call(row.session_id, row.created_at, row.model, _parts(row), project))


class _Session:
    """A run lasts from a start or a resumption until the next shutdown."""

    def __init__(self, path: Path, visit: Visit) -> None:
        folder = path.parent if path.name == "events.jsonl" else path.with_suffix("")
        self._database, self._name = folder.parent.parent / _DATABASE, folder.name
        self._visit, self._state = visit, visit.state

    @property
    def _id(self) -> str:
        return str(self._state.get("session") or self._name)

    @cached_property
    def _rows(self) -> list[tuple[float, Parts]]:
        """The time and the counters of the session's rows, in order. They are counted when the database is read."""
        if not self._database.is_file():
            return []
        with closing(open_database(str(self._database))) as db:
            if "session_id" not in tables.columns(db, _TABLE):
                return []
            rows = tables.rows_where(db, _TABLE, _Row, "session_id = ?", self._id)
            return sorted((aware(row.created_at).timestamp(), _parts(row)) for row in rows)

    @cached_property
    def _parts_in_rows(self) -> set[Parts]:
        return {parts for _, parts in self._rows}

    def take(self, line: _Line) -> None:
        state, at, data = self._state, line.timestamp, line.data or _Data()
        if line.type == "session.start" and "session" not in state:
            state.update(session=data.session_id, project=data.context.cwd if data.context else None)
        if line.type == "assistant.message":
            state["messages"] = state.get("messages", 0) + 1
            if at:
                state.setdefault("first_answer_at", aware(at))
        elif line.type == "session.usage_record":
            if at is None or data.usage is None:
                self._visit.malformed()
                return
            state["has_records"] = True
            if _parts(data.usage) not in self._parts_in_rows:
                self._visit.add(_call(self._id, at, data.usage.model, _parts(data.usage), state.get("project")))
        elif line.type == "session.shutdown":
            if at is None:
                self._visit.malformed()
                return
            self._end_run(aware(at), data.model_metrics or {})

    def _end_run(self, at: datetime, metrics: dict[str, _Metrics]) -> None:
        state = self._state
        sums = {
            model: [(one.requests.count or 0) if one.requests else 0, *_parts(one.usage)]
            for model, one in metrics.items()
            if one.usage
        }
        used = _used_in_run(sums, state.get("sums", {}), state.pop("messages", 0))
        began, since = state.get("ended_at", 0), state.pop("first_answer_at", at)
        state.update(sums=sums, ended_at=at.timestamp())
        if state.pop("has_records", False):
            return
        before, by_now = (bisect_right(self._rows, time, key=lambda row: row[0]) for time in (began, at.timestamp()))
        has_rows = by_now > before
        for model, (calls, *parts) in used.items():
            call = _call(self._id, at, model, tuple(parts), state.get("project"))
            call.calls, call.since, call.running = max(1, calls), since, True
            if any(parts):
                self._visit.add(withdrawn(call) if has_rows else call)


def _used_in_run(sums: dict[str, list[int]], before: dict[str, list[int]], answers: int) -> dict[str, list[int]]:
    """Some versions sum one run and others all so far. The number of answers in the run shows which this did."""
    growth = {
        model: [now - then for now, then in zip(counts, before.get(model) or [0] * len(counts), strict=True)]
        for model, counts in sums.items()
    }
    if before.keys() - sums.keys() or any(min(counts) < 0 for counts in growth.values()):
        return sums
    all_calls, new_calls = (sum(counts[0] for counts in one.values()) for one in (sums, growth))
    return sums if abs(all_calls - answers) < abs(new_calls - answers) else growth


def _parts(usage: _Usage | _Row) -> Parts:
    counts = usage.input_tokens, usage.output_tokens, usage.cache_read_tokens, usage.cache_write_tokens
    return tuple(count or 0 for count in (*counts, usage.reasoning_tokens))


def _call(session: str, at: datetime, model: str | None, parts: Parts, project: str | None) -> Call:
    prompt, output, cached, written, reasoning = parts
    return Call(
        f"{session} {aware(at).timestamp():.3f} {model} {parts}",  # A row and its line have nothing else in common.
        at,
        model,
        input=max(0, prompt - cached - written),
        output=output,
        cache_read=cached,
        cache_write=written,
        reasoning=reasoning,
        project=project,
        conversation=session,
    )


adapter = Copilot()
