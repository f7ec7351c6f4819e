"""Durations, instants and sizes: as people type them, and as Bide keeps them."""

import re
from collections.abc import Collection
from datetime import UTC, datetime, timedelta
from typing import Self

from bide.model import formats
from bide.model.errors import InvalidInput

Millis = int
"""A length of time, or an instant counted from the Unix epoch, in milliseconds."""

SECOND = 1000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR
LONGEST = 100 * 365 * DAY

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MILLISECOND = timedelta(milliseconds=1)
_UNITS = {
    spelling: length
    for length, spellings in (
        (1, "ms msec millisecond milliseconds"),
        (SECOND, "s sec secs second seconds"),
        (MINUTE, "m min mins minute minutes"),
        (HOUR, "h hr hrs hour hours"),
        (DAY, "d day days"),
        (7 * DAY, "w wk week weeks"),
    )
    for spelling in spellings.split()
}
_AMOUNT = r"([0-9]{1,15}(?:\.[0-9]*)?|\.[0-9]+)\s*([a-z]+)"
_SIZES = {"b": 1} | {
    prefix + suffix: base**power
    for power, prefix in enumerate("kmgt", 1)
    for suffix, base in (("", 1024), ("ib", 1024), ("b", 1000))
}


class Duration(int):
    """Milliseconds that print as people write them, such as `1h30m`."""

    __slots__ = ()

    @classmethod
    def parse(cls, given: "DurationLike", what: str = "duration", least: Millis = 0) -> Self:
        if isinstance(given, Duration):
            length = int(given)
        elif isinstance(given, timedelta):
            length = given // _MILLISECOND
        else:
            length = _read_duration(given, what)
        if length < least:
            raise InvalidInput(f"{what} must be at least {cls(least)}, not {given}")
        if length > LONGEST:
            raise InvalidInput(f"{what} must be under 100 years, not {given}")
        return cls(length)

    @classmethod
    def optional(cls, given: "DurationLike | None", what: str, least: Millis = 0) -> Self | None:
        return None if given is None else cls.parse(given, what, least)

    def __str__(self) -> str:
        rest, text = abs(self), "-" if self < 0 else ""
        for unit in ("d", "h", "m", "s", "ms")[rest < 2 * DAY :]:
            count, rest = divmod(rest, _UNITS[unit])
            if count:
                text += f"{count}{unit}"
        return text or "0s"

    def __repr__(self) -> str:
        return repr(str(self))

    def __format__(self, spec: str) -> str:
        return format(str(self), spec)


DurationLike = str | timedelta | Duration


def _read_duration(given: object, what: str) -> Millis:
    text = given.strip().lower() if isinstance(given, str) else ""
    if text == "0":
        return 0
    if len(text) < 100 and re.fullmatch(rf"(?:{_AMOUNT}(?:[\s,]|and\s)*)+", text):
        parts = re.findall(_AMOUNT, text)
        if all(unit in _UNITS for _, unit in parts):
            return round(sum(float(amount) * _UNITS[unit] for amount, unit in parts))
    raise InvalidInput(
        f"{what} {given!r} is not a duration: give a number and a unit (ms, s, m, h, d or w), "
        "such as '90s', '1h30m' or '2 days'"
    )


def roughly(length: Millis) -> str:
    """A length of time to its two largest units."""
    for below, step in ((SECOND, 1), (HOUR, SECOND), (DAY, MINUTE)):
        if length < below:
            return str(Duration(round(length / step) * step))
    return str(Duration(round(length / HOUR) * HOUR))


def to_millis(instant: datetime, what: str = "time") -> Millis:
    if not isinstance(instant, datetime) or instant.utcoffset() is None:
        raise InvalidInput(f"{what} must be a datetime with a time zone, such as datetime.now(UTC), not {instant!r}")
    return (instant - _EPOCH) // _MILLISECOND


def to_datetime(instant: Millis) -> datetime:
    return _EPOCH + instant * _MILLISECOND


def optional_datetime(instant: Millis | None) -> datetime | None:
    return None if instant is None else to_datetime(instant)


def parse_size(given: int | str, what: str) -> int:
    if isinstance(given, str):
        match = re.fullmatch(_AMOUNT, given.strip().lower())
        if not match or match[2] not in _SIZES:
            raise InvalidInput(f"{what} {given!r} is not a size: give a number and a unit, such as '256MiB' or '2GB'")
        given = round(float(match[1]) * _SIZES[match[2]])
    return whole_number(given, what)


format_size = formats.size


def whole_number(given: int, what: str, least: int = 1, most: int = 2**53) -> int:
    if type(given) is not int or not least <= given <= most:
        span = f"at least {least}" if most == 2**53 else f"from {least} to {most:,}"
        raise InvalidInput(f"{what} must be a whole number, {span}, not {given!r}")
    return given


def one_of(given: str, what: str, choices: Collection[str]) -> str:
    """The choice that `given` spells, whatever its letter case."""
    word = given.strip().lower().replace("-", "_") if isinstance(given, str) else ""
    if word not in choices:
        raise InvalidInput(f"{what} must be one of {', '.join(choices)}, not {given!r}")
    return word


def parse_switch(given: object, what: str) -> bool:
    word = str(given).strip().lower() if isinstance(given, str | bool) else ""
    if word not in ("yes", "on", "true", "1", "no", "off", "false", "0"):
        raise InvalidInput(f"{what} must be yes or no, not {given!r:.50}")
    return word in ("yes", "on", "true", "1")


def valid_name(given: str, what: str) -> str:
    if not isinstance(given, str) or not re.fullmatch(r"\w[\w.:/@+ -]{0,199}(?<! )", given):
        raise InvalidInput(
            f"{what} {given!r} is not a valid name: use up to 200 letters, digits, spaces and _ . : / @ + -, "
            "starting with a letter or digit"
        )
    return given


def did_you_mean(given: str, known: Collection[str]) -> str:
    import difflib

    close = difflib.get_close_matches(given, known, n=1)
    return f" (did you mean {close[0]!r}?)" if close else ""
