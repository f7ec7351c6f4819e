"""`bide doctor`, `bide migrate` and `bide completion`."""

import shlex
import sys
from collections.abc import Iterator
from typing import Literal

import click
import msgspec

import bide
import bide.usage
from bide.cli.output import counted, print_json, print_table
from bide.cli.target import Target, json_option, pass_target
from bide.execution.runners.commands import environment_of
from bide.runtime.health import Probe

_OWNERS_PATIENCE = bide.Duration.parse("5s")
_COLOURS = {"ok": "green", "warning": "yellow", "problem": "red"}
_FAULTS = (
    "handler_missing",
    "payload_version",
    "arguments_unknown",
    "definition_unreadable",
    "stuck_thread",
    "stuck_threads",
    "watch_failed",
    "quarantined",
    "needs_resident",
    "unknown",
    "failed",
    "last_failed",
)


class Finding(msgspec.Struct):
    level: Literal["ok", "warning", "problem"]
    subject: str
    message: str


@click.command()
@click.option(
    "--bundle",
    metavar="[FILE]",
    is_flag=False,
    flag_value="bide-support.json",
    help="Also write a file for a bug report, with no payload, secret, output or path. Default: bide-support.json.",
)
@json_option
@pass_target
def doctor(target: Target, bundle: str | None, as_json: bool) -> None:
    """Check the store, the owner, the sensors and each job. Exits with 1 if something is broken."""
    findings = list(_findings(target))
    if bundle is not None:
        from bide.cli.support import write_bundle

        try:
            write_bundle(target.app, bundle)
            findings.append(Finding("ok", "bundle", f"{bundle} is written; it names your jobs and extensions"))
        except bide.InvalidInput as error:
            findings.append(Finding("problem", "bundle", str(error)))
    if as_json:
        print_json(findings)
    else:
        rows = (((found.level, _COLOURS[found.level]), found.subject, found.message) for found in findings)
        print_table(("", "CHECK", "FINDING"), rows)
    sys.exit(any(found.level == "problem" for found in findings))


def _findings(target: Target) -> Iterator[Finding]:
    app = target.app
    try:
        problems, status = app.check_store(), app.status()
    except bide.StoreError as error:
        yield Finding("problem", "store", str(error))
        return
    yield from (Finding("problem", "store", f"{status.store}: {problem}") for problem in problems)
    if not problems:
        yield Finding("ok", "store", f"{status.store} is intact")
    yield from _owner_findings(app)
    service = app.service.status()
    for form in (form for form in service.forms if form.state != "off"):
        message = form.problem or f"jobs start {form.precision}"
        yield Finding("problem" if form.problem and form.state != "on" else "ok", f"service {form.form}", message)
    if not status.owners and service.on_demand.state != "on":
        yield Finding("warning", "owner", f"none is running, so nothing starts: {target.hint('bide run')}")
    readings = app.device.read().readings
    unknown = {reading.signal for reading in readings if reading.value is None}
    summary = f"{counted(len(readings) - len(unknown), 'reading')} known"
    yield Finding("ok", "sensors", summary + (f"; unknown: {', '.join(sorted(unknown))}" if unknown else ""))
    for job in status.jobs:
        yield from _job_findings(target, job, unknown)
    yield from (Finding("warning", subject, message) for subject, message in bide.usage.check(app))


def _owner_findings(app: bide.App) -> Iterator[Finding]:
    probe = Probe(app.internals.runtime, _OWNERS_PATIENCE, everywhere=True)
    for owner in probe.owners:
        process = f"process {owner.info.pid}"
        if owner.id in probe.answered:
            yield Finding("ok", "owner", f"{process} is running on {owner.info.device}")
        elif probe.error:
            yield Finding("warning", "owner", f"{process} on {owner.info.device} could not be asked: {probe.error}")
        else:
            problem = f"did not step within {_OWNERS_PATIENCE}: it may be frozen, so restart it"
            yield Finding("problem", "owner", f"{process} on {owner.info.device} {problem}")


def _job_findings(target: Target, job: bide.JobInfo, unknown: set[bide.Signal]) -> Iterator[Finding]:
    subject = f"job {job.name}"
    if command := job.spec.command:
        try:
            environment_of(command)
        except bide.InvalidInput as error:
            yield Finding("problem", subject, str(error))
    for condition in job.spec.when:
        if condition.if_unknown == "wait" and (unread := unknown & condition.needs.keys()):
            yield Finding("warning", subject, f"it waits for {condition.describe()}, but {min(unread)} is unknown")
    if job.overdue:
        yield Finding("warning", subject, f"it is overdue: {target.hint(f'bide why {shlex.quote(job.name)}')}")
    for reason in target.app.why(job.name).reasons:
        if reason.code in _FAULTS:
            yield Finding(
                "warning", subject, reason.message + (f": {target.hint(reason.override)}" if reason.override else "")
            )


@click.command()
@pass_target
def migrate(target: Target) -> None:
    """Create Bide's tables in the store, or bring them up to date. Only PostgreSQL needs this."""
    target.app.migrate()
    click.echo(f"{target.app.status().store} is up to date.")


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(ctx: click.Context, shell: str) -> None:
    """Print the script that completes commands and job names: eval "$(bide completion bash)"."""
    from click.shell_completion import get_completion_class

    completer = get_completion_class(shell)
    assert completer is not None
    click.echo(completer(ctx.find_root().command, {}, "bide", "_BIDE_COMPLETE").source())
