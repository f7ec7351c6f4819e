"""Cutting the items of one long list out of a JSON value, without holding more than one of them.

The list is the one under `key` in an object. With no key, it is the value itself.
"""

import re
from collections.abc import Callable, Iterator

from bide.usage.reader.lines import READ, Stream

_INSIDE = rb'(?:[^"\\]++|\\.)*+'
_REST_OF_STRING = re.compile(_INSIDE, re.DOTALL)
_UP_TO_BRACKET = re.compile(rb'(?:[^"{}\[\]]++|"' + _INSIDE + rb'")*+', re.DOTALL)
_STEPS = {b"{": 1, b"[": 1, b"}": -1, b"]": -1, b"": 0}
_IN_OBJECT, _IN_LIST = 1, 2


def without_items(stream: Stream, key: str | None, check: Callable[[], None]) -> bytearray:
    """The object, with the list under `key` left empty."""
    rest = bytearray()
    for text, depth in _parts(stream, key, check):
        if depth is None:
            rest += text
    return rest


def items(stream: Stream, key: str | None, check: Callable[[], None]) -> Iterator[bytearray]:
    """The objects and lists in the list under `key`."""
    item = bytearray()
    for text, depth in _parts(stream, key, check):
        if depth is not None:
            item += text
            if depth == _IN_LIST:
                yield item
                item = bytearray()


def _parts(stream: Stream, key: str | None, check: Callable[[], None]) -> Iterator[tuple[bytes, int | None]]:
    """Text outside the list, with None, and text of its items, with the depth at which that text ends."""
    name = f'"{key}":'.encode()
    depth, in_list, recent = 0 if key else _IN_OBJECT, False, b""
    for text, bracket in _runs(stream, check):
        before, depth = depth, depth + _STEPS[bracket]
        if not in_list:
            recent = (recent + b"".join(text.split()))[-len(name) :]
            in_list = before == _IN_OBJECT and bracket == b"[" and (not key or recent == name)
            recent += bracket
            yield text + bracket, None
        elif before > _IN_LIST:
            yield text + bracket, depth
        elif bracket:
            in_list = depth > _IN_LIST
            yield bracket, depth if in_list else None


def _runs(stream: Stream, check: Callable[[], None]) -> Iterator[tuple[bytes, bytes]]:
    """Text, and the bracket outside any string that ends it. The end of a read ends it too, with no bracket."""
    in_string, backslash = False, b""
    while chunk := stream.read(READ):
        check()
        data, start, at = backslash + chunk, 0, 0
        while True:
            match = (_REST_OF_STRING if in_string else _UP_TO_BRACKET).match(data, at)
            assert match
            at = match.end()
            mark = data[at : at + 1]
            if mark in (b"", b"\\"):
                break
            at += 1
            if mark == b'"':
                in_string = not in_string
            else:
                yield data[start : at - 1], mark
                start = at
        backslash = mark  # What it escapes comes with the next read.
        yield data[start:at], b""
