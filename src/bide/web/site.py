"""What every page and action works with."""

import logging
import threading
from collections.abc import Callable, Collection, Mapping
from typing import Any

import bide
from bide.usage import Collector

log = logging.getLogger("bide.web")

Given = Mapping[str, str]
"""The fields of a request: its path's, and its query's or form's."""
Page = dict[str, Any]
COUNT_TO = 1000


class Elsewhere(Exception):
    """What was asked for is shown on another page."""

    def __init__(self, path: str) -> None:
        self.path = path


class Site:
    def __init__(self, app: bide.App, stand_in: bool, changed: Callable[[], None]) -> None:
        self.app, self._stand_in, self._changed = app, stand_in, changed
        self.errands: dict[str, threading.Thread] = {}
        self.mishaps: dict[str, str] = {}

    def status(self, only: Collection[str] | None = None) -> bide.Status:
        return self.app.status(only=only, count_to=COUNT_TO)

    def collecting_jobs(self) -> list[str]:
        return [spec.name for spec in self.app.definitions() if spec.handler == "usage.collect"]

    @property
    def collector(self) -> Collector:
        return Collector.of(self.app)

    def see_through(self, run: bide.Run[Any]) -> None:
        """As `bide now` does: with no owner at work, be one for this run alone."""
        if self._stand_in and not self.status(only=()).owned:
            self.start(f"run {run.id}", lambda: self._finish(run))

    def _finish(self, run: bide.Run[Any]) -> None:
        (ended,) = self.app.finish([run], workers=True, wait_for_retries=False)
        if ended.state == "ready" and self.app.why(ended.job, count_to=COUNT_TO).codes == ["no_owner"]:
            raise bide.Conflict("its handler could not be loaded; the output of `bide ui` says why")

    def start(self, name: str, errand: Callable[[], object]) -> None:
        """Do something that outlasts a request, unless it is being done already."""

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
        if self.errands.setdefault(name, thread) is thread:
            self.mishaps.pop(name, None)
            thread.start()


def field(given: Given, name: str) -> str:
    if not (text := given.get(name, "").strip()) or not text.isprintable():
        raise bide.InvalidInput(f"{name} is missing, or is not one line of text: fill it in")
    return text


def number(given: Given, name: str) -> int:
    text = field(given, name)
    if not (text.isascii() and text.isdecimal() and len(text) < 16):
        raise bide.InvalidInput(f"{name} must be a run's number, not {text[:50]!r}")
    return int(text)


def choice(given: Given, name: str, choices: Mapping[str, object]) -> str:
    """The first choice is the default."""
    text = given.get(name) or next(iter(choices))
    if text not in choices:
        raise bide.InvalidInput(f"{name} must be one of {', '.join(choices)}, not {text[:50]!r}")
    return text
