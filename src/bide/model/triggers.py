"""What creates runs: times, events, file changes and alerts."""

import os
import re
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from typing import Any, Literal, Self
from zoneinfo import ZoneInfo

from bide.model.cron import WEEKDAY, WEEKDAYS, CronRule
from bide.model.errors import InvalidInput
from bide.model.units import MINUTE, SECOND, Duration, DurationLike, Millis, one_of, to_millis, valid_name
from bide.model.value import Value, tuple_of
from bide.model.zones import find_zone, local_zone

Missed = Literal["merge", "skip"]
Missing = Literal["next", "skip"]
SCHEDULES = ("every", "daily", "weekly", "cron")
TROUBLES = ("failed", "unknown", "quarantined", "overdue", "expired", "slow", "stale", "warning")
ALERT_KINDS = (*TROUBLES, "recovered")
ENDINGS = ("succeeded", "failed", "either")


class Trigger(Value):
    def describe(self) -> str:
        raise NotImplementedError


class Timed(Trigger):
    """A trigger that fires by the clock, at any moment from its time to `flex` later."""

    def __init__(self, flex: DurationLike | None, missed: str) -> None:
        self.flex = Duration.optional(flex, "flex")
        self.missed = one_of(missed, "missed", ("merge", "skip"))

    def _details(self) -> str:
        flex = f", up to {self.flex} later" if self.flex else ""
        return flex + (", skipping missed times" if self.missed == "skip" else "")


class Recurring(Timed):
    """A trigger that fires again and again."""

    def next_after(self, instant: datetime) -> datetime:
        raise NotImplementedError

    def times_after(self, instant: datetime, count: int = 3) -> list[datetime]:
        """A preview of its next times, had it last fired at `instant`."""
        times = []
        for _ in range(count):
            instant = self.next_after(instant)
            times.append(instant)
        return times


class Every(Recurring):
    """Fires once in each interval. The first time is one interval after the job is first declared."""

    def __init__(
        self,
        interval: DurationLike,
        *,
        flex: DurationLike | None = None,
        jitter: DurationLike | None = None,
        missed: Missed = "merge",
    ) -> None:
        self.interval = Duration.parse(interval, "interval", least=SECOND)
        self.jitter = Duration.optional(jitter, "jitter")
        super().__init__(self.jitter if flex is None else flex, missed)
        if (self.flex or 0) > self.interval:
            raise InvalidInput(f"flex ({self.flex}) must not be longer than the interval ({self.interval})")
        if (self.jitter or 0) > (self.flex or 0):
            raise InvalidInput(f"jitter ({self.jitter}) must not be longer than flex ({self.flex})")

    def next_after(self, instant: datetime) -> datetime:
        return instant + timedelta(milliseconds=self.interval)

    def describe(self) -> str:
        return f"every {self.interval}{self._details()}"


class At(Timed):
    """Fires once, at an aware datetime or at an ISO 8601 time with an offset."""

    def __init__(self, time: datetime | str, *, flex: DurationLike | None = None, missed: Missed = "merge") -> None:
        if isinstance(time, str):
            try:
                time = datetime.fromisoformat(time.strip())
            except ValueError:
                raise InvalidInput(f"{time!r} is not a time: write it as '2030-01-31T09:00+01:00'") from None
        self._instant = to_millis(time, "the time of At")
        if not 1970 < time.year < 9999:
            raise InvalidInput(f"the year {time.year} is out of range: give one from 1971 to 9998")
        self.time = time.astimezone(UTC).isoformat()
        super().__init__(flex, missed)

    @property
    def instant(self) -> Millis:
        return self._instant

    def describe(self) -> str:
        return f"once, at {datetime.fromisoformat(self.time):%Y-%m-%d %H:%M:%S} UTC{self._details()}"


class Calendar(Recurring):
    """A rule on the wall clock of one zone. Given no zone, it takes the local one when first stored."""

    def __init__(
        self, rule: str, tz: str | ZoneInfo | None, flex: DurationLike | None, missed: str, missing: str
    ) -> None:
        self._rule = CronRule(rule)
        self.tz = None if tz is None else find_zone(tz).key
        self.missing = one_of(missing, "missing", ("next", "skip"))
        super().__init__(flex, missed)

    def next_after(self, instant: datetime) -> datetime:
        """The first time strictly after `instant`, in UTC."""
        to_millis(instant, "the instant")
        zone = ZoneInfo(self.tz) if self.tz else local_zone()
        return self._rule.next_after(instant, zone, skip_missing=self.missing == "skip")

    @property
    def shortest_gap(self) -> Millis:
        return self._rule.shortest_gap_in_minutes() * MINUTE

    def in_zone(self, tz: str | None) -> Self:
        return self.replace(tz=tz)

    def _details(self) -> str:
        return f" ({self.tz or 'local time'}){super()._details()}"


class Cron(Calendar):
    """Fires by a five-field cron rule, or by @hourly, @daily, @weekly, @monthly or @yearly."""

    def __init__(
        self,
        expression: str,
        *,
        tz: str | ZoneInfo | None = None,
        flex: DurationLike | None = None,
        missed: Missed = "merge",
        missing: Missing = "next",
    ) -> None:
        self.expression = " ".join(str(expression).split())
        super().__init__(self.expression, tz, flex, missed, missing)

    def describe(self) -> str:
        from bide.model.cron_words import in_words

        return in_words(self._rule) + self._details()


class Daily(Calendar):
    """Fires each day at a time such as "02:30"."""

    def __init__(
        self,
        time: str,
        *,
        tz: str | ZoneInfo | None = None,
        flex: DurationLike | None = None,
        missed: Missed = "merge",
        missing: Missing = "next",
    ) -> None:
        hour, minute = parse_time_of_day(time)
        self.time = f"{hour:02}:{minute:02}"
        super().__init__(f"{minute} {hour} * * *", tz, flex, missed, missing)

    def describe(self) -> str:
        return f"every day at {self.time}{self._details()}"


class Weekly(Calendar):
    """Fires each week on a day such as "mon", "Monday" or 1, or on several, such as "mon,thu" or "mon-fri"."""

    def __init__(
        self,
        day: str | int,
        time: str,
        *,
        tz: str | ZoneInfo | None = None,
        flex: DurationLike | None = None,
        missed: Missed = "merge",
        missing: Missing = "next",
    ) -> None:
        days = sorted({number % 7 or 7 for number in WEEKDAY.parse(str(day).lower())})
        hour, minute = parse_time_of_day(time)
        self.day = ",".join(WEEKDAYS[number % 7] for number in days)
        self.time = f"{hour:02}:{minute:02}"
        super().__init__(f"{minute} {hour} * * {self.day}", tz, flex, missed, missing)

    def describe(self) -> str:
        return f"every {self.day.title().replace(',', ', ')} at {self.time}{self._details()}"


def parse_schedule(
    kind: str, text: str, *, tz: str | None = None, flex: DurationLike | None = None, missed: Missed = "merge"
) -> Recurring:
    """A schedule as people type it: "every" and "15m", "daily" and "2:30", "weekly" and "mon@2:30", or "cron"."""
    match one_of(kind, "a schedule", SCHEDULES):
        case "every":
            return Every(text, flex=flex, missed=missed)
        case "daily":
            return Daily(text, tz=tz, flex=flex, missed=missed)
        case "weekly":
            return _parse_weekly(text, tz=tz, flex=flex, missed=missed)
        case _:
            return Cron(text, tz=tz, flex=flex, missed=missed)


def _parse_weekly(text: str, **options: Any) -> Weekly:
    match = re.fullmatch(r"(.+?) ?[@ ] ?([0-9][0-9:]* ?(?:[ap]\.?m\.?)?)", " ".join(text[:100].lower().split()))
    if not match:
        raise InvalidInput(f"a weekly rule is a day and a time, such as mon@02:30, not {text[:100]!r}")
    return Weekly(match[1], match[2], **options)


def parse_time_of_day(given: str) -> tuple[int, int]:
    match = re.fullmatch(r"([0-9]{1,2})(?::([0-5][0-9])(?::00)?)?\s*(?:([ap])\.?m\.?)?", str(given).strip().lower())
    if match and (match[2] or match[3]):
        hour, minute = int(match[1]), int(match[2] or 0)
        if not match[3] and hour < 24:
            return hour, minute
        if match[3] and 1 <= hour <= 12:
            return hour % 12 + (12 if match[3] == "p" else 0), minute
    raise InvalidInput(f"{given!r} is not a time of day: write it as HH:MM, from 00:00 to 23:59")


class Once(Timed):
    """Fires as soon as the job is stored, and never again. The run then waits for the job's conditions."""

    def __init__(self) -> None:
        super().__init__(None, "merge")

    def arguments(self) -> dict[str, object]:
        return {}

    def describe(self) -> str:
        return "once, as soon as it may"


class Startup(Trigger):
    """Fires each time an owner starts to run the app's jobs."""

    def describe(self) -> str:
        return "at start"


class Boot(Trigger):
    """Fires once after each start of the machine, when the first owner starts."""

    def describe(self) -> str:
        return "at boot"


class After(Trigger):
    """Fires when a run of another job has "succeeded", has "failed" for good, or "either"."""

    def __init__(self, job: str, outcome: Literal["succeeded", "failed", "either"] = "succeeded") -> None:
        self.job = valid_name(getattr(job, "name", job), "job")
        self.outcome = one_of(outcome, "the outcome", ENDINGS)

    def describe(self) -> str:
        verb = {"succeeded": "succeeds", "failed": "fails", "either": "succeeds or fails"}[self.outcome]
        return f"after {self.job} {verb}"


class Debounced(Trigger):
    """Fires once its source has been quiet for `debounce`, and at the latest `max_wait` after the first sign."""

    def __init__(self, debounce: DurationLike | None, max_wait: DurationLike | None) -> None:
        self.debounce = Duration.optional(debounce, "debounce")
        usual = Duration(max(MINUTE, 10 * (self.debounce or 0)))
        self.max_wait = Duration.parse(usual if max_wait is None else max_wait, "max_wait", self.debounce or 0)


class Event(Debounced):
    """Fires when the event is emitted, in `scope` or below it ("inbox" covers "inbox/42").

    With no `debounce` the first event fires at once, and those that follow hard on it share one more run.
    """

    def __init__(
        self,
        name: str,
        *,
        scope: str | None = None,
        debounce: DurationLike | None = None,
        max_wait: DurationLike | None = None,
    ) -> None:
        self.name = valid_name(name, "event")
        self.scope = None if scope is None else valid_scope(scope)
        super().__init__(debounce, max_wait)

    def covers(self, scope: str | None) -> bool:
        return self.scope is None or (scope is not None and f"{scope}/".startswith(f"{self.scope.rstrip('/')}/"))

    def describe(self) -> str:
        scope = f" in {self.scope}" if self.scope else ""
        return f"on the event {self.name}{scope}" + (f", after {self.debounce} of quiet" if self.debounce else "")


def valid_scope(scope: str) -> str:
    if not isinstance(scope, str) or not 0 < len(scope) <= 200 or not scope.isprintable():
        raise InvalidInput(f"a scope must be from 1 to 200 printable characters, not {str(scope)[:50]!r}")
    return scope


class Watch(Debounced):
    """Fires when a file, or anything in a folder, changes. If it cannot be watched, it is checked every `fallback`."""

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        recursive: bool = True,
        debounce: DurationLike = "2s",
        max_wait: DurationLike | None = None,
        fallback: DurationLike = "5m",
    ) -> None:
        self.path = os.path.abspath(os.path.expanduser(path))
        self.recursive = recursive
        self.fallback = Duration.parse(fallback, "fallback", least=SECOND)
        super().__init__(debounce, max_wait)

    def describe(self) -> str:
        return f"when {self.path} changes, after {self.debounce} of quiet"


class OnAlert(Trigger):
    """Fires when another job needs attention: for every kind of trouble and every job, unless some are named.

    With `repeat`, alerts of one kind about one job fire at most that often, and those between are merged.
    """

    def __init__(
        self,
        kinds: str | Iterable[str] = TROUBLES,
        *,
        jobs: str | Iterable[str] = (),
        repeat: DurationLike | None = None,
    ) -> None:
        self.kinds = tuple(one_of(kind, "an alert", ALERT_KINDS) for kind in tuple_of(kinds, str, "kinds", "'failed'"))
        self.jobs: tuple[str, ...] = tuple_of(jobs, str, "jobs", "'backup'")
        self.repeat = Duration.optional(repeat, "repeat")

    def describe(self) -> str:
        kinds = "any alert" if set(self.kinds) >= set(TROUBLES) else f"an alert ({', '.join(self.kinds)})"
        return f"on {kinds}" + (f" about {', '.join(self.jobs)}" if self.jobs else "")
