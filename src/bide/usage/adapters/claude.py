"""Claude Code: transcripts in which one response is logged once for each of its blocks, and copied by forks."""

from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime
from pathlib import Path

import msgspec

from bide import Watch
from bide.usage.adapter import Call, Count, File, NotUnderstood, Visit, walk


class _CacheWrites(msgspec.Struct, gc=False):
    ephemeral_5m_input_tokens: Count = None
    ephemeral_1h_input_tokens: Count = None


class _Tools(msgspec.Struct, gc=False):
    web_search_requests: Count = None


class _OutputDetails(msgspec.Struct, gc=False):
    thinking_tokens: Count = None


class _Usage(msgspec.Struct, gc=False):
    input_tokens: Count = None
    cache_creation_input_tokens: Count = None
    cache_read_input_tokens: Count = None
    cache_creation: _CacheWrites | None = None
    output_tokens: Count = None
    server_tool_use: _Tools | None = None
    output_tokens_details: _OutputDetails | None = None
    speed: str | None = None
    iterations: "list[_Usage] | None" = None
    type: str | None = None  # these two are an iteration's
    model: str | None = None


class _Message(msgspec.Struct, gc=False):
    model: str | None = None
    id: str | None = None
    usage: _Usage | None = None


class _Nested(msgspec.Struct, gc=False):
    timestamp: datetime | None = None
    message: _Message | None = None
    uuid: str | None = None
    type: str | None = None


class _Progress(msgspec.Struct, gc=False):
    message: _Nested | str | None = None


class _Parent(msgspec.Struct, gc=False, rename="camel"):
    session_id: str | None = None


class _Line(msgspec.Struct, gc=False, rename="camel"):
    is_sidechain: bool | None = None
    cwd: str | None = None
    session_id: str | None = None
    type: str | None = None
    message: _Message | None = None
    data: _Progress | None = None
    uuid: str | None = None
    timestamp: datetime | None = None
    forked_from: _Parent | str | None = None


class Claude:
    name = "claude"

    def roots(self, environ: Mapping[str, str], home: Path) -> Iterable[Path]:
        given = environ.get("CLAUDE_CONFIG_DIR", "").strip()
        if not given:
            return home / ".claude", Path(environ.get("XDG_CONFIG_HOME") or home / ".config") / "claude"
        return (
            [Path(given)] if Path(given).is_dir() else [Path(part.strip()) for part in given.split(",") if part.strip()]
        )

    def files(self, root: Path) -> Iterator[File]:
        return walk(root / "projects", lambda name: ".jsonl" in name and name != "journal.jsonl")

    def watches(self, root: Path) -> Iterable[Watch]:
        return [Watch(root / "projects")]

    def read(self, file: File, visit: Visit) -> None:
        last: tuple[_Message, datetime, bool] | None = None
        line, usage_is_missing = None, False
        for line in visit.lines(_Line, (b'"usage"',)):
            said: _Line | _Nested = line
            if line.type != "assistant":
                if line.type != "progress" or line.data is None or not isinstance(line.data.message, _Nested):
                    continue
                said = line.data.message  # a subagent's line, whose own file may be missing
            message = said.message
            if message and message.model == "<synthetic>":
                continue
            if message is None or message.usage is None:
                usage_is_missing |= said is line
                continue
            at = said.timestamp or line.timestamp
            replay = said is not line or bool(line.is_sidechain or line.forked_from)
            identity, usage = message.id or said.uuid, message.usage
            if not identity or at is None or (usage.input_tokens is None and usage.output_tokens is None):
                visit.malformed()
                continue
            if last and message.id and last[0] == message and last[2] == replay and _is_later(at, last[1]):
                continue  # the next block of one response, which adds nothing
            last = message, at, replay
            visit.add(_call(identity, at, message.model, usage, line, replay))
            for position, part in enumerate(usage.iterations or ()):
                if part.type == "advisor_message":  # the only kind that the message's own counters leave out
                    visit.add(_call(f"{identity} advisor {position}", at, part.model, part, line, replay))
        if last:
            visit.state["has_usage"] = True
        elif not visit.state and (usage_is_missing or (line is not None and line.type is None)):
            raise NotUnderstood("its usage is not where any version of Claude Code that the collector knows puts it")


def _is_later(one: datetime, other: datetime) -> bool:
    return one.tzinfo is other.tzinfo and one > other


def _call(identity: str, at: datetime, model: str | None, usage: _Usage, line: _Line, replay: bool) -> Call:
    split, written = usage.cache_creation, usage.cache_creation_input_tokens
    for_an_hour = (split.ephemeral_1h_input_tokens or 0) if split else 0
    if written is None:
        written = for_an_hour + (split.ephemeral_5m_input_tokens or 0) if split else 0
    parent = line.forked_from.session_id if isinstance(line.forked_from, _Parent) else line.forked_from
    return Call(
        identity,
        at,
        model,
        input=usage.input_tokens or 0,
        output=usage.output_tokens or 0,
        cache_read=usage.cache_read_input_tokens or 0,
        cache_write=written,
        cache_write_1h=for_an_hour,
        reasoning=(usage.output_tokens_details.thinking_tokens or 0) if usage.output_tokens_details else 0,
        searches=(usage.server_tool_use.web_search_requests or 0) if usage.server_tool_use else 0,
        project=line.cwd,
        conversation=parent or line.session_id,
        speed=None if usage.speed == "standard" else usage.speed,
        replay=replay,
    )


adapter = Claude()
