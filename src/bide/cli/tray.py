"""`bide tray`."""

import os
import sys
from contextlib import ExitStack
from functools import cache

import click

from bide import Conflict
from bide.cli.target import Target, pass_target
from bide.cli.ui import server_for
from bide.model import extras


@click.command()
@pass_target
def tray(target: Target) -> None:
    """Run jobs behind an icon in the tray, which shows their state and can pause, resume and start them."""
    extras.require("tray", "the tray")
    if sys.platform == "linux" and not (os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")):
        raise click.ClickException("there is no desktop here to show an icon on: use `bide run`")
    try:
        from bide.tray.icon import show
    except ImportError as error:
        raise click.ClickException(f"the tray needs Qt ({error}): install that library") from error
    with ExitStack() as stack:
        # The server starts when it is first asked for.
        dashboard = cache(lambda: stack.enter_context(server_for(target)))

        def open_dashboard() -> None:
            if not dashboard().open():
                raise Conflict("no browser could be opened: `bide ui` prints the dashboard's address")

        show(target.app, open_dashboard)
