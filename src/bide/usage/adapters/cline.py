"""Cline: a document of messages for each member of a session's team, and the tasks of its older extension."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec

from bide import Watch
from bide.usage.adapter import Call, Count, File, Millis, NotUnderstood, Visit, from_millis, walk
from bide.usage.adapters import editor_tasks, side_files
from bide.usage.adapters.locations import ROOTS


class _Metrics(msgspec.Struct, gc=False, rename="camel"):
    input_tokens: Count = None
    output_tokens: Count = None
    cache_read_tokens: Count = None
    cache_write_tokens: Count = None


class _Model(msgspec.Struct, gc=False):
    id: str | None = None
    provider: str | None = None


class _Record(msgspec.Struct, gc=False, rename="camel"):
    """A whole document, or one of its messages."""

    messages: list[msgspec.Raw] | None = None
    id: str | None = None
    ts: Millis = None
    model_info: _Model | None = None
    metrics: _Metrics | None = None


class _Session(msgspec.Struct):
    cwd: str | None = None


class Cline:
    name = "cline"
    roots = staticmethod(ROOTS[name])

    def files(self, root: Path) -> Iterator[File]:
        yield from editor_tasks.files(root)
        for folder in _folders_of_sessions(root):
            yield from walk(folder, lambda name: name.endswith(".messages.json"))

    def watches(self, root: Path) -> Iterable[Watch]:
        return [Watch(folder) for folder in (root / "tasks", *_folders_of_sessions(root))]

    def read(self, file: File, visit: Visit) -> None:
        if editor_tasks.is_task(file):
            editor_tasks.read(file, visit, input_may_hold_cache=False)
            return
        folder = Path(file.path).parent
        project = side_files.read(folder / f"{folder.name}.json", _Session).cwd
        for position, piece in enumerate(visit.pieces(_Record, "messages")):
            if position == 0 and piece.messages is None:
                raise NotUnderstood("it has no list of messages")
            for message in (piece, *(visit.decode(memoryview(raw), _Record) for raw in piece.messages or ())):
                if message and message.metrics:
                    visit.add(_call(message, message.metrics, project, folder.name))


def _folders_of_sessions(root: Path) -> list[Path]:
    """A root may be the folder of sessions itself. An extension's storage has none, but has large caches."""
    if (root / "sessions").is_dir():
        return [root / "sessions"]
    return [root] if next(root.glob("*/*.messages.json"), None) else []


def _call(message: _Record, metrics: _Metrics, project: str | None, session: str) -> Call:
    cached, written = metrics.cache_read_tokens or 0, metrics.cache_write_tokens or 0
    model = message.model_info or _Model()
    return Call(
        f"{message.id} {message.ts}",  # A fork copies both into another session.
        from_millis(message.ts),
        model.id,
        input=max(0, (metrics.input_tokens or 0) - cached - written),
        output=metrics.output_tokens or 0,
        cache_read=cached,
        cache_write=written,
        project=project,
        conversation=session,
        provider=model.provider,
        replay=_began_after(session, message.ts),
    )


def _began_after(session: str, time: float | None) -> bool:
    """A session's id starts with the time when it began, so an older message came with a fork."""
    began = session.partition("_")[0]
    return began.isascii() and began.isdigit() and int(began) > (time or 0)


adapter = Cline()
