"""What the processes of a service leave in its folder: a listener that stops them, a log, and their last failure."""

import os
import time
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
        self._restart = self._folder / f"{form}.restart"
        self.log = str(self._folder / f"{form}.log")

    def listen(self, stop: Callable[[], None]) -> listeners.Listener:
        return listeners.Listener(str(self._folder / f"{self._listener_prefix}{os.urandom(8).hex()}"), lambda _: stop())

    def stop_processes(self) -> None:
        """Whatever the system does or fails to do about them."""
        for path in self._folder.glob(f"{self._listener_prefix}*"):
            if not listeners.notify(str(path), listeners.WRITTEN):
                with suppress(OSError):
                    path.unlink()

    def is_running(self) -> bool:
        return any(listeners.notify(str(path), b"") for path in self._folder.glob(f"{self._listener_prefix}*"))

    def wait_until_stopped(self, seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while self.is_running():
            if time.monotonic() >= deadline:
                return False
            time.sleep(0.05)
        return True

    @property
    def restart_wanted(self) -> bool:
        """Whether a process that is finishing its attempts is then to have the system start it again."""
        return self._restart.exists()

    @restart_wanted.setter
    def restart_wanted(self, wanted: bool) -> None:
        if wanted:
            self._restart.touch()
        else:
            self._restart.unlink(missing_ok=True)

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
