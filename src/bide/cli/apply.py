"""`bide apply`, `show`, `edit` and `crontab`: command jobs as text."""

import os
import shlex
import stat
import sys
import tempfile
from contextlib import suppress

import click

import bide
from bide.cli import specs
from bide.cli.add import warn_of_slips
from bide.cli.jobs_file import crontabs, differences, reader, writer
from bide.cli.output import counted, say
from bide.cli.service import say_who_runs
from bide.cli.target import Target, complete_job, pass_target
from bide.model.settings import Config
from bide.model.spec import JobSpec
from bide.runtime.added_jobs import Plan, carry_out, check


@click.command()
@click.argument("file", type=click.Path())
@click.option("--dry-run", is_flag=True, help="Show the difference, and change nothing.")
@click.option("--prune", is_flag=True, help="Remove the jobs that this file made and no longer has.")
@click.option("--replace", is_flag=True, help="Take over jobs of the same name that this file did not make.")
@pass_target
def apply(target: Target, file: str, dry_run: bool, prune: bool, replace: bool) -> None:
    """Make the command jobs match a TOML file. It changes all that differs, or nothing."""
    app, document = target.app, reader.read(file)
    stored, now = {spec.name: spec for spec in app.definitions()}, app.time()
    plan = Plan([], document.config)
    for name in document.jobs:
        old = stored.get(name)
        with document.about_job(name):
            given = document.options(name, old)
            spec = specs.to_spec(name, given, now).replace(jobs_file=document.path)
            if old:
                spec = _in_place_of(old, spec, replace)
            if spec != old:
                specs.check_here(app, spec, old, given)
                plan.changes.append((old, spec))
    gone = [spec for spec in stored.values() if spec.jobs_file == document.path and spec.name not in document.jobs]
    if prune:
        plan.changes.extend((spec, None) for spec in gone)
    _carry_out(target, plan, document, dry_run)
    if gone and not prune:
        again = target.hint(f"bide apply {shlex.quote(file)} --prune")
        say(f"No longer in the file, and kept: {', '.join(spec.name for spec in gone)}. To remove: {again}", "yellow")


def _in_place_of(old: JobSpec, spec: JobSpec, replace: bool) -> JobSpec:
    if old.command and spec.command and old.command.argv[0] == spec.command.argv[0]:
        # Applying the file from another terminal, with another PATH, is no change.
        spec = spec.replace(handler=spec.command.replace(inherited=old.command.inherited))
    if old.jobs_file != spec.jobs_file and old.replace(jobs_file=spec.jobs_file) != spec and not replace:
        origin = f"comes from {old.jobs_file}" if old.jobs_file else "was not made by this file"
        raise bide.InvalidInput(f"a different job of that name {origin}: use --replace to take it over")
    return spec


def _carry_out(target: Target, plan: Plan, document: reader.JobsFile, dry_run: bool) -> None:
    runtime = target.app.internals.runtime
    lines = list(differences.describe(plan, runtime.settings().config))
    if not lines:
        say("Nothing to change.")
        return
    with document.about_jobs():
        (check if dry_run else carry_out)(runtime, plan)
    for line, colour in lines:
        say(line, colour)
    say("Nothing was changed, since this is a dry run." if dry_run else "Applied.")
    warn_of_slips(target, [new for _, new in plan.changes if new])
    if not dry_run and any(new and new.on for _, new in plan.changes) and not target.app.status(only=()).owned:
        say_who_runs(target, "No owner is running, so nothing starts.")


def _chosen(target: Target, job: str | None) -> list[JobSpec]:
    if job is not None:
        return [target.app.get(job).spec]
    return [spec for spec in target.app.definitions() if spec.command]


def _as_text(target: Target, job: str | None, chosen: list[JobSpec], secrets: bool) -> str:
    config = Config() if job else target.app.internals.runtime.settings().config
    return writer.of_specs(chosen, config, target.app.time(), secrets)


def show_jobs(target: Target, job: str | None, secrets: bool) -> None:
    _print(_as_text(target, job, _chosen(target, job), secrets) or "# There are no command jobs.\n", secrets)


def _print(toml: str, secrets: bool) -> None:
    if secrets and sys.platform != "win32":
        # A crontab and the store are private, but the file that a shell makes for `>` is not.
        with suppress(OSError):
            mode = os.fstat(sys.stdout.fileno()).st_mode
            if stat.S_ISREG(mode):
                os.fchmod(sys.stdout.fileno(), mode & stat.S_IRWXU)
    click.echo(toml.encode(), nl=False)  # TOML is UTF-8, whatever the locale.


@click.command()
@click.argument("job", required=False, shell_complete=complete_job)
@click.option("--resume", metavar="FILE", type=click.Path(), help="Go on with the text of an edit that was refused.")
@pass_target
def edit(target: Target, job: str | None, resume: str | None) -> None:
    """Change a command job, or all of them, in your editor."""
    chosen = _chosen(target, job)
    stored = {spec.name: spec for spec in target.app.definitions()}
    path = resume or _draft(_as_text(target, job, chosen, secrets=False))
    try:
        click.edit(filename=path)
        document = reader.read(path, folder=os.getcwd())
        _carry_out(target, _edits(target.app, document, stored), document, dry_run=False)
    except (bide.BideError, click.ClickException) as error:
        again = target.hint(shlex.join(["bide", "edit", *([job] if job else []), "--resume", path]))
        raise bide.InvalidInput(f"{error}. Your text is kept: {again}") from None
    if os.path.basename(path).startswith(_DRAFT):
        os.unlink(path)
    for spec in chosen:
        if spec.name not in document.jobs:
            say(f"{spec.name} is kept. To remove it: {target.hint(f'bide remove {shlex.quote(spec.name)}')}", "yellow")


_DRAFT = "bide-edit-"


def _draft(text: str) -> str:
    with tempfile.NamedTemporaryFile("w", encoding="utf-8", prefix=_DRAFT, suffix=".toml", delete=False) as file:
        file.write(text)
    return file.name


def _edits(app: bide.App, document: reader.JobsFile, stored: dict[str, JobSpec]) -> Plan:
    plan, now = Plan([], document.config, moves=False), app.time()
    for name in document.jobs:
        old = stored.get(name)
        with document.about_job(name):
            given = document.options(name, old)
            spec = specs.to_spec(name, given, now)
            if old:
                spec = specs.amended(old, spec, now)
            if spec != old:
                specs.check_here(app, spec, old, given)
                plan.changes.append((old, spec))
    return plan


@click.command()
@click.argument("file", required=False, type=click.Path(allow_dash=True))
@click.option("--system", is_flag=True, help="Its lines name a user, as those of /etc/crontab and /etc/cron.d do.")
@click.option("--user", metavar="NAME", help="Whose lines of a system crontab to bring over. Default: yours.")
def crontab(file: str | None, system: bool, user: str | None) -> None:
    """Print a jobs file for a crontab, or for your own. Exits with 1 if a line could not be carried over."""
    converted = crontabs.convert(file, system, user)
    _print(converted.text, secrets=True)
    for problem in converted.problems:
        say(f"bide: {problem}", "yellow", err=True)
    if converted.mail_is_lost:
        say(crontabs.NO_SENDMAIL, "yellow", err=True)
    then = "remove all but the lines above" if converted.problems else "empty it"
    say(f"{counted(converted.jobs, 'job')}. The crontab is as it was: {then} once they are applied.", err=True)
    sys.exit(1 if converted.problems else 0)
