"""`bide ext`."""

import sys
from collections.abc import Callable
from typing import Any, TypeVar

import click

import bide
from bide.cli.output import agreed, print_json, say
from bide.cli.service import say_who_runs
from bide.cli.target import Target, json_option, pass_target
from bide.model.units import format_size

F = TypeVar("F", bound=Callable[..., Any])
_id_argument = click.argument("id", type=str.lower, metavar="ID")


def _consent_options(command: F) -> F:
    for flag, text in (
        ("--trust", "Let it run where it cannot be confined, with all of your rights."),
        ("--allow-daemon", "Consent to a job that runs all the time. --yes does not cover that."),
        ("--yes", "Consent without being asked."),
    ):
        command = click.option(flag, is_flag=True, help=text)(command)
    return command


@click.group()
@pass_target
def ext(target: Target) -> None:
    """Install third-party extensions, and decide what they may do."""
    target.offer_events()


def _show(review: bide.Review) -> None:
    say(f"{review.id} {review.version}" + (f", in place of {review.replaces}:" if review.replaces else ":"), "cyan")
    for line in review.changes if review.replaces else review.summary:
        say(f"  {line}")
    if review.unconfined:
        say(f"This system cannot confine it ({review.unconfined}). It could do all that you can.", "red")
    elif not review.replaces:
        say("It runs in a sandbox: it sees none of your files, and reaches nothing else.")


def _consent(target: Target, review: bide.Review, yes: bool, allow_daemon: bool, trust: bool) -> None:
    if review.daemon and yes and not allow_daemon:
        raise bide.Denied(f"{review.id} has a daemon, which --yes does not cover: pass --allow-daemon too")
    if review.unconfined and not trust:
        raise bide.Denied(f"{review.id} cannot be confined here, so it runs only if you pass --trust")
    if not agreed("Allow this?", yes) or (
        review.daemon and not agreed("Let it run all the time?", allow_daemon, "--allow-daemon")
    ):
        raise click.ClickException("you did not consent, so nothing new will run")
    target.app.extensions.install(review, trusted=trust, daemon=review.daemon)
    say(f"{review.id} {review.version} is installed.", "green")
    say_who_runs(target, None if target.app.status(only=()).owned else "No owner is running, so nothing will run it.")


@ext.command()
@click.argument("folder", metavar="DIR", type=click.Path())
@_consent_options
@pass_target
def install(target: Target, /, folder: str, **flags: bool) -> None:
    """Show what an extension will do, and install it if you agree."""
    review = target.app.extensions.review(folder)
    if review.replaces and not review.changes:
        say(f"{review.id} {review.version} is installed already.")
        return
    _show(review)
    _consent(target, review, **flags)


@ext.command()
@click.argument("folder", metavar="DIR", type=click.Path())
@_consent_options
@pass_target
def update(target: Target, /, folder: str, **flags: bool) -> None:
    """Move to a new version. Anything wider waits for your consent, and the old version goes on."""
    jobs = target.app.status().jobs
    review = target.app.extensions.update(folder)
    _show(review)
    if review.changes and any(job.spec.extension == review.id and job.counts.get(bide.State.RUNNING) for job in jobs):
        say("An update stops the attempt that is running. Unless its job is idempotent, its run is unknown.", "yellow")
    if review.wider:
        _consent(target, review, **flags)
    else:
        say(f"It asks for nothing more. {review.id} {review.version} is installed.", "green")


@ext.command("list")
@json_option
@pass_target
def list_(target: Target, as_json: bool) -> None:
    """Show each extension's permissions, use and last status."""
    found = target.app.extensions.list()
    if as_json:
        print_json(found)
        return
    for info in found:
        notes = [info.standing.replace("_", " "), *["trusted"] * info.trusted, *info.held]
        notes += [f"an update awaits consent: {target.hint(f'bide ext enable {info.id} --update')}"] * info.update_waits
        say(
            f"{info.id} {info.version}: {'; '.join(notes)}",
            "green" if len(notes) == 1 and info.standing == "enabled" else "yellow",
        )
        for job in info.jobs:
            say(f"  {job.name} runs {job.runs}: {job.status}")
        for phrase in info.permissions.values():
            say(f"  It may {phrase}")
        shown = ((quota, bide.Duration if quota.name == "cpu" else format_size) for quota in info.quotas)
        say("  Used: " + ", ".join(f"{quota.name} {unit(quota.used)} of {unit(quota.limit)}" for quota, unit in shown))
    if not found:
        say(f"There are no extensions. Install one with: {target.hint('bide ext install DIR')}")


@ext.command()
@_id_argument
@click.option("--mode", default="pause", metavar="pause|cancel-pending|stop-and-revoke", help="Default: pause.")
@pass_target
def disable(target: Target, id: str, mode: Any) -> None:
    """Stop an extension from working in the background."""
    say(f"{id} is disabled. {target.app.extensions.disable(id, mode)}")


@ext.command()
@_id_argument
@click.option("--update", "updating", is_flag=True, help="Review the update that awaits consent.")
@_consent_options
@pass_target
def enable(target: Target, /, id: str, updating: bool, **flags: bool) -> None:
    """Undo disable, throttling or quarantine. After a revocation, an import or a recovery, it asks for consent."""
    review = target.app.extensions.pending(id)
    if review and (updating or review.replaces is None):
        _show(review)
        _consent(target, review, **flags)
    target.app.extensions.enable(id, trusted=flags["trust"])
    say(f"{id} is enabled.")


@ext.command()
@_id_argument
@pass_target
def revoke(target: Target, id: str) -> None:
    """Void an extension's grant, and kill whatever it is running."""
    extensions = target.app.extensions
    ended = extensions.revoke(id)
    say(f"{id} is revoked. {extensions.CONSEQUENCES['stop_and_revoke']}")
    if not ended:
        say("It can start and store nothing, but its runs are cancelled only when the app's owner next runs.", "yellow")


@ext.command()
@_id_argument
@pass_target
def uninstall(target: Target, id: str) -> None:
    """Revoke an extension, and delete its code, data, secrets and history."""
    target.app.extensions.uninstall(id)
    say(f"{id} is uninstalled, with its data, secrets and history.")


@ext.command()
@_id_argument
@click.argument("name")
@click.option("--delete", is_flag=True, help="Take it out of the keyring.")
@pass_target
def secret(target: Target, id: str, name: str, delete: bool) -> None:
    """Put a secret that an extension uses in the system's keyring. It is asked for, or read from standard input."""
    value = None if delete else click.prompt(name, hide_input=True) if sys.stdin.isatty() else sys.stdin.read(8192)
    target.app.extensions.set_secret(id, name, value)
    say(f"The secret {name} of {id} is {'deleted' if delete else 'in the keyring'}.")
