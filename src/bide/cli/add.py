"""`bide add`."""

import os
import shlex
from typing import Any
from zoneinfo import ZoneInfo

import click

import bide
from bide.cli import parsers
from bide.cli.output import clock_time, relative, say
from bide.cli.service import say_who_runs
from bide.cli.target import Target, pass_target
from bide.model.conditions import parse_conditions
from bide.model.retry import parse_retry


@click.command()
@click.argument("name")
@click.argument("program", nargs=-1, metavar="-- PROGRAM [ARGS]...")
@click.option("--every", metavar="D", multiple=True, help="Run once in each interval, such as 15m or '90 minutes'.")
@click.option("--daily", metavar="HH:MM", multiple=True, help="Run each day at this time.")
@click.option("--weekly", metavar="DAY@HH:MM", multiple=True, help="Run each week, such as mon@02:30.")
@click.option("--cron", metavar="EXPR", multiple=True, help="Run by a five-field cron rule, or @daily and its kin.")
@click.option("--at", metavar="TIME", multiple=True, help="Run once: '2030-01-31 09:00', 09:00 or 'in 2h'.")
@click.option("--watch", metavar="DIR", multiple=True, help="Run when something in a folder has changed.")
@click.option("--on-event", metavar="EVENT", multiple=True, help="Run after `bide emit EVENT`.")
@click.option(
    "--on-alert",
    metavar="KINDS",
    multiple=True,
    is_flag=False,
    flag_value="all",
    help="Run when another job needs attention.",
)
@click.option("--at-start", is_flag=True, help="Run whenever an owner starts.")
@click.option("--tz", metavar="ZONE", help="The rule's time zone. Default: the local one, kept from now on.")
@click.option("--flex", metavar="D", help="It may run this much later, to share a wakeup.")
@click.option("--missed", metavar="merge|skip", help="Missed times become one run (the default), or none.")
@click.option("--debounce", metavar="D", help="Wait for this much quiet after a change or an event.")
@click.option("--scope", help="Only events in this scope.")
@click.option(
    "--when",
    metavar="LIST",
    multiple=True,
    help="Wait for: mains, charging, online, unmetered, local-network, idle, 'battery>40', 'thermal<hot'.",
)
@click.option("--if-unknown", metavar="run|wait", help="What to do while the device cannot read a condition.")
@click.option(
    "--large-transfer", is_flag=True, help="Wait for an unmetered network, unless the device policy allows any."
)
@click.option("--essential", is_flag=True, help="Run even in energy saver, in heat and at critical battery.")
@click.option("--priority", metavar="CLASS", help="security, core, interactive, normal, background or maintenance.")
@click.option("--pool", metavar="NAME[:N]", help="Run at most N jobs of this pool at once (1 unless given).")
@click.option("--timeout", metavar="D", help="Stop an attempt after this long. Default: 24h.")
@click.option("--attempts", metavar="N", type=int, help="Try this many times in all. Default: 1.")
@click.option("--backoff", metavar="D..D", help="The first and the longest wait between attempts. Default: 10s..1h.")
@click.option("--idempotent", is_flag=True, help="It is safe to run again after being cut short.")
@click.option("--expires", metavar="D", help="Give a run up if it has not started after this long.")
@click.option("--overdue", metavar="D", help="Alert when a run has been held this long. Default: 1d.")
@click.option("--cpu", metavar="D", help="Kill an attempt that uses more CPU time.")
@click.option("--memory", metavar="SIZE", help="Kill an attempt that uses more memory, such as 512MiB.")
@click.option("--env", metavar="K=V", multiple=True, help="Set a variable. It is stored: keep secrets in --env-file.")
@click.option("--env-file", metavar="FILE", type=click.Path(), help="Read variables from this file at each run.")
@click.option("--shell", is_flag=True, help="Run PROGRAM as a line of /bin/sh.")
@click.option("--stop-signal", metavar="SIG", default="TERM", help="The signal that asks it to stop. Default: TERM.")
@click.option("--stop-grace", metavar="D", help="How long after that signal it is killed. Default: 5s.")
@click.option("--ok-exit", metavar="N", multiple=True, help="An exit code that counts as success, besides 0.")
@click.option("--replace", is_flag=True, help="Change the job if it exists.")
@pass_target
def add(target: Target, /, name: str, program: tuple[str, ...], **given: Any) -> None:
    """Add a program as a job. It keeps this folder and this PATH."""
    if not program:
        raise click.UsageError(f"give the program after the options: bide add {shlex.quote(name)} ... -- PROGRAM ARGS")
    app = target.app
    command = bide.Command(
        program,
        shell=given["shell"],
        env=parsers.pairs(given["env"], "--env", "LEVEL=3"),
        env_file=given["env_file"],
        stop_signal=given["stop_signal"],
        ok_exit=parsers.numbers(given["ok_exit"], "--ok-exit"),
    )
    plain = ("timeout", "stop_grace", "idempotent", "essential", "large_transfer", "priority", "expires", "overdue")
    options: dict[str, Any] = {key: given[key] for key in plain if given[key] is not None}
    options |= {
        "on": parsers.triggers(given, app.time()),
        "when": _conditions(app, given),
        "retry": parse_retry(given["attempts"], given["backoff"]),
        "pool": parsers.pool(given["pool"]),
        "budget": bide.Budget(cpu=given["cpu"], memory=given["memory"]),
    }
    for path in given["watch"]:
        if not os.path.exists(os.path.expanduser(path)):
            raise bide.InvalidInput(f"--watch {path}: there is no such folder or file; create it first")
    try:
        job = app.add(name, command, replace=given["replace"], **options)
    except bide.Conflict as error:
        raise bide.Conflict(str(error).replace("use replace", "use --replace")) from None
    _describe(target, job.info(), command)


def _conditions(app: bide.App, given: dict[str, Any]) -> list[bide.Condition]:
    conditions = parse_conditions(given["when"], given["if_unknown"] or "wait")
    if given["if_unknown"] is None and conditions:
        unknown = {entry.signal for entry in app.device.read().readings if entry.value is None}
        for condition in conditions:
            for signal in unknown.intersection(condition.needs):
                raise bide.InvalidInput(
                    f"--when {condition.word}: the {signal} reading is unknown on this device, so the job might never "
                    f"run: choose --if-unknown run or wait, or state it with `bide device set {signal}=...`"
                )
    return conditions


def _describe(target: Target, job: bide.JobInfo, command: bide.Command) -> None:
    spec, now = job.spec, target.app.time()
    zone = next((ZoneInfo(tz) for trigger in spec.on if (tz := getattr(trigger, "tz", None))), None)
    times = [f"{clock_time(time, zone)} ({relative(time, now)})" for time in job.next_times]
    by_hand = f"only when asked: {target.hint(f'bide now {shlex.quote(job.name)}')}"
    say(f"Added {job.name}: {command.describe()}", "green")
    for label, lines in (
        ("Runs", [trigger.describe() for trigger in spec.on] or [by_hand]),
        ("Waits for", [condition.describe() for condition in spec.when]),
        ("Next", times),
        ("Timeout", [str(spec.timeout)]),
        ("Retries", [spec.retry.describe() if spec.retry else "none"]),
        ("Folder", [command.cwd]),
    ):
        for index, line in enumerate(lines):
            say(f"  {'' if index else label:<10} {line}")
    status = target.app.status()
    unowned = spec.on and not status.owned
    say_who_runs(target, "No owner is running, so nothing will run it." if unowned else None, job.name)
    if status.paused or job.paused:
        resume = "bide resume" if status.paused else f"bide resume {shlex.quote(job.name)}"
        say(f"It is paused. Resume it with: {target.hint(resume)}", "yellow")
