"""`bide tray`."""

import os
import sys

import click

from bide.cli.target import Target, pass_target


@click.command()
@pass_target
def tray(target: Target) -> None:
    """Run jobs behind an icon in the tray, which shows their state and can pause, resume and start them."""
    if sys.platform == "linux" and not (os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")):
        raise click.ClickException("there is no desktop here to show an icon on: use `bide run`")
    try:
        from bide.tray.icon import show
    except ImportError as error:
        remedy = "install Bide with its `tray` extra" if error.name == "PySide6" else "install that library"
        raise click.ClickException(f"the tray needs Qt ({error}): {remedy}") from error
    show(target.app)
