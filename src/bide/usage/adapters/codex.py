"""Codex: rollouts that repeat their counters, log a call in two styles, and are copied by forks."""

import os
from collections.abc import Iterable, Iterator
from datetime import datetime
from pathlib import Path
from typing import Any

import msgspec

from bide import Watch
from bide.usage.adapter import Call, Count, File, NotUnderstood, Visit, aware, version_of, walk
from bide.usage.adapters import codex_limits
from bide.usage.adapters.locations import ROOTS

_FOLDERS = ("sessions", "archived_sessions")
_MARKERS = (b'"token_count"', b'"token_usage_record"', b'"session_meta"', b'"turn_context"', b'"service_tier"')
_SPEEDS = {"priority": "fast", "default": None, "standard": None, "auto": None, "": None}
_COPYING = 1.0
"""A fork stamps the lines that it copies with the time of copying, which is within so many seconds of its own start."""
_MOST_AWAITED_ECHOES = 8
_RECORDS_FROM = (0, 154)
_NO_LIMITS = msgspec.Raw(b"null")
_encode = msgspec.json.Encoder().encode

Parts = list[int]
"""input (with its cached and written parts), cached, written, output, reasoning"""


class _Usage(msgspec.Struct, gc=False):
    input_tokens: Count = None
    cached_input_tokens: Count = None
    cache_write_input_tokens: Count = None
    output_tokens: Count = None
    reasoning_output_tokens: Count = None

    def parts(self) -> Parts | None:
        """`total_tokens` is left out: it can be an estimate, or the size of the context window."""
        if self.input_tokens is None and self.output_tokens is None:
            return None
        return [
            self.input_tokens or 0,
            self.cached_input_tokens or 0,
            self.cache_write_input_tokens or 0,
            self.output_tokens or 0,
            self.reasoning_output_tokens or 0,
        ]


class _Info(msgspec.Struct, gc=False):
    total_token_usage: _Usage | None = None
    last_token_usage: _Usage | None = None


class _Base(msgspec.Struct, gc=False):
    thread_id: str | None = None


class _Settings(msgspec.Struct, gc=False):
    service_tier: str | None = None


class _Payload(msgspec.Struct, gc=False):
    type: str | None = None
    info: _Info | None = None
    id: str | None = None
    cwd: str | None = None
    cli_version: str | None = None
    model: str | None = None
    model_provider: str | None = None
    forked_from_id: str | None = None
    history_base: _Base | None = None
    response_id: str | None = None
    thread_id: str | None = None
    turn_id: str | int | None = None
    usage: _Usage | None = None
    thread_token_usage: _Usage | None = None
    thread_settings: _Settings | None = None
    rate_limits: msgspec.Raw = _NO_LIMITS  # It is decoded apart, so that a flaw in it costs no call.


class _Line(msgspec.Struct, gc=False):
    timestamp: datetime | None = None
    type: str | None = None
    payload: _Payload | None = None


class Codex:
    name = "codex"
    roots = staticmethod(ROOTS[name])

    def files(self, root: Path) -> Iterator[File]:
        for folder in _FOLDERS:
            for file in walk(root / folder, lambda name: ".jsonl" in name):
                plain = file.path.removesuffix(".zst")
                if plain == file.path or not os.path.exists(plain):
                    yield File(file.path, os.path.basename(plain))  # Archiving moves a file, and keeps its name.

    def watches(self, root: Path) -> Iterable[Watch]:
        return [Watch(root / folder) for folder in _FOLDERS]

    def read(self, file: File, visit: Visit) -> None:
        rollout, line = _Rollout(file, visit), None
        for line in visit.lines(_Line, _MARKERS, cut_after=b'"type":"response_item"'):
            if (kind := line.type) == "response_item" or (payload := line.payload) is None:
                continue
            if kind == "event_msg":
                rollout.event(line.timestamp, payload)
            elif kind == "token_usage_record":
                rollout.record(line.timestamp, payload)
            elif kind == "turn_context":
                visit.state["model"] = payload.model or visit.state.get("model")
            elif kind == "session_meta":
                rollout.introduce(line.timestamp, payload)
        rollout.limits.hand_over()
        if line is not None and line.payload is None and line.type != "response_item" and not visit.state:
            raise NotUnderstood("its lines are not those of any rollout that the collector knows")


class _Rollout:
    def __init__(self, file: File, visit: Visit) -> None:
        self._visit, self._state, self._name = visit, visit.state, file.key
        self.limits = codex_limits.Readings(visit)

    @property
    def _thread(self) -> str:
        return str(self._state.get("thread") or self._name)

    def introduce(self, at: datetime | None, meta: _Payload) -> None:
        """The first of these is the file's own. The others came with the history that a fork copied."""
        base = meta.history_base.thread_id if meta.history_base else None
        if "thread" not in self._state:
            self._state.update(thread=meta.id, project=meta.cwd, provider=meta.model_provider, inherits=bool(base))
            self._state["writes_records"] = version_of(meta.cli_version) >= _RECORDS_FROM
        if at and (meta.forked_from_id or meta.id != self._state["thread"]) and not self._state["inherits"]:
            self._state.setdefault("forked_at", aware(at).timestamp())
        for relative in (meta.id, meta.forked_from_id, base):
            if relative and relative != self._thread:
                self._visit.link(self._thread, relative)

    def event(self, at: datetime | None, event: _Payload) -> None:
        if event.type == "token_count":
            is_copied = "forked_at" in self._state and self._is_copied(at)
            if event.info:
                self._count(at, event.info, is_copied)
            if at and event.rate_limits is not _NO_LIMITS and not is_copied:
                self.limits.take(at, event.rate_limits)
        elif event.type == "thread_settings_applied" and event.thread_settings:
            tier = (event.thread_settings.service_tier or "").strip().lower()
            self._state["speed"] = _SPEEDS.get(tier, tier)

    def _is_copied(self, at: datetime | None) -> bool:
        return at is not None and 0 <= aware(at).timestamp() - self._state["forked_at"] < _COPYING

    def record(self, at: datetime | None, record: _Payload) -> None:
        parts = record.usage.parts() if record.usage else None
        if parts is None:
            self._visit.malformed()
            return
        thread = record.thread_id or self._thread
        call = self._call(f"response {thread} {record.response_id or [at, parts]}", at, parts)
        call.model, call.conversation, call.replay = record.model or call.model, thread, thread != self._thread
        # A local server or a relay may give every response the same id. The thread's total tells equal calls apart.
        call.variant = f"{record.turn_id} {parts} {record.thread_token_usage and record.thread_token_usage.parts()}"
        self._visit.add(call)
        self._state["awaited"] = [*self._state.get("awaited", ()), parts][-_MOST_AWAITED_ECHOES:]

    def _count(self, at: datetime | None, info: _Info, is_copied: bool) -> None:
        state = self._state
        total = info.total_token_usage.parts() if info.total_token_usage else None
        before, since = state.get("total"), state.get("seen_at")
        state["total"], state["seen_at"] = total or before, at or since
        if total is not None and total == before:
            return
        last = info.last_token_usage.parts() if info.last_token_usage else None
        if total is None and last is None:
            self._visit.malformed()
            return
        used = last or _growth(total or [], before, state.get("inherits", False))
        if used is None or ("awaited" in state and self._is_echo(used)):
            return
        if before is None and state.get("inherits") and state.get("writes_records"):
            return  # It repeats its parent's last call, which was counted by its record.
        # Forks stamp their copies with a new time, so it is part of an identity only if there is nothing better.
        call = self._call(_encode((total or at, last)).decode(), at, used)
        call.family, call.replay = call.conversation, is_copied
        if last is None:
            call.since = _instant(since) or at
        self._visit.add(call)

    def _is_echo(self, used: Parts) -> bool:
        awaited = self._state.get("awaited")
        if not awaited or used not in awaited:
            return False
        del awaited[: awaited.index(used) + 1]
        return True

    def _call(self, identity: str, at: datetime | None, parts: Parts) -> Call:
        prompt, cached, written, output, reasoning = parts
        state = self._state
        # Keywords would double the time that making a call takes.
        call = Call(identity, at, state.get("model"), max(0, prompt - cached - written), output, cached, written)
        call.reasoning, call.speed, call.provider = reasoning, state.get("speed"), state.get("provider")
        call.project, call.conversation = state.get("project"), state.get("thread") or self._name
        return call


def _growth(total: Parts, before: Parts | None, inherits: bool) -> Parts | None:
    if before is None:
        return None if inherits else total  # A fork by reference starts from its parent's totals.
    growth = [now - then for now, then in zip(total, before, strict=True)]
    return growth if min(growth) >= 0 else total  # A total that has fallen was reset.


def _instant(kept: Any) -> datetime | None:
    """A time without a zone comes back from the cursor as text."""
    return datetime.fromisoformat(kept) if isinstance(kept, str) else kept


adapter = Codex()
