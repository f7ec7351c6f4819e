"""What a scan hands to the writer."""

from typing import Any

import msgspec

from bide.usage.storage.entries import Entry, Labels
from bide.usage.views import Limit


class Signature(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """While it stays the same, a file is not opened."""

    inode: str
    size: int
    modified: int
    changed: int
    companion: tuple[int, int] | None = None


class Cursor(msgspec.Struct, array_like=True):
    path: bytes
    signature: Signature | None = None
    offset: int = 0
    anchor: bytes = b""  # This is a digest of the file's first bytes, and of those before the offset.
    in_long_line: bool = False
    state: dict[str, Any] = {}
    done: bool = False
    turn: int = 0  # It counts up with each visit to any file of the source.
    malformed: int = 0
    too_long: int = 0
    near: int | None = None
    problem: str | None = None
    failed_at: Signature | None = None  # This is what the file was like when it had the problem.


class Standing(msgspec.Struct):
    """Where a source stands once its batch is in."""

    state: str
    unread_bytes: int = 0
    error: str | None = None
    collected_at: int | None = None
    round_began: int | None = None


class Batch(msgspec.Struct):
    source: int
    standing: Standing | None = None
    entries: list[Entry] = []
    labels: dict[int, Labels] = {}
    links: list[tuple[int, int]] = []
    rows: list[tuple[int, int, int]] = []  # Each is a row, its version and the id of its call.
    limits: list[Limit] = []
    cursors: dict[bytes, Cursor] = {}
    gone: list[bytes] = []


class Upkeep(msgspec.Struct):
    """One step of maintenance: fold the next calls past the page `after` that are older than `before`, or finish."""

    before: int | None = None
    after: int | None = None
    finished_at: int | None = None
