"""Finding runs and acting on them: `runs`, `failures`, `show`, `retry`, `cancel` and `resolve`."""

import functools
import sys
from collections.abc import Callable, Sequence
from datetime import datetime
from typing import Any

import click
from msgspec.structs import replace

import bide
from bide import State
from bide.cli.output import STATE_COLOURS, Cell, moment, print_json, print_table, relative, say, span
from bide.cli.target import Target, complete_job, json_option, pass_target
from bide.model.formats import counted

Filters = dict[str, Any]
_FILTER_OPTIONS = (
    click.option("--job", "job_named", metavar="JOB", shell_complete=complete_job, help="Only runs of this job."),
    click.option("--state", metavar="STATE", multiple=True, help="Only runs in this state. It can be repeated."),
    click.option("--tag", metavar="NAME=VALUE", multiple=True, help="Only runs with this tag. It can be repeated."),
    click.option("--queue", metavar="NAME", help="Only runs in this queue."),
    click.option("--partition", metavar="VALUE", help="Only runs in the partition of this value."),
    click.option("--error", metavar="KIND", help="Only runs whose latest error is of this kind, such as ValueError."),
    click.option("--since", metavar="TIME", help="Only runs created since: 2h, 2030-01-31 or '2030-01-31 9:00'."),
    click.option("--until", metavar="TIME", help="Only runs created before."),
    click.option("--workflow", metavar="RUN", type=int, help="Only the steps of this run of a workflow."),
    click.option("--step", metavar="NAME", help="Only runs of this step of a workflow."),
)
_run_argument = click.argument("run_id", metavar="[RUN]", type=int, required=False)
_yes_option = click.option("--yes", "-y", is_flag=True, help="With filters, do not ask first.")


def _with_filters(command: Callable[..., None]) -> Callable[..., None]:
    """Add the filters as options, and pass those that were given as `filters`, by their names in Python."""

    @functools.wraps(command)
    def gathering(
        *arguments: Any, job_named: str | None, state: Sequence[str], tag: Sequence[str], **rest: Any
    ) -> None:
        filters = {
            name: rest.pop(name) for name in ("queue", "partition", "error", "since", "until", "workflow", "step")
        }
        states = [word.strip() for listed in state for word in listed.split(",")]
        filters |= {"job": job_named, "state": states or None, "tags": bide.parse_tags(tag) or None}
        command(*arguments, filters={name: value for name, value in filters.items() if value is not None}, **rest)

    decorated: Callable[..., None] = gathering
    for option in reversed(_FILTER_OPTIONS):
        decorated = option(decorated)
    return decorated


def _of_job(job: str | None, filters: Filters) -> Filters:
    if job is not None and filters.get("job", job) != job:
        raise click.UsageError("two jobs are named: give one")
    return filters if job is None else filters | {"job": job}


@click.command()
@click.argument("job", required=False, shell_complete=complete_job)
@_with_filters
@click.option("--limit", metavar="N", type=int, default=50, help="How many to show. Default: 50.")
@click.option("--before", metavar="RUN", type=int, help="Only runs older than this one.")
@json_option
@pass_target
def runs(target: Target, job: str | None, filters: Filters, limit: int, before: int | None, as_json: bool) -> None:
    """List runs, newest first. A run must match every filter."""
    found, now = target.app.runs(limit=limit, before=before, **_of_job(job, filters)), target.app.time()
    if as_json:
        print_json(found)
    elif found:
        heads = ("RUN", "JOB", "STATE", "ATTEMPTS", "CREATED", "TOOK", "NOTE")
        print_table(heads, (_run_row(run, now) for run in found))
    else:
        say("There are no such runs.")


def _run_row(run: bide.RunInfo, now: datetime) -> Sequence[Cell]:
    notes = [run.summary, f"due {relative(run.due_at, now)}" if run.due_at else None]
    if run.state is State.RUNNING:
        notes = [_progress(run.progress) if run.progress else None]
    if run.requested:
        notes.append(_request(run))
    if run.step:
        notes.append(f"step {run.step} of run {run.parent}")
    if run.merged:
        notes.append(f"merged {counted(run.merged, 'other')}")
    notes.append(_tags(run))
    end = now if run.state is State.RUNNING and not run.interrupted else run.finished_at
    return (
        str(run.id),
        run.job,
        ("interrupted", "yellow") if run.interrupted else (run.state, STATE_COLOURS.get(run.state)),
        str(run.attempts),
        relative(run.created_at, now),
        span(end - run.started_at) if end and run.started_at else "-",
        "; ".join(filter(None, notes)),
    )


def _tags(run: bide.RunInfo) -> str:
    return " ".join(f"{name}={value}" for name, value in run.tags.items())


def _request(run: bide.RunInfo) -> str:
    return f"{run.requested if run.requested in ('cancel', 'retry') else 'verdict'} requested"


def _progress(progress: bide.Progress) -> str:
    amounts = " of ".join(f"{amount:,.12g}" for amount in (progress.done, progress.total) if amount is not None)
    return " ".join(filter(None, (amounts, progress.message)))


@click.command()
@click.argument("job", required=False, shell_complete=complete_job)
@_with_filters
@click.option("--limit", metavar="N", type=int, default=50, help="How many groups to show. Default: 50.")
@json_option
@pass_target
def failures(target: Target, job: str | None, filters: Filters, limit: int, as_json: bool) -> None:
    """Group the failed and unknown runs by job and kind of error."""
    groups, now = target.app.select(**_of_job(job, filters)).failures(limit), target.app.time()
    if as_json:
        print_json(groups)
    elif groups:
        print_table(("JOB", "ERROR", "STATE", "RUNS", "OPEN", "FIRST", "LAST"), (_group_row(g, now) for g in groups))
    else:
        say("There are no such failures.")


def _group_row(group: bide.FailureGroup, now: datetime) -> Sequence[Cell]:
    state = group.state, STATE_COLOURS.get(group.state)
    times = relative(group.first_at, now), relative(group.last_at, now)
    return group.job, group.error or "-", state, f"{group.count:,}", f"{group.open:,}", *times


def show_run(target: Target, run_id: int, as_json: bool) -> None:
    """Show one run with its arguments, checkpoint and result, less what the app redacts."""
    run, now = target.app.run(run_id), target.app.time()
    info, details = run.info(), run.details()
    data = {"arguments": details.arguments, "checkpoint": details.checkpoint, "result": details.result}
    if as_json:
        print_json({"run": replace(info, error=info.summary), "details": details})
        return
    say(f"Run {info.id} of {info.job} is {'interrupted' if info.interrupted else info.state}.")
    facts = {"Created": moment(info.created_at, now), "Queue": info.queue, "Tags": _tags(info), "Error": info.summary}
    for label, text in facts.items():
        if text:
            say(f"{label:<11}{text}")
    for label, text in data.items():
        if text:
            say(f"{label.capitalize()}:\n{text}")
    if details.arguments is None:
        say("Its arguments are no longer kept.")


@click.command()
@_run_argument
@_with_filters
@_yes_option
@pass_target
def cancel(target: Target, run_id: int | None, filters: Filters, yes: bool) -> None:
    """Cancel a run, or every pending or running one that matches. What a run has done is not undone."""
    if run := _single(target, run_id, filters):
        _report(target, run, run.cancel())
    elif chosen := _confirmed(target, filters, "cancel", "Cancel {}?", yes):
        _report_all(target, chosen.cancel(), "Cancelled {}.")


@click.command()
@_run_argument
@_with_filters
@_yes_option
@pass_target
def retry(target: Target, run_id: int | None, filters: Filters, yes: bool) -> None:
    """Run again a run that has ended, or start one that is waiting.

    With filters, retry every failed run that matches, or those in the states that --state names.
    """
    if run := _single(target, run_id, filters):
        _report(target, run, run.retry())
    elif chosen := _confirmed(target, filters, "retry", "Retry {}?", yes):
        _report_all(target, chosen.retry(), "Queued {} again.", queued=True)


@click.command()
@_run_argument
@click.option(
    "--as", "verdict", required=True, type=click.Choice(["succeeded", "failed", "retry"], case_sensitive=False)
)
@_with_filters
@_yes_option
@pass_target
def resolve(target: Target, run_id: int | None, verdict: Any, filters: Filters, yes: bool) -> None:
    """Say what became of an unknown run, or that a failed one has been dealt with.

    With filters, resolve every failed run that matches, or with --state unknown every unknown one.
    """
    if run := _single(target, run_id, filters):
        _report(target, run, run.resolve(verdict))
    elif chosen := _confirmed(target, filters, verdict, f"Resolve {{}} as {verdict}?", yes):
        _report_all(target, chosen.resolve(verdict), f"Resolved {{}} as {verdict}.", queued=verdict == "retry")


def _single(target: Target, run_id: int | None, filters: Filters) -> bide.Run[Any] | None:
    if (run_id is None) != bool(filters):
        raise click.UsageError("give either a run, or filters such as --job, --tag or --error")
    return None if run_id is None else target.app.run(run_id)


def _confirmed(target: Target, filters: Filters, action: Any, question: str, yes: bool) -> bide.Selection | None:
    chosen = target.app.select(**filters).suited_to(action).frozen()
    if "state" not in filters and (unknown := target.app.select(state="unknown", **filters).count()):
        say(f"This leaves out {counted(unknown, 'unknown run')}. To act on those, give --state unknown.", "yellow")
    if not (count := chosen.count()):
        say("No run that it can be done to matches.")
        return None
    question = question.format(counted(count, "run"))
    if not yes:
        try:
            agreed = click.confirm(question)
        except click.Abort:
            agreed = False
            click.echo()
        if not agreed:
            say("Nothing was changed. To do it without being asked, give --yes.", "yellow")
            sys.exit(1)
    return chosen


def _report_all(target: Target, result: bide.BulkResult, words: str, queued: bool = False) -> None:
    if result.done or not result.stored:
        say(words.format(counted(result.done, "run")))
    if result.stored:
        say(f"The request is stored for {counted(result.stored, 'run')}, and an owner will carry it out.", "yellow")
    if result.moved_on:
        say(f"Left alone {counted(result.moved_on, 'run')} that had moved on meanwhile.")
    if queued and result.done:
        _say_if_unowned(target)


def _report(target: Target, run: bide.Run[Any], done: bool) -> None:
    info = run.info()
    if not done:
        say(
            f"The request is stored, and the app's owner will carry it out. Run {run.id} is still {info.state}.",
            "yellow",
        )
        return
    say(f"Run {run.id} of {info.job} is {info.state}.")
    if info.state is State.READY:
        _say_if_unowned(target)


def _say_if_unowned(target: Target) -> None:
    if not target.app.status(only=()).owned:
        say(f"No owner is running, so nothing starts. Start one with: {target.hint('bide run')}", "yellow")
