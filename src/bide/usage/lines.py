"""Cutting a stream into complete lines, and decoding them."""

import re
from collections.abc import Callable, Iterator
from typing import Literal, Protocol, TypeVar

import msgspec

T = TypeVar("T")
READ = 64 * 1024
LONGEST_LINE = 64 * 1024 * 1024
BOM = b"\xef\xbb\xbf"
BAD_JSON = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)
_SURROGATES = re.compile(rb"\\ud[89ab]..\\ud[c-f]..|(\\ud[89a-f][0-9a-f]{2})", re.IGNORECASE)

Buffer = bytes | bytearray | memoryview
Kind = Literal["lines", "unfinished", "too long", "more of it"]


class Stream(Protocol):
    def read(self, size: int, /) -> bytes: ...


def blocks(stream: Stream, in_long_line: bool, check: Callable[[], None]) -> Iterator[tuple[Kind, Buffer]]:
    """Every byte of the stream, once and in order. Only newly read bytes are searched for a newline."""
    pending = bytearray()
    while chunk := stream.read(READ):
        check()
        first = chunk.find(b"\n") + 1
        head = memoryview(chunk)[: first or len(chunk)]
        if in_long_line:
            yield "more of it", head
            in_long_line = not first
        else:
            pending += head
            if len(pending) > LONGEST_LINE + len(b"\r\n"):
                yield "too long", pending
                pending, in_long_line = bytearray(), not first
            elif first:
                yield "lines", pending
                pending = bytearray()
        if first:
            last = chunk.rfind(b"\n") + 1
            if last > first:
                yield "lines", memoryview(chunk)[first:last]
            pending += memoryview(chunk)[last:]
    if pending:
        yield "unfinished", pending


def decoder(kind: type[T]) -> "msgspec.json.Decoder[T]":
    return msgspec.json.Decoder(kind, strict=False)  # copies pass through tools that write 12 as 12.0


def each_line(block: Buffer) -> Iterator[tuple[int, bytearray]]:
    """The lines of a block that did not decode as a whole, with their offsets, and mended where they can be."""
    data = block if isinstance(block, bytearray) else bytearray(block)
    start = 0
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
