"""A job's output, made safe to show."""

import re

import msgspec

_SEQUENCE = re.compile(
    r"\x1b(?:\[[0-?]{0,64}[ -/]{0,8}[@-~]|\][^\x07\x1b\n]{0,2048}(?:\x07|\x1b\\)|[()][0-9A-B]|[=>78M])"
)
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_UNFINISHED = re.compile(
    rb"(?:\r|\x1b(?:\[[0-?]{0,64}|[()])?|[\xc2-\xf4]|[\xe0-\xf4][\x80-\xbf]|[\xf0-\xf4][\x80-\xbf]{2})\Z"
)


class Output(msgspec.Struct, frozen=True):
    """Some of an attempt's output, with no control codes. To read on, pass `end` as `start`, until it is `complete`."""

    text: str
    end: int
    complete: bool


def cleaned(text: str) -> str:
    """Colours and cursor movements are dropped, and a line that was redrawn shows each of its states."""
    return _CONTROL.sub("\ufffd", re.sub(r"\r+\n?", "\n", _SEQUENCE.sub("", text)))


def finished_part(content: bytes) -> bytes:
    """Without a last character, line ending or colour code of which only the beginning has come."""
    unfinished = _UNFINISHED.search(content, max(0, len(content) - 70))
    return content[: unfinished.start()] if unfinished else content
