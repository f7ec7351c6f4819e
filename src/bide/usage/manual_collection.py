"""A collection that the user has asked for, and where the sources stand."""

import os
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple, cast

import msgspec

import bide
from bide.usage import schedules
from bide.usage.configuration import Configuration
from bide.usage.reader.survey import Survey, survey
from bide.usage.storage import records
from bide.usage.storage.records import SourceRecord
from bide.usage.views import Source, SourceState, Transfer

OnProgress = Callable[[dict[str, bide.Progress]], None] | None
OnWait = Callable[[str, str], None] | None
_PATIENCE = "2s"
_WORTH_FORKS = 16 * 1024 * 1024
_WORTH_WORKERS = 128 * 1024 * 1024
"""Below this, two threads have finished before two processes would have started and caught up."""


class _Lag(NamedTuple):
    """How far a source is behind. It is `settled` if a collection would change nothing."""

    settled: bool
    size: int
    first_part: Survey | None


def collect(
    config: Configuration, quick: bool, workers: bool, on_progress: OnProgress, on_wait: OnWait
) -> list[Source]:
    config.discover()
    lags = _lags(config, config.sources())
    if workers and sum(lag.size for lag in lags.values()) >= _WORTH_FORKS:
        lags = _read_backlog(config, lags, on_progress)
    wanted = {source: lag.size for source, lag in lags.items() if not quick or not lag.settled}
    del lags  # They hold lists of files, which the jobs make again.
    unfinished = _run_jobs(config, wanted, quick, workers, on_progress, on_wait) if wanted else {}
    if all(run.state == "failed" for run in unfinished.values()):
        schedules.restart_global_interval(config, at_most_each="1m" if quick else "0s")
        _follow_up(config)
    behind = {source.id: size for source, size in wanted.items() if source.job in unfinished}
    causes = {job: _cause(config.app, run) for job, run in unfinished.items()}
    return _views(config, config.sources(), behind, causes)


def _read_backlog(
    config: Configuration, lags: dict[SourceRecord, _Lag], on_progress: OnProgress
) -> dict[SourceRecord, _Lag]:
    """Returns what is left for the jobs."""
    if sys.platform == "linux":
        from bide.usage.reader import backlog

        if backlog.is_possible(config.app):
            surveys = {source: lag.first_part for source, lag in lags.items() if lag.first_part}
            caught_up = backlog.read(config.app, config.adapters, surveys, on_progress)
            surveys.clear()
            lags.clear()  # Otherwise the next survey's lists of files would be held beside these.
            lags = _lags(config, [source for source in config.sources() if source.id not in caught_up])
    return lags


def _run_jobs(
    config: Configuration,
    sizes: Mapping[SourceRecord, int],
    quick: bool,
    workers: bool,
    on_progress: OnProgress,
    on_wait: OnWait,
) -> dict[str, bide.RunInfo]:
    """Returns the last run of each job, unless that succeeded."""
    app, names = config.app, {source.job: source.name for source in sizes}
    told: set[tuple[int, int]] = set()

    def tell(runs: list[bide.RunInfo]) -> None:
        if on_progress:
            on_progress({names[run.job]: run.progress for run in runs if run.progress and run.state == "running"})
        tell_of_waits([run for run in runs if run.due_at])

    def tell_of_waits(runs: list[bide.RunInfo]) -> None:
        for run in runs:
            if on_wait and not quick and (run.id, run.attempts) not in told:
                told.add((run.id, run.attempts))
                on_wait(names[run.job], _cause(app, run))

    config.define_jobs()
    longest_first = sorted(sizes, key=lambda source: -sizes[source])  # Both slots then end at about the same time.
    runs = [run for source in longest_first for run in schedules.request(app, source.job)]
    large = sum(sizes.values()) >= _WORTH_WORKERS
    waiting = None if quick else tell_of_waits
    ended = _finish(app, runs, waiting, workers=workers and large, on_change=tell, wait_for_retries=not quick)
    last = {run.job: run for run in ended}
    return {job: run for job, run in last.items() if run.state != "succeeded"}


def _follow_up(config: Configuration) -> None:
    """Sync goes first, since what it brings may cross a budget or be old enough to fold."""
    from bide.usage import budgets, jobs

    app = config.app
    if folder := config.settings().sync_folder:
        from bide.usage.exchange import sync

        if sync.is_due(app, folder):
            _run(config, [schedules.SYNC])
    _run(config, [*budgets.jobs_due(app), *([schedules.MAINTENANCE] if jobs.maintenance_is_due(app) else [])])


def _run(config: Configuration, names: list[str]) -> None:
    if names:
        config.define_jobs()
        runs = [run for name in names for run in schedules.request(config.app, name)]
        _finish(config.app, runs, None, wait_for_retries=False)


def sync(config: Configuration) -> Transfer:
    if config.settings().sync_folder is None:
        raise bide.Conflict("no sync folder has been chosen: give one, as in `bide usage sync FOLDER`")
    config.define_jobs()
    runs = schedules.request(config.app, schedules.SYNC)
    last = _finish(config.app, runs, lambda _: None, wait_for_retries=False)[-1]
    if last.state != "succeeded":
        raise bide.BideError(_cause(config.app, last))
    _follow_up(config)
    return msgspec.convert(msgspec.to_builtins(runs[-1].result()), Transfer)


def _finish(
    app: bide.App, runs: "list[bide.Run[Any]]", waiting: Callable[[list[bide.RunInfo]], None] | None, **options: Any
) -> list[bide.RunInfo]:
    """Another owner may be busy with other work for hours. Then tell `waiting` and go on, or without it give up."""
    while True:
        with suppress(TimeoutError):
            return app.finish(runs, timeout=_PATIENCE if app.status(only=()).owners else None, **options)
        infos = [run.info() for run in runs]
        if not any(info.state == "running" for info in infos) and app.status(only=()).owners:
            if waiting is None:
                return infos
            waiting([info for info in infos if info.finished_at is None])


def _cause(app: bide.App, run: bide.RunInfo) -> str:
    if run.finished_at or run.error:
        return run.error or f"its run was {run.state}"
    # If there is no owner now, this process was the owner, so the lack of one is not the cause.
    beside_the_point = ["last_failed"] if app.status(only=()).owners else ["last_failed", "no_owner"]
    causes = [reason.message for reason in app.why(run.job).reasons if reason.code not in beside_the_point]
    return "; ".join(causes) or "its owner has not started it"


def look(config: Configuration, discover: bool) -> list[Source]:
    sources = config.sources_in_sight() if discover else config.sources()
    unread = {source.id: lag.size for source, lag in _lags(config, sources).items() if not lag.settled}
    return _views(config, sources, unread, {})


def as_stored(config: Configuration) -> list[Source]:
    return _views(config, config.sources(), {}, {})


def _lags(config: Configuration, sources: list[SourceRecord]) -> dict[SourceRecord, _Lag]:
    settings = config.settings()
    return {source: _lag(config, source) for source in sources if source.is_read(settings)}


def _lag(config: Configuration, source: SourceRecord) -> _Lag:
    settled = source.state == ("current" if os.path.exists(source.root) else "missing")
    size, first_part = 0, None
    try:
        for part in survey(config.app, config.adapters[source.agent], source):
            settled &= not part.gone and all(one.tried_in_vain for one in part.unread)
            size += part.unread_bytes
            first_part = first_part or msgspec.structs.replace(part, unread=list(part.unread))
    except Exception:  # The source's run meets the same error, and stores it.
        return _Lag(False, size, None)
    return _Lag(settled, size, first_part)


def _views(
    config: Configuration, sources: list[SourceRecord], unread: Mapping[int, int], causes: Mapping[str, str]
) -> list[Source]:
    with config.app.tables.read() as sql:
        settings = records.settings(sql)
        return [
            _view(sql, source, source.is_read(settings), unread.get(source.id), causes.get(source.job))
            for source in sources
        ]


def _view(sql: bide.HostSql, source: SourceRecord, is_read: bool, unread: int | None, cause: str | None) -> Source:
    state, rule = source.state if is_read else "disabled", source.rule
    if state not in ("failed", "disabled") and (cause is not None or (unread and state != "new")):
        state = "behind"
    return Source(
        source.name,
        source.agent,
        source.root,
        bool(source.manual),
        cast(SourceState, state),
        (source.error or cause or None) if is_read else None,
        source.unread_bytes if unread is None else unread,
        None if source.collected_at is None else records.instant(source.collected_at),
        rule.describe() if rule else None,
        records.skipped(sql, source.id),
    )
