"""The commands that show things: `status` and `why`."""

from collections.abc import Sequence
from datetime import datetime
from itertools import chain

import click
import msgspec

import bide
from bide import State
from bide.cli.output import (
    STATE_COLOURS,
    Cell,
    counted,
    moment,
    print_json,
    print_table,
    relative,
    say,
    span,
)
from bide.cli.service import say_who_runs
from bide.cli.target import Target, complete_job, json_option, pass_target


@click.command()
@json_option
@pass_target
def status(target: Target, as_json: bool) -> None:
    """Show whether an owner is running, and where each job stands."""
    found, now = target.app.status(), target.app.time()
    if as_json:
        print_json(msgspec.structs.asdict(found) | {"jobs": [_job_json(job) for job in found.jobs]})
        return
    for owner in found.owners:
        role = "A temporary owner" if owner.temporary else "An owner"
        say(f"{role} is running: process {owner.pid} on {owner.device}, since {moment(owner.since, now)}.", "green")
    if not found.owners:
        say_who_runs(target, "No owner is running, so nothing starts.")
    if found.paused:
        say(f"All jobs are paused. Resume them with: {target.hint('bide resume')}", "yellow")
    say(f"Store: {found.store}\n")
    if found.jobs:
        print_table(("JOB", "RUNS", "NEXT", "LAST", "NOW"), (_job_row(job, now) for job in found.jobs))
    else:
        say(f"There are no jobs. Add one with: {target.hint('bide add NAME --daily 02:30 -- PROGRAM ARGS')}")
    if len(found.queues) > 1 or found.queues[0].paused:
        say("")
        print_table(
            ("QUEUE", "DUE", "RUNNING", "LONGEST WAIT", "NOW"), (_queue_row(each, now) for each in found.queues)
        )


def _queue_row(queue: bide.QueueInfo, now: datetime) -> Sequence[Cell]:
    trouble = "paused" if queue.paused else None if queue.served else "no owner serves it"
    wait = span(now - queue.waiting_since) if queue.waiting_since else "-"
    return queue.name, f"{queue.depth:,}", f"{queue.running:,}", wait, (trouble or "-", "yellow" if trouble else None)


def _job_json(job: bide.JobInfo) -> dict[str, object]:
    """Not the whole definition, since a command's variables and a job's arguments may be private."""
    spec = job.spec
    return {key: value for key, value in msgspec.structs.asdict(job).items() if key != "spec"} | {
        "triggers": [trigger.describe() for trigger in spec.on],
        "conditions": [condition.describe() for condition in spec.when],
        "command": spec.command and spec.command.argv,
        "idempotent": spec.idempotent,
        "timeout": str(spec.timeout),
        "max_attempts": spec.max_attempts,
        "priority": spec.priority,
        "queue": spec.queue or "default",
    }


def _next(job: bide.JobInfo, now: datetime) -> Cell:
    if not job.next_times:
        return "-"
    time = relative(job.next_times[0], now)
    return (f"{time}, but held", "yellow") if job.stopped_by or job.held else time


def _job_row(job: bide.JobInfo, now: datetime) -> Sequence[Cell]:
    last, counts = job.last, dict(job.counts)
    flags = [word for word in ("quarantined", "paused", "overdue") if getattr(job, word)]
    flags += ["needs review"] * job.needs_review + [job.stage or ""] * bool(job.stage)
    if job.held:
        flags.append(f"{counts.pop(State.READY, 0):,} held")
    if job.interrupted:
        flags.append(f"{job.interrupted:,} interrupted")
        counts[State.RUNNING] -= job.interrupted
    notes = ", ".join(
        chain(flags, (f"{count:,} {state.replace('_', ' ')}" for state, count in counts.items() if count))
    )
    worrying = job.quarantined or job.overdue or counts.keys() & {State.FAILED, State.UNKNOWN}
    return (
        job.name,
        "; ".join(trigger.describe() for trigger in job.spec.on) or "when asked",
        _next(job, now),
        (f"{last.state} {relative(last.finished_at, now)}", STATE_COLOURS.get(last.state))
        if last and last.finished_at
        else "-",
        (
            notes + (f": {'; '.join(job.held)}" if job.held else "") or "-",
            "red" if worrying else "yellow" if flags else None,
        ),
    )


@click.command()
@click.argument("job", shell_complete=complete_job)
@json_option
@pass_target
def why(target: Target, job: str, as_json: bool) -> None:
    """Say why a job is not running, and what will change that."""
    found = target.app.why(job)
    if as_json:
        print_json(found)
        return
    amounts = [
        f"{counted(count, 'run')} {words}" for count, words in ((found.running, "started"), (found.due, "due")) if count
    ]
    say(f"{job} has {' and '.join(amounts) or 'no run due'}.")
    print_reasons(target, found.reasons)
    if not found.reasons:
        say("Nothing holds it: it is about to start.", "green")


def print_reasons(target: Target, reasons: Sequence[bide.Why]) -> None:
    now = target.app.time()
    for reason in reasons:
        say(f"\n* {reason.message[0].upper()}{reason.message[1:]}.", "yellow")
        for label, text in (
            ("Since", reason.since and moment(reason.since, now)),
            ("Ends with", reason.release + (f", at {moment(reason.until, now)}" if reason.until else "")),
            ("Override", reason.override and target.hint(reason.override)),
        ):
            if text:
                say(f"    {label:<10} {text}")
