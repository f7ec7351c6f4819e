"""The command line's spellings of triggers, retry policies and limits."""

import re
from datetime import datetime, timedelta
from typing import Any

import bide
from bide import InvalidInput
from bide.model.triggers import parse_time_of_day
from bide.model.zones import find_zone, local_zone

_SCHEDULES = ("every", "daily", "weekly", "cron", "at", "watch")
_ONLY_WITH = {
    "tz": ("daily", "weekly", "cron", "at"),
    "flex": _SCHEDULES[:-1],
    "missed": _SCHEDULES[:-1],
    "debounce": ("watch", "on_event"),
    "scope": ("on_event",),
    "if_unknown": ("when",),
}


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def triggers(given: dict[str, Any], now: datetime) -> list[bide.Trigger]:
    for name, partners in _ONLY_WITH.items():
        if given[name] is not None and not any(given[partner] for partner in partners):
            raise InvalidInput(f"{_flag(name)} has no meaning without {' or '.join(map(_flag, partners))}")
    found = [_schedule(name, text, given, now) for name in _SCHEDULES for text in given[name]]
    found += (bide.Event(name, scope=given["scope"], debounce=given["debounce"]) for name in given["on_event"])
    if kinds := [kind for listed in given["on_alert"] for kind in listed.lower().split(",")]:
        found.append(bide.OnAlert() if "all" in kinds else bide.OnAlert(kinds))
    if given["at_start"]:
        found.append(bide.Startup())
    return found or ([bide.Once()] if given["when"] else [])


def _schedule(name: str, text: str, given: dict[str, Any], now: datetime) -> bide.Trigger:
    tz = given["tz"]
    timing = {"flex": given["flex"], "missed": given["missed"] or "merge"}
    if name == "watch":
        return bide.Watch(text, debounce=given["debounce"] or "2s")
    if name == "at":
        return bide.At(instant(text, tz, now), **timing)
    return bide.parse_schedule(name, text, tz=tz, **timing)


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
    if time < now - timedelta(minutes=1):
        raise InvalidInput(f"--at {given!r} has passed: give a time to come, or add it without one and use `bide now`")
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


def numbers(given: tuple[str, ...], what: str) -> list[int]:
    words = [word.strip() for listed in given for word in listed.split(",")]
    if bad := [word for word in words if not word.isdecimal()]:
        raise InvalidInput(f"{what} takes whole numbers, not {bad[0]!r}")
    return [int(word) for word in words]


def pool(given: str | None) -> bide.Pool | None:
    if given is None:
        return None
    name, colon, size = given.partition(":")
    return bide.Pool(name, concurrency=numbers((size,), "the size in --pool NAME:SIZE")[0] if colon else 1)
