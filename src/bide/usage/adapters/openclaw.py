"""OpenClaw: pi's entries, as rows of a database, as its archives, and as the files of older versions."""

import io
import sqlite3
from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import Path
from typing import IO, Any

import msgspec

from bide import Watch
from bide.usage.adapter import File, NotUnderstood, Visit, walk
from bide.usage.adapters import pi, tables
from bide.usage.adapters.locations import ROOTS
from bide.usage.reader import zstandard
from bide.usage.reader.lines import LONGEST_LINE, READ

_EVENTS = "transcript_events"
_ARCHIVES = ("session_transcript_archives", "session_transcript_cold_archives")
_NO_TRANSCRIPTS = (".trajectory.", ".lock", ".tmp")
_MOST_OPEN_SESSIONS = 50
_LARGEST_ARCHIVE, _CHECKPOINT_EVERY = 512 * 1024 * 1024, 16 * 1024 * 1024
_WORTH_DECODING = (b'"usage"', b'\\"usage\\"', b"session", b"model_change")


class _Event(msgspec.Struct, gc=False):
    session_id: str
    event_json: str | None
    event_zstd: bytes | None


class _Archive(msgspec.Struct, gc=False):
    session_id: str
    archive_blob: Any


class OpenClaw:
    name = "openclaw"
    roots = staticmethod(ROOTS[name])

    def files(self, root: Path) -> Iterator[File]:
        for agent in _agents(root):
            yield tables.database(agent / "agent" / "openclaw-agent.sqlite")
            for folder in (agent / "sessions", agent / "agent" / "cold", agent / "cold"):
                yield from walk(folder, _is_transcript)

    def watches(self, root: Path) -> Iterable[Watch]:
        for agent in _agents(root):
            yield from (Watch(agent / "agent", recursive=False), Watch(agent / "sessions"))

    def read(self, file: File, visit: Visit) -> None:
        if not file.companion:
            pi.read_lines(visit)
            return
        with visit.database() as db:
            _Database(db, visit).read()


def _agents(root: Path) -> list[Path]:
    return list((root / "agents").iterdir()) if (root / "agents").is_dir() else []


def _is_transcript(name: str) -> bool:
    return ".jsonl" in name and not any(part in name for part in _NO_TRANSCRIPTS)


class _Database:
    """It also holds credentials. Only the tables of transcripts and of their sessions are ever selected from."""

    def __init__(self, db: sqlite3.Connection, visit: Visit) -> None:
        self._db, self._visit = db, visit
        self._marks_other_agents = tables.columns(db, "session_windows") >= {"session_id", "acp_owned"}
        self._is_another_agents = lru_cache(256)(self._look_up_owner)

    def read(self) -> None:
        db, visit = self._db, self._visit
        present = tables.columns(db, _EVENTS)
        if present and not present >= {"session_id", "seq", "event_json"}:
            raise NotUnderstood("its transcripts are not in any table layout that the collector knows")
        for event in tables.new_rows(visit, db, _EVENTS, _Event, "session_id || ' ' || seq"):
            if not self._is_another_agents(event.session_id):
                self._take(self._session(event.session_id), event.event_json or event.event_zstd, whole=True)
        for table in _ARCHIVES:
            if tables.columns(db, table) >= {"session_id", "archive_blob"} and visit.checkpoint():
                for archive in tables.new_rows(visit, db, table, _Archive, "session_id || length(archive_blob)"):
                    if not self._is_another_agents(archive.session_id):
                        self._take({"id": archive.session_id}, archive.archive_blob, whole=False)

    def _look_up_owner(self, session: str) -> bool:
        """Such a session was run by another agent, such as Claude Code, whose own log has the same calls."""
        query = "SELECT 1 FROM session_windows WHERE session_id = ? AND acp_owned"
        return self._marks_other_agents and self._db.execute(query, (session,)).fetchone() is not None

    def _session(self, id: str) -> dict[str, Any]:
        """The rows of sessions are interleaved. Only the latest sessions are remembered, and the others looked up."""
        sessions: dict[str, dict[str, Any]] = self._visit.state.setdefault("sessions", {})
        if (session := sessions.pop(id, None)) is None:
            session = {"id": id}
            for first in tables.rows_where(self._db, _EVENTS, _Event, "session_id = ? AND seq = 0", id):
                if first.event_json and '"session"' in first.event_json and '"usage"' not in first.event_json:
                    self._take(session, first.event_json, whole=True)
        sessions[id] = session
        if len(sessions) > _MOST_OPEN_SESSIONS:
            del sessions[next(iter(sessions))]
        return session

    def _take(self, session: dict[str, Any], stored: object, *, whole: bool) -> None:
        """The value is one entry if it is `whole`, and otherwise lines of them."""
        data = stored.encode() if isinstance(stored, str) else stored if isinstance(stored, bytes) else b""
        stream = zstandard.unpacked(io.BytesIO(data)) if data.startswith(zstandard.MAGIC) else io.BytesIO(data)
        try:
            for text in self._whole(stream) if whole else self._lines(stream):
                if _is_worth_decoding(text) and (entry := self._visit.decode(text, pi.Entry)):
                    pi.take(self._visit, session, entry)
        except Exception as error:
            if not zstandard.is_damage(error):
                raise
            self._visit.malformed()

    def _whole(self, stream: IO[bytes]) -> Iterator[bytes]:
        if len(text := stream.read(LONGEST_LINE)) < LONGEST_LINE:
            yield text
        else:
            self._visit.malformed()

    def _lines(self, stream: IO[bytes]) -> Iterator[bytes]:
        """A few kilobytes can unpack to millions of lines, so those of no interest are passed over in blocks."""
        size = checked = 0
        while block := stream.read(READ):
            rest = stream.readline(LONGEST_LINE)
            size += len(block) + len(rest)
            if len(rest) == LONGEST_LINE or size > _LARGEST_ARCHIVE:
                self._visit.malformed()
                return
            if _is_worth_decoding(block := block + rest):
                yield from io.BytesIO(block)
            if size - checked > _CHECKPOINT_EVERY:  # A row cannot be resumed, so only a stop ends it early.
                checked = size
                self._visit.checkpoint()


def _is_worth_decoding(text: bytes) -> bool:
    return any(word in text for word in _WORTH_DECODING)


adapter = OpenClaw()
