"""`bide device`."""

from typing import Any

import click
import msgspec

from bide.cli import parsers
from bide.cli.output import moment, print_json, print_table, say
from bide.cli.target import Target, json_option, pass_target
from bide.model.units import one_of, parse_switch
from bide.rules.readings import spell


@click.group(invoke_without_command=True)
@json_option
@click.pass_context
def device(ctx: click.Context, as_json: bool) -> None:
    """Show each reading of the device with its source, or overrule one."""
    if as_json:
        print_json(ctx.obj.app.device.read())
    elif ctx.invoked_subcommand is None:
        _show(ctx.obj)


def _show(target: Target) -> None:
    now = target.app.time()
    rows = [
        (
            reading.signal,
            ("unknown", "dim")
            if reading.value is None
            else (spell(reading.value), "yellow" if reading.overridden else None),
            reading.source + (f"; until {moment(reading.until, now)}" if reading.until else ""),
        )
        for reading in target.app.device.read().readings
    ]
    print_table(("READING", "VALUE", "SOURCE"), rows)


@device.command("set")
@click.argument("readings", nargs=-1, required=True, metavar="NAME=VALUE...")
@click.option("--for", "lasting", metavar="D", help="How long. It also ends when the device joins another network.")
@pass_target
def set_readings(target: Target, readings: tuple[str, ...], lasting: str | None) -> None:
    """Overrule readings, such as: power=battery network=metered."""
    given: dict[str, Any] = parsers.pairs(readings, "set", "power=battery")
    target.app.device.set(lasting=given.pop("lasting", lasting), **given)
    _show(target)


@device.command()
@pass_target
def reset(target: Target) -> None:
    """Go back to what the sensors say."""
    target.app.device.reset()
    _show(target)


@device.command()
@click.argument("settings", nargs=-1, metavar="[NAME=VALUE]...")
@pass_target
def policy(target: Target, settings: tuple[str, ...]) -> None:
    """Show or change how battery, energy saver and metered networks hold work."""
    app = target.app
    current = msgspec.structs.asdict(app.device.read().policy)
    changes: dict[str, Any] = {}
    for given, text in parsers.pairs(settings, "policy", "low_battery=30").items():
        name = one_of(given, "a setting", current)
        is_switch = isinstance(current[name], bool)
        changes[name] = parse_switch(text, name) if is_switch else parsers.numbers((text.rstrip("%"),), name)[0]
    if changes:
        app.device.set_policy(**changes)
    for name, value in (current | changes).items():
        say(f"{name}={spell(value)}")
