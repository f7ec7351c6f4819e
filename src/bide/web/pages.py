"""What the pages about jobs and runs show. Each has a template of its name.

An extension's runs are never listed, timed or drawn: its page gives only their coarse status.
"""

from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from urllib.parse import urlencode

import bide
from bide import State
from bide.web import graphs
from bide.web.activity import charts
from bide.web.attention import concerns
from bide.web.formats import extension_path
from bide.web.site import COUNT_TO, Elsewhere, Given, Page, Site, choice, field, number
from bide.web.timeline import LENGTH, MOST_LANES, timeline

_RECENT, _JOBS_A_PAGE, _JOBS_OF_A_KIND = 10, 25, 6
_PIECE = 2**20
_STANDINGS = dict.fromkeys(("all", "scheduled", "running", "due", "paused", "troubled"))


def overview(site: Site, given: Given) -> Page:
    """It looks at the first few jobs of each kind, so that it is as quick with ten thousand as with ten."""
    app, now, installed = site.app, site.app.time(), site.app.extensions.list()
    troubled, due = (app.find_jobs(that=that, limit=_JOBS_OF_A_KIND + 1) for that in ("troubled", "due"))
    coming, running = app.upcoming(LENGTH, limit=MOST_LANES + 1), app.select(state="running").runs(_RECENT)
    names = {*troubled[:_JOBS_OF_A_KIND], *due[:_JOBS_OF_A_KIND], *(each.job for each in coming)}
    names |= {run.job for run in running if run.interrupted} | {job.name for each in installed for job in each.jobs}
    status = site.status(names)
    jobs = _hosts(status)
    lanes = timeline(coming, jobs, now)
    return {
        "status": status,
        "has_jobs": bool(jobs or app.find_jobs(limit=1)),
        "extensions": sum(bool(each.jobs) for each in installed),
        "concerns": concerns(app, status.jobs, installed, troubled[:_JOBS_OF_A_KIND]),
        "more_concerns": len(troubled) > _JOBS_OF_A_KIND,
        "running": running,
        "held": [job for job in jobs if job.held],
        "more_due": len(due) > _JOBS_OF_A_KIND,
        "totals": {
            "running": app.select(state="running").count(COUNT_TO) - sum(job.interrupted for job in jobs),
            "due": app.select(state="ready").count(COUNT_TO),
            "later": app.select(state=["waiting", "retry_scheduled"]).count(COUNT_TO),
        },
        "timeline": lanes,
        "activity": charts(app, given),
        "device": app.device.read(),
        "service": app.service.status() if app.service.desired() else None,
        "stale_at": _first([*(lane.first for lane in lanes.lanes), *site.next_look(running)]),
    }


def jobs(site: Site, given: Given) -> Page:
    show, sought = choice(given, "show", _STANDINGS), given.get("q", "").strip()
    queue, after = (field(given, key) if given.get(key) else None for key in ("queue", "after"))
    names = site.app.find_jobs(sought, that=show, queue=queue, after=after, limit=_JOBS_A_PAGE + 1)
    status = site.status(names[:_JOBS_A_PAGE])
    return {
        "status": status,
        "on_demand": "on-demand" in site.app.service.desired(),
        "standings": _STANDINGS,
        "chosen": {"show": show, "q": sought, "queue": queue or ""},
        "after": after,
        "next": names[_JOBS_A_PAGE - 1] if names[_JOBS_A_PAGE:] else None,
        "has_jobs": bool(names or site.app.find_jobs(limit=1)),
        "stale_at": _first([time for job in status.jobs for time in (*job.next_times, *site.next_look(job))]),
    }


def job(site: Site, given: Given) -> Page:
    app, name = site.app, field(given, "name")
    info = next(iter(site.status(only=[name]).jobs), None)
    if info is None:
        app.runs(name, limit=1)  # This raises, with a suggestion, unless a removed job has left its history.
        raise Elsewhere(f"/runs?{urlencode({'job': name})}")
    if info.spec.extension:
        raise Elsewhere(extension_path(info.spec.extension))
    return {
        "job": info,
        "why": app.why(name, count_to=COUNT_TO, discreet=True),
        "runs": app.runs(name, limit=_RECENT),
        "activity": charts(app, given, job=name),
        "graph": graphs.of_definition(info.spec.graph.steps) if info.spec.graph else None,
        "stale_at": _first([*info.next_times, *site.next_look(info)]),
    }


def run(site: Site, given: Given) -> Page:
    handle = site.app.run(number(given, "run"))
    info, reasons = handle.info(), []
    if info.extension:
        raise Elsewhere(extension_path(info.extension))
    if info.state is State.READY:
        with suppress(bide.NotFound):  # The job may have been removed before any owner has cancelled the run.
            reasons = site.app.why(info.job, count_to=COUNT_TO, discreet=True).reasons
    if awaited := f"run {info.id}" in site.errands:  # This process is about to be its owner.
        reasons = [reason for reason in reasons if reason.code != "no_owner"]
    steps, details, withheld = handle.steps(), None, None
    try:
        details = handle.details() if given.get("data") else None
    except bide.Denied as error:
        withheld = str(error)
    return {
        "run": info,
        "reasons": reasons,
        "in_line": awaited and info.state is State.READY and len(site.errands) > 1,
        "mishap": site.mishaps.get(f"run {info.id}") if info.state is State.READY else None,
        "job_removed": not site.status([info.job]).jobs,
        "receipts": handle.receipts()[::-1],
        "graph": graphs.of_run(steps) if steps else None,
        "failed_steps": [step for step in steps if step.failed],
        "details": details,
        "withheld": withheld,
        "stale_at": info.due_at or _first(site.next_look([info])),
    }


def output(site: Site, given: Given) -> Iterator[str]:
    """An attempt's whole output, a piece at a time. What can be refused is, before the first piece is asked for."""
    handle, attempt = site.app.run(number(given, "run")), number(given, "attempt") if given.get("attempt") else None
    info = handle.info()
    if info.extension:
        raise bide.Denied("an extension's output is never shown")
    if info.redacted:
        raise bide.Denied(f"the output of {info.job} is not shown here, since it may quote what the job redacts")

    def pieces(piece: bide.Output, start: int) -> Iterator[str]:
        while piece.end > start:
            yield piece.text
            start, piece = piece.end, handle.output(attempt, start=piece.end, limit=_PIECE)

    return pieces(handle.output(attempt, limit=_PIECE), 0)


def _hosts(status: bide.Status) -> list[bide.JobInfo]:
    return [job for job in status.jobs if not job.spec.extension]


def _first(times: list[datetime]) -> datetime | None:
    """When the page goes out of date if nothing is announced, as when its owner has been killed."""
    return min(times, default=None)
