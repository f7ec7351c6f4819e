"""What a person should look at, worst first."""

from collections.abc import Iterator
from typing import NamedTuple

import bide
from bide import State
from bide.web.formats import counted, extension_path, job_path

_LONGEST_CAUSE = 160
_ORDER = ("unknown", "quarantined", "failed", "interrupted", "overdue", "needs_review")


class Concern(NamedTuple):
    kind: str
    subject: str
    path: str
    message: str
    run: bide.RunInfo | None = None
    resumable: bool = False
    several: bool = False


def concerns(
    app: bide.App, jobs: list[bide.JobInfo], extensions: list[bide.ExtensionInfo], troubled: list[str]
) -> list[Concern]:
    """The store does not know that a job is troubled while no owner has seen it overdue, or its runs interrupted."""
    hosts = (job for job in jobs if not job.spec.extension and (job.name in troubled or job.overdue or job.interrupted))
    found = [concern for job in hosts for concern in _of_job(app, job)]
    found += (concern for extension in extensions for concern in _of_extension(extension, jobs))
    return sorted(found, key=lambda concern: _ORDER.index(concern.kind))


def awaiting(app: bide.App, job: str, state: State) -> bide.RunInfo | None:
    """A recent run that waits for a person."""
    return next((run for run in app.runs(job, state=state, limit=5) if run.needs_attention), None)


def _cause(run: bide.RunInfo) -> str:
    cause = run.summary or "no cause is known"
    return f"{cause[:_LONGEST_CAUSE]}…" if len(cause) > _LONGEST_CAUSE else cause.removesuffix(".")


def _is_open_failure(run: bide.RunInfo) -> bool:
    return run.state is State.FAILED and not run.resolved


def _of_job(app: bide.App, job: bide.JobInfo) -> Iterator[Concern]:
    about, last = (job.name, job_path(job.name)), job.last
    for state, words in ((State.UNKNOWN, "may or may not have had its effect"), (State.FAILED, "failed")):
        if amount := job.counts.get(state):
            run = awaiting(app, job.name, state)
            message = f"Run {run.id} {words}: {_cause(run)}." if run else ""
            if amount > 1 or not run:
                message += f" {counted(amount, 'run')} {'await' if amount > 1 else 'awaits'} your decision."
            yield Concern(state, *about, message, run, several=amount > 1)
    # An enqueued run is counted above until it is dealt with, and a step's failure is its workflow's.
    if last and _is_open_failure(last) and last.origin != "enqueue" and not job.counts.get(State.FAILED):
        yield Concern("failed", *about, f"Its latest run failed: {_cause(app.run(last.id).info())}.", last)
    if job.quarantined:
        yield Concern("quarantined", *about, "Run after run has killed its process, so nothing starts.", resumable=True)
    if job.interrupted:
        yield Concern("interrupted", *about, f"{counted(job.interrupted, 'run')} lost an owner. The next recovers it.")
    if job.overdue:
        yield Concern("overdue", *about, f"Due for over {job.spec.overdue}: {'; '.join(job.held) or 'no owner came'}.")
    if job.needs_review:
        yield Concern("needs_review", *about, "It was imported or recovered, and runs only once it is approved.")


def _of_extension(extension: bide.ExtensionInfo, all_jobs: list[bide.JobInfo]) -> Iterator[Concern]:
    about = extension.id, extension_path(extension.id)
    jobs = [job for job in all_jobs if job.spec.extension == extension.id]
    if any(job.counts.get(State.UNKNOWN) for job in jobs):
        yield Concern("unknown", *about, "A run of this extension may or may not have had its effect.")
    if extension.standing == "quarantined" or any(job.quarantined for job in jobs):
        yield Concern("quarantined", *about, "This extension kept overrunning its limits, and is held.")
    if any(job.last and _is_open_failure(job.last) for job in jobs):
        yield Concern("failed", *about, "The latest run of one of this extension's jobs failed.")
    if any(job.overdue for job in jobs) and extension.standing == "enabled":
        yield Concern("overdue", *about, "A job of this extension has been held for long.")
    if extension.update_waits or extension.standing == "needs_consent":
        what = "An update asks for more, and" if extension.update_waits else "This extension"
        yield Concern("needs_review", *about, f"{what} awaits your consent.")
