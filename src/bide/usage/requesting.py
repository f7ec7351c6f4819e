"""A collection that the user has asked for, and where the sources stand."""

import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, cast

import bide
from bide.usage import jobs, records, scheduling
from bide.usage.records import SourceRecord
from bide.usage.setup import Setup
from bide.usage.survey import survey
from bide.usage.views import Source, SourceState

_PATIENCE = "2s"
_WORTH_WORKERS = 128 * 1024 * 1024
"""Below this, two threads have finished before two processes would have started and caught up."""


def collect(
    setup: Setup,
    quick: bool,
    workers: bool,
    on_progress: Callable[[dict[str, bide.Progress]], None] | None,
    on_wait: Callable[[str, str], None] | None,
) -> list[Source]:
    app = setup.app
    setup.discover()
    unread = _unread(setup)
    wanted = [
        source for source in setup.sources() if source.id in unread and (not quick or unread[source.id] is not None)
    ]
    wanted.sort(key=lambda source: -(unread[source.id] or 0))  # the longest first, so that both slots end together
    names, ended = {source.job: source.name for source in wanted}, list[bide.RunInfo]()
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

    if wanted:
        setup.define_jobs()
        runs = [run for source in wanted for run in scheduling.request(app, source.job)]
        large = sum(size or 0 for size in unread.values()) >= _WORTH_WORKERS
        waiting = None if quick else tell_of_waits
        ended = _finish(app, runs, waiting, workers=workers and large, on_change=tell, wait_for_retries=not quick)
    unfinished = {run.job: run for run in {run.job: run for run in ended}.values() if run.state != "succeeded"}
    if all(run.state == "failed" for run in unfinished.values()) and jobs.maintenance_is_due(app):
        setup.define_jobs()
        _finish(app, scheduling.request(app, scheduling.MAINTENANCE), None)
    behind = {source.id: unread[source.id] for source in wanted if source.job in unfinished}
    return _views(setup, behind, {job: _cause(app, run) for job, run in unfinished.items()})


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
    # With no owner at all, we were one.
    beside_the_point = ["last_failed"] if app.status(only=()).owners else ["last_failed", "no_owner"]
    causes = [reason.message for reason in app.why(run.job).reasons if reason.code not in beside_the_point]
    return "; ".join(causes) or "its owner has not started it"


def look(setup: Setup) -> list[Source]:
    setup.discover()
    return _views(setup, _unread(setup), {})


def as_stored(setup: Setup) -> list[Source]:
    return _views(setup, {}, {})


def _unread(setup: Setup) -> dict[int, int | None]:
    """For each source that is read: how many bytes it is behind, or None if a collection would change nothing."""
    settings, found = setup.settings(), dict[int, int | None]()
    for source in (source for source in setup.sources() if source.is_read(settings)):
        settled, size = source.state == ("current" if os.path.exists(source.root) else "missing"), 0
        try:
            for seen in survey(setup.app, setup.adapters[source.agent], source):
                settled &= not seen.gone and all(one.tried_in_vain for one in seen.unread)
                size += seen.unread_bytes
        except Exception:  # its run meets the same error, and stores it
            settled = False
        found[source.id] = None if settled else size
    return found


def _views(setup: Setup, unread: Mapping[int, int | None], causes: Mapping[str, str]) -> list[Source]:
    with setup.app.tables.read() as sql:
        settings = records.settings(sql)
        return [
            _view(sql, source, source.is_read(settings), unread.get(source.id), causes.get(source.job))
            for source in records.sources(sql)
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
