"""`bide export`, `import` and `approve`."""

import shlex

import click

import bide
from bide.cli.output import agreed, say
from bide.cli.target import Target, complete_job, pass_target


@click.command()
@click.argument("file", type=click.Path())
@pass_target
def export(target: Target, file: str) -> None:
    """Write jobs, extensions and history to a new file, with no grant, secret, pending run or wakeup."""
    target.app.export_bundle(file)
    say(f"Wrote {file}. Commands' variables are left empty; their arguments and input are in it as they are.")


@click.command("import")
@click.argument("file", type=click.Path())
@pass_target
def import_(target: Target, file: str) -> None:
    """Add the jobs and extensions of an exported file. None runs until you have reviewed it."""
    tell_arrivals(target, target.app.import_bundle(file), "Imported")


def tell_arrivals(target: Target, arrivals: bide.Arrivals, done: str) -> None:
    say(f"{done}." + (" These wait for you:" if arrivals.jobs or arrivals.extensions else " Nothing needs review."))
    for command, names in (("approve", arrivals.jobs), ("ext enable", arrivals.extensions)):
        for name in names:
            say(f"  {target.hint(f'bide {command} {shlex.quote(name)}')}")
    if arrivals.skipped:
        say(f"Left as they are, since they exist here: {', '.join(arrivals.skipped)}", "yellow")


@click.command()
@click.argument("job", shell_complete=complete_job)
@click.option("--yes", is_flag=True, help="Approve without being asked.")
@pass_target
def approve(target: Target, job: str, yes: bool) -> None:
    """Review a job that was imported or recovered, and let it run."""
    info = target.app.get(job).info()
    spec, command = info.spec, info.spec.command
    if not info.needs_review:
        say(f"{job} needs no review.")
        return
    rule = "; ".join(trigger.describe() for trigger in spec.on) or "when asked"
    say(f"{job} runs {rule}, at {spec.priority} priority:")
    say(f"  {command.describe()!r} in {command.cwd!r}" if command else f"  the function {spec.handler}")
    if command and (command.env or command.env_file):
        say(
            f"  with the variables {command.env!r}"
            + (f" and those in {command.env_file!r}" if command.env_file else "")
        )
    if command and command.stdin:
        say(f"  with the input {command.stdin!r}")
    if command and command.ping:
        say(f"  reporting to {command.ping!r}")
    for check in spec.when:
        if isinstance(check, bide.Check):
            say(f"  and before each run, the line of shell {check.command!r}")
    if pending := sum(info.counts.values()):
        listing = target.hint(f"bide runs {shlex.quote(job)}")
        say(f"  {pending:,} of its runs are pending, and may have been done already: {listing}")
    if not agreed("Let it run?", yes):
        raise click.ClickException(f"{job} stays held")
    target.app.approve(job)
    say(f"{job} is approved.")
