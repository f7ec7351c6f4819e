"""What every page and action works with."""

import logging
import os
import threading
from collections.abc import Callable, Collection, Mapping
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from starlette.datastructures import ImmutableMultiDict

import bide
from bide.usage import Collector

log = logging.getLogger("bide.web")

Given = ImmutableMultiDict[str, str]
"""The fields of a request: its path's, and its query's or form's."""
Page = dict[str, Any]
COUNT_TO = 1000
_LOOK_AGAIN = timedelta(seconds=8)


class Done(NamedTuple):
    """What an action says. `link` is offered, and `back` is where the browser goes next."""

    message: str
    link: str | None = None
    back: str | None = None


class Elsewhere(Exception):
    """What was asked for is shown on another page."""

    def __init__(self, path: str) -> None:
        self.path = path


class Site:
    def __init__(self, app: bide.App, stand_in: bool, changed: Callable[[], None]) -> None:
        self.app, self._stand_in, self._changed = app, stand_in, changed
        self.errands: dict[str, threading.Thread] = {}
        self.mishaps: dict[str, str] = {}

    def status(self, only: Collection[str]) -> bide.Status:
        """A page never asks about all jobs, of which there may be many thousands."""
        return self.app.status(only=only, count_to=COUNT_TO)

    def next_look(self, shown: bide.JobInfo | list[bide.RunInfo]) -> list[datetime]:
        """When to look again, if at all. An owner that is killed tells nobody, and its runs would seem to go on."""
        if isinstance(shown, bide.JobInfo):
            in_hand = shown.counts.get(bide.State.RUNNING, 0) > shown.interrupted and not shown.spec.graph
        else:
            in_hand = any(run.state is bide.State.RUNNING and run.owner and not run.interrupted for run in shown)
        return [self.app.time() + _LOOK_AGAIN] if in_hand else []

    def collecting_jobs(self) -> list[str]:
        return [
            job.name
            for job in self.status(self.app.find_jobs("usage/", limit=500)).jobs
            if job.spec.handler == "usage.collect"
        ]

    @property
    def collector(self) -> Collector:
        return Collector.of(self.app)

    def see_through(self, run: bide.Run[Any]) -> None:
        """As `bide now` does: with no owner at work, be one for this run alone."""
        if self._stand_in and not self.status(()).owned:
            self.start(f"run {run.id}", lambda: self._finish(run))

    def _finish(self, run: bide.Run[Any]) -> None:
        (ended,) = self.app.finish([run], workers=True, wait_for_retries=False)
        if ended.state == "ready" and self.app.why(ended.job, count_to=COUNT_TO).lacks_only_an_owner:
            raise bide.Conflict("its handler could not be loaded; the output of `bide ui` says why")

    def start(self, name: str, errand: Callable[[], object]) -> bool:
        """Do something that outlasts a request. Return False if it is being done already."""

        def work() -> None:
            try:
                errand()
            except bide.BideError as error:
                self.mishaps[name] = str(error)
                log.warning("%s could not be seen through: %s", name, error)
            finally:
                del self.errands[name]
                self._changed()

        thread = threading.Thread(target=work, name="bide-errand", daemon=True)
        if self.errands.setdefault(name, thread) is not thread:
            return False
        self.mishaps.pop(name, None)
        thread.start()
        return True


def field(given: Mapping[str, str], name: str) -> str:
    if not (text := given.get(name, "").strip()) or not text.isprintable():
        raise bide.InvalidInput(f"{name} is missing, or is not one line of text: fill it in")
    return text


def whole_path(given: Given, name: str) -> str:
    path = os.path.expanduser(field(given, name).strip("\"'"))  # A file manager copies a path with its quotes.
    if not os.path.isabs(path):
        raise bide.InvalidInput(f"{path!r} is relative to nothing that a page knows: give the whole path")
    return path


def number(given: Given, name: str) -> int:
    return whole(field(given, name), name)


def whole(text: str, name: str) -> int:
    if not (text.isascii() and text.isdecimal() and len(text) < 16):
        raise bide.InvalidInput(f"{name} must be a run's number, not {text[:50]!r}")
    return int(text)


def choice(given: Mapping[str, str], name: str, choices: Mapping[str, object]) -> str:
    """The first choice is the default."""
    text = given.get(name) or next(iter(choices))
    if text not in choices:
        raise bide.InvalidInput(f"{name} must be one of {', '.join(choices)}, not {text[:50]!r}")
    return text
