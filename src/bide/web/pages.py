"""What the pages about jobs, runs and extensions show. Each has a template of its name.

An extension's runs are never listed, timed or drawn: its page gives only their coarse status.
"""

from contextlib import suppress
from datetime import datetime
from urllib.parse import urlencode

import bide
from bide import State
from bide.web import graphs
from bide.web.attention import awaiting, concerns
from bide.web.formats import extension_path
from bide.web.site import COUNT_TO, Elsewhere, Given, Page, Site, choice, field, number
from bide.web.timeline import timeline

_RUNS_A_PAGE, _RECENT = 50, 10
_JOB_FILTERS = {
    "all": lambda job: True,
    "scheduled": lambda job: bool(job.next_times),
    "running": lambda job: State.RUNNING in job.counts,
    "held": lambda job: bool(job.held),
    "paused": lambda job: job.paused or job.quarantined,
}


def overview(site: Site, given: Given) -> Page:
    app, status = site.app, site.status()
    jobs, now = _hosts(status), app.time()
    coming = timeline(app, jobs, now)
    busy = [job.name for job in jobs if State.RUNNING in job.counts]
    return {
        "status": status,
        "jobs": jobs,
        "extensions": len({job.spec.extension for job in status.jobs} - {None}),
        "concerns": concerns(app, status, app.extensions.list()),
        "running": [run for name in busy[:_RECENT] for run in app.runs(name, state=State.RUNNING, limit=3)],
        "held": [job for job in jobs if job.held],
        "totals": {
            "running": _total(jobs, State.RUNNING),
            "due": _total(jobs, State.READY),
            "later": _total(jobs, State.WAITING, State.RETRY_SCHEDULED),
        },
        "timeline": coming,
        "device": app.device.read(),
        "service": app.service.status() if app.service.desired() else None,
        "stale_at": _first([lane.first for lane in coming.lanes]),
    }


def jobs(site: Site, given: Given) -> Page:
    status, show, sought = site.status(), choice(given, "show", _JOB_FILTERS), given.get("q", "").strip()
    matching = [job for job in _hosts(status) if sought.casefold() in job.name.casefold()]
    groups = {name: list(filter(test, matching)) for name, test in _JOB_FILTERS.items()}
    return {
        "status": status,
        "on_demand": "on-demand" in site.app.service.desired(),
        "groups": groups,
        "show": show,
        "sought": sought,
        "stale_at": _first([time for job in matching for time in job.next_times]),
    }


def job(site: Site, given: Given) -> Page:
    app, name = site.app, field(given, "name")
    info = next(iter(site.status(only=[name]).jobs), None)
    if info is None:
        app.runs(name, limit=1)  # raises, with a suggestion, unless a removed job has left its history
        raise Elsewhere(f"/runs?{urlencode({'job': name})}")
    if info.spec.extension:
        raise Elsewhere(extension_path(info.spec.extension))
    return {
        "job": info,
        "why": app.why(name, count_to=COUNT_TO, discreet=True),
        "runs": app.runs(name, limit=_RECENT),
        "graph": graphs.of_definition(info.spec.graph.steps) if info.spec.graph else None,
        "stale_at": _first(info.next_times),
    }


def runs(site: Site, given: Given) -> Page:
    name, state = (field(given, key) if given.get(key) else None for key in ("job", "state"))
    before = number(given, "before") if given.get("before") else None
    found, cursor = list[bide.RunInfo](), before
    while len(found) <= _RUNS_A_PAGE and (batch := site.app.runs(name, state=state, limit=64, before=cursor)):
        found += (run for run in batch if not run.extension)
        cursor = batch[-1].id
        if len(batch) < 64:
            break
    return {
        "runs": found[:_RUNS_A_PAGE],
        "older": found[_RUNS_A_PAGE - 1].id if len(found) > _RUNS_A_PAGE else None,
        "before": before,
        "job": name,
        "state": state,
        "states": list(State),
        "names": sorted(
            {spec.name for spec in site.app.definitions() if not spec.extension} | ({name} if name else set())
        ),
    }


def run(site: Site, given: Given) -> Page:
    handle = site.app.run(number(given, "run"))
    info, reasons = handle.info(), []
    if info.extension:
        raise Elsewhere(extension_path(info.extension))
    if info.state is State.READY:
        with suppress(bide.NotFound):  # its job was removed, and no owner has cancelled it yet
            reasons = site.app.why(info.job, count_to=COUNT_TO, discreet=True).reasons
    if awaited := f"run {info.id}" in site.errands:  # this process is about to be its owner
        reasons = [reason for reason in reasons if reason.code != "no_owner"]
    steps = handle.steps()
    return {
        "run": info,
        "reasons": reasons,
        "in_line": awaited and info.state is State.READY and len(site.errands) > 1,
        "mishap": site.mishaps.get(f"run {info.id}") if info.state is State.READY else None,
        "job_removed": not site.status([info.job]).jobs,
        "receipts": handle.receipts()[::-1],
        "graph": graphs.of_run(steps) if steps else None,
        "stale_at": info.due_at,
    }


def extensions(site: Site, given: Given) -> Page:
    app = site.app
    named = {job.name: job for job in site.status([spec.name for spec in app.definitions() if spec.extension]).jobs}
    return {
        "extensions": [(info, *_review(app, info.id)) for info in app.extensions.list()],
        "jobs": named,
        "unknown": {name: awaiting(app, name, State.UNKNOWN) for name in named if State.UNKNOWN in named[name].counts},
        "consequences": app.extensions.CONSEQUENCES,
    }


def _review(app: bide.App, id: str) -> tuple[bide.Review | None, str | None]:
    """What awaits consent, or why it cannot have it."""
    try:
        return app.extensions.pending(id), None
    except (bide.Denied, bide.InvalidInput) as error:
        return None, str(error)


def _hosts(status: bide.Status) -> list[bide.JobInfo]:
    return [job for job in status.jobs if not job.spec.extension]


def _total(jobs: list[bide.JobInfo], *states: State) -> int:
    return sum(job.counts.get(state, 0) for job in jobs for state in states)


def _first(times: list[datetime]) -> datetime | None:
    """When the page goes out of date if nothing is announced, as when its owner has been killed."""
    return min(times, default=None)
