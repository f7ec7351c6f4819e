"""Claude Code: transcripts in which one response is logged once for each of its blocks, and copied by forks."""

from collections.abc import Iterable, Iterator
from datetime import datetime
from pathlib import Path
from typing import Any

import msgspec

from bide import Watch
from bide.usage.adapter import Call, Count, File, NotUnderstood, Visit, walk
from bide.usage.adapters.locations import ROOTS

_STANDARD = ("standard", "default", "auto", "")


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
    service_tier: str | None = None
    iterations: "list[_Usage] | None" = None
    type: str | None = None  # Only an iteration has a type and a model.
    model: str | None = None


class _Message(msgspec.Struct, gc=False):
    model: str | None = None
    id: str | None = None
    stop_reason: str | None = None
    usage: _Usage | None = None


class _Nested(msgspec.Struct, gc=False, rename="camel"):
    timestamp: datetime | None = None
    message: _Message | None = None
    request_id: str | None = None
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
    request_id: str | None = None
    uuid: str | None = None
    timestamp: datetime | None = None
    forked_from: _Parent | str | None = None


class Claude:
    name = "claude"
    roots = staticmethod(ROOTS[name])

    def files(self, root: Path) -> Iterator[File]:
        return walk(root / "projects", lambda name: ".jsonl" in name and name != "journal.jsonl")

    def watches(self, root: Path) -> Iterable[Watch]:
        return [Watch(root / "projects")]

    def read(self, file: File, visit: Visit) -> None:
        state = visit.state
        last: _Line | _Nested | None = None
        line, usage_is_missing, was_replay = None, False, False
        for line in visit.lines(_Line, (b'"usage"',)):
            said: _Line | _Nested = line
            if line.type != "assistant":
                if line.data is not None and line.type == "progress" and isinstance(line.data.message, _Nested):
                    said = line.data.message  # This is a subagent's line, whose own file may be missing.
                if said.type == "user":
                    state.pop("streaming", None)
                    continue
                if said is line:
                    continue
            message = said.message
            if message is None or message.usage is None or message.model == "<synthetic>":
                usage_is_missing |= said is line and not (message and message.model == "<synthetic>")
                continue
            replay = said is not line or bool(line.is_sidechain or line.forked_from)
            if last is None or replay != was_replay or not _adds_nothing(said, last):
                _add(visit, line, said, message, message.usage, replay)
                last, was_replay = said, replay
        if last:
            state["has_usage"] = True
        elif not state and (usage_is_missing or (line is not None and line.type is None)):
            raise NotUnderstood("its usage is not where any version of Claude Code that the collector knows puts it")


def _adds_nothing(said: _Line | _Nested, last: _Line | _Nested) -> bool:
    """Whether a line is merely the next block of the response before it."""
    at, before = said.timestamp, last.timestamp
    if said.request_id is None or said.request_id != last.request_id or at is None or before is None:
        return False
    return at.tzinfo is before.tzinfo and at > before and said.message == last.message and bool(_id_of(said))


def _id_of(said: _Line | _Nested) -> str | None:
    return said.message.id if said.message else None


def _add(visit: Visit, line: _Line, said: _Line | _Nested, message: _Message, usage: _Usage, replay: bool) -> None:
    identity, at = message.id or said.uuid, said.timestamp or line.timestamp
    if not identity or at is None or (usage.input_tokens is None and usage.output_tokens is None):
        visit.malformed()
        return
    call = _call(identity, at, message.model, usage, line, replay)
    call.variant = said.request_id
    if not call.variant:
        call.variant, call.variant_is_guess = _guessed_request(visit.state, call, message, said.uuid), True
    visit.add(call)
    for position, part in enumerate(usage.iterations or ()):
        if part.type == "advisor_message":  # The message's own counters leave out only this kind.
            advice = _call(f"{identity} advisor {position}", at, part.model, part, line, replay)
            advice.variant, advice.variant_is_guess = call.variant, call.variant_is_guess
            visit.add(advice)


def _guessed_request(state: dict[str, Any], call: Call, message: _Message, uuid: str | None) -> str:
    """A gateway logs no request id, and may correct the prompt's length in a response's last block.

    So a response is named by its first line. It lasts until it has a reason to stop, or until a prompt or a tool's
    result follows it. If its counts are still blank, it outlasts those too.
    """
    prompt = call.input + call.cache_read + call.cache_write
    streaming, blank = state.pop("streaming", None), state.pop("blank", None)
    identity, request = streaming or blank or (None, None)
    if identity != call.identity:
        request = uuid or f"{call.at} {prompt}"
    if not message.stop_reason:
        state["streaming" if prompt and call.output else "blank"] = [call.identity, request]
    return str(request)


def _call(identity: str, at: datetime, model: str | None, usage: _Usage, line: _Line, replay: bool) -> Call:
    split, written = usage.cache_creation, usage.cache_creation_input_tokens
    for_an_hour = (split.ephemeral_1h_input_tokens or 0) if split else 0
    if written is None:
        written = for_an_hour + (split.ephemeral_5m_input_tokens or 0) if split else 0
    parent = line.forked_from.session_id if isinstance(line.forked_from, _Parent) else line.forked_from
    speed = usage.service_tier if usage.speed in (None, "standard") else usage.speed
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
        speed=None if speed in _STANDARD else speed,
        replay=replay,
    )


adapter = Claude()
