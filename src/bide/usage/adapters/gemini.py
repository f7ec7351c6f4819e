"""Gemini CLI: chats as one JSON document, or as lines that repeat a message whenever it changes."""

import re
from collections.abc import Iterable, Iterator
from datetime import datetime
from pathlib import Path

import msgspec

from bide import Watch
from bide.usage.adapter import Call, Count, File, NotUnderstood, Visit, aware, walk
from bide.usage.adapters.locations import ROOTS

_LONGEST_PATH = 4096


class _Tokens(msgspec.Struct, gc=False):
    input: Count = None
    output: Count = None
    cached: Count = None
    thoughts: Count = None
    tool: Count = None
    total: Count = None


class _Record(msgspec.Struct, gc=False, rename="camel"):
    """A header, a message, a change to the header, or a whole chat."""

    session_id: str | None = None
    last_updated: datetime | None = None
    messages: list[msgspec.Raw] | None = None
    changes: "_Record | None" = msgspec.field(default=None, name="$set")
    id: str | int | None = None
    type: str | None = None
    timestamp: datetime | None = None
    model: str | None = None
    tokens: _Tokens | None = None


class Gemini:
    name = "gemini"
    roots = staticmethod(ROOTS[name])

    def files(self, root: Path) -> Iterator[File]:
        if (root / "tmp").is_dir():
            for project in (root / "tmp").iterdir():
                yield from walk(project / "chats", lambda name: ".json" in name and ".tmp-" not in name)

    def watches(self, root: Path) -> Iterable[Watch]:
        return [Watch(root / "tmp")]

    def read(self, file: File, visit: Visit) -> None:
        path = Path(file.path)
        chat = _Chat(visit, _project(path))
        if ".jsonl" in path.name:
            for record in visit.lines(_Record, (b'"tokens"', b'"sessionId"')):
                chat.take(record)
            if visit.state.keys() == {"revision"}:
                raise NotUnderstood("it has neither the header nor the messages of a chat")
        elif not re.search(r"\.json(\.unreadable-\d+)?$", path.name):
            raise NotUnderstood("it is neither a JSON nor a JSONL file")
        else:
            for position, piece in enumerate(visit.pieces(_Record, "messages")):
                if position == 0 and piece.messages is None:
                    raise NotUnderstood("it has no list of messages")
                chat.take(piece)


class _Chat:
    def __init__(self, visit: Visit, project: tuple[str | None, bool]) -> None:
        self._visit, self._state = visit, visit.state
        self._project, self._project_is_known = project

    def take(self, record: _Record) -> None:
        state = self._state
        if record.session_id:
            state["session"] = record.session_id
        # The last copy of a message wins, also among the files that a resumed chat leaves behind.
        updated = record.last_updated
        clock = int(aware(updated).timestamp() * 1e6) if updated else 0
        state["revision"] = max(state.get("revision", 0) + 1, clock)
        if record.changes:
            self.take(record.changes)
        for raw in record.messages or ():
            if message := self._visit.decode(memoryview(raw), _Record):
                self.take(message)
        if record.tokens and record.type != "user":
            state["has_usage"] = True
            self._count(record, record.tokens)

    def _count(self, message: _Record, tokens: _Tokens) -> None:
        if message.id is None or (tokens.input is None and tokens.output is None):
            self._visit.malformed()
            return
        prompt, cached, thoughts = tokens.input or 0, tokens.cached or 0, tokens.thoughts or 0
        output = (tokens.output or 0) + thoughts
        # The total shows whether the tool's tokens are already in the prompt's.
        tool = 0 if tokens.total == prompt + output else tokens.tool or 0
        self._visit.add(
            Call(
                str(message.id),
                message.timestamp,
                message.model,
                input=max(0, prompt - cached) + tool,
                output=output,
                cache_read=cached,
                reasoning=thoughts,
                project=self._project,
                conversation=self._state.get("session"),
                revision=self._state["revision"],
                # A folder named by a hash was copied to one that knows its path.
                replay=not self._project_is_known,
                # Copies keep the session's id, while another session could give out a message's id again.
                variant=self._state.get("session", ""),
                variant_is_guess="session" not in self._state,
            )
        )


def _project(path: Path) -> tuple[str | None, bool]:
    """The project's path if Gemini has noted it, or else the name of its folder."""
    folder = next((parent.parent for parent in path.parents if parent.name == "chats"), None)
    if folder is None:
        return None, False
    try:
        with (folder / ".project_root").open(encoding="utf-8-sig", errors="replace") as note:
            return note.readline(_LONGEST_PATH).strip(), True
    except OSError:
        pass
    try:
        listed = (folder.parent.parent / "projects.json").read_text("utf-8-sig")
        projects = msgspec.json.decode(listed, type=_Projects).projects
    except (OSError, ValueError, msgspec.DecodeError):
        projects = {}
    return next(((root, True) for root, name in projects.items() if name == folder.name), (folder.name, False))


class _Projects(msgspec.Struct):
    projects: dict[str, str] = {}


adapter = Gemini()
