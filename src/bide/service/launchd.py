"""A LaunchAgent in the user's login session."""

import os
import plistlib
import sys
import time
from pathlib import Path
from typing import Any
from xml.parsers.expat import ExpatError

from bide.launch import NOTICES
from bide.model.errors import ServiceError
from bide.system.registration import LONGEST_STOP, STOP_PATIENCE, Found, Launch, Registration, call, write_whole

assert sys.platform != "win32"

_MARKER = "BIDE_SERVICE"


class LaunchAgent(Registration):
    system = "launchd"

    def __init__(self, launch: Launch) -> None:
        super().__init__(launch)
        self._file = Path.home() / "Library" / "LaunchAgents" / f"{launch.name}.plist"
        self._domain = f"gui/{os.getuid()}"
        self._target = f"{self._domain}/{launch.name}"
        self.precision = (
            "on time" if launch.form == "resident" else "within about a minute"
        ) + ", while the device is awake and you are logged in"

    def definition(self) -> dict[str, Any]:
        launch = self.launch
        agent = {
            "Label": launch.name,
            "ProgramArguments": launch.argv,
            "EnvironmentVariables": {_MARKER: launch.marker},
            "RunAtLoad": True,
            "ExitTimeOut": LONGEST_STOP,
        }
        if launch.form == "resident":
            return agent | {"KeepAlive": {"SuccessfulExit": False}}
        # A job cannot change its own schedule without being unloaded, so the launcher is asked each minute.
        return agent | {"StartInterval": 60, "QueueDirectories": [os.path.join(launch.folder, NOTICES)]}

    def look(self) -> Found:
        try:
            written = plistlib.loads(self._file.read_bytes())
            ours = written["EnvironmentVariables"][_MARKER] == self.launch.marker
        except FileNotFoundError:
            if (loaded := self._loaded()) is None:
                return Found("absent")
            if self.launch.marker in loaded:
                return Found("outdated", f"{self._file} has been removed")
            return Found("foreign", self._target)
        except (ValueError, ExpatError, LookupError, TypeError):
            ours = False
        if not ours:
            return Found("foreign", str(self._file))
        if written != self.definition():
            return Found("outdated", f"{self._file} has been changed")
        if self._loaded() is None:
            return Found("disabled", "launchd has not loaded it; see Login Items in System Settings")
        return Found("active")

    def register(self) -> None:
        self._unload()
        self.register_in_place()
        call("launchctl", "enable", self._target)
        call("launchctl", "bootstrap", self._domain, str(self._file))

    def register_in_place(self) -> None:
        """launchd keeps the definition that it has loaded, until the next login or install."""
        self._file.parent.mkdir(parents=True, exist_ok=True)
        write_whole(str(self._file), plistlib.dumps(self.definition()))

    def remove(self) -> None:
        self._unload()
        self.remove_in_place()

    def remove_in_place(self) -> None:
        self._file.unlink(missing_ok=True)

    def _loaded(self) -> str | None:
        shown = call("launchctl", "print", self._target, check=False)
        return None if shown.returncode else shown.stdout

    def _unload(self) -> None:
        if self._loaded() is None:
            return
        said = call("launchctl", "bootout", self._target, check=False).stderr.strip()
        deadline = time.monotonic() + STOP_PATIENCE + 5
        while self._loaded() is not None:  # `bootout` can return, even with an error, while the job is stopping.
            if time.monotonic() > deadline:
                raise ServiceError(f"launchd did not unload {self._target} ({said}): log out and in again")
            time.sleep(0.1)
