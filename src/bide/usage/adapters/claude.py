"""Claude Code: transcripts in which one response is logged once for each of its blocks, and copied by forks."""

from collections.abc import Iterable, Iterator
from datetime import datetime
from pathlib import Path
from typing import Any

import msgspec

from bide import Watch
from bide.usage.adapter import Call, Count, File, NotUnderstood, Visit, walk
from bide.usage.adapters.locations import ROOTS

_STANDARD = (None, "standard", "default", "auto", "")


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
        for line in visit.lines(_Line, (b'"usage"',), cut_after=b'"type":"user"'):
            said: _Line | _Nested = line
            if line.type != "assistant":
                if line.data is not None and line.type == "progress" and isinstance(line.data.message, _Nested):
                    said = line.data.message  # This is a subagent's line, whose own file may be missing.
                if "streaming" in state and said.type == "user":
                    del state["streaming"]
                if said is line:
                    continue
            message = said.message
            if message is None or message.usage is None or message.model == "<synthetic>":
                usage_is_missing |= said is line and not (message and message.model == "<synthetic>")
                continue
            replay = said is not line or bool(line.is_sidechain or line.forked_from)
            if last and said.request_id == last.request_id and replay == was_replay and _adds_nothing(said, last):
                continue
            _add(visit, line, said, message, message.usage, replay)
            last, was_replay = said, replay
        if last:
            state["has_usage"] = True
        elif not state and (usage_is_missing or (line is not None and line.type is None)):
            raise NotUnderstood("its usage is not where any version of Claude Code that the collector knows puts it")


def _adds_nothing(said: _Line | _Nested, last: _Line | _Nested) -> bool:
    """Whether a line of the same request merely holds the next block of the response."""
    at, before, message = said.timestamp, last.timestamp, said.message
    if not (said.request_id and at and before and message and message.id):
        return False
    return at.tzinfo is before.tzinfo and at > before and message == last.message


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
    if usage.iterations:
        for position, part in enumerate(usage.iterations):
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
    details, tools, parent = usage.output_tokens_details, usage.server_tool_use, line.forked_from
    fresh, output, read = usage.input_tokens or 0, usage.output_tokens or 0, usage.cache_read_input_tokens or 0
    # Keywords would double the time that making a call takes, and this is done for most lines.
    call = Call(identity, at, model, fresh, output, read, written, for_an_hour)
    call.project, call.conversation, call.replay = line.cwd, line.session_id, replay
    if details:
        call.reasoning = details.thinking_tokens or 0
    if tools:
        call.searches = tools.web_search_requests or 0
    if parent:
        call.conversation = (parent.session_id if isinstance(parent, _Parent) else parent) or line.session_id
    if usage.speed not in _STANDARD:
        call.speed = usage.speed
    elif usage.service_tier not in _STANDARD:
        call.speed = usage.service_tier
    return call


adapter = Claude()
