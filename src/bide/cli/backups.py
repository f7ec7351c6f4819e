"""`bide backup`, `restore` and `recover`."""

import click

import bide
from bide.cli.bundles import tell_arrivals
from bide.cli.notify import say_missing_addresses
from bide.cli.output import agreed, say
from bide.cli.target import Target, pass_target


@click.command()
@click.argument("file", type=click.Path())
@pass_target
def backup(target: Target, file: str) -> None:
    """Copy the whole store to a file, even while an owner runs. For PostgreSQL, use pg_dump."""
    target.app.backup(file)
    say(f"Wrote {file}.")


@click.command()
@click.argument("file", type=click.Path())
@click.option("--yes", is_flag=True, help="Restore without being asked.")
@pass_target
def restore(target: Target, file: str, yes: bool) -> None:
    """Replace the store with a backup, keep what it replaces, and do what `recover` does. Stop the owner first."""
    if not agreed(f"Replace everything in the store with {file}?", yes):
        raise click.ClickException("nothing was changed")
    arrivals = target.app.restore(file)
    _tell(target, arrivals, "Restored")
    if arrivals.kept:
        say(f"What it replaced is kept in {arrivals.kept}")


@click.command()
@pass_target
def recover(target: Target) -> None:
    """After restoring from a copy, or recovering an account: void grants and policies, and hold pending runs."""
    _tell(target, target.app.recover(), "Recovered")


def _tell(target: Target, arrivals: bide.Arrivals, done: str) -> None:
    tell_arrivals(target, arrivals, done)
    say_missing_addresses(target)
    if not target.app.privacy.read().anonymous:
        say(f"It is in standard mode. If it should not be: {target.hint('bide privacy anonymous')}")
