"""`bide ui`."""

import logging
import threading
from contextlib import suppress
from typing import TYPE_CHECKING

import click

from bide.cli.log_output import show_log
from bide.cli.output import say
from bide.cli.run import interrupt_on_termination
from bide.cli.target import Target, pass_target
from bide.model import extras
from bide.system.interruptible import InterruptibleEvent

if TYPE_CHECKING:
    from bide.web import Server


def server_for(target: Target, port: int = 0) -> "Server":
    extras.require("ui", "the dashboard")
    from bide.web import Server

    target.offer_events()
    return Server(target.app, port=port, hint=target.hint)


@click.command()
@click.option("--port", metavar="N", type=click.IntRange(0, 65535), default=0, help="Default: any free one.")
@click.option("--no-open", is_flag=True, help="Only print the address.")
@pass_target
def ui(target: Target, port: int, no_open: bool) -> None:
    """Open the dashboard, which only you can reach, until interrupted."""
    server = server_for(target, port)
    target.app.time()  # A store that cannot be used is reported here, and not in a browser.
    show_log(logging.INFO)
    interrupt_on_termination()
    with suppress(KeyboardInterrupt), server:
        say(f"The dashboard of {target.app.name} is at {server.url}")
        say(f"Its token is also in {server.token_file}. Interrupt to stop.")
        if not no_open:  # A browser in the terminal would not return until it is closed.
            threading.Thread(target=server.open, daemon=True).start()
        InterruptibleEvent().wait()
    for name, errand in server.errands.items():
        say(f"Waiting for {name} to end. Interrupt again to abandon it.", "yellow", err=True)
        errand.join()
