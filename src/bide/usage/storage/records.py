"""Reading and writing the collector's settings, sources and cursors."""

import os
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from typing import Any

import msgspec

import bide
from bide import HostSql
from bide.usage.storage.batch import Batch, Cursor
from bide.usage.views import Limit, Rule, Settings, SkippedInput, job_of

_RULES: dict[str, type[Rule]] = {"Every": bide.Every, "Daily": bide.Daily, "Weekly": bide.Weekly}
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_decode_cursor = msgspec.msgpack.Decoder(Cursor).decode


class SourceRecord(msgspec.Struct, frozen=True):
    id: int
    name: str
    agent: str
    root: str
    manual: int
    enabled: int
    stored_rule: str | None
    state: str
    error: str | None
    unread_bytes: int
    collected_at: int | None
    round_began: int | None

    @property
    def job(self) -> str:
        return job_of(self.name)

    @property
    def rule(self) -> Rule | None:
        if self.stored_rule is None:
            return None
        arguments = msgspec.json.decode(self.stored_rule)
        return _RULES[arguments.pop("$")](**arguments)

    def is_read(self, settings: Settings) -> bool:
        return bool(self.enabled and (self.manual or not settings.manual_roots_only))


def millis(instant: datetime) -> int:
    return (instant - _EPOCH) // timedelta(milliseconds=1)


def instant(millis: int) -> datetime:
    return _EPOCH + timedelta(milliseconds=millis)


def settings(sql: HostSql) -> Settings:
    return msgspec.json.decode(sql.execute("SELECT settings FROM usage_settings").fetchone()[0], type=Settings)


def save_settings(sql: HostSql, settings: Settings) -> None:
    stored = msgspec.json.encode(settings).decode()
    sql.execute("UPDATE usage_settings SET settings = ?, maintained_at = NULL", (stored,))


def sources(sql: HostSql) -> list[SourceRecord]:
    return [SourceRecord(*row) for row in sql.execute("SELECT * FROM usage_sources ORDER BY name")]


def source_named(among: Iterable[SourceRecord], name: str) -> SourceRecord:
    known = {source.name: source for source in among}
    if name.strip().lower() not in known:
        raise bide.NotFound(f"there is no source {name!r}: " + (f"use {', '.join(known)}" if known else "add one"))
    return known[name.strip().lower()]


def add_source(sql: HostSql, agent: str, root: str, manual: bool) -> str:
    """Returns its name."""
    known = sources(sql)
    sql.execute("DELETE FROM usage_expected WHERE agent = ? AND root = ?", (agent, root))
    if same := next((source for source in known if (source.agent, source.root) == (agent, root)), None):
        if manual:
            sql.execute("UPDATE usage_sources SET manual = 1, enabled = 1 WHERE id = ?", (same.id,))
        return same.name
    name = _free_name(known, agent)
    sql.execute(
        "INSERT INTO usage_sources (name, agent, root, manual) VALUES (?, ?, ?, ?)", (name, agent, root, manual)
    )
    return name


def with_unstored(stored: list[SourceRecord], found: Iterable[tuple[str, str]]) -> list[SourceRecord]:
    """The sources as they would be if these agents and roots were added. A negative id matches no stored row."""
    known = list(stored)
    for agent, root in found:
        unstored = SourceRecord(
            id=-1 - len(known),
            name=_free_name(known, agent),
            agent=agent,
            root=root,
            manual=0,
            enabled=1,
            stored_rule=None,
            state="new",
            error=None,
            unread_bytes=0,
            collected_at=None,
            round_began=None,
        )
        known.append(unstored)
    return sorted(known, key=lambda source: source.name)


def _free_name(known: list[SourceRecord], agent: str) -> str:
    """The agent's name, with a number from the second root on."""
    taken = {source.name for source in known}
    return next(name for name in (agent, *(f"{agent}-{n + 2}" for n in range(len(taken)))) if name not in taken)


def expected(sql: HostSql) -> list[tuple[str, str]]:
    """The agents and roots that become sources once they exist."""
    return list(sql.execute("SELECT agent, root FROM usage_expected ORDER BY rowid"))


def visits(sql: HostSql, source: int) -> Iterable[tuple[bytes, bytes | None, int]]:
    """For each file that has been visited: its key, its signature if it was finished, and its last turn."""
    rows: Iterable[Any] = sql.execute("SELECT key, finished, turn FROM usage_files WHERE source = ?", (source,))
    return rows


def cursor(sql: HostSql, source: int, key: bytes) -> Cursor | None:
    row = sql.execute("SELECT cursor FROM usage_files WHERE source = ? AND key = ?", (source, key)).fetchone()
    return _decode_cursor(row[0]) if row else None


def skipped(sql: HostSql, source: int) -> list[SkippedInput]:
    query = "SELECT cursor FROM usage_files INDEXED BY usage_files_flawed WHERE source = ? AND flawed"
    cursors = sorted((_decode_cursor(row[0]) for row in sql.execute(query, (source,))), key=lambda at: at.path)
    return [SkippedInput(shown(at.path), at.malformed, at.too_long, at.near, at.problem) for at in cursors]


def shown(text: str | bytes) -> str:
    """A file's name need not be valid Unicode, but what we store and print must."""
    return os.fsencode(text).decode(errors="replace")


def accept(sql: HostSql, batch: Batch) -> bool:
    """Store a batch: calls, sums, cursors and progress. Returns whether every source has now had its turn."""
    from bide.usage.storage.buckets import add_labels
    from bide.usage.storage.ledger import Ledger

    source, standing, encode = batch.source, batch.standing, msgspec.msgpack.encode
    add_labels(sql, batch.labels)
    Ledger(sql).enter(batch.entries, batch.links, batch.rows)
    save_limits(sql, batch.limits)
    sql.executemany(
        "INSERT OR REPLACE INTO usage_files VALUES (?, ?, ?, ?, ?, ?)",
        [
            (source, key, encode(at.signature) if at.done else None, at.turn, _is_flawed(at), encode(at))
            for key, at in batch.cursors.items()
        ],
    )
    sql.executemany("DELETE FROM usage_files WHERE source = ? AND key = ?", [(source, key) for key in batch.gone])
    if standing:
        sql.execute(
            """UPDATE usage_sources SET state = ?, error = ?, unread_bytes = ?, round_began = ?,
            collected_at = coalesce(?, collected_at) WHERE id = ?""",
            (
                standing.state,
                standing.error,
                standing.unread_bytes,
                standing.round_began,
                standing.collected_at,
                source,
            ),
        )
    return round_is_complete(sql)


def limits(sql: HostSql) -> list[Limit]:
    return [msgspec.json.decode(row[0], type=Limit) for row in sql.execute("SELECT reading FROM usage_limits")]


def save_limits(sql: HostSql, readings: Iterable[Limit]) -> None:
    """Only the newest reading of each limit is kept."""
    sql.executemany(
        """INSERT INTO usage_limits VALUES (?, ?, ?, ?) ON CONFLICT (agent, name) DO UPDATE
        SET read_at = excluded.read_at, reading = excluded.reading WHERE excluded.read_at >= read_at""",
        [(one.agent, one.name, millis(one.read_at), msgspec.json.encode(one).decode()) for one in readings],
    )


def own_machine(sql: HostSql) -> int:
    machine: int = sql.execute("SELECT machine FROM usage_settings").fetchone()[0]
    return machine


def _is_flawed(cursor: Cursor) -> bool:
    return bool(cursor.malformed or cursor.too_long or cursor.problem)


def round_is_complete(sql: HostSql) -> bool:
    chosen = settings(sql)
    return not any(source.state in ("new", "behind") for source in sources(sql) if source.is_read(chosen))
