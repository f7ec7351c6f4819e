"""What a scan hands to the writer."""

from typing import Any

import msgspec

Counters = tuple[int, int, int, int, int, int, int, int, int, int]
"""revision, sum, calls, input, output, cache_read, cache_write, cache_write_1h, reasoning, searches. Larger wins."""
Origin = tuple[int, int, int, int]
"""replay, at, label, since (0 if the call is no counter's growth). Smaller wins."""
Sighting = tuple[int, int, Counters, Origin]
"""The digests of the identity and of the family (0 for none), and the rest."""
Labels = tuple[str, str | None, str | None, str | None, str | None, str | None]
"""agent, provider, model, speed, project, conversation"""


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
    anchor: bytes = b""  # a digest of the file's first bytes, and of those before the offset
    in_long_line: bool = False
    state: dict[str, Any] = {}
    done: bool = False
    turn: int = 0  # counts up with each visit to any file of the source
    malformed: int = 0
    too_long: int = 0
    near: int | None = None
    problem: str | None = None
    failed_at: Signature | None = None  # what the file was like when it had the problem


class Standing(msgspec.Struct):
    """Where a source stands once its batch is in."""

    state: str
    unread_bytes: int = 0
    error: str | None = None
    collected_at: int | None = None
    round_began: int | None = None


class Batch(msgspec.Struct):
    source: int
    standing: Standing
    sightings: list[Sighting] = []
    labels: dict[int, Labels] = {}
    links: list[tuple[int, int]] = []
    rows: list[tuple[int, int, int]] = []  # row, version, identity
    cursors: dict[bytes, Cursor] = {}
    gone: list[bytes] = []


class Upkeep(msgspec.Struct):
    """One step of maintenance: fold the next calls past the row `after` that are older than `before`, or finish."""

    before: int | None = None
    after: int | None = None
    finished_at: int | None = None
