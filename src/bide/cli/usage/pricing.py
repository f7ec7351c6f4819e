"""`bide usage prices`."""

import re

import click

import bide
from bide.cli.output import counted, print_json, print_table, say
from bide.cli.target import Target, json_option, pass_target
from bide.cli.usage.shared import collector_of, one_line, parse_day
from bide.usage import Price

_KINDS = ("input", "output", "cache_read", "cache_write", "cache_write_1h")


@click.group(invoke_without_command=True)
@json_option
@click.pass_context
def prices(ctx: click.Context, as_json: bool) -> None:
    """Show the prices that you have set, or change prices."""
    if ctx.invoked_subcommand:
        return
    own = collector_of(ctx.obj).prices()
    if as_json:
        print_json(own)
    elif own:
        rows = (
            [one_line(price.model), str(price.since or "always"), *(_shown(getattr(price, kind)) for kind in _KINDS)]
            for price in own
        )
        print_table(("MODEL", "SINCE", *(kind.upper().replace("_", " ") for kind in _KINDS)), rows)
    else:
        say("You have set no prices, so those of genai-prices apply.")


def _shown(dollars: float | None) -> str:
    return "" if dollars is None else f"${dollars:g}"


@prices.command("set")
@click.argument("model")
@click.option("--input", metavar="USD", required=True, help="For a million tokens of fresh input.")
@click.option("--output", metavar="USD", required=True, help="For a million tokens of output.")
@click.option("--cache-read", metavar="USD", help="Default: as input.")
@click.option("--cache-write", metavar="USD", help="Default: as input.")
@click.option("--cache-write-1h", metavar="USD", help="Default: as --cache-write.")
@click.option("--since", metavar="DATE", help="The first UTC day on which it holds. Default: always.")
@pass_target
def set_(target: Target, /, model: str, since: str | None, **given: str | None) -> None:
    """Set your own price for a model, named as reports name it."""
    dollars = {kind: _dollars(text, kind) for kind, text in given.items() if text is not None}
    first = None if since is None else parse_day(since, "--since", target.app.time().date())
    collector_of(target).set_price(Price(model, since=first, **dollars))
    say(one_line(f"Set the price of {model}."))


def _dollars(given: str, kind: str) -> float:
    text = given.strip().strip("$").strip()
    if not re.fullmatch(r"[0-9]+\.?[0-9]*|\.[0-9]+", text):
        flag = kind.replace("_", "-")
        raise bide.InvalidInput(f"--{flag} {given!r} is not a price: give dollars with a decimal point, such as 1.25")
    return float(text)


@prices.command()
@click.argument("model")
@pass_target
def unset(target: Target, model: str) -> None:
    """Drop your own prices for a model."""
    collector_of(target).unset_price(model)
    say(one_line(f"Dropped your prices for {model}."))


@prices.command()
@pass_target
def refresh(target: Target) -> None:
    """Download the current price list. Nothing about your usage is sent."""
    say(f"Refreshed the prices of {counted(collector_of(target).refresh_prices(), 'model')}.")
