"""What the processes of a service leave in its folder: a listener that stops them, a log, and their last failure."""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from bide.model.service import Form
from bide.runtime.service_intent import FAILURE
from bide.store.sqlite import listeners


class Traces:
    def __init__(self, folder: str, form: Form) -> None:
        self._folder, self._listener_prefix = Path(folder), f"{form}-bell-"
        self._failure = self._folder / FAILURE.format(form)
        self.log = str(self._folder / f"{form}.log")

    def listen(self, stop: Callable[[], None]) -> listeners.Listener:
        return listeners.Listener(str(self._folder / f"{self._listener_prefix}{os.urandom(8).hex()}"), lambda _: stop())

    def stop_processes(self) -> None:
        """Whatever the system does or fails to do about them."""
        for path in self._folder.glob(f"{self._listener_prefix}*"):
            if not listeners.notify(str(path), listeners.WRITTEN):
                with suppress(OSError):
                    path.unlink()

    @property
    def failure(self) -> str | None:
        with suppress(FileNotFoundError):
            return self._failure.read_text("utf-8")
        return None

    def note_failure(self, failure: str | None) -> None:
        with suppress(OSError):
            if failure is None:
                self._failure.unlink()
            else:
                self._failure.write_text(failure, "utf-8", "replace")
