"""`bide usage collect`, `enable`, `disable` and `config`."""

import sys

import click
import msgspec

import bide
from bide.cli import output
from bide.cli.output import counted, print_json, print_table, say
from bide.cli.target import Target, json_option, pass_target
from bide.cli.usage import shared
from bide.cli.usage.shared import collector_of, warn_of
from bide.model.units import parse_switch
from bide.usage import Settings
from bide.usage.reports.text import one_line

_BEHIND = 75  # This is EX_TEMPFAIL, as for a run that is held.


@click.command()
@json_option
@pass_target
def collect(target: Target, as_json: bool) -> None:
    """Read what is new, until every source has caught up. Exits with 1 if one failed, and 75 if one is held."""
    sources = shared.collect(target, quick=False)
    if as_json:
        print_json({"sources": sources})
    elif current := [source.name for source in sources if source.state == "current"]:
        say(f"Up to date: {', '.join(current)}. See the usage: {target.hint('bide usage daily')}")
    warn_of(target, sources)
    states = {source.state for source in sources}
    sys.exit(1 if "failed" in states else _BEHIND if "behind" in states else 0)


@click.command()
@click.option("--every", metavar="D", help="The global interval. Default: 1h. 0 turns off every automatic trigger.")
@click.option("--watch/--no-watch", default=None, help="Also collect two quiet seconds after a log changes.")
@click.option("--service", is_flag=True, help="Also have the system keep Bide running, as `bide service install` does.")
@pass_target
def enable(target: Target, every: str | None, watch: bool | None, service: bool) -> None:
    """Collect automatically, from the roots that your variables point to now."""
    collector, given = collector_of(target), {"interval": every, "watch": watch}
    settings = collector.enable(**{name: value for name, value in given.items() if value is not None})
    if not bide.Duration.parse(settings.interval):
        say(f"The interval is 0, so nothing is automatic. Give one: {target.hint('bide usage enable --every 1h')}")
        return
    sources = [source for source in collector.sources() if source.state != "disabled"]
    watching = ", when a log changes," if settings.watch else ""
    count = counted(len(sources), "source")
    say(f"Collecting every {settings.interval}{watching} and whenever an owner starts, from {count}:")
    for source in sources:
        say(one_line(f"  {source.name}: {source.root}" + (f" ({source.rule})" if source.rule else "")))
    app = target.app
    if service:
        _install_service(target)
    on_demand = app.service.desired() and app.service.status().on_demand.state == "on"
    if on_demand or app.status(only=()).owned:
        for source in sources:  # The owner has had its start already, and a headless run has none.
            app.get(source.job).now()
    elif not service:
        start = f"{target.hint('bide run')} or {target.hint('bide usage enable --service')}"
        say(f"No owner is running, so nothing will be collected yet. Start one with: {start}", "yellow")


def _install_service(target: Target) -> None:
    """The forms that the user has chosen are repaired, and no other is added to them."""
    service = target.app.service
    for form in sorted(service.desired()) or ["resident"]:
        try:
            service.install(form)
        except bide.ServiceError as error:
            remedy = f"collection is on, and runs whenever `{target.hint('bide run')}` does"
            raise bide.ServiceError(f"the service was not installed: {error}; {remedy}") from None
    say(f"The system now runs Bide for you. To check on it: {target.hint('bide service status')}")


@click.command()
@pass_target
def disable(target: Target) -> None:
    """Stop collecting automatically. The history stays, and reports still collect."""
    collector_of(target).disable()
    say("Automatic collection is off.")


@click.command()
@click.argument("changes", metavar="[NAME=VALUE]...", nargs=-1)
@json_option
@pass_target
def config(target: Target, changes: tuple[str, ...], as_json: bool) -> None:
    """Show or change the settings.

    \b
    interval=1h            between automatic collections; 0 turns them all off
    watch=no               also collect when a log changes
    manual_roots_only=no   read only the roots that you have added
    tz=local               the zone of reports
    retention=none         after so long, keep only sums and identities, such as 90d
    refresh_prices=no      download the price list once a day
    prices_url=default     where from
    machine=default        this machine's name in reports; by default, the host's
    sync_folder=none       where machines exchange their calls
    """
    from bide.cli.parsers import pairs

    collector = collector_of(target)
    given = {name.lower().replace("-", "_"): text for name, text in pairs(changes, "config", "tz=UTC").items()}
    values = {name: _value(name, text.strip()) for name, text in given.items()}
    settings = collector.configure(**values) if values else collector.settings()
    if as_json:
        print_json(settings)
    else:
        print_table(("SETTING", "VALUE"), _rows(settings))


def _value(name: str, text: str) -> object:
    if name == "automatic":
        raise bide.InvalidInput("automatic is changed by `bide usage enable` and `bide usage disable`")
    default = getattr(Settings(), name, "")
    if isinstance(default, bool):
        return parse_switch(text, name)
    return None if default is None and text.lower() in ("", "none", "off", "local", "default") else text


def _rows(settings: Settings) -> list[list[output.Cell]]:
    unset = {"tz": "local", "retention": "none", "prices_url": "default", "machine": "default", "sync_folder": "none"}
    return [
        [name, ("yes" if value else "no") if isinstance(value, bool) else value or unset[name]]
        for name, value in msgspec.structs.asdict(settings).items()
    ]


COMMANDS = [collect, enable, disable, config]
