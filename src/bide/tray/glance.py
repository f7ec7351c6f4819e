"""An app's state in a few words."""

from typing import Literal, NamedTuple

from bide.model.states import State
from bide.model.views import JobInfo, Status

Mood = Literal["idle", "running", "waiting", "paused", "attention"]


class Glance(NamedTuple):
    mood: Mood
    headline: str
    paused: bool = False
    jobs: tuple[tuple[str, str], ...] = ()  # Each job that can be run by hand has its name here, and where it stands.
    exit: str = "Exit"  # It names what exiting now would leave `unknown`.


def glance(status: Status) -> Glance:
    troubled = [job for job in status.jobs if _needs_attention(job)]
    running = [job for job in status.jobs if job.counts.get(State.RUNNING)]
    held = [job for job in status.jobs if job.held]
    mood: Mood
    if troubled:
        mood, headline = "attention", f"Needs attention: {_names(troubled)}"
    elif status.paused:
        mood, headline = "paused", "Paused"
    elif running:
        mood, headline = "running", f"Running {_names(running)}"
    elif held:
        mood, headline = "waiting", f"{_names(held[:1])}: {held[0].held[0]}"
    elif upcoming := [(job.next_times[0], job.name) for job in status.jobs if job.next_times and not job.paused]:
        at, name = min(upcoming)
        mood, headline = "idle", f"Next: {name}, {at.astimezone():%a %d %b %H:%M}"  # A relative time would go stale.
    else:
        mood, headline = "idle", "Nothing is scheduled"
    by_hand = tuple((job.name, _standing(job)) for job in status.jobs if job.spec.payload)
    unrepeatable = [job for job in running if not job.spec.idempotent and not job.spec.graph]
    exit = f"Exit, and interrupt {_names(unrepeatable)}" if unrepeatable else "Exit"
    return Glance(mood, headline, status.paused, by_hand, exit)


def _needs_attention(job: JobInfo) -> bool:
    last = job.last
    failed = last is not None and last.state is State.FAILED and last.origin != "enqueue" and not last.resolved
    awaited = any(map(job.counts.get, (State.FAILED, State.UNKNOWN)))
    return job.quarantined or job.overdue or job.needs_review or bool(job.interrupted) or failed or awaited


def _standing(job: JobInfo) -> str:
    if job.counts.get(State.RUNNING):
        return "running"
    return "held" if job.held else job.last.state.value if job.last else "not yet run"


def _names(jobs: list[JobInfo]) -> str:
    return jobs[0].name + (f" and {len(jobs) - 1} more" if len(jobs) > 1 else "")
