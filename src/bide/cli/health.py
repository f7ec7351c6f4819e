"""`bide health`."""

import sys

import click

from bide import Duration
from bide.cli.output import say
from bide.cli.target import Target, pass_target
from bide.runtime.health import Probe


@click.command()
@click.option("--timeout", metavar="D", default="5s", help="How long an owner may take to answer. Default: 5s.")
@pass_target
def health(target: Target, timeout: str) -> None:
    """Exit with 0 if this machine's owner is stepping, and with 1 if it is frozen or there is none."""
    patience = Duration.parse(timeout, "--timeout", least=1)
    probe = Probe(target.app.internals.runtime, patience)
    silent = [str(owner.info.pid) for owner in probe.owners if owner.id not in probe.answered]
    if probe.error:
        problem = probe.error
    elif not probe.owners:
        problem = "no owner is running on this machine"
    elif silent:
        problem = f"the owner, process {', '.join(silent)}, did not step within {patience}"
    else:
        say(f"ok: the owner, process {', '.join(str(owner.info.pid) for owner in probe.owners)}, is stepping")
        return
    say(f"unhealthy: {problem}", "red")
    sys.exit(1)
