"""`bide add` and `bide set`."""

import re
import shlex
import sys
from typing import Any
from zoneinfo import ZoneInfo

import click

import bide
from bide.cli import mistakes, specs
from bide.cli.options import OPTIONS, BadOption, Given, from_flags, job_options, overlaid
from bide.cli.output import clock_time, relative, say
from bide.cli.service import say_who_runs
from bide.cli.target import Target, complete_job
from bide.model.spec import JobSpec
from bide.model.units import did_you_mean
from bide.runtime.added_jobs import Plan, carry_out


@click.command(cls=mistakes.JobCommand)
@click.argument("name")
@click.argument("program", nargs=-1, metavar="-- PROGRAM [ARGS]...")
@job_options
@click.option("--replace", is_flag=True, help="Change the job if it exists.")
@click.pass_context
def add(ctx: click.Context, /, name: str, program: tuple[str, ...], replace: bool, **flags: Any) -> None:
    """Add a program as a job. It keeps this folder and this PATH."""
    if not program:
        raise click.UsageError(f"give the program after the options: bide add {shlex.quote(name)} ... -- PROGRAM ARGS")
    target: Target = ctx.obj
    given = from_flags(flags) | {"command": program}
    if "shell" not in given:
        mistakes.refuse_shell_syntax(ctx, program)
    spec = specs.to_spec(name, given, target.app.time())
    _check(ctx, spec, None, given)
    old = next((each for each in target.app.definitions() if each.name == name), None)
    if old and old != spec and not replace:
        raise bide.Conflict(
            f"there is already a different job named {name!r}: use --replace, or `bide set` to change some options"
        )
    carry_out(target.app.internals.runtime, Plan([(old, spec)]))
    _describe(target, "Added", name)
    if sys.stderr.isatty() and not sys.stdout.isatty():
        say(f"The job runs only: {shlex.join(program)}. To make a | or > part of it, quote it for --shell.", err=True)


@click.command("set", cls=mistakes.JobCommand)
@click.argument("job", shell_complete=complete_job)
@click.argument("program", nargs=-1, metavar="[-- PROGRAM [ARGS]...]")
@job_options
@click.option("--unset", metavar="OPTION", multiple=True, help="Go back to an option's default, or drop env.NAME.")
@click.option("--rename", metavar="NAME", help="Give the job another name. It keeps its history.")
@click.pass_context
def set_(
    ctx: click.Context, /, job: str, program: tuple[str, ...], unset: tuple[str, ...], rename: str | None, **flags: Any
) -> None:
    """Change only the options that are given. A new schedule replaces the old one."""
    target: Target = ctx.obj
    changes, now = from_flags(flags), target.app.time()
    if not (changes or program or unset or rename):
        raise click.UsageError(f"give what is to change, as in: bide set {shlex.quote(job)} --daily 3:30")
    old = target.app.get(job).spec
    if program:
        if "shell" not in changes and not (old.command and old.command.shell):
            mistakes.refuse_shell_syntax(ctx, program)
        changes["command"] = program
    # A condition alone must not set off a job that is run by hand.
    before = {"once": False} | _without(specs.to_options(old), unset)
    given = overlaid(before, changes)
    spec = specs.amended(old, specs.to_spec(job, given, now), now)
    if spec != old:
        _check(ctx, spec, old, given)
    spec = spec.replace(name=rename or job)
    carry_out(target.app.internals.runtime, Plan([(old, spec)], moves=False))
    _describe(target, "Unchanged:" if spec == old else "Changed", spec.name)
    if spec.jobs_file and spec != old:
        say(f"It comes from {spec.jobs_file}. Change it there too, or the next `bide apply` undoes this.", "yellow")


def _without(given: Given, unset: tuple[str, ...]) -> Given:
    given = dict(given)
    for word in (word.strip().removeprefix("--") for listed in unset for word in listed.split(",")):
        option, dot, variable = word.partition(".")
        option = option.lower().replace("_", "-")
        if option not in OPTIONS or (dot and option != "env"):
            raise bide.InvalidInput(f"--unset {word}: there is no such option{did_you_mean(option, OPTIONS)}")
        if dot and variable not in given.get("env", {}):
            raise bide.InvalidInput(f"--unset {word}: the job has no such variable")
        given[option] = {name: value for name, value in given["env"].items() if name != variable} if dot else None
    return {"once": False} | given | ({"once": False} if given.get("once") is None else {})


def _check(ctx: click.Context, spec: JobSpec, old: JobSpec | None, given: Given) -> None:
    try:
        specs.check_here(ctx.obj.app, spec, old, given)
    except BadOption as error:
        if error.option == "command":
            mistakes.suggest_program(ctx, given["command"], str(error))
        raise


def warn_of_slips(target: Target, changed: list[JobSpec]) -> None:
    _warn_of_unknown_subjects(target, changed)
    # It is no error, since a crontab may well have such a PATH, and cron does not expand it either.
    paths = {spec.name: spec.command.env.get("PATH", "") for spec in changed if spec.command}
    if names := [name for name, path in paths.items() if re.search(r"(^|:)[$~]", path)]:
        say(f"Nothing expands the $ or ~ in the PATH of {', '.join(names)}: write its folders out.", "yellow")
    # This comes with text from a web page. It is no error, since a file's name may have one.
    if names := [spec.name for spec in changed if spec.command and "\xa0" in spec.command.describe()]:
        say(f"The command of {', '.join(names)} has a no-break space, which separates no words: retype it.", "yellow")


def _warn_of_unknown_subjects(target: Target, changed: list[JobSpec]) -> None:
    """A listener about a misspelt job would never be heard from. It is no error, since that job may be added next."""
    subjects = [
        (spec.name, job) for spec in changed for each in spec.on if isinstance(each, bide.OnAlert) for job in each.jobs
    ]
    names = {spec.name for spec in (*target.app.definitions(), *changed)} if subjects else set()
    for listener, job in subjects:
        if job not in names:
            say(f"{listener} hears alerts about {job!r}, but no job has that name{did_you_mean(job, names)}.", "yellow")


def _describe(target: Target, verb: str, name: str) -> None:
    job, now = target.app.get(name).info(), target.app.time()
    spec, command = job.spec, job.spec.command
    assert command is not None
    zone = next((ZoneInfo(tz) for trigger in spec.on if (tz := getattr(trigger, "tz", None))), None)
    times = [f"{clock_time(time, zone)} ({relative(time, now)})" for time in job.next_times]
    by_hand = f"only when asked: {target.hint(f'bide now {shlex.quote(job.name)}')}"
    say(f"{verb} {job.name}: {command.describe()}", "green")
    for label, lines in (
        ("Runs", [trigger.describe() for trigger in spec.on] or [by_hand]),
        ("Waits for", [condition.describe() for condition in spec.when]),
        ("Next", times),
        ("Timeout", [specs.to_options(spec).get("timeout", str(spec.timeout))]),
        ("Retries", [spec.retry.describe() if spec.retry else "none"]),
        ("Folder", [command.cwd]),
    ):
        for index, line in enumerate(lines):
            say(f"  {'' if index else label:<10} {line}")
    warn_of_slips(target, [spec])
    status = target.app.status(only=())
    unowned = spec.on and not status.owned
    say_who_runs(target, "No owner is running, so nothing will run it." if unowned else None, job.name)
    if status.paused or job.paused:
        resume = "bide resume" if status.paused else f"bide resume {shlex.quote(job.name)}"
        say(f"It is paused. Resume it with: {target.hint(resume)}", "yellow")
