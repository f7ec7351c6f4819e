"""The commands that change a job or a run."""

import shlex

import click

from bide.cli.output import say
from bide.cli.target import Target, complete_job, pass_target
from bide.model.chains import followed_by


@click.command()
@click.argument("job", required=False, shell_complete=complete_job)
@click.option("--queue", help="Pause this queue, in place of a job.")
@pass_target
def pause(target: Target, job: str | None, queue: str | None) -> None:
    """Pause a job, a queue or all jobs. Running attempts finish, daemons aside, and `bide now` still works."""
    known = [each.name for each in target.app.queues(count_to=1)] if queue else []
    target.app.pause(job, queue=queue)
    again = target.hint(shlex.join(["bide", "resume", *(["--queue", queue] if queue else [job] if job else [])]))
    say(f"Paused {_subject(job, queue)}. What falls due meanwhile runs once after: {again}")
    if queue and queue not in known:
        say(f"No job or run is in that queue yet. The queues are: {', '.join(known)}", "yellow")


def _subject(job: str | None, queue: str | None) -> str:
    return f"the queue {queue}" if queue else job or "all jobs"


@click.command()
@click.argument("job", required=False, shell_complete=complete_job)
@click.option("--queue", help="Resume this queue, in place of a job.")
@pass_target
def resume(target: Target, job: str | None, queue: str | None) -> None:
    """Lift a job's pause or quarantine, or the pause of a queue or of all jobs."""
    target.app.resume(job, queue=queue)
    status = target.app.status(only=() if job or queue else None)
    say(f"Resumed {_subject(job, queue)}.")
    if paused := [each.name for each in status.queues if each.paused]:
        say(f"These queues must be resumed with --queue: {', '.join(paused)}", "yellow")
    if status.paused:
        say(f"All jobs are still paused. Resume them with: {target.hint('bide resume')}", "yellow")
    if still := [info.name for info in status.jobs if info.paused or info.quarantined]:
        say(f"These must be resumed by name: {', '.join(still)}", "yellow")


@click.command()
@click.argument("job", shell_complete=complete_job)
@click.option("--cancel", "stop", is_flag=True, help="Stop a running attempt too. Otherwise it finishes.")
@pass_target
def remove(target: Target, job: str, stop: bool) -> None:
    """Remove a job and cancel its pending runs. Its history stays until it is pruned."""
    if job in target.app.notifications.targets():  # Its address goes with it.
        target.app.notifications.remove(job)
        say(f"Removed {job}.")
        return
    running = target.app.remove(job, running="cancel" if stop else "finish")
    say(f"Removed {job}.")
    if followers := [spec.name for spec in target.app.definitions() if job in followed_by(spec)]:
        say(f"These ran after it, and it will set them off no more: {', '.join(followers)}", "yellow")
    for run in running:
        fate = "is being stopped." if stop else f"will finish. To stop it: {target.hint(f'bide cancel {run.id}')}"
        say(f"Run {run.id} has started, and {fate}", "yellow")


@click.command()
@click.argument("event")
@click.option("--scope", help="What the event is about, such as inbox/42.")
@pass_target
def emit(target: Target, event: str, scope: str | None) -> None:
    """Say that an event has happened. It is kept until an owner has acted on it."""
    if target.app.emit(event, scope=scope):
        say(f"Emitted {event}.")
    else:
        say(f"No job listens for {event}{f' in {scope}' if scope else ''}, so nothing will run.", "yellow")
