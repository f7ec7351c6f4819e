"""`bide run` and `bide now`."""

import logging
import shlex
import signal
import sys
from contextlib import suppress

import click

import bide
from bide.cli.output import plain, say, span
from bide.cli.service import say_who_runs
from bide.cli.status import print_reasons
from bide.cli.target import Target, complete_job, pass_target

HELD = 75  # EX_TEMPFAIL
log = logging.getLogger("bide")


class _Lines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return plain(super().format(record))


def show_log(level: int) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Lines("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    log.addHandler(handler)
    log.setLevel(level)
    log.propagate = False


def interrupt_on_termination() -> None:
    for name in ("SIGINT", "SIGTERM", "SIGHUP"):
        number = getattr(signal, name, None)
        if number and (name != "SIGHUP" or signal.getsignal(number) is not signal.SIG_IGN):  # as under nohup
            signal.signal(number, signal.default_int_handler)


@click.command()
@click.option("--until-idle", is_flag=True, help="Exit once nothing is running and nothing may start now.")
@click.option("--concurrency", metavar="N", type=int, help="How many attempts may run at once. Default: 4.")
@click.option("--grace", metavar="D", default="10s", help="At shutdown, how long attempts get to finish. Default: 10s.")
@click.option("--quiet", "-q", is_flag=True, help="Log only what goes wrong.")
@pass_target
def run(target: Target, until_idle: bool, concurrency: int | None, grace: str, quiet: bool) -> None:
    """Run jobs as they fall due. If another owner is running, stand by to take over."""
    app = target.app
    show_log(logging.WARNING if quiet else logging.INFO)
    interrupt_on_termination()
    with suppress(KeyboardInterrupt):
        if until_idle:
            app.drain(workers=True, concurrency=concurrency, grace=grace)
            return
        with app.running(workers=True, concurrency=concurrency, grace=grace) as owner:
            log.info(
                "%s the jobs of %s", "another owner runs; standing by for" if owner.standing_by else "running", app.name
            )
            with suppress(KeyboardInterrupt):
                owner.wait()
            log.info("stopping; attempts get %s to finish (interrupt again to stop them now)", grace)


@click.command()
@click.argument("job", shell_complete=complete_job)
@click.option("--detach", is_flag=True, help="Queue the run and return.")
@click.option("--force", is_flag=True, help="Do not wait for the job's conditions.")
@pass_target
def now(target: Target, job: str, detach: bool, force: bool) -> None:
    """Run a job now, and wait for it. Exits with 0 if it succeeds, 1 if not, and 75 if it is held."""
    app, found = target.app, target.app.get(job)
    started, status = found.now(force=force), app.status(only=())
    owners, owned = status.owners, status.owned
    if detach:
        say(f"Queued run {started.id} of {job}.")
        if not owned:
            say_who_runs(target, "No owner is running, so it waits.", job)
        return
    if owners and not owned:
        say(
            f"Process {owners[0].pid} is a temporary owner, busy with other work, so this may wait.", "yellow", err=True
        )
    show_log(logging.ERROR)
    logging.getLogger("bide.extensions.output").setLevel(logging.DEBUG)  # it is not stored, so show it to its author
    interrupt_on_termination()
    try:
        (info,) = app.finish([started], workers=True, on_change=_tell_of_retries)
    except KeyboardInterrupt:
        say(
            f"Interrupted. Run {started.id} is {started.state}: {target.hint(f'bide why {shlex.quote(job)}')}", err=True
        )
        sys.exit(1)
    if info.finished_at is None:
        was_owner = not owners and status.app == app.name
        why = app.why(job)
        say(f"Run {info.id} of {job} is held. It stays queued, and an owner will start it when it may.", "yellow")
        if was_owner and why.lacks_only_an_owner:
            say("Its handler could not be loaded, as the error above says.")
        else:
            print_reasons(target, why.holds)
        sys.exit(HELD)
    _report(started, info, shown_already=not owned and found.info().spec.command is None)
    sys.exit(0 if info.state is bide.State.SUCCEEDED else 1)


def _tell_of_retries(runs: list[bide.RunInfo]) -> None:
    (info,) = runs
    if info.due_at is not None:
        cause = f"Attempt {info.attempts} failed: {info.error}." if info.error else "The run has put itself off."
        say(f"{cause} It goes on at {info.due_at.astimezone():%H:%M:%S}.", "yellow", err=True)


def _report(run: bide.Run[object], info: bide.RunInfo, shown_already: bool) -> None:
    output = next((receipt.output for receipt in reversed(run.receipts())), None) or ""
    if shown_already:  # our own worker printed to this terminal, all but its traceback
        output = "".join(output.partition("Traceback (most recent call last):")[1:])
    click.echo(output, nl=bool(output) and not output.endswith("\n"))
    took = (
        f" after {span(info.finished_at - info.started_at)}"
        if info.finished_at and info.started_at and info.finished_at > info.started_at
        else ""
    )
    words = "has an unknown outcome" if info.state is bide.State.UNKNOWN else info.state
    colour = "green" if info.state is bide.State.SUCCEEDED else "red"
    say(f"Run {info.id} of {info.job} {words}{took}{f': {info.error}' if info.error else '.'}", colour, err=True)
