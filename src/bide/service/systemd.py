"""Units of the user's own systemd.

The on-demand form is three: a service, a timer that each headless run sets to the next wakeup, and a path unit that
starts the service when a client notices, so that an earlier run gets its timer.
"""

import os
import re
import time
from pathlib import Path

from bide.launch import NOTICES
from bide.model.errors import ServiceError
from bide.model.units import DAY, SECOND, Millis
from bide.system.registration import LONGEST_STOP, Found, Launch, Registration, call, write_whole

_ARMED = re.compile(r"^(OnCalendar|OnUnitInactiveSec)=.*\n", re.MULTILINE)
_NO_MANAGER = "log in as this user, or run `loginctl enable-linger`, so that systemd starts one"


class UserUnits(Registration):
    system = "systemd"

    def __init__(self, launch: Launch) -> None:
        super().__init__(launch)
        self._folder = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "systemd", "user")
        self._service, self._timer, self._path = (f"{launch.name}.{kind}" for kind in ("service", "timer", "path"))
        self._resident = launch.form == "resident"
        self._kept_active = [self._service] if self._resident else [self._timer, self._path]
        self.precision = (
            "on time" if self._resident else "within a few seconds"
        ) + ", while the device is awake and you are logged in (or lingering)"

    def units(self, at: Millis = DAY, now: Millis = 0) -> dict[str, str]:
        launch = self.launch
        head = f"# Written by `bide service install`: {launch.marker}\n[Unit]\nDescription=Bide jobs ({launch.name})\n"
        # The owner alone gets the signal, and stops its attempts itself. It is started again whenever it fails.
        # It comes after default.target, which would otherwise wait for a headless run to end.
        service = (
            f"{head}After=default.target\nStartLimitIntervalSec=0\n\n[Service]\nExecStart={_command(launch.argv)}\n"
            f"KillMode=mixed\nTimeoutStopSec={LONGEST_STOP}\nOOMPolicy=continue\nRestart=on-failure\n"
        )
        at_login = "\n[Install]\nWantedBy=default.target\n"
        if self._resident:
            return {self._service: f"{service}RestartSec=10\nType=exec\n{at_login}"}
        second = time.strftime("%Y-%m-%d %H:%M:%S", time.gmtime(_seconds(at)))
        notices = os.path.join(launch.folder, NOTICES).replace("%", "%%")
        return {
            self._service: (
                f"{service}RestartSec=60\nType=oneshot\nTimeoutStartSec={_seconds(launch.time_limit)}\n{at_login}"
            ),
            # A calendar time is lost if it comes while the service is still exiting. The relative one then stands in.
            self._timer: (
                f"{head}\n[Timer]\nOnCalendar={second} UTC\nOnUnitInactiveSec={max(1, _seconds(at - now))}\n"
                "AccuracySec=1s\n\n[Install]\nWantedBy=timers.target\n"
            ),
            self._path: f"{head}\n[Path]\nDirectoryNotEmpty={notices}\n\n[Install]\nWantedBy=paths.target\n",
        }

    def look(self) -> Found:
        wanted = self.units()
        written = {unit: text for unit in wanted if (text := self._read(unit)) is not None}
        if foreign := [unit for unit, text in written.items() if self.launch.marker not in text]:
            return Found("foreign", str(self._folder / foreign[0]))
        try:
            loaded = self._show(list(wanted))
        except ServiceError:
            if written:
                raise
            return Found("absent")
        for unit, properties in loaded.items():
            if unit not in written and os.path.isfile(elsewhere := properties["FragmentPath"]):
                return Found("foreign", elsewhere)
        if not written:
            return Found("absent")
        for unit, properties in loaded.items():
            if _ARMED.sub("", written.get(unit, "")) != _ARMED.sub("", wanted[unit]):
                return Found("outdated", f"{self._folder / unit} has been changed or removed")
            if (state := properties["UnitFileState"] or properties["LoadState"]) != "enabled":
                return Found("disabled", f"{unit} is {state}")
            if unit in self._kept_active and properties["ActiveState"] != "active":
                return Found("disabled", f"{unit} is {properties['ActiveState']} ({properties['SubState']})")
        if (result := loaded[self._service]["Result"]) != "success":
            return Found("disabled", f"the last start of {self._service} failed ({result})")
        return Found("active")

    def register(self) -> None:
        self._enable()
        if self._show([self._service])[self._service]["Result"] != "success":  # It would sit out its RestartSec.
            _systemctl("stop", self._service)
            call("systemctl", "--user", "reset-failed", self._service, check=False)
        _systemctl("restart", *self._kept_active)

    def register_in_place(self) -> None:
        self._enable()
        if not self._resident:
            _systemctl("restart", *self._kept_active)

    def _enable(self) -> None:
        _systemctl("show", "--property=Version")  # If there is no manager, no file is to be written.
        now = time.time_ns() // 1_000_000
        units = self.units(now + DAY, now)
        self._folder.mkdir(parents=True, exist_ok=True)
        for unit, text in units.items():
            write_whole(str(self._folder / unit), text.encode())
        _systemctl("enable", *units)  # This reloads them too.

    def remove(self) -> None:
        self._remove(spared=None)

    def remove_in_place(self) -> None:
        self._remove(spared=self._service)

    def _remove(self, spared: str | None) -> None:
        units = [unit for unit in reversed(self.units()) if self._read(unit) is not None]  # What starts it goes first.
        _systemctl("disable", *units)
        if stopped := [unit for unit in units if unit != spared]:
            _systemctl("stop", *stopped)
        call("systemctl", "--user", "reset-failed", *units, check=False)  # It fails for those that had not failed.
        for unit in units:
            (self._folder / unit).unlink()
        _systemctl("daemon-reload")

    def arm(self, at: Millis, now: Millis) -> None:
        if self.launch.marker in (self._read(self._timer) or ""):
            write_whole(str(self._folder / self._timer), self.units(at, now)[self._timer].encode())
            _systemctl("daemon-reload")
            _systemctl("try-restart", self._timer)

    def _read(self, unit: str) -> str | None:
        try:
            return (self._folder / unit).read_text("utf-8", "replace")
        except FileNotFoundError:
            return None

    def _show(self, units: list[str]) -> dict[str, dict[str, str]]:
        shown = _systemctl(
            "show", "--property=LoadState,ActiveState,SubState,UnitFileState,FragmentPath,Result", *units
        )
        blocks = (dict(re.findall(r"^(\w+)=(.*)$", block, re.MULTILINE)) for block in shown.split("\n\n"))
        return dict(zip(units, blocks, strict=True))


def _systemctl(*words: str) -> str:
    try:
        return call("systemctl", "--user", *words).stdout
    except ServiceError as error:
        if "Failed to connect" in str(error):
            raise ServiceError(f"this user has no systemd manager that answers: {_NO_MANAGER}") from error
        raise


def _seconds(length: Millis) -> int:
    return -(-length // SECOND)


def _command(argv: list[str]) -> str:
    """In the syntax of systemd.service(5). The colon turns off the expansion of `$`."""
    if set(argv[0]) & set("\"'\\"):  # A program's path may not hold these under systemd, though an argument may.
        argv = ["nice", "-n", "0", *argv]
    words = (word.replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%") for word in (f":{argv[0]}", *argv[1:]))
    return " ".join(f'"{word}"' for word in words)
