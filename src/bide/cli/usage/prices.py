"""`bide usage prices`."""

import shlex

import click

from bide.cli.output import counted, print_json, print_table, say
from bide.cli.target import Target, json_option, pass_target
from bide.cli.usage.shared import collector_of, parse_day, parse_dollars
from bide.usage import Price
from bide.usage.reports.text import one_line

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
    dollars = {
        kind: parse_dollars(text, f"--{kind.replace('_', '-')}") for kind, text in given.items() if text is not None
    }
    first = None if since is None else parse_day(since, "--since", target.app.time().date())
    collector_of(target).set_price(Price(model, since=first, **dollars))
    say(one_line(f"Set the price of {model}."))


@prices.command()
@click.argument("model")
@click.option("--on", metavar="DATE", help="The price of another UTC day than today.")
@json_option
@pass_target
def show(target: Target, model: str, on: str | None, as_json: bool) -> None:
    """Say which price a model's calls get, and where it came from."""
    day = None if on is None else parse_day(on, "--on", target.app.time().date())
    quotes = collector_of(target).quotes(model, day)
    if as_json:
        print_json(quotes)
        return
    for quote in quotes:
        name = quote.model + (f" through {quote.provider}" if quote.provider else "")
        if quote.price is None:
            when = " on that day, though it has one on others" if quote.varies else ""
            say(one_line(f"{name} is unpriced{when}: {quote.origin}."))
            say(one_line(f"  Give it one: {target.hint(f'bide usage prices set {shlex.quote(quote.model)} ...')}"))
            continue
        say(one_line(f"{name}: {quote.origin}."))
        tiers = {"any": quote.price} | {f"over {length:,}": price for length, price in quote.long_prompts.items()}
        rows = ([prompt, *(_shown(getattr(price, kind)) for kind in _KINDS)] for prompt, price in tiers.items())
        print_table(("PROMPT", *(kind.upper().replace("_", " ") for kind in _KINDS)), rows)
        varies = " Other days or hours have other prices, which --on DATE shows." if quote.varies else ""
        say(f"Dollars for a million tokens.{varies}")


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


COMMANDS = [prices]
