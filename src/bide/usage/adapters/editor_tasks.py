"""The task folders of Roo Code, which the older extensions of Cline and Kilo write too."""

import os
import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

import msgspec

from bide.usage.adapter import Call, Count, File, Millis, Visit, from_millis
from bide.usage.adapters import side_files
from bide.usage.reader.lines import READ
from bide.usage.reader.log_files import open_log

NAME = "ui_messages.json"
_TAG_OR_TIME = re.compile(rb'<model>([\w./:@\[\]+-]{1,200})<\\?/model>|"ts"\s{0,4}:\s{0,4}([0-9]{1,14})(?=[^0-9])')
_LONGEST_MATCH = 256


class _ModelInfo(msgspec.Struct, gc=False, rename="camel"):
    model_id: str | None = None
    provider_id: str | None = None


class _Entry(msgspec.Struct, gc=False, rename="camel"):
    ts: Millis = None
    say: str | None = None
    text: msgspec.Raw = msgspec.Raw(b"null")  # Most texts are long, and are never needed.
    model_info: _ModelInfo | None = None


class _Request(msgspec.Struct, gc=False, rename="camel"):
    tokens_in: Count = None
    tokens_out: Count = None
    cache_reads: Count = None
    cache_writes: Count = None


class _HistoryItem(msgspec.Struct):
    workspace: str | None = None


class _ModelUse(msgspec.Struct):
    ts: Millis = None
    model_id: str | None = None


class _Metadata(msgspec.Struct):
    model_usage: list[_ModelUse] = []


def files(root: Path) -> Iterator[File]:
    if (root / "tasks").is_dir():
        for task in (root / "tasks").iterdir():
            yield File(str(task / NAME), str(task / NAME))


def is_task(file: File) -> bool:
    return os.path.basename(file.path) == NAME


def read(file: File, visit: Visit, *, input_may_hold_cache: bool) -> None:
    """`api_req_deleted` repeats the sums of entries that a restored checkpoint removed, and is not counted."""
    task = _Task(Path(file.path).parent)
    for entry in visit.items(_Entry):
        if entry.say != "api_req_started" or entry.text == _Entry().text:
            continue
        text = visit.decode(memoryview(entry.text), str)
        request = visit.decode(text.encode(), _Request) if text else None
        if request is None:
            continue
        prompt, cached, written = request.tokens_in or 0, request.cache_reads or 0, request.cache_writes or 0
        if input_may_hold_cache and prompt >= cached + written:
            prompt -= cached + written
        named = entry.model_info or _ModelInfo()
        call = Call(
            f"{task.name} {entry.ts}",
            from_millis(entry.ts),
            named.model_id or task.model_at(entry.ts or 0),
            input=prompt,
            output=request.tokens_out or 0,
            cache_read=cached,
            cache_write=written,
            project=task.project,
            conversation=task.name,
            provider=named.provider_id,
            revision=(request.tokens_in or 0) + (request.tokens_out or 0) + cached + written,
        )
        visit.add(call)


class _Task:
    def __init__(self, folder: Path) -> None:
        self._folder, self.name = folder, folder.name

    @cached_property
    def project(self) -> str | None:
        return side_files.read(self._folder / "history_item.json", _HistoryItem).workspace

    def model_at(self, time: float) -> str | None:
        """The model that is named nearest in time. The message of a request is stored just after its entry."""
        place = bisect_left(self._tags, (time, ""))
        if near := self._tags[max(0, place - 1) : place + 1]:
            return min(near, key=lambda tag: abs(tag[0] - time))[1]
        changes = self._changes_of_model
        return changes[max(0, bisect_right(changes, time, key=_time_of) - 1)].model_id if changes else None

    @cached_property
    def _changes_of_model(self) -> list[_ModelUse]:
        return sorted(side_files.read(self._folder / "task_metadata.json", _Metadata).model_usage, key=_time_of)

    @cached_property
    def _tags(self) -> list[tuple[float, str]]:
        """The last `<model>` tag of each message, with the message's time, which follows its content."""
        tags: list[tuple[float, str]] = []
        model, time = None, 0.0
        for tag, stamp in _tags_and_times(self._folder / "api_conversation_history.json"):
            if tag:
                model = tag.decode()
            else:
                time = float(stamp)
                if model:
                    tags.append((time, model))
                model = None
        return sorted([*tags, (time, model)] if model else tags)


def _time_of(use: _ModelUse) -> float:
    return use.ts or 0


def _tags_and_times(path: Path) -> Iterator[tuple[bytes, bytes]]:
    """The file holds the whole conversation, so it is searched a piece at a time and never decoded."""
    if not path.is_file():
        return
    with open_log(str(path)) as stream:
        data = b""
        while chunk := stream.read(READ):
            data, end = data + chunk, 0
            for match in _TAG_OR_TIME.finditer(data):
                yield match[1], match[2]
                end = match.end()
            data = data[max(end, len(data) - _LONGEST_MATCH) :]
