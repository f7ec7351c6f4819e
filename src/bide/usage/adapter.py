"""What the collector needs to know about an agent, and what it offers in return."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Protocol, TypeVar

import msgspec

from bide import Watch
from bide.usage.views import Limit

if TYPE_CHECKING:
    import sqlite3

T = TypeVar("T")
MOST_TOKENS = 10**12
Count = Annotated[int, msgspec.Meta(ge=0, le=MOST_TOKENS)] | None
"""The type of a counter in an adapter's records. A value out of range makes its line malformed."""
Millis = Annotated[float, msgspec.Meta(ge=0, le=10**14)] | None
Seconds = Annotated[float, msgspec.Meta(ge=0, le=10**11)] | None


class Call(msgspec.Struct, gc=False):
    """One sighting of a model call. Sightings with the same `identity`, `family` and `variant` count once.

    The counters are those of the highest `revision` and, within it, of the largest sum. The time and the labels are
    those of the earliest sighting that is not a `replay`.
    """

    identity: str
    at: datetime | None
    model: str | None
    input: int = 0
    """It leaves out the cached part."""
    output: int = 0
    """It includes reasoning."""
    cache_read: int = 0
    cache_write: int = 0
    cache_write_1h: int = 0
    """A part of `cache_write`."""
    reasoning: int = 0
    """A part of `output`."""
    searches: int = 0
    calls: int = 1
    project: str | None = None
    conversation: str | None = None
    provider: str | None = None
    speed: str | None = None
    """The tier at which the call was served, such as "fast", unless that is the standard one."""
    revision: int = 0
    replay: bool = False
    family: str | None = None
    """Give it if the identity is unique only among conversations that `Visit.link` has joined."""
    since: datetime | None = None
    """Give it if the usage happened at some time from then until `at`."""
    row: tuple[str, int] | None = None
    """The id and version of a row whose later versions withdraw this call."""
    variant: str | None = None
    """Give it if a server chooses the identity, and so may repeat it. A request's id is a good one.

    Sightings with different variants still count once if their prompts are equally long and one is a `replay`.
    """
    variant_is_guess: bool = False
    """If so, sightings with different variants count once whenever their prompts are equally long."""
    running: bool = False
    """Whether this is a reading of a running sum, of which only the growth counts. `revision` orders the readings."""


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

    def lines(self, kind: type[T], markers: tuple[bytes, ...], cut_after: bytes | None = None) -> Iterator[T]:
        """The new lines of a JSONL file. One that does not fit `kind` is malformed only if it holds a marker.

        `cut_after` is a field, such as `b'"type":"user"'`, after which a line has nothing that the adapter needs. A
        long line with that field may come without the rest.
        """

    def document(self, kind: type[T]) -> T | None:
        """The whole file as one JSON value, or None if it is malformed."""

    def pieces(self, kind: type[T], key: str) -> Iterator[T]:
        """`document`, for an object with a list under `key` that may be too long to hold. Nothing if it is malformed.

        A large one comes with that list empty, and is followed by each object of the list.
        """

    def items(self, kind: type[T]) -> Iterator[T]:
        """The objects of a file that is one JSON list, which may be too long to hold."""

    def database(self) -> "AbstractContextManager[sqlite3.Connection]":
        """The file as a read-only SQLite database, whose queries can be cancelled."""

    def decode(self, record: bytes | memoryview, kind: type[T]) -> T | None:
        """A JSON value from inside the file, or None if it is malformed."""

    def checkpoint(self) -> bool:
        """Between the queries of a database: keep what has been added, with `state`. False means: return for now."""

    def add(self, call: Call) -> None: ...

    def limit(self, reading: Limit) -> None:
        """Note a reading of one of the agent's own quotas. The newest is kept."""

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


def withdrawn(reading: Call) -> Call:
    """For a running sum that repeats other calls. It outranks the `reading`, even where those calls are not seen."""
    return Call(reading.identity, reading.at, reading.model, calls=0, revision=reading.revision + 1, running=True)


def version_of(text: str | None) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"[0-9]{1,9}", text or "")[:3]))


def from_seconds(seconds: float | None) -> datetime | None:
    return datetime.fromtimestamp(seconds, UTC) if seconds else None


def from_millis(millis: float | None) -> datetime | None:
    return from_seconds(millis / 1000) if millis else None


def aware(instant: datetime) -> datetime:
    """A time that names no zone is in UTC."""
    return instant if instant.tzinfo else instant.replace(tzinfo=UTC)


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
            yield File(path, path)  # The visit reports the cause, and the rest is still read.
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
