"""The file in which usage travels: gzip of JSON lines, with a header, then chunks, then an end."""

import gzip
import os
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import IO, Annotated

import msgspec

import bide
from bide.usage.adapter import MOST_TOKENS
from bide.usage.storage import records
from bide.usage.storage.buckets import PROMPT_BANDS, QUARTER
from bide.usage.storage.entries import EARLIEST, FOLDED, LATEST, LONGEST_LABEL, NO_COUNTERS, Entry
from bide.usage.views import Limit

VERSION = 1
LONGEST_LINE = 16 * 1024 * 1024
LARGEST = 2 * 1024**3
"""The most that a file may unpack to, which is about ten million calls."""
_MOST_LINES = 50_000
_MOST_LISTS = 200_000
"""The most on one line. A full chunk has an eighth of that, and each takes ten times its text's size in memory."""
_MOST_EXPANSION = 500
"""Digests do not compress, so a real export unpacks to about ten times its size."""

_Int = Annotated[int, msgspec.Meta(ge=-(2**63), le=2**63 - 1)]
_Sum = Annotated[int, msgspec.Meta(ge=0, le=10**15)]
_Quarter = Annotated[int, msgspec.Meta(ge=EARLIEST // QUARTER, le=LATEST // QUARTER)]
_Band = Annotated[int, msgspec.Meta(ge=0, le=len(PROMPT_BANDS))]
_Text = Annotated[str, msgspec.Meta(min_length=1, max_length=LONGEST_LABEL)]


class Machine(msgspec.Struct):
    """Of two names for one machine, that with the later `named_at` holds."""

    id: _Int
    name: _Text
    named_at: _Int


class Header(msgspec.Struct, tag="bide-usage"):
    version: int
    machines: list[Machine] = []
    limits: list[Limit] = []


class FoldedSums(msgspec.Struct, array_like=True):
    label: _Int
    quarter: _Quarter
    band: _Band
    span: _Sum
    machine: _Int
    sums: tuple[_Sum, _Sum, _Sum, _Sum, _Sum, _Sum, _Sum, _Sum]


class Chunk(msgspec.Struct, tag="chunk", omit_defaults=True):
    """It has the labels that its own entries and sums need. Chunks with anything folded come last in a file."""

    labels: dict[_Int, tuple[_Text, _Text | None, _Text | None, _Text | None, _Text | None, _Text | None]] = {}
    links: list[tuple[_Int, _Int]] = []
    entries: list[Entry] = []
    folded_entries: list[Entry] = []
    folded_sums: list[FoldedSums] = []

    @property
    def has_folded(self) -> bool:
        return bool(self.folded_entries or self.folded_sums)


class _End(msgspec.Struct, tag="end"):
    chunks: int


class _Version(msgspec.Struct, tag="bide-usage"):
    version: int


class _Damage(Exception):
    pass


_decode = msgspec.json.Decoder(Chunk | _End).decode


def write(path: str, header: Header, chunks: Iterable[Chunk], mode: int = 0o666) -> None:
    """The file appears whole or not at all, since something may be copying its folder."""
    folder, name = os.path.split(path)
    partial = os.path.join(folder, f".{name}.{os.urandom(4).hex()}.tmp")
    try:
        with open(partial, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as raw:
            with gzip.GzipFile("", "wb", compresslevel=3, fileobj=raw, mtime=0) as packed:
                packed.write(msgspec.json.encode(header) + b"\n")
                count = 0
                for chunk in chunks:
                    packed.write(msgspec.json.encode(chunk) + b"\n")
                    count += 1
                packed.write(msgspec.json.encode(_End(count)) + b"\n")
            raw.flush()
            os.fsync(raw.fileno())
        os.replace(partial, path)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(partial)


def is_export(path: str) -> bool:
    with suppress(OSError, EOFError, zlib.error), gzip.open(path) as lines:
        return b'"bide-usage"' in lines.read(100)
    return False


def read(raw: IO[bytes], name: str) -> Iterator[Header | Chunk]:
    """The header, and then each chunk. Only at its end is the file known to be whole."""
    try:
        raw.seek(0)
        with gzip.GzipFile(fileobj=raw) as packed:
            yield from _records(_lines(packed, raw))
    except (_Damage, gzip.BadGzipFile, EOFError, zlib.error, ValueError, RecursionError, msgspec.DecodeError) as error:
        if isinstance(error, bide.BideError):
            raise
        cause = str(error) if isinstance(error, _Damage) else "it is damaged, cut short, or no export of usage"
        raise bide.InvalidInput(f"{name} cannot be imported: {cause}") from None


def _lines(packed: gzip.GzipFile, raw: IO[bytes]) -> Iterator[bytes]:
    size = count = 0
    while line := packed.readline(LONGEST_LINE + 1):
        size, count = size + len(line), count + 1
        if len(line) > LONGEST_LINE or size > LARGEST:
            raise _Damage(f"it is past the limits of {LONGEST_LINE >> 20} MiB a line and {LARGEST >> 30} GiB in all")
        if size > LONGEST_LINE + _MOST_EXPANSION * raw.tell():
            raise _Damage("it unpacks to far more than any export of its size")
        if count > _MOST_LINES or line.count(b"[") > _MOST_LISTS:
            raise _Damage(f"it is past the limits of {_MOST_LINES:,} lines and {_MOST_LISTS:,} lists on a line")
        yield line


def _records(lines: Iterator[bytes]) -> Iterator[Header | Chunk]:
    first = next(lines, b"")
    if (version := msgspec.json.decode(first, type=_Version).version) != VERSION:
        raise _Damage(f"its format is {version}, and this Bide knows only {VERSION}: upgrade it")
    header = msgspec.json.decode(first, type=Header)
    if not all(map(_is_sound_limit, header.limits)):
        raise _Damage("it is damaged: a limit in it has an impossible time")
    yield header
    machines, after_folded = {machine.id for machine in header.machines}, False
    for count, line in enumerate(lines):
        record = _decode(line)
        if isinstance(record, _End):
            if record.chunks == count and next(lines, None) is None:
                return
            break
        if not _is_sound(record, machines) or (after_folded and not record.has_folded):
            raise _Damage("it is damaged: a call in it is impossible")
        after_folded = record.has_folded
        yield record
    raise _Damage("it is damaged: parts of it are missing or out of place")


def _is_sound_limit(limit: Limit) -> bool:
    times = (limit.read_at, limit.resets_at or limit.read_at)
    return all(time.tzinfo and EARLIEST <= records.millis(time) < LATEST for time in times)


def _is_sound(chunk: Chunk, machines: set[int]) -> bool:
    return (
        all(_has_digests(entry) for entry in (*chunk.entries, *chunk.folded_entries))
        and all(_is_sound_call(entry, chunk, machines) for entry in chunk.entries)
        and all(entry.kind == FOLDED and entry.counters == NO_COUNTERS for entry in chunk.folded_entries)
        and all(_is_sound_sum(sums, chunk, machines) for sums in chunk.folded_sums)
        and all(0 not in link for link in chunk.links)
    )


def _has_digests(entry: Entry) -> bool:
    numbers = (entry.id, entry.family, entry.variant, entry.folded_prompt, entry.revision, *entry.origin)
    return min(numbers) >= -(2**63) and max(numbers) < 2**63


def _is_sound_call(entry: Entry, chunk: Chunk, machines: set[int]) -> bool:
    _, total, _, fresh, output, read, written, for_an_hour, reasoning, _ = entry.counters
    replay, at, label, machine, since = entry.origin
    return (
        entry.kind != FOLDED
        and not entry.folded_prompt
        and 0 <= min(entry.counters[1:]) <= max(entry.counters[1:]) <= MOST_TOKENS
        and total == fresh + output + read + written
        and for_an_hour <= written
        and reasoning <= output
        and replay in (0, 1)
        and EARLIEST <= (since or at) <= at < LATEST
        and label in chunk.labels
        and machine in machines
    )


def _is_sound_sum(folded: FoldedSums, chunk: Chunk, machines: set[int]) -> bool:
    is_in_time = folded.quarter - folded.span >= EARLIEST // QUARTER
    return is_in_time and folded.sums[0] > 0 and folded.label in chunk.labels and folded.machine in machines
