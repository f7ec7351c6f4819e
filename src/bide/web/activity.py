"""The four charts of what the app, a queue or a job has done."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import bide
from bide.web.charts import Chart, Part, stacked
from bide.web.formats import clock, seconds
from bide.web.site import Given, choice

RANGES = {"24h": "24 hours", "1h": "Hour", "7d": "7 days", "30d": "30 days"}


class Panel(NamedTuple):
    title: str
    figure: str
    chart: Chart


class Charts(NamedTuple):
    within: str
    ranges: dict[str, str]
    panels: list[Panel]


def charts(app: bide.App, given: Given, *, job: str | None = None, queue: str | None = None) -> Charts:
    """There are no panels for a range in which no attempt ended."""
    within = choice(given, "within", RANGES)
    periods = app.activity(within, job=job, queue=queue)
    ranges = dict(sorted(RANGES.items(), key=lambda item: bide.Duration.parse(item[0])))
    attempts, failed = sum(period.attempts for period in periods), sum(period.failed for period in periods)
    if not attempts:
        return Charts(within, ranges, [])
    labels = [_label(period, within) for period in periods]
    names = [
        f"{period.start:%a} {label} (UTC)" if within == "30d" else clock(period.start)
        for period, label in zip(periods, labels, strict=True)
    ]

    def chart(
        parts: Callable[[bide.Activity, str], Sequence[Part]], show: Callable[[float], str], least: float
    ) -> Chart:
        return stacked(list(map(parts, periods, names)), labels, show, least=least, levels=2, ticks=4)

    waits = chart(lambda period, name: _times(name, period.mean_wait, period.longest_wait), seconds, 0.002)
    durations = chart(lambda period, name: _times(name, period.mean_duration, period.longest_duration), seconds, 0.002)
    longest_wait = max(period.longest_wait or 0 for period in periods)
    longest_duration = max(period.longest_duration or 0 for period in periods)
    panels = [
        Panel(
            "Throughput", f"{bide.formats.counted(attempts, 'attempt')}", chart(_throughput, bide.formats.compact, 2)
        ),
        Panel("Failures", f"{failed:,}, or {100 * failed / attempts:.3g}%", chart(_failures, bide.formats.compact, 2)),
        Panel("Waiting time", f"at most {seconds(longest_wait)}", waits),
        Panel("Duration", f"at most {seconds(longest_duration)}", durations),
    ]
    return Charts(within, ranges, panels)


def _label(period: bide.Activity, within: str) -> str:
    local = period.start.astimezone()
    return {"30d": f"{period.start.day} {period.start:%b}", "7d": f"{local:%a %H:%M}"}.get(within, f"{local:%H:%M}")


def _throughput(period: bide.Activity, name: str) -> list[Part]:
    title = f"{name}: {period.attempts:,} ended, {period.succeeded:,} succeeded"
    return [Part(period.succeeded, 0, title), Part(period.attempts - period.succeeded, "pale", title)]


def _failures(period: bide.Activity, name: str) -> list[Part]:
    return [Part(period.failed, "bad", f"{name}: {period.failed:,} failed")]


def _times(name: str, mean: float | None, longest: float | None) -> list[Part]:
    if mean is None or longest is None:
        return []
    title = f"{name}: {seconds(mean)} on average, at most {seconds(longest)}"
    return [Part(mean, 0, title), Part(longest - mean, "pale", title)]
