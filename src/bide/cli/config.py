"""`bide config`: the settings that are kept in the store, and so hold for every owner."""

from typing import Any

import click
from msgspec.structs import replace

import bide
from bide.api.app import MOST_CONCURRENCY
from bide.cli import parsers
from bide.cli.output import say
from bide.cli.target import Target, pass_target
from bide.model.settings import Config
from bide.model.units import SECOND, did_you_mean, parse_size, whole_number
from bide.model.work import OUTPUT_TAIL
from bide.runtime.added_jobs import Plan, carry_out

NAMES = tuple(field.replace("_", "-") for field in Config.__struct_fields__)
_LONGEST_VALUE = 100


def with_setting(config: Config, name: str, text: str) -> Config:
    """The word "default" unsets it."""
    name = name.lower().replace("_", "-")
    if name not in NAMES:
        raise bide.InvalidInput(f"there is no setting {name[:50]!r}{did_you_mean(name, NAMES)}: use {', '.join(NAMES)}")
    if len(text) > _LONGEST_VALUE:
        raise bide.InvalidInput(f"{name} is too long: the limit is {_LONGEST_VALUE} characters")
    field = name.replace("-", "_")
    value: Any
    if text.strip().lower() == "default":
        value = getattr(Config(), field)
    elif name == "concurrency":
        value = whole_number(parsers.number(text, name), name, most=MOST_CONCURRENCY)
    elif name in ("history", "log-age"):
        value = int(bide.Duration.parse(text, name, least=SECOND))
    elif (value := parse_size(text, name)) < 2 * OUTPUT_TAIL:
        raise bide.InvalidInput(f"{name} must be at least {parsers.exact_size(2 * OUTPUT_TAIL)}, not {text}")
    return replace(config, **{field: value})


def spelled(config: Config) -> dict[str, str | int]:
    return {
        "concurrency": config.concurrency or "default",
        "history": str(bide.Duration(config.history)) if config.history else "default",
        "log-size": parsers.exact_size(config.log_size),
        "log-total": parsers.exact_size(config.log_total),
        "log-age": str(bide.Duration(config.log_age)),
    }


@click.command()
@click.argument("settings", nargs=-1, metavar="[NAME=VALUE]...")
@pass_target
def config(target: Target, settings: tuple[str, ...]) -> None:
    """Show or change the settings that hold for every owner, the service too. NAME=default unsets one."""
    runtime = target.app.internals.runtime
    wanted = runtime.settings().config
    for name, text in parsers.pairs(settings, "config", "concurrency=2").items():
        wanted = with_setting(wanted, name, text)
    if settings:
        carry_out(runtime, Plan([], wanted))
    for name, value in spelled(wanted).items():
        say(f"{name}={value}")
