"""The next 24 hours, laid out in percent of their width."""

from datetime import datetime, timedelta
from typing import NamedTuple

import bide

LENGTH, _QUARTER = timedelta(hours=24), timedelta(minutes=15)
MOST_LANES = 10


class Lane(NamedTuple):
    job: bide.JobInfo
    first: datetime
    triggers: list[tuple[float, datetime]]
    runs: list[tuple[float, datetime]]


class Timeline(NamedTuple):
    ticks: list[tuple[float, str]]
    lanes: list[Lane]
    more: bool


def timeline(coming: list[bide.Upcoming], jobs: list[bide.JobInfo], now: datetime) -> Timeline:
    def place(time: datetime) -> float:
        return round(100 * max((time - now) / LENGTH, 0), 2)

    named, lanes = {job.name: job for job in jobs}, []
    for each in coming:
        if each.job in named:
            marks = ([(place(time), time) for time in times] for times in (each.triggers, each.runs))
            lanes.append(Lane(named[each.job], min(each.triggers + each.runs), *marks))
    # By quarters of UTC, so that the labels are right in every zone and across a change of its clocks.
    start = now.replace(minute=0, second=0, microsecond=0)
    quarters = ((start + _QUARTER * number).astimezone() for number in range(100))
    ticks = [
        (place(time), f"{time:%H:%M}" if time.hour else f"{time:%a}")
        for time in quarters
        if time.minute == 0 and time.hour % 3 == 0 and 2 < place(time) < 98
    ]
    return Timeline(ticks, lanes[:MOST_LANES], len(coming) > MOST_LANES)
