"""A value under the user's Run key, which Windows starts at login."""

import os
import subprocess
import sys
from contextlib import suppress

from bide.launch import DISGUISE
from bide.model.errors import ServiceError
from bide.service import task_xml
from bide.system import frozen
from bide.system.registration import Found, Registration

assert sys.platform == "win32"

import winreg

RUN = r"Software\Microsoft\Windows\CurrentVersion\Run"
APPROVED = r"Software\Microsoft\Windows\CurrentVersion\Explorer\StartupApproved\Run"
_LONGEST = 260


class LoginValue(Registration):
    system = "Windows"
    precision = "on time, while the device is awake and you are logged in"

    def _line(self) -> str:
        program, arguments = task_xml.command(self.launch)
        return f'"{program}" {arguments}'

    def look(self) -> Found:
        launch = self.launch
        if (found := _value(RUN, launch.name)) is None:
            return Found("absent")
        # A value has no room for a marker. The service's own folder, as its last argument, is one.
        if not str(found[0]).rstrip('"').endswith(launch.folder.translate(DISGUISE)):
            return Found("foreign", rf"HKCU\{RUN}\{launch.name}")
        if found != (self._line(), winreg.REG_SZ):
            return Found("outdated", "its Run value has been changed")
        switch = _value(APPROVED, launch.name)
        if switch and isinstance(switch[0], bytes) and switch[0][0] & 1:
            return Found("disabled", "it has been turned off among the startup apps")
        return Found("active")

    def register(self) -> None:
        line = self._line()
        if len(line) > _LONGEST:
            raise ServiceError(f"Windows starts no command of over {_LONGEST} characters at login: use shorter paths")
        with winreg.CreateKeyEx(winreg.HKEY_CURRENT_USER, RUN, 0, winreg.KEY_SET_VALUE) as key:
            winreg.SetValueEx(key, self.launch.name, 0, winreg.REG_SZ, line)
        _delete(APPROVED, self.launch.name)
        nowhere = subprocess.DEVNULL
        subprocess.Popen(  # The next login may be days away.
            line,
            cwd=os.path.dirname(self.launch.python),
            env=frozen.for_a_new_instance(os.environ),
            stdin=nowhere,
            stdout=nowhere,
            stderr=nowhere,
            creationflags=subprocess.CREATE_NEW_PROCESS_GROUP,
        )

    def remove(self) -> None:
        _delete(RUN, self.launch.name)
        _delete(APPROVED, self.launch.name)


def _value(path: str, name: str) -> tuple[object, int] | None:
    with suppress(FileNotFoundError), winreg.OpenKey(winreg.HKEY_CURRENT_USER, path) as key:
        return winreg.QueryValueEx(key, name)
    return None


def _delete(path: str, name: str) -> None:
    with suppress(FileNotFoundError), winreg.OpenKey(winreg.HKEY_CURRENT_USER, path, 0, winreg.KEY_SET_VALUE) as key:
        winreg.DeleteValue(key, name)
