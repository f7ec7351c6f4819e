"""Qwen Code: chats that log a call as telemetry, and those of the main agent once more with the answer."""

from collections.abc import Iterable, Iterator
from datetime import datetime
from pathlib import Path

import msgspec

from bide import Watch
from bide.usage.adapter import Call, Count, File, NotUnderstood, Visit, walk
from bide.usage.adapters.locations import ROOTS

_FOLDERS = ("projects", "tmp")
_MARKERS = (b'"qwen-code.api_response"', b'"usageMetadata"')
_MOST_AWAITED_ECHOES = 8


class _Event(msgspec.Struct, gc=False):
    name: str | None = msgspec.field(default=None, name="event.name")
    model: str | None = None
    prompt: Count = msgspec.field(default=None, name="input_token_count")
    output: Count = msgspec.field(default=None, name="output_token_count")
    cached: Count = msgspec.field(default=None, name="cached_content_token_count")
    thoughts: Count = msgspec.field(default=None, name="thoughts_token_count")
    total: Count = msgspec.field(default=None, name="total_token_count")


class _Metadata(msgspec.Struct, gc=False):
    prompt: Count = msgspec.field(default=None, name="promptTokenCount")
    output: Count = msgspec.field(default=None, name="candidatesTokenCount")
    cached: Count = msgspec.field(default=None, name="cachedContentTokenCount")
    thoughts: Count = msgspec.field(default=None, name="thoughtsTokenCount")
    total: Count = msgspec.field(default=None, name="totalTokenCount")


class _Payload(msgspec.Struct, gc=False, rename="camel"):
    ui_event: _Event | None = None


class _Parent(msgspec.Struct, gc=False, rename="camel"):
    session_id: str | None = None


class _Line(msgspec.Struct, gc=False, rename="camel"):
    uuid: str | None = None
    session_id: str | None = None
    timestamp: datetime | None = None
    type: str | None = None
    cwd: str | None = None
    model: str | None = None
    system_payload: _Payload | None = None
    usage_metadata: _Metadata | None = None
    forked_from: _Parent | None = None


class Qwen:
    name = "qwen"
    roots = staticmethod(ROOTS[name])

    def files(self, root: Path) -> Iterator[File]:
        for folder in (root / name for name in _FOLDERS):
            for project in folder.iterdir() if folder.is_dir() else ():
                yield from walk(project / "chats", lambda name: name.endswith(".jsonl"))

    def watches(self, root: Path) -> Iterable[Watch]:
        return [Watch(root / folder) for folder in _FOLDERS]

    def read(self, file: File, visit: Visit) -> None:
        """Answers count only until the file's first telemetry, and that is passed over if it repeats one of them."""
        state, line = visit.state, None
        for line in visit.lines(_Line, _MARKERS):
            event = line.system_payload.ui_event if line.system_payload else None
            if event and event.name == "qwen-code.api_response":
                state["has_telemetry"] = True
                if (counts := [event.prompt, event.output]) in state.get("answers", ()):
                    state["answers"].remove(counts)
                else:
                    _add(visit, line, event.model, event)
            elif line.type == "assistant" and (usage := line.usage_metadata) and not state.get("has_telemetry"):
                state["answers"] = [*state.get("answers", ()), [usage.prompt, usage.output]][-_MOST_AWAITED_ECHOES:]
                _add(visit, line, line.model, usage)
        if line is not None and line.type is None and not state:
            raise NotUnderstood("its lines are not those of any chat of Qwen Code that the collector knows")


def _add(visit: Visit, line: _Line, model: str | None, usage: _Event | _Metadata) -> None:
    if line.uuid is None or (usage.prompt is None and usage.output is None):
        visit.malformed()
        return
    prompt, cached = usage.prompt or 0, usage.cached or 0
    # Thoughts are inside the output with some providers and beside it with others. The total has them either way.
    output = max(usage.output or 0, (usage.total or 0) - prompt)
    parent = line.forked_from.session_id if line.forked_from else None
    visit.add(
        Call(
            f"{line.uuid} {line.timestamp}",  # A fork copies both.
            line.timestamp,
            model,
            input=max(0, prompt - cached),
            output=output,
            cache_read=cached,
            reasoning=usage.thoughts or 0,
            project=line.cwd,
            conversation=parent or line.session_id,
            replay=parent is not None,
        )
    )


adapter = Qwen()
