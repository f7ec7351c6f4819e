"""`bide notify`: where alerts go."""

import shlex
import sys

import click

from bide.cli.output import print_table, say
from bide.cli.service import say_who_runs
from bide.cli.target import Target, pass_target
from bide.model.triggers import ALERT_KINDS


@click.group(context_settings={"token_normalize_func": str.lower})
def notify() -> None:
    """Have alerts shown on the desktop, or sent to your phone, chat or mail."""


@notify.command()
@pass_target
def on(target: Target) -> None:
    """Show alerts as desktop notifications."""
    target.app.notify_on_desktop(True)
    say("Desktop notifications are on.")


@notify.command()
@pass_target
def off(target: Target) -> None:
    """Stop showing alerts on the desktop."""
    target.app.notify_on_desktop(False)
    say("Desktop notifications are off.")


@notify.command()
@click.argument("url", required=False)
@click.option("--name", help="The target's name. An existing one gets the new address.")
@click.option("--kinds", metavar="LIST", default=",".join(ALERT_KINDS), help="Only these alerts. Default: all.")
@click.option("--repeat", metavar="D", default="1h", help="Merge an alert's repeats within this long. Default: 1h.")
@pass_target
def add(target: Target, url: str | None, name: str | None, kinds: str, repeat: str) -> None:
    """Send alerts to an Apprise URL. Leave it out to be asked for it, which keeps it out of your shell's history."""
    if url is None:
        url = click.prompt("URL", hide_input=True) if sys.stdin.isatty() else sys.stdin.read(8192)
    name = target.app.notifications.add(str(url), name=name, kinds=kinds.split(","), repeat=repeat)
    say(f"Added {name}. Try it with: {target.hint('bide notify test')}", "green")
    say("An alert carries the names of the job and this machine, the error, and the last 20 lines of output.")
    if not target.app.status(only=()).owned:
        say_who_runs(target, "No owner is running, so nothing is sent.")


@notify.command("list")
@pass_target
def list_(target: Target) -> None:
    """List the targets. Their addresses are never shown."""
    if targets := target.app.notifications.targets():
        print_table(("TARGET", "SENDS"), ((name, spec.on[0].describe()) for name, spec in targets.items()))
        say_missing_addresses(target)
    else:
        say(f"There are no targets. Add one with: {target.hint('bide notify add URL')}")


def say_missing_addresses(target: Target) -> None:
    for name in target.app.notifications.without_address():
        remedy = target.hint(f"bide notify add --name {shlex.quote(name)}")
        say(f"This machine sends no alerts to {name}, since it lacks the address. Give it with: {remedy}", "yellow")


@notify.command()
@click.argument("name")
@pass_target
def remove(target: Target, name: str) -> None:
    """Forget a target and its address."""
    target.app.notifications.remove(name)
    say(f"Removed {name}.")


@notify.command()
@click.argument("name", required=False)
@pass_target
def test(target: Target, name: str | None) -> None:
    """Send a trial alert to a target, or to each. Exits with 1 if one does not take it."""
    notifications = target.app.notifications
    names = [name] if name else list(notifications.targets())
    if not names:
        raise click.ClickException(f"there is no target to try: add one with `{target.hint('bide notify add URL')}`")
    problems = {each: notifications.test(each) for each in names}
    for each, problem in problems.items():
        say(f"{each}: not sent: {problem}" if problem else f"{each}: sent", "red" if problem else "green")
    sys.exit(any(problems.values()))
