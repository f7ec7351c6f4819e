"""`bide logs`, and the following of output that `bide now` shares."""

import time
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from itertools import takewhile

import click
from msgspec.structs import replace

import bide
from bide import State
from bide.cli.output import STATE_COLOURS, clock_time, print_json, say, span, write
from bide.cli.target import Target, complete_job, json_option, pass_target
from bide.execution.runners.tail import CUT
from bide.model.output import cleaned
from bide.model.past_times import past_time
from bide.model.states import ACTIVE
from bide.model.units import to_datetime, to_millis

LOOK_EVERY_SECONDS = 0.1
_PIECE = 2**20
_PAGE = 200


class Follower:
    """Prints a run's output as it comes, one attempt after another."""

    def __init__(self, run: bide.Run[object], headings: bool) -> None:
        self._run, self._headings = run, headings
        self._done = 0  # The attempts up to this one have been printed whole.
        self._begun = 0
        self._position = 0
        self._mid_line = False

    def catch_up(self) -> None:
        for receipt in self._run.receipts():
            if receipt.attempt <= self._done:
                continue
            try:
                if not self._print(receipt):
                    return
            except bide.NotFound:  # Its claim has gone back, as when its check said no.
                return
            self._done, self._position = receipt.attempt, 0

    def _print(self, receipt: bide.Receipt) -> bool:
        """Returns whether the attempt has ended."""
        if self._headings and self._begun != receipt.attempt:
            self._begun = receipt.attempt
            _heading(receipt)
        while True:
            piece = self._run.output(receipt.attempt, start=self._position, limit=_PIECE)
            if piece.text:
                write(piece.text)
                self._mid_line = not piece.text.endswith("\n")
            moved, self._position = piece.end > self._position, piece.end
            if piece.complete or not moved:
                break
        if piece.complete and self._mid_line:
            write("\n")
            self._mid_line = False
        return piece.complete


@click.command()
@click.argument("job", required=False, shell_complete=complete_job)
@click.option("--run", "run_id", metavar="RUN", type=int, help="This run, and not the job's latest.")
@click.option("--limit", "-n", metavar="N", type=click.IntRange(1), help="The latest N runs that have started.")
@click.option("--since", metavar="WHEN", help="The runs since then: 2h, yesterday, 09:00 or '2030-01-31 09:00'.")
@click.option("--all", "whole", is_flag=True, help="The whole output, and not only its end.")
@click.option("--follow", "-f", is_flag=True, help="Print output as it comes, of the job's later runs too.")
@json_option
@pass_target
def logs(
    target: Target,
    job: str | None,
    run_id: int | None,
    limit: int | None,
    since: str | None,
    whole: bool,
    follow: bool,
    as_json: bool,
) -> None:
    """Show each attempt of a job's latest run, with the end of its output."""
    app = target.app
    if job is None and run_id is None:
        raise click.UsageError("name a job, or a run with --run")
    if follow and as_json:
        raise click.UsageError("--follow prints text: leave out --json")
    start = None if since is None else to_datetime(past_time(since, "--since", to_millis(app.time())))
    runs = [app.run(run_id)] if run_id is not None else [app.run(id) for id in _started(app, str(job), limit, start)]
    if follow:
        with suppress(KeyboardInterrupt):
            _follow(app, None if run_id is not None else job, runs)
    elif as_json:
        print_json([_whole(run, each) if whole else each for run in runs for each in run.receipts()])
    elif not sum(_show(target, run, whole) for run in runs):
        say("No attempt has been made yet." if since is None else "No attempt has been made since then.")


def _whole(run: bide.Run[object], receipt: bide.Receipt) -> bide.Receipt:
    return replace(receipt, output=run.output(receipt.attempt).text or None)


def _started(app: bide.App, job: str, limit: int | None, since: datetime | None) -> list[int]:
    """The latest runs that have had an attempt, oldest first."""
    if since is None:
        limit = limit or 1
        found = [run for state in State for run in app.runs(job, state=state, limit=limit + 10) if run.attempts]
    else:
        found = [run for run in _every_run(app, job) if run.attempts and (run.finished_at or app.time()) >= since]
    return sorted(run.id for run in found)[-(limit or len(found)) :]


def _every_run(app: bide.App, job: str) -> Iterator[bide.RunInfo]:
    before = None
    while page := app.runs(job, limit=_PAGE, before=before):
        yield from page
        before = page[-1].id


def _show(target: Target, run: bide.Run[object], whole: bool) -> int:
    receipts = run.receipts()
    if whole:
        Follower(run, headings=True).catch_up()
        return len(receipts)
    for receipt in receipts:
        _heading(receipt)
        if receipt.output and receipt.output.startswith(CUT):
            say(f"[this is the end of the output; for more: {target.hint(f'bide logs --run {run.id} --all')}]")
        if text := cleaned(receipt.output or "").removeprefix(CUT):
            write(text if text.endswith("\n") else f"{text}\n")
    return len(receipts)


def _heading(receipt: bide.Receipt) -> None:
    took = f" after {span(receipt.finished_at - receipt.started_at)}" if receipt.finished_at else ""
    ending = (receipt.ending or "running").replace("_", " ") + took + (f": {receipt.error}" if receipt.error else "")
    heading = f"-- run {receipt.run}, attempt {receipt.attempt}, {clock_time(receipt.started_at)}: {ending}"
    say(heading, STATE_COLOURS.get(receipt.ending or "running", "yellow"))
    if receipt.effects:
        say(f"-- effects: {', '.join(receipt.effects)}")


def _follow(app: bide.App, job: str | None, runs: list[bide.Run[object]]) -> None:
    """Until interrupted or, with no `job`, until the runs have ended."""
    followers = {run.id: Follower(run, headings=True) for run in runs}
    newest = 0
    if job is not None:
        newest = max((run.id for run in app.runs(job, limit=1)), default=0)
        for run in (run for state in ACTIVE for run in app.runs(job, state=state)):
            followers.setdefault(run.id, Follower(app.run(run.id), headings=True))
    while followers or job is not None:
        for id, follower in sorted(followers.items()):
            info = app.run(id).info()
            follower.catch_up()
            if info.state not in ACTIVE:
                say(
                    f"-- run {id}: {info.state}{f': {info.error}' if info.error else ''}", STATE_COLOURS.get(info.state)
                )
                del followers[id]
        time.sleep(LOOK_EVERY_SECONDS)
        for id in _later_than(app, job, newest) if job else ():
            followers.setdefault(id, Follower(app.run(id), headings=True))
            newest = max(newest, id)


def _later_than(app: bide.App, job: str, newest: int) -> list[int]:
    """It is asked ten times a second, so it reads one run unless there is news."""
    if all(run.id <= newest for run in app.runs(job, limit=1)):
        return []
    return [run.id for run in takewhile(lambda run: run.id > newest, _every_run(app, job))]
