"""A cron rule in plain words."""

from collections.abc import Callable, Sequence
from itertools import groupby

from bide.model.cron import LAST, MONTHS, WEEKDAYS, CronRule

_PLACES = {1: "first", 2: "second", 3: "third", 4: "fourth", 5: "fifth", LAST: "last"}


def in_words(rule: CronRule) -> str:
    days = []
    if len(rule.days) < 31:
        days.append(_days(rule))
    if len(rule.weekdays) < 7:
        days.append(_weekdays(rule))
    if rule.either_day and len(days) < 2:
        days = []
    words = [_times(rule), (" and also " if rule.either_day else " if it falls ").join(days)]
    if not days and not rule.follows_real_time:
        words.append("every day")
    if len(rule.months) < 12:
        words.append(f"in {_listed(rule.months, lambda month: MONTHS[month - 1].title())}")
    return " ".join(filter(None, words))


def _days(rule: CronRule) -> str:
    parts = [f"day {_listed(rule.days)}"] if rule.days else []
    if rule.last_day:
        parts.append("the last day")
    return f"on {' and '.join(parts)} of the month"


def _weekdays(rule: CronRule) -> str:
    from_monday = sorted(day or 7 for day in rule.weekdays)
    parts = [_listed(from_monday, lambda day: WEEKDAYS[day % 7].title())] if from_monday else []
    parts += (f"the {_PLACES[place]} {WEEKDAYS[day].title()}" for day, place in rule.monthly_weekdays)
    return f"on {' and '.join(parts)}{' of the month' if rule.monthly_weekdays else ''}"


def _times(rule: CronRule) -> str:
    if len(rule.hours) * len(rule.minutes) <= 6:
        return "at " + ", ".join(f"{hour:02}:{minute:02}" for hour in rule.hours for minute in rule.minutes)
    step = 60 // len(rule.minutes)
    if step < 60 and rule.minutes == tuple(range(0, 60, step)):
        minutes, every_hour = "every minute" if step == 1 else f"every {step} minutes", ""
    else:
        minutes, every_hour = f"at minute {_listed(rule.minutes)}", " of every hour"
    return minutes + (every_hour if len(rule.hours) == 24 else f" of hour {_listed(rule.hours)}")


def _listed(numbers: Sequence[int], name: Callable[[int], str] = str) -> str:
    parts: list[str] = []
    for _, pairs in groupby(enumerate(numbers), lambda pair: pair[1] - pair[0]):
        stretch = [name(number) for _, number in pairs]
        parts += [f"{stretch[0]} to {stretch[-1]}"] if len(stretch) > 2 else stretch
    return ", ".join(parts)
