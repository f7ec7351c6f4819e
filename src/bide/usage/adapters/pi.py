"""pi: a tree of entries for each session, which forks copy. OpenClaw writes the same entries."""

from collections.abc import Iterable
from datetime import datetime
from pathlib import Path
from typing import Any

import msgspec

from bide import Watch
from bide.usage.adapter import Call, Count, File, NotUnderstood, Visit, aware, walk
from bide.usage.adapters.locations import ROOTS

_WITH_OWN_USAGE = ("compaction", "branch_summary", "usage")
_NO_MODELS = ("delivery-mirror",)


class _Usage(msgspec.Struct, gc=False, rename="camel"):
    input: Count = None
    output: Count = None
    cache_read: Count = None
    cache_write: Count = None
    cache_write_1h: Count = msgspec.field(default=None, name="cacheWrite1h")
    reasoning: Count = None
    reasoning_tokens: Count = None


class _Message(msgspec.Struct, gc=False):
    role: str | None = None
    provider: str | None = None
    model: str | None = None
    usage: _Usage | None = None


class _Row(msgspec.Struct, gc=False):
    event_json: str | None = None


class Entry(msgspec.Struct, gc=False, rename="camel"):
    type: str | None = None
    id: str | None = None
    timestamp: datetime | None = None
    cwd: str | None = None
    parent_session: str | None = None
    provider: str | None = None
    model: str | None = None
    model_id: str | None = None
    usage: _Usage | None = None
    message: _Message | None = None
    kind: str | None = None  # OpenClaw's cold archives have a kind and a row, which wraps the entry.
    row: _Row | None = None


class Pi:
    name = "pi"
    roots = staticmethod(ROOTS[name])

    def files(self, root: Path) -> Iterable[File]:
        return walk(_sessions(root), lambda name: name.endswith(".jsonl"))

    def watches(self, root: Path) -> Iterable[Watch]:
        return [Watch(_sessions(root))]

    def read(self, file: File, visit: Visit) -> None:
        read_lines(visit)


def _sessions(root: Path) -> Path:
    """A root may be the folder of sessions itself."""
    is_agents_folder = root.name == "agent" or (root / "sessions").is_dir()
    return root / "sessions" if is_agents_folder else root


def read_lines(visit: Visit) -> None:
    entry = None
    for entry in visit.lines(Entry, (b'"usage"',)):
        take(visit, visit.state, entry)
    if entry is not None and entry.type is None and entry.kind is None and not visit.state:
        raise NotUnderstood("its lines are not the entries of any session that the collector knows")


def take(visit: Visit, session: dict[str, Any], entry: Entry) -> None:
    """`session` holds what the earlier entries of the same session have said."""
    if entry.row and entry.row.event_json:
        if (wrapped := visit.decode(entry.row.event_json.encode(), Entry)) and not wrapped.row:
            take(visit, session, wrapped)
    elif entry.type == "session":
        session.update(id=entry.id, project=entry.cwd)
        if entry.parent_session and entry.timestamp:
            session["forked_at"] = aware(entry.timestamp).timestamp()
    elif entry.type == "model_change":
        session.update(model=entry.model_id, provider=entry.provider)
    elif entry.usage and entry.type in _WITH_OWN_USAGE:
        _add(visit, session, entry, entry, entry.usage)
    elif (message := entry.message) and message.usage and message.model not in _NO_MODELS:
        if message.role == "assistant" and message.model:
            session.update(model=message.model, provider=message.provider)
        _add(visit, session, entry, message, message.usage)


def _add(visit: Visit, session: dict[str, Any], entry: Entry, named: Entry | _Message, usage: _Usage) -> None:
    """A summary names no model, and is made by the one in use. A tool's own calls may have gone to any."""
    if entry.timestamp is None or (usage.input is None and usage.output is None):
        visit.malformed()
        return
    time, model, provider = aware(entry.timestamp).timestamp(), named.model, named.provider
    if model is None and named is entry:
        model, provider = session.get("model"), session.get("provider")
    visit.add(
        Call(
            f"{entry.id or (usage.input, usage.output)} {time:.3f}",  # An id has only 32 bits.
            entry.timestamp,
            model,
            input=usage.input or 0,
            output=usage.output or 0,
            cache_read=usage.cache_read or 0,
            cache_write=usage.cache_write or 0,
            cache_write_1h=usage.cache_write_1h or 0,
            reasoning=usage.reasoning or usage.reasoning_tokens or 0,
            project=session.get("project"),
            conversation=session.get("id"),
            provider=provider,
            replay=time < session.get("forked_at", 0),
        )
    )


adapter = Pi()
