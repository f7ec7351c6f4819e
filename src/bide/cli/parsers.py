"""The command line's spellings of times, numbers and limits."""

import re
from collections.abc import Iterable
from datetime import datetime, timedelta
from typing import Any

import bide
from bide import InvalidInput
from bide.model.triggers import parse_time_of_day
from bide.model.zones import find_zone, local_zone


def instant(given: str, tz: str | None, now: datetime) -> datetime:
    """`2030-01-31 9:00`, ISO 8601, `9:00` (the next one), `tomorrow 9:00`, or `in 2h`."""
    text, zone = given.strip(), find_zone(tz) if tz else None
    if match := re.fullmatch(r"(?:in\s+|\+)(.+)", text, re.IGNORECASE):
        return now + timedelta(milliseconds=bide.Duration.parse(match[1], "--at"))
    try:
        time = _absolute(text, now, zone)
    except ValueError:
        examples = "'2030-01-31 09:00', '09:00', 'tomorrow 09:00' or 'in 2h'"
        raise InvalidInput(f"--at {given!r} is not a time: write it as {examples}") from None
    if time.tzinfo is None:
        time = time.replace(tzinfo=zone or local_zone())
    return time


def _absolute(text: str, now: datetime, zone: Any) -> datetime:
    day, _, rest = text.lower().partition(" ")
    if day in ("today", "tomorrow"):
        hour, minute = parse_time_of_day(rest)
        today = now.astimezone(zone or local_zone()).replace(hour=hour, minute=minute, second=0, microsecond=0)
        return today + timedelta(days=day == "tomorrow")
    if "-" not in text:
        return bide.Daily(text, tz=zone).next_after(now)
    return datetime.fromisoformat(re.sub(r"(?<=[ T])([0-9]:)", r"0\1", text.upper()))


def pairs(given: tuple[str, ...], what: str, example: str) -> dict[str, str]:
    if bad := [pair for pair in given if "=" not in pair[1:]]:
        raise InvalidInput(f"{what} takes NAME=VALUE, such as {example}, not {bad[0]!r}")
    found: dict[str, str] = {}
    for name, value in (pair.split("=", 1) for pair in given):
        if found.setdefault(name.strip(), value) != value:
            raise InvalidInput(f"{what} gives {name.strip()} two values: keep one")
    return found


def numbers(given: Iterable[str], what: str) -> list[int]:
    words = [word.strip() for listed in given for word in listed.split(",")]
    if bad := [word for word in words if not re.fullmatch("[0-9]{1,18}", word)]:
        raise InvalidInput(f"{what} takes whole numbers, not {bad[0]!r}")
    return [int(word) for word in words]


def number(given: str, what: str) -> int:
    found = numbers([given], what)
    if len(found) > 1:
        raise InvalidInput(f"{what} takes one number, not {given!r}")
    return found[0]


def exact_size(size: int) -> str:
    """In the largest unit that loses nothing."""
    units = (("GiB", 2**30), ("GB", 10**9), ("MiB", 2**20), ("MB", 10**6), ("KiB", 2**10), ("B", 1))
    return next(f"{size // unit}{name}" for name, unit in units if size % unit == 0)


def pool(given: str | None) -> bide.Pool | None:
    if given is None:
        return None
    name, colon, size = given.partition(":")
    return bide.Pool(name, concurrency=number(size, "the size in --pool NAME:SIZE") if colon else 1)
