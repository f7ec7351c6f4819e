"""`bide service`."""

import getpass
import shlex
import sys

import click

import bide
from bide.cli.output import moment, print_json, say
from bide.cli.target import Target, json_option, pass_target
from bide.model.service import FORMS, Form
from bide.service import linger

_COLOURS = {"on": "green", "off": None, "needs repair": "red", "leftover": "yellow"}
_TITLES = {"resident": "Resident from login", "on-demand": "On demand"}


def _chosen(resident: bool, on_demand: bool) -> list[Form]:
    return [form for form, given in zip(FORMS, (resident, on_demand), strict=True) if given]


@click.group()
def service() -> None:
    """Have the system run jobs while no window is open. It needs no administrator."""


@service.command()
@click.option("--resident", is_flag=True, help="Keep an owner running from login. The default.")
@click.option("--on-demand", is_flag=True, help="Have the system start a headless run when something is due.")
@click.option("--time-limit", metavar="D", help="How long a headless run may last. Default: 5m.")
@click.option("--no-linger", is_flag=True, help="On Linux, leave it that your services end when you log out.")
@pass_target
def install(target: Target, resident: bool, on_demand: bool, time_limit: str | None, no_linger: bool) -> None:
    """Register with the system. With no form given, it repairs those that are on, or else installs the resident one."""
    found = target.app.service
    forms = _chosen(resident, on_demand) or [form for form in FORMS if form in found.desired()] or ["resident"]
    if time_limit is not None and "on-demand" not in forms:
        raise click.UsageError("only a headless run has a time limit: add --on-demand")
    # The on-demand form comes first, so that a bad limit is refused before anything has changed.
    for form in reversed(forms):
        result = found.install(form, time_limit=time_limit if form == "on-demand" else None)
    _show(target, result)
    if result.system == "systemd" and target.is_own and not no_linger and not linger.is_enabled():
        _enable_linger()


def _enable_linger() -> None:
    """Commands are expected to run as under cron. An app's jobs belong to a login, so it is not done for those."""
    try:
        linger.enable()
    except bide.ServiceError:
        remedy = shlex.join(["sudo", "loginctl", "enable-linger", getpass.getuser()])
        # It is an error, so that a script does not go on to remove the crontab.
        raise click.ClickException(
            "the service is installed, but it will stop when you log out, and this system did not let you change that: "
            f"run `{remedy}`, or accept it with --no-linger"
        ) from None
    say("Your services now also run while you are logged out. To undo that: loginctl disable-linger")


@service.command()
@click.option("--resident", is_flag=True, help="Only the resident form.")
@click.option("--on-demand", is_flag=True, help="Only the on-demand form.")
@pass_target
def uninstall(target: Target, resident: bool, on_demand: bool) -> None:
    """Remove what `install` registered, and nothing else. Jobs and their history stay."""
    forms = _chosen(resident, on_demand)
    _show(target, target.app.service.uninstall(forms[0] if len(forms) == 1 else None))


@service.command()
@json_option
@pass_target
def status(target: Target, as_json: bool) -> None:
    """Show what was asked for against what the system has. Exits with 1 if something needs repair."""
    found = target.app.service.status()
    if as_json:
        print_json(found)
    else:
        _show(target, found)
    sys.exit(any(form.state == "needs repair" for form in found.forms))


def _show(target: Target, found: bide.ServiceStatus) -> None:
    for form in found.forms:
        say(f"{_TITLES[form.form]}: {form.state}", _COLOURS[form.state])
        remedy = {"needs repair": "install", "leftover": "uninstall"}.get(form.state)
        if form.state == "off" and not form.problem:
            continue
        for label, text in (
            ("Desired", "on" if form.desired else "off"),
            ("Actual", f"{form.actual} ({found.system}: {form.name})"),
            ("Problem", form.problem),
            ("Remedy", remedy and target.hint(f"bide service {remedy} --{form.form}")),
            ("Jobs start", form.state == "on" and form.precision),
            ("Time limit", form is found.on_demand and found.time_limit),
            ("Next start", form.next_start and f"not before {moment(form.next_start, target.app.time())}"),
            ("Log", form.log),
        ):
            if text:
                say(f"  {label:<11} {text}")
    if found.needs_resident and not found.resident.desired:
        _say_too_long(target, found.needs_resident, found)


def _say_too_long(target: Target, jobs: list[str], found: bide.ServiceStatus) -> None:
    say(
        f"The on-demand form will not start {', '.join(jobs)}: a run that is not idempotent might outlast its limit of "
        f"{found.time_limit}. It needs a shorter timeout, or the resident form: "
        f"{target.hint('bide service install --resident')}",
        "yellow",
    )


def say_who_runs(target: Target, otherwise: str | None, job: str | None = None) -> None:
    """Say whether the system will run jobs, or else `otherwise`, which is None if an owner is running."""
    found = target.app.service.status() if target.app.service.desired() else None
    if found and job in found.needs_resident and found.resident.state != "on":
        _say_too_long(target, [str(job)], found)
    elif otherwise and found and found.on_demand.state == "on":
        say(f"No owner is running. The system starts one when a run is due: {found.on_demand.precision}.")
        if job is None and found.needs_resident and found.resident.state != "on":
            _say_too_long(target, found.needs_resident, found)
        for reason in target.app.why(job).reasons if job else ():
            if reason.code in ("needs_resident", "watch_failed"):
                say(f"But {reason.message}. For the resident form: {target.hint(str(reason.override))}", "yellow")
    elif otherwise and found and any(form.state == "needs repair" for form in found.forms):
        say(f"No owner is running, and the service needs repair: {target.hint('bide service status')}", "yellow")
    elif otherwise and found and found.resident.state == "on":
        say(
            f"No owner is running yet: the service is starting one. If this lasts: {target.hint('bide service status')}"
        )
    elif otherwise:
        say(f"{otherwise} Start one with: {target.hint('bide run')}", "yellow")
        say(f"Or have the system keep one running: {target.hint('bide service install')}", "yellow")
