"""Kimi Code and the Kimi CLI before it: a log for each agent of a session, which forks copy."""

from collections.abc import Iterable
from pathlib import Path

import msgspec

from bide import Watch
from bide.usage.adapter import (
    Call,
    Count,
    File,
    Millis,
    NotUnderstood,
    Seconds,
    Visit,
    from_millis,
    from_seconds,
    walk,
)
from bide.usage.adapters import side_files
from bide.usage.adapters.locations import ROOTS

_MARKERS = (b'"usage.record"', b'"token_usage"')
_MOST_ALIASES = 50


class _Usage(msgspec.Struct, gc=False, rename="camel"):
    input_other: Count = None
    output: Count = None
    input_cache_read: Count = None
    input_cache_creation: Count = None


class _OldUsage(msgspec.Struct, gc=False):
    input_other: Count = None
    output: Count = None
    input_cache_read: Count = None
    input_cache_creation: Count = None


class _Status(msgspec.Struct, gc=False):
    message_id: str | None = None
    token_usage: _OldUsage | None = None
    event: "_Message | None" = None  # The old CLI wraps what a subagent says.


class _Message(msgspec.Struct, gc=False):
    type: str | None = None
    payload: _Status | None = None


class _Line(msgspec.Struct, gc=False, rename="camel"):
    type: str | None = None
    agent_id: str | None = None
    model: str | None = None
    model_alias: str | None = None
    usage: _Usage | None = None
    time: Millis = None
    timestamp: Seconds = None  # Only the old CLI has a timestamp and a message.
    message: _Message | None = None


class _State(msgspec.Struct, rename="camel"):
    cwd: str | None = None
    work_dir: str | None = None
    forked_from: str | None = None
    created_at: float | str | None = None


class Kimi:
    name = "kimi"
    roots = staticmethod(ROOTS[name])

    def files(self, root: Path) -> Iterable[File]:
        return walk(root / "sessions", lambda name: name == "wire.jsonl")

    def watches(self, root: Path) -> Iterable[Watch]:
        return [Watch(root / "sessions")]

    def read(self, file: File, visit: Visit) -> None:
        wire, line = _Wire(Path(file.path).parent, visit), None
        for line in visit.lines(_Line, _MARKERS):
            if line.type == "usage.record":
                wire.record(line)
            elif line.type == "llm.request":
                wire.request(line)
            elif line.message:
                wire.old_message(line, line.message)
        if line is not None and line.type is None and line.message is None and not visit.state:
            raise NotUnderstood("its lines are not those of any version of Kimi that the collector knows")


class _Wire:
    def __init__(self, folder: Path, visit: Visit) -> None:
        session = folder.parent.parent if folder.parent.name in ("agents", "subagents") else folder
        self._agent, self._session, self._visit = folder.name, session.name, visit
        self._about = side_files.read(session / "state.json", _State)

    def request(self, line: _Line) -> None:
        """A record names only the user's alias for the model."""
        aliases = self._visit.state.setdefault("aliases", {})
        if len(aliases) >= _MOST_ALIASES:
            aliases.clear()
        aliases[line.model_alias or ""] = line.model

    def record(self, line: _Line) -> None:
        if line.usage is None:
            self._visit.malformed()
            return
        aliases, about = self._visit.state.get("aliases", {}), self._about
        call = self._call(f"{line.agent_id or self._agent} {line.time} {_parts(line.usage)}", line.usage)
        call.at, call.model = from_millis(line.time), aliases.get(line.model) or aliases.get("") or line.model
        if about.forked_from and isinstance(about.created_at, float) and (line.time or 0) < about.created_at:
            call.conversation, call.replay = about.forked_from, True
        self._visit.add(call)

    def old_message(self, line: _Line, message: _Message) -> None:
        status = message.payload
        if status and status.event and message.type == "SubagentEvent":
            self.old_message(line, status.event)
        elif status and status.token_usage and message.type == "StatusUpdate":
            fresh, _, read, written = parts = _parts(status.token_usage)
            call = self._call(status.message_id or f"{line.timestamp} {parts}", status.token_usage)
            # The id is the server's, which may repeat it. No two calls of a session have the same prompt.
            call.at, call.variant = from_seconds(line.timestamp), f"{fresh} {read} {written}"
            self._visit.add(call)

    def _call(self, identity: str, usage: _Usage | _OldUsage) -> Call:
        project = self._about.cwd or self._about.work_dir
        return Call(identity, None, None, *_parts(usage), project=project, conversation=self._session)


def _parts(usage: _Usage | _OldUsage) -> tuple[int, int, int, int]:
    return usage.input_other or 0, usage.output or 0, usage.input_cache_read or 0, usage.input_cache_creation or 0


adapter = Kimi()
