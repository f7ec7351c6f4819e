"""Turning the user's choices into the triggers of jobs."""

import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import bide
from bide.usage import records
from bide.usage.adapter import Adapter
from bide.usage.records import SourceRecord
from bide.usage.views import Settings

MAINTENANCE = "usage-maintenance"
MOST_WATCHES = 32
_SHORTEST, _LONGEST = bide.Duration.parse("15s"), bide.Duration.parse("24h")
_ACTIVE = ("waiting", "ready", "retry_scheduled", "running")


def checked_interval(given: Any, what: str) -> bide.Duration:
    length = bide.Duration.parse(given, what, _SHORTEST)
    if length > _LONGEST:
        raise bide.InvalidInput(f"{what} must be at most {_LONGEST}, not {length}: for less often, use a weekly rule")
    return length


def is_automatic(settings: Settings) -> bool:
    return settings.automatic and bide.Duration.parse(settings.interval) > 0


def is_manual(run: bide.RunInfo) -> bool:
    return run.origin in ("manual", "forced")


def active_runs(app: bide.App, job: str) -> list[bide.RunInfo]:
    return [run for state in _ACTIVE for run in app.runs(job, state=state)]


def define_jobs(
    app: bide.App, adapters: Mapping[str, Adapter], collect: "bide.Job[..., Any]", maintain: "bide.Job[..., Any]"
) -> None:
    """Make the jobs match the stored settings and sources. Triggers that stay the same keep their deadlines."""
    with app.tables.read() as sql:
        settings, sources = records.settings(sql), records.sources(sql)
    if settings.retention is not None or settings.refresh_prices:
        app.add(MAINTENANCE, maintain, replace=True)
    else:
        remove(app, MAINTENANCE)
    watches_left = MOST_WATCHES
    for source in sources:
        if not source.is_read(settings):
            remove(app, source.job)
            continue
        triggers: list[bide.Trigger] = []
        if is_automatic(settings):
            watches = list(_watches(adapters, source, settings))[:watches_left]
            watches_left -= len(watches)
            triggers = [source.rule or bide.Every(settings.interval), bide.Startup(), *watches]
        app.add(source.job, collect, args={"source": source.id}, on=triggers, replace=True)


def _watches(adapters: Mapping[str, Adapter], source: SourceRecord, settings: Settings) -> Iterable[bide.Watch]:
    if not settings.watch or isinstance(source.rule, bide.Daily | bide.Weekly) or source.agent not in adapters:
        return ()
    return (watch for watch in adapters[source.agent].watches(Path(source.root)) if os.path.exists(watch.path))


def cancel_automatic_runs(app: bide.App, jobs: Iterable[str]) -> None:
    for job in jobs:
        for run in active_runs(app, job):
            if not is_manual(run):
                app.run(run.id).cancel(wait=False)


def remove(app: bide.App, job: str) -> None:
    with suppress(bide.NotFound):
        app.get(job)
        app.remove(job, running="cancel")


def request(app: bide.App, job: str) -> list["bide.Run[Any]"]:
    """The manual runs whose end means that the job has caught up. Those left by an interrupted request are adopted."""
    earlier = [run for run in active_runs(app, job) if is_manual(run)]
    runs = [app.run(run.id) for run in earlier]
    for run, info in zip(runs, earlier, strict=True):
        if info.due_at is not None:  # what it found busy may be free by now
            with suppress(bide.Conflict):  # it has just started by itself
                run.retry()
    if all(run.state == "running" for run in earlier):  # it may be past a file that has grown since
        runs.append(app.get(job).now())
    return runs
