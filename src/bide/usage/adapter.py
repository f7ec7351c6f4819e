"""What the collector needs to know about an agent, and what it offers in return."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Protocol, TypeVar

import msgspec

from bide import Watch

if TYPE_CHECKING:
    import sqlite3

T = TypeVar("T")
MOST_TOKENS = 10**12
Count = Annotated[int, msgspec.Meta(ge=0, le=MOST_TOKENS)] | None
"""The type of a counter in an adapter's records. A value out of range makes its line malformed."""


class Call(msgspec.Struct, gc=False):
    """One sighting of a model call. Sightings with the same `identity` and `family` count once.

    The counters are those of the highest `revision` and, within it, of the largest sum. The time and the labels are
    those of the earliest sighting that is not a `replay`.
    """

    identity: str
    at: datetime | None
    model: str | None
    input: int = 0  # without the cached part
    output: int = 0  # with reasoning
    cache_read: int = 0
    cache_write: int = 0
    cache_write_1h: int = 0  # a part of cache_write
    reasoning: int = 0  # a part of output
    searches: int = 0
    calls: int = 1
    project: str | None = None
    conversation: str | None = None
    provider: str | None = None
    speed: str | None = None
    revision: int = 0
    replay: bool = False
    family: str | None = None  # if the identity is unique only among conversations joined by `Visit.link`
    since: datetime | None = None  # if this is the growth of a counter at some time from then to `at`
    row: tuple[str, int] | None = None  # the id and version of a row whose later versions withdraw this call


class File(msgspec.Struct, frozen=True, gc=False):
    """`key` names its cursor, so it should outlast a move. A change to a `companion` counts as a change to the file."""

    path: str
    key: str
    companion: str | None = None


class NotUnderstood(Exception):
    """The file is in a format that the adapter does not know. The user is told, and it is tried again next time."""


class Visit(Protocol):
    """One turn at one file. Calls, links, `state` and the cursor are stored together or not at all."""

    state: dict[str, Any]
    """Plain JSON values that the next visit sees. They are dropped when the file is replaced. No text belongs here."""

    def lines(self, kind: type[T], markers: tuple[bytes, ...]) -> Iterator[T]:
        """The new lines of a JSONL file. One that does not fit `kind` is malformed only if it holds a marker."""

    def document(self, kind: type[T]) -> T | None:
        """The whole file as one JSON value, or None if it is malformed."""

    def pieces(self, kind: type[T], key: str) -> Iterator[T]:
        """`document`, for an object with a list under `key` that may be too long to hold. Nothing if it is malformed.

        A large one comes with that list empty, and is followed by each object of the list.
        """

    def database(self) -> "AbstractContextManager[sqlite3.Connection]":
        """The file as a read-only SQLite database, whose queries can be cancelled."""

    def decode(self, record: bytes | memoryview, kind: type[T]) -> T | None:
        """A JSON value from inside the file, or None if it is malformed."""

    def checkpoint(self) -> bool:
        """Between the queries of a database: keep what has been added, with `state`. False means: return for now."""

    def add(self, call: Call) -> None: ...

    def link(self, one: str, other: str) -> None:
        """Join two families for good."""

    def malformed(self) -> None:
        """Count a record that should have held usage, but cannot be used."""


class Adapter(Protocol):
    """One agent. A package adds one by naming an instance in the entry-point group `bide.usage.adapters`."""

    name: str

    def roots(self, environ: Mapping[str, str], home: Path) -> Iterable[Path]:
        """Where the agent may keep its data, the usual place first."""

    def files(self, root: Path) -> Iterable[File]: ...

    def watches(self, root: Path) -> Iterable[Watch]: ...

    def read(self, file: File, visit: Visit) -> None:
        """Add the file's calls. Files come in any order, and any of them may be read again from its start."""


def version_of(text: str | None) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"[0-9]{1,9}", text or "")[:3]))


def walk(folder: Path, wanted: Callable[[str], bool]) -> Iterator[File]:
    """The files at any depth whose names are wanted, keyed by path. A missing folder has none."""
    waiting, followed = [str(folder)], {os.path.realpath(folder)}
    while waiting:
        path = waiting.pop()
        try:
            with os.scandir(path) as listing:
                entries = list(listing)
        except (FileNotFoundError, NotADirectoryError):
            continue
        except OSError:
            yield File(path, path)  # the visit reports it, and the rest is still read
            continue
        for entry in entries:
            if entry.is_symlink() and os.path.isdir(entry):
                if (real := os.path.realpath(entry)) not in followed:
                    followed.add(real)
                    waiting.append(entry.path)
            elif entry.is_dir(follow_symlinks=False):
                waiting.append(entry.path)
            elif wanted(entry.name):
                yield File(entry.path, entry.path)
