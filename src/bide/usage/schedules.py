"""Turning the user's choices into the triggers of jobs."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import bide
from bide.usage import budgets
from bide.usage.adapter import Adapter
from bide.usage.storage import records
from bide.usage.storage.records import SourceRecord
from bide.usage.views import Settings

if TYPE_CHECKING:
    from bide.usage.configuration import Configuration

MAINTENANCE, DISCOVERY, SYNC = "usage-maintenance", "usage-discovery", "usage-sync"
_SYNC_EVERY = "15m"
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


def is_unattended(app: bide.App, settings: Settings) -> bool:
    if not is_automatic(settings):
        return True
    # A resident service that works is an owner, so only the other form can stand in for one.
    return not app.status(only=()).owned and "on-demand" not in app.service.desired()


def is_manual(run: bide.RunInfo) -> bool:
    return run.origin in ("manual", "forced")


def active_runs(app: bide.App, job: str) -> list[bide.RunInfo]:
    return [run for state in _ACTIVE for run in app.runs(job, state=state)]


def define_jobs(config: "Configuration") -> None:
    """Make the jobs match the stored settings and sources. Triggers that stay the same keep their deadlines."""
    app, templates = config.app, config.templates
    with app.tables.read() as sql:
        settings, expected, stored_budgets = records.settings(sql), records.expected(sql), budgets.stored(sql)
    if settings.retention is not None or settings.refresh_prices:
        app.add(MAINTENANCE, templates.maintain, replace=True)
    else:
        remove(app, MAINTENANCE)
    if expected and is_automatic(settings) and not settings.manual_roots_only:
        app.add(DISCOVERY, templates.discover, on=[bide.Every(settings.interval), bide.Startup()], replace=True)
    else:
        remove(app, DISCOVERY)
    if settings.sync_folder:
        app.add(SYNC, templates.sync, on=_sync_triggers(settings, settings.sync_folder), replace=True)
    else:
        remove(app, SYNC)
    for budget in stored_budgets:
        app.add(budgets.job_of(budget.name), templates.alert, args={"name": budget.name}, replace=True)
    for source, triggers in _triggers(config, settings):
        if triggers is None:
            remove(app, source.job)
        else:
            app.add(source.job, templates.collect, args={"source": source.id}, on=triggers, replace=True)


def _sync_triggers(settings: Settings, folder: str) -> list[bide.Trigger]:
    if not bide.Duration.parse(settings.interval):
        return []
    return [bide.Every(_SYNC_EVERY), bide.Startup(), bide.Watch(folder, recursive=False, debounce="10s")]


def _triggers(config: "Configuration", settings: Settings) -> Iterator[tuple[SourceRecord, list[bide.Trigger] | None]]:
    """Each source with its triggers, the timed one first. One that is not read has None."""
    watches_left = MOST_WATCHES - bool(settings.sync_folder)
    for source in config.sources():
        if not source.is_read(settings):
            yield source, None
        elif not is_automatic(settings):
            yield source, []
        else:
            watches = list(_watches(config.adapters, source, settings))[:watches_left]
            watches_left -= len(watches)
            yield source, [source.rule or bide.Every(settings.interval), bide.Startup(), *watches]


def restart_global_interval(config: "Configuration", at_most_each: str) -> None:
    """After a collection of everything, the sources that follow the global interval wait a whole one again."""
    app, settings = config.app, config.settings()
    if not is_automatic(settings):
        return
    now = records.millis(app.time())
    with app.tables.read() as sql:
        (last,) = sql.execute("SELECT restarted_at FROM usage_settings").fetchone()
    if last is not None and 0 <= now - last < bide.Duration.parse(at_most_each):
        return
    # An unchanged trigger keeps its deadline, so the job has one that is a second longer for a moment.
    stand_in = bide.Every(bide.Duration(bide.Duration.parse(settings.interval) + 1000))
    for source, triggers in _triggers(config, settings):
        if triggers and source.rule is None:
            for on in ([stand_in, *triggers[1:]], triggers):
                app.add(source.job, config.templates.collect, args={"source": source.id}, on=on, replace=True)
    with app.tables.write() as sql:
        sql.execute("UPDATE usage_settings SET restarted_at = ?", (now,))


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
        if info.due_at is not None:  # What it found busy may be free by now.
            with suppress(bide.Conflict):  # It has just started by itself.
                run.retry()
    if all(run.state == "running" for run in earlier):  # A running one may be past a file that has grown since.
        runs.append(app.get(job).now())
    return runs
