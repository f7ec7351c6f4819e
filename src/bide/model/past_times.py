"""The ways to say from when, or until when, to look back."""

import re
from datetime import date, datetime, time, timedelta

from bide.model.errors import InvalidInput
from bide.model.triggers import parse_time_of_day
from bide.model.units import Duration, DurationLike, Millis, to_datetime, to_millis


def past_time(given: datetime | DurationLike, what: str, now: Millis, *, end_of_day: bool = False) -> Millis:
    """A length of time counts back from now, and a time of day is the last one. Text without a zone is local."""
    if isinstance(given, datetime):
        return to_millis(given, what)
    try:
        if not isinstance(given, str):
            return now - Duration.parse(given, what)
        text = given.strip().lower()
        if not re.match(r"\d{4}-|today|yesterday|\d+\s*(:|[ap]\.?m)", text):
            return now - Duration.parse(text.removesuffix("ago").strip(), what)
        local = to_datetime(now).astimezone().replace(tzinfo=None)
        return to_millis(_on_the_calendar(text, local, end_of_day).astimezone(), what)
    except (ValueError, OverflowError, OSError):
        examples = "'2h', 'yesterday', '9:00', '2030-01-31' or '2030-01-31 9:00'"
        raise InvalidInput(f"{what} is a time such as {examples}, not {given!r:.50}") from None


def _on_the_calendar(text: str, now: datetime, end_of_day: bool) -> datetime:
    word, _, rest = text.partition(" ")
    if word in ("today", "yesterday"):
        day = now.date() - timedelta(days=word == "yesterday")
        if rest:
            return datetime.combine(day, time(*parse_time_of_day(rest)))
    elif "-" not in text:
        todays = datetime.combine(now.date(), time(*parse_time_of_day(text)))
        return todays - timedelta(days=todays > now)
    elif len(text) > len("2030-01-31"):
        return datetime.fromisoformat(re.sub(r"(?<=[ T])(?=\d:)", "0", text.upper()))
    else:
        day = date.fromisoformat(text)
    return datetime.combine(day + timedelta(days=end_of_day), time())
