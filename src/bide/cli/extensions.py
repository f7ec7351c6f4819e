"""`bide ext`."""

import sys
from collections.abc import Callable
from typing import Any, TypeVar

import click

import bide
from bide.cli import extension_authors, parsers
from bide.cli.output import agreed, print_json, say
from bide.cli.service import say_who_runs
from bide.cli.target import Target, json_option, pass_target
from bide.model.triggers import SCHEDULES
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


for _command in extension_authors.COMMANDS:
    ext.add_command(_command)


def _show(review: bide.Review) -> None:
    say(f"{review.id} {review.version}" + (f", in place of {review.replaces}:" if review.replaces else ":"), "cyan")
    for line in review.changes if review.replaces else review.summary:
        say(f"  {line}")
    if not review.replaces:
        say(f"It is signed by the key {review.key}." if review.key else "It is not signed.")
    if review.unconfined:
        say(f"This system cannot confine it ({review.unconfined}). It could do all that you can.", "red")
    elif not review.replaces:
        say("It runs in a sandbox: it sees no other files of yours, and reaches nothing else.")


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
    for held in target.app.extensions.get(review.id).held:
        say(f"It waits, because {held}: see `{target.hint(f'bide ext set {review.id}')}`.", "yellow")
    say_who_runs(target, None if target.app.status(only=()).owned else "No owner is running, so nothing will run it.")


@ext.command()
@click.argument("folder", metavar="DIR|FILE", type=click.Path())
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
@click.argument("folder", metavar="DIR|FILE", type=click.Path())
@_consent_options
@pass_target
def update(target: Target, /, folder: str, **flags: bool) -> None:
    """Move to a new version. Anything wider waits for your consent, and the old version goes on."""
    _finish_update(target, target.app.extensions.update(folder), flags)


@ext.command()
@_id_argument
@_consent_options
@pass_target
def rollback(target: Target, /, id: str, **flags: bool) -> None:
    """Go back to the previous version. Its data stays as the newer one left it."""
    _finish_update(target, target.app.extensions.rollback(id), flags)


def _finish_update(target: Target, review: bide.Review, flags: dict[str, bool]) -> None:
    _show(review)
    if not review.wider:
        say(f"It asks for nothing more. {review.id} {review.version} is installed.", "green")
        return
    if any(job.status.startswith("running") for job in target.app.extensions.get(review.id).jobs):
        say("Consent stops the attempt that is running. Unless its job is idempotent, its run is unknown.", "yellow")
    _consent(target, review, **flags)


@ext.command("set")
@_id_argument
@click.argument("values", nargs=-1, metavar="[NAME=VALUE]...")
@click.option("--reset", multiple=True, metavar="NAME", help="Give a setting its default again.")
@click.option("--yes", is_flag=True, help="Consent to a new server without being asked.")
@pass_target
def set_(target: Target, id: str, values: tuple[str, ...], reset: tuple[str, ...], yes: bool) -> None:
    """Change an extension's settings, and show them. `bide ext secret` keeps a secret out of your shell's history."""
    extensions = target.app.extensions
    if given := parsers.pairs(values, "set", "limit=10") | dict.fromkeys(reset):
        widenings = extensions.review_settings(id, given)
        for line in widenings:
            say(line, "cyan")
        if widenings and not agreed("Allow this?", yes):
            raise click.ClickException("you did not consent, so nothing was changed")
        extensions.configure(id, given, consent=bool(widenings))
    info = extensions.get(id)
    for setting in info.settings:
        say(f"{setting.name} = {_shown(setting)}  ({setting.label}: {' or '.join(setting.choices) or setting.type})")
    for each in info.folders:
        remedy = target.hint(f"bide ext folder {id} {each.name} DIR")
        say(f"The folder {each.name} is {each.path or f'not chosen: {remedy}'}")
    if not info.settings and not info.folders:
        say(f"{id} has no settings.")


def _shown(setting: bide.ExtensionSetting) -> str:
    if setting.type == "secret":
        return "set" if setting.value else "not set"
    if isinstance(setting.value, bool):
        return "on" if setting.value else "off"
    return "not set" if setting.value is None else str(setting.value)


@ext.command()
@_id_argument
@click.argument("name")
@click.argument("path", metavar="[DIR]", type=click.Path(), required=False)
@click.option("--withdraw", is_flag=True, help="Take the folder away from it.")
@pass_target
def folder(target: Target, id: str, name: str, path: str | None, withdraw: bool) -> None:
    """Give an extension a folder that it asks for, such as one to export to."""
    if withdraw == (path is not None):
        raise click.UsageError("give either a folder or --withdraw")
    target.app.extensions.grant_folder(id, name, path)
    chosen = next(each for each in target.app.extensions.get(id).folders if each.name == name)
    rights = "read, change and delete" if chosen.writable else "read"
    say(f"{id} may {rights} the files in {chosen.path}." if chosen.path else f"{id} no longer has that folder.")


@ext.command()
@_id_argument
@click.argument("job")
@click.option("--every", metavar="DURATION")
@click.option("--daily", metavar="TIME")
@click.option("--weekly", metavar="DAY@TIME")
@click.option("--cron", metavar="RULE")
@click.option("--tz", metavar="ZONE")
@click.option("--reset", is_flag=True, help="Go back to the extension's own schedule.")
@pass_target
def schedule(target: Target, /, id: str, job: str, tz: str | None, reset: bool, **rules: str | None) -> None:
    """Change when one of an extension's jobs runs, within the policy."""
    given = [bide.parse_schedule(kind, text, tz=tz) for kind in SCHEDULES if (text := rules[kind])]
    if len(given) + reset != 1:
        raise click.UsageError("give one of --every, --daily, --weekly, --cron and --reset")
    target.app.extensions.set_schedule(id, job, None if reset else given[0])
    changed = next(each for each in target.app.extensions.get(id).jobs if each.name in (job, f"{id}/{job}"))
    say(f"{changed.name} runs {changed.runs}.")


@ext.command("apply-list")
@click.argument("file", type=click.Path())
@click.option("--key", required=True, metavar="PUBLIC_KEY", help="The key that must have signed it.")
@pass_target
def apply_list(target: Target, file: str, key: str) -> None:
    """Revoke the packages and authors' keys that a signed list names, now and whenever they are offered."""
    revoked = target.app.extensions.apply_revocations(file, key)
    say(f"The list is in force. It revoked {', '.join(revoked) or 'nothing that is installed'}.")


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
        notes = [info.standing.replace("_", " "), *info.held]
        if info.trusted:
            notes.insert(1, "trusted")
        if info.update_waits:
            notes.append(f"an update awaits consent: {target.hint(f'bide ext enable {info.id} --update')}")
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
    """Revoke an extension, and delete its code, data, folder, settings, secrets and history."""
    target.app.extensions.uninstall(id)
    say(f"{id} is uninstalled, with its data, secrets and history.")


@ext.command()
@_id_argument
@click.argument("name")
@click.option("--delete", is_flag=True, help="Take it out of the keyring.")
@pass_target
def secret(target: Target, id: str, name: str, delete: bool) -> None:
    """Put a secret that an extension uses in the system's keyring. It is asked for, or read from standard input."""
    value = None
    if not delete:
        value = click.prompt(name, hide_input=True) if sys.stdin.isatty() else sys.stdin.read(8192)
    target.app.extensions.set_secret(id, name, value)
    say(f"The secret {name} of {id} is {'deleted' if delete else 'in the keyring'}.")
