"""Cron rules in Debian's dialect, with `L` and `#` from other schedulers, and when they fire in a zone."""

import re
from calendar import monthrange
from collections.abc import Iterator
from datetime import UTC, date, datetime, time, timedelta
from itertools import pairwise, product
from typing import NamedTuple
from zoneinfo import ZoneInfo

from bide.model.errors import InvalidInput

WEEKDAYS = ("sunday", "monday", "tuesday", "wednesday", "thursday", "friday", "saturday")
MONTHS = (
    *("january", "february", "march", "april", "may", "june"),
    *("july", "august", "september", "october", "november", "december"),
)
LAST = -1
"""In place of a number, the last such weekday of the month."""
_LONGEST_MONTHS = (31, 29, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31)
_NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}


class Field(NamedTuple):
    name: str
    least: int
    most: int
    words: tuple[str, ...] = ()

    def number(self, text: str) -> int:
        if re.fullmatch("[0-9]{1,2}", text) and self.least <= int(text) <= self.most:
            return int(text)
        for number, word in enumerate(self.words, self.least):
            if len(text) >= 3 and word.startswith(text):
                return number
        names = f" or a name such as {self.words[1][:3]}" if self.words else ""
        raise InvalidInput(f"the {self.name} must be from {self.least} to {self.most}{names}, not {text!r}")

    def parse(self, text: str) -> tuple[int, ...]:
        return tuple(sorted({number for part in text.split(",") for number in self._range(part.strip())}))

    def _range(self, part: str) -> range:
        span, slash, step = part.partition("/")
        if slash and not (re.fullmatch("[0-9]{1,9}", step) and int(step)):
            raise InvalidInput(f"the step of the {self.name} must be a whole number from 1 up, not {step!r}")
        if span == "*":
            first, last = self.least, self.most
        elif "-" in span:
            first, last = map(self.number, span.split("-", 1))
            if self is WEEKDAY and last == 0 < first:
                last = 7
        elif slash:
            first = self.number(span)
            last = max(first, 6) if self is WEEKDAY else self.most
        else:
            first = last = self.number(span)
        if first > last:
            raise InvalidInput(f"the {self.name} range {span!r} runs backwards: split it in two with a comma")
        return range(first, last + 1, int(step or 1))


WEEKDAY = Field("day of the week", 0, 7, WEEKDAYS)
_MINUTE = Field("minute", 0, 59)
_HOUR = Field("hour", 0, 23)
_DAY = Field("day of the month", 1, 31)
_MONTH = Field("month", 1, 12, MONTHS)
FIELDS = (_MINUTE, _HOUR, _DAY, _MONTH, WEEKDAY)


def _days(text: str) -> tuple[tuple[int, ...], bool]:
    """The days that are given by number, and whether `L` adds the month's last."""
    parts = text.split(",")
    numbered = [part for part in parts if part != "l"]
    return _DAY.parse(",".join(numbered)) if numbered else (), "l" in parts


def _weekdays(text: str) -> tuple[tuple[int, ...], tuple[tuple[int, int], ...]]:
    """The weekdays of every week, and those such as `2#3` and `5L`, each with its place in the month."""
    weekly: set[int] = set()
    monthly: set[tuple[int, int]] = set()
    for part in text.split(","):
        day, hash_sign, place = part.partition("#")
        if hash_sign:
            if not re.fullmatch("[1-5]", place):
                raise InvalidInput(f"the number after # must be from 1 to 5, not {place!r}")
            monthly.add((WEEKDAY.number(day) % 7, int(place)))
        elif part == "l":
            raise InvalidInput("L needs its day of the week: 5L is the month's last Friday")
        elif part.endswith("l"):
            monthly.add((WEEKDAY.number(part[:-1]) % 7, LAST))
        else:
            weekly.update(number % 7 for number in WEEKDAY.parse(part))
    return tuple(sorted(weekly)), tuple(sorted(monthly))


class CronRule:
    def __init__(self, expression: str) -> None:
        text = expression.strip().lower()
        fields = _NICKNAMES.get(text, text).split()
        if len(fields) != 5:
            raise InvalidInput(
                f"cron rule {expression!r} needs five fields (minute, hour, day, month, weekday), "
                f"such as '30 2 * * *', or one of {', '.join(_NICKNAMES)}"
            )
        try:
            self.minutes = _MINUTE.parse(fields[0])
            self.hours = _HOUR.parse(fields[1])
            self.days, self.last_day = _days(fields[2])
            self.months = _MONTH.parse(fields[3])
            self.weekdays, self.monthly_weekdays = _weekdays(fields[4])
        except InvalidInput as error:
            raise InvalidInput(f"cron rule {expression!r}: {error}") from None
        # Debian's cron looks only at a field's first character, so `*/2` counts as a star.
        minute_star, hour_star, day_star, _, weekday_star = (field.startswith("*") for field in fields)
        self.follows_real_time = minute_star or hour_star
        self.either_day = not (day_star or weekday_star)
        if not self._ever_fires():
            raise InvalidInput(f"cron rule {expression!r} would never fire: those months have no such day")

    def _ever_fires(self) -> bool:
        """Over the years, each day of each month falls on every weekday."""
        lengths = {_LONGEST_MONTHS[month - 1] for month in self.months}
        if 2 in self.months:
            lengths.add(28)
        return any(
            self._matches(day, weekday, length)
            for length, weekday in product(lengths, range(7))
            for day in range(1, length + 1)
        )

    def next_after(self, instant: datetime, zone: ZoneInfo, skip_missing: bool) -> datetime:
        """The first firing strictly after `instant`, in UTC."""
        instant = instant.astimezone(UTC)
        # Shortly before the clocks go back, wall times that have passed will come again.
        offset = min((instant + timedelta(days=ahead)).astimezone(zone).utcoffset() or timedelta() for ahead in (0, 1))
        later: list[datetime] = []
        walls = self._wall_times((instant + offset).replace(tzinfo=None))
        while True:
            firings = self._firings(next(walls), zone, skip_missing)
            later += (firing for firing in firings if firing > instant)
            if firings and firings[0] > instant:
                return min(later)

    def shortest_gap_in_minutes(self) -> int:
        """A bound from below: it supposes that the rule fires on days that follow each other."""
        times = [60 * hour + minute for hour in self.hours for minute in self.minutes]
        return min(later - earlier for earlier, later in pairwise([*times, times[0] + 24 * 60]))

    def _wall_times(self, start: datetime) -> Iterator[datetime]:
        day, from_hour, from_minute = start.date(), start.hour, start.minute
        while True:
            if self._fires_on(day):
                for hour in self.hours:
                    if hour >= from_hour:
                        first = from_minute if hour == from_hour else 0
                        yield from (datetime.combine(day, time(hour, m)) for m in self.minutes if m >= first)
            day, from_hour, from_minute = day + timedelta(days=1), 0, 0

    def _fires_on(self, day: date) -> bool:
        if day.month not in self.months:
            return False
        return self._matches(day.day, day.isoweekday() % 7, monthrange(day.year, day.month)[1])

    def _matches(self, day: int, weekday: int, month_length: int) -> bool:
        by_date = day in self.days or (self.last_day and day == month_length)
        by_weekday = (
            weekday in self.weekdays
            or (weekday, (day + 6) // 7) in self.monthly_weekdays
            or (day + 7 > month_length and (weekday, LAST) in self.monthly_weekdays)
        )
        return (by_date or by_weekday) if self.either_day else (by_date and by_weekday)

    def _firings(self, wall: datetime, zone: ZoneInfo, skip_missing: bool) -> tuple[datetime, ...]:
        first, second = (wall.replace(tzinfo=zone, fold=fold).astimezone(UTC) for fold in (0, 1))
        if first > second:  # The clocks skipped this time.
            return () if self.follows_real_time or skip_missing else (_transition(second, first, zone),)
        return (first, second) if self.follows_real_time else (first,)


def _transition(before: datetime, after: datetime, zone: ZoneInfo) -> datetime:
    """The instant in (before, after] at which the zone's offset changes."""
    new_offset = after.astimezone(zone).utcoffset()
    while (seconds := int((after - before).total_seconds())) > 1:
        middle = before + timedelta(seconds=seconds // 2)
        before, after = (before, middle) if middle.astimezone(zone).utcoffset() == new_offset else (middle, after)
    return after
