"""`bide usage`."""

import click

from bide.cli.usage import collecting, pricing, reporting, sources


@click.group(commands=[*reporting.COMMANDS, *collecting.COMMANDS, sources.sources, sources.schedule, pricing.prices])
def usage() -> None:
    """The tokens that AI coding agents have used, and their cost. Start with `bide usage daily`."""
