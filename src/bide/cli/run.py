"""`bide run` and `bide now`. What an owner has no use for is imported where it is used, to keep an idle one small."""

import logging
import os
import shlex
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from typing import Any

import click

import bide
from bide.cli.log_output import log, show_log
from bide.cli.output import say, span, write
from bide.cli.target import Target, complete_job, pass_target
from bide.model.chains import followed_by

HELD = 75  # EX_TEMPFAIL
_SAME_REQUEST = 0.25  # Signals within so many seconds are one request, such as a supervisor's that a wrapper passes on.


def _interrupt() -> None:
    raise KeyboardInterrupt


def interrupt_on_termination(action: Callable[[], None] = _interrupt) -> None:
    last = -_SAME_REQUEST

    def interrupt(number: int, frame: object) -> None:
        nonlocal last
        previous, last = last, time.monotonic()
        if number == signal.SIGINT or last - previous >= _SAME_REQUEST:
            action()

    for name in ("SIGINT", "SIGTERM", "SIGHUP"):
        number = getattr(signal, name, None)
        if number and (name != "SIGHUP" or signal.getsignal(number) is not signal.SIG_IGN):  # `nohup` ignores that one.
            signal.signal(number, interrupt)


@click.command()
@click.option("--until-idle", is_flag=True, help="Exit once nothing is running and nothing may start now.")
@click.option(
    "--concurrency",
    metavar="N",
    type=int,
    help="How many attempts may run at once. Default: 4 functions and 64 commands.",
)
@click.option(
    "--queue", "queues", metavar="NAME[:N]", multiple=True, help="Serve only this queue, N at once. Repeatable."
)
@click.option("--processes", metavar="N", type=int, help="How many worker processes they share. Default: 4.")
@click.option("--max-runs", metavar="N", type=int, help="Replace a worker after this many attempts.")
@click.option("--max-memory", metavar="SIZE", help="Replace a worker that holds more than this, between attempts.")
@click.option(
    "--grace",
    metavar="D",
    help="At shutdown, how long attempts get to finish. Default: 10s for idempotent ones; others are waited for.",
)
@click.option("--reload", is_flag=True, help="For development: start again when a Python file here changes.")
@click.option("--log-format", type=click.Choice(["text", "json"]), default="text", help="Default: text.")
@click.option("--quiet", "-q", is_flag=True, help="Log only what goes wrong.")
@pass_target
def run(
    target: Target,
    until_idle: bool,
    concurrency: int | None,
    queues: tuple[str, ...],
    processes: int | None,
    max_runs: int | None,
    max_memory: str | None,
    grace: str | None,
    reload: bool,
    log_format: str,
    quiet: bool,
) -> None:
    """Run jobs as they fall due. If another owner is running, stand by to take over."""
    if reload:
        from bide.cli import reloader

        if not os.environ.pop(reloader.CHILD_VARIABLE, None):
            interrupt_on_termination()
            with suppress(KeyboardInterrupt):
                reloader.supervise()
            return
    app = target.app
    given = {"processes": processes, "max_runs": max_runs, "max_memory": max_memory}
    workers = app.workers.replace(**{name: value for name, value in given.items() if value is not None})
    show_log(logging.WARNING if quiet else logging.INFO, as_json=log_format == "json")
    interrupt_on_termination()
    with suppress(KeyboardInterrupt):
        if until_idle:
            app.drain(workers=workers, concurrency=concurrency, grace=grace, queues=_served(queues))
            return
        with app.running(workers=workers, concurrency=concurrency, grace=grace, queues=_served(queues)) as owner:
            interrupt_on_termination(_stopper(owner, grace))
            doing = "another owner runs; standing by for" if owner.standing_by else "running"
            log.info("%s the jobs of %s", doing, app.name)
            owner.wait()


def _stopper(owner: bide.Running, grace: str | None) -> Callable[[], None]:
    """It raises nothing, so that no signal can fall between two steps of the shutdown and be lost."""
    requests = count()

    def stop() -> None:
        is_first = next(requests) == 0
        owner.stop(now=not is_first)
        if is_first:
            patience = f"attempts get {grace} to finish" if grace else "any attempt that cannot be repeated may finish"
            # A signal handler must not write to a stream itself, since it may have interrupted a write.
            words = f"stopping; {patience} (interrupt again to stop at once)"
            threading.Thread(target=log.info, args=(words,)).start()

    return stop


def _served(given: tuple[str, ...]) -> dict[str, int | None] | None:
    served: dict[str, int | None] = {}
    for text in given:
        name, _, limit = text.rpartition(":")
        queue, most = (name, int(limit)) if name and limit.isdecimal() else (text, None)
        if served.setdefault(queue, most) != most:
            raise bide.InvalidInput(f"the queue {queue!r} is given twice, with different limits: give it once")
    return served or None


@click.command()
@click.argument("job", shell_complete=complete_job)
@click.option("--detach", is_flag=True, help="Queue the run and return.")
@click.option("--force", is_flag=True, help="Start the job's held runs without their conditions, or else a new one.")
@pass_target
def now(target: Target, job: str, detach: bool, force: bool) -> None:
    """Run a job now, and wait for it. Exits with 0 if it succeeds, 1 if not, and 75 if it is held."""
    app, found = target.app, target.app.get(job)
    runs = (found.force() if force else []) or [found.now(force=force)]
    status = app.status(only=())
    owned = status.owned
    if detach:
        say(f"Queued run {runs[0].id} of {job}{f', and {len(runs) - 1:,} more' if runs[1:] else ''}.")
        if not owned:
            from bide.cli.service import say_who_runs

            say_who_runs(target, "No owner is running, so it waits.", job)
        return
    show_log(logging.ERROR, endings=False)
    # An extension's output is not stored, so its author is shown it here.
    logging.getLogger("bide.extensions.output").setLevel(logging.DEBUG)
    interrupt_on_termination()
    try:
        with _output_shown(runs, wanted=found.spec.command is not None or owned):
            infos = app.finish(runs, workers=True, on_change=None if runs[1:] else _tell_of_retries)
    except KeyboardInterrupt:
        started = runs[0]
        say(
            f"Interrupted. Run {started.id} is {started.state}: {target.hint(f'bide why {shlex.quote(job)}')}", err=True
        )
        sys.exit(1)
    for run, info in zip(runs, infos, strict=True):
        if info.finished_at is not None:
            if not owned and found.spec.command is None:
                _print_traceback(run)
            _report(info)
    if not owned:
        _tell_of_followers(target, job)
    for info in (info for info in infos if info.finished_at is None):
        was_owner = not owned and status.app == app.name
        why = app.why(job)
        say(f"Run {info.id} of {job} is held. It stays queued, and an owner will start it when it may.", "yellow")
        if was_owner and why.lacks_only_an_owner:
            say("Its handler could not be loaded, as the error above says.")
        else:
            from bide.cli.status import print_reasons

            print_reasons(target, why.holds)
        sys.exit(HELD)
    sys.exit(0 if all(info.state is bide.State.SUCCEEDED for info in infos) else 1)


@contextmanager
def _output_shown(runs: list[bide.Run[Any]], wanted: bool) -> Iterator[None]:
    """It is not wanted for a function in our own worker, which prints to this terminal itself."""
    if not wanted:
        yield
        return
    from bide.cli.logs import LOOK_EVERY_SECONDS, Follower

    followers, ended = [Follower(run, headings=False) for run in runs], threading.Event()

    def follow() -> None:
        with suppress(bide.BideError, OSError):  # The last look, below, reports it.
            while not ended.wait(LOOK_EVERY_SECONDS):
                followers[0].catch_up()

    thread = threading.Thread(target=follow, name="bide-follow", daemon=True)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()
    for follower in followers:
        follower.catch_up()


def _tell_of_followers(target: Target, job: str) -> None:
    names = [spec.name for spec in target.app.definitions() if job in followed_by(spec)]
    if due := [name for name in names if target.app.runs(name, state="ready", limit=1)]:
        say(f"Due after it, when an owner runs: {', '.join(due)}. {target.hint('bide run --until-idle')}", err=True)


def _tell_of_retries(runs: list[bide.RunInfo]) -> None:
    (info,) = runs
    if info.due_at is not None:
        cause = f"Attempt {info.attempts} failed: {info.error}." if info.error else "The run has put itself off."
        say(f"{cause} It goes on at {info.due_at.astimezone():%H:%M:%S}.", "yellow", err=True)


def _print_traceback(run: bide.Run[object]) -> None:
    if traceback := "".join(run.output().text.partition("Traceback (most recent call last):")[1:]):
        write(traceback if traceback.endswith("\n") else f"{traceback}\n")


def _report(info: bide.RunInfo) -> None:
    took = (
        f" after {span(info.finished_at - info.started_at)}"
        if info.finished_at and info.started_at and info.finished_at > info.started_at
        else ""
    )
    words = "has an unknown outcome" if info.state is bide.State.UNKNOWN else info.state
    colour = "green" if info.state is bide.State.SUCCEEDED else "red"
    say(f"Run {info.id} of {info.job} {words}{took}{f': {info.error}' if info.error else '.'}", colour, err=True)
