"""Cutting a stream into complete lines, and decoding them."""

import mmap
import os
import re
from collections.abc import Callable, Iterator
from io import FileIO
from typing import Literal, NamedTuple, Protocol, TypeVar

import msgspec

T = TypeVar("T")
READ = 64 * 1024
LONGEST_LINE = 64 * 1024 * 1024
_MAPPED, _MAPPED_BLOCK = 4 * 1024 * 1024, 256 * 1024
_LONG_LINE, _HEAD = 4096, 512
BOM = b"\xef\xbb\xbf"
BAD_JSON = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)
_SURROGATES = re.compile(rb"\\ud[89ab]..\\ud[c-f]..|(\\ud[89a-f][0-9a-f]{2})", re.IGNORECASE)

Buffer = bytes | bytearray | memoryview
Kind = Literal["lines", "unfinished", "too long", "more of it"]


class Stream(Protocol):
    def read(self, size: int, /) -> bytes: ...


class Block(NamedTuple):
    """If it has `pieces`, they hold the same records as its `data`, but with some long lines cut short."""

    kind: Kind
    data: Buffer
    pieces: list[Buffer] | None = None


def blocks(stream: Stream, in_long_line: bool, check: Callable[[], None]) -> Iterator[Block]:
    """Every byte of the stream, once and in order. Only newly read bytes are searched for a newline."""
    pending = bytearray()
    while chunk := stream.read(READ):
        check()
        if in_long_line or len(pending) + READ > LONGEST_LINE:
            end = chunk.find(b"\n") + 1
            rest = chunk[:end] if end else chunk
            if in_long_line or len(pending) + len(rest) > LONGEST_LINE + len(b"\r\n"):
                pending += rest
                yield Block("more of it" if in_long_line else "too long", pending)
                pending, in_long_line, chunk = bytearray(), not end, chunk[len(rest) :]
        if end := chunk.rfind(b"\n") + 1:
            pending += memoryview(chunk)[:end]
            yield Block("lines", pending)
            pending = bytearray(chunk[end:])
        else:
            pending += chunk
    if pending:
        yield Block("unfinished", pending)


def mapped_blocks(file: FileIO, check: Callable[[], None], cut_after: bytes | None = None) -> Iterator[Block]:
    """`blocks`, but with no copy of the bytes for as long as the lines are short. It takes two fifths less time.

    If the file is truncated meanwhile, the process dies. So this is only for one that can afford to.
    """
    position, size = file.tell(), os.fstat(file.fileno()).st_size
    while size - position > READ:
        base = position - position % mmap.ALLOCATIONGRANULARITY
        try:
            mapping = mmap.mmap(file.fileno(), min(_MAPPED, size - base), access=mmap.ACCESS_READ, offset=base)
        except (OSError, ValueError):  # Not every file system can map a file.
            break
        start = first = position - base
        while end := mapping.rfind(b"\n", start, start + _MAPPED_BLOCK) + 1 or mapping.find(b"\n", start) + 1:
            check()
            yield Block(
                "lines", memoryview(mapping)[start:end], _cut(mapping, start, end, cut_after) if cut_after else None
            )
            start = end
        if start == first:
            break
        position = base + start
    file.seek(position)
    yield from blocks(file, False, check)


def _cut(mapping: mmap.mmap, start: int, end: int, field: bytes) -> list[Buffer]:
    """Long lines that have this field among their first are closed right after it.

    Half of a typical log's bytes are in such lines, and finding a line's end is ten times quicker than decoding it.
    """
    find, rfind, view = mapping.find, mapping.rfind, memoryview(mapping)
    pieces, at = list[Buffer](), start
    while at + _LONG_LINE < end:
        if after_short_lines := rfind(b"\n", at, at + _LONG_LINE) + 1:
            at = after_short_lines
            continue
        line, at = at, find(b"\n", at + _LONG_LINE) + 1
        found = find(field, line, line + _HEAD)
        is_whole = mapping[at - 2] == ord("}")  # A line that was torn is left to be reported.
        if found > 0 and is_whole and find(b"{", line + 1, found) < 0:
            pieces += view[start:line], mapping[line : found + len(field)] + b"}"
            start = at
    return [*pieces, view[start:end]]


def decoder(kind: type[T]) -> "msgspec.json.Decoder[T]":
    return msgspec.json.Decoder(kind, strict=False)  # Copies pass through tools that write 12 as 12.0.


def each_line(block: Buffer) -> Iterator[tuple[int, bytearray]]:
    """The lines of a block that did not decode as a whole, with their offsets, and mended where they can be."""
    data, start = block if isinstance(block, bytearray) else bytearray(block), 0
    while start < len(data):
        end = data.find(b"\n", start) + 1 or len(data)
        yield start, mended(data if end - start == len(data) else data[start:end])
        start = end


def mended(data: bytearray) -> bytearray:
    """JavaScript writes half a surrogate pair when it cuts a string short. That is no reason to lose a call.

    It is done in place and keeps the length, since a line can be huge and offsets must hold.
    """
    if data.startswith(BOM):
        data[: len(BOM)] = b" " * len(BOM)
    for match in _SURROGATES.finditer(data):
        if match[1]:
            data[match.start() : match.end()] = rb"\ufffd"
    return data
