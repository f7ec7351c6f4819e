"""A program as the handler of a job."""

import os
import re
import shlex
import signal
import sys
from collections.abc import Iterable, Mapping, Sequence

from bide.model.errors import InvalidInput
from bide.model.units import whole_number
from bide.model.value import Value

# Enough for programs to find their tools, files and language, and nothing likely to be a secret.
_KEPT_VARIABLES = (
    *("PATH", "HOME", "USER", "LOGNAME", "LANG", "LC_ALL", "LC_CTYPE", "TZ", "BIDE_HOME"),
    *("SYSTEMROOT", "COMSPEC", "PATHEXT", "USERPROFILE", "APPDATA", "LOCALAPPDATA", "TEMP"),
)


def _basic_variables() -> dict[str, str]:
    kept = {name: os.environ[name] for name in _KEPT_VARIABLES if name in os.environ}
    # PyInstaller's hooks may put a frozen app's libraries on the PATH, from a folder that is new at each start.
    if "PATH" in kept and (bundle := getattr(sys, "_MEIPASS", None)):
        kept["PATH"] = os.pathsep.join(
            entry for entry in kept["PATH"].split(os.pathsep) if not entry.startswith(bundle)
        )
    return kept


class Command(Value):
    """A program and its arguments, with the folder and basic variables of the process that defines it.

    It gets no other variable from its owner, so it runs the same under a terminal and under a service.
    What it leaves running is killed when it exits, unless `keep_children`. `ping` is the address of a monitor.
    """

    def __init__(
        self,
        argv: Sequence[str | os.PathLike[str]] | str,
        *,
        shell: bool = False,
        cwd: str | os.PathLike[str] | None = None,
        env: Mapping[str, str] | None = None,
        env_file: str | os.PathLike[str] | None = None,
        stop_signal: str | int = "SIGTERM",
        ok_exit: Iterable[int] = (),
        stdin: str | None = None,
        keep_children: bool | None = None,
        ping: str | None = None,
        inherited: Mapping[str, str] | None = None,
    ) -> None:
        self.argv = (argv,) if isinstance(argv, str) else tuple(os.fspath(word) for word in argv)
        self.shell = shell
        self.cwd = os.path.abspath(os.path.expanduser(cwd or "."))
        self.env = dict(env or {})
        self.env_file = None if env_file is None else os.path.abspath(os.path.expanduser(env_file))
        self.stop_signal = _signal_name(stop_signal)
        self.ok_exit = tuple(sorted({0, *(whole_number(code, "a success code", 0, 2**32) for code in ok_exit)}))
        self.stdin = stdin
        self.keep_children = True if keep_children else None  # None is not stored.
        self.ping = None if ping is None else _ping_address(ping)
        if inherited is None:
            inherited = _basic_variables()
        self.inherited = dict(inherited)
        self._check_text()

    def _check_text(self) -> None:
        if not self.argv or not self.argv[0].strip():
            raise InvalidInput("a command needs a program to run")
        for name in self.env:
            if not name or "=" in name or name == "$":
                raise InvalidInput(f"{name!r} is not the name of a variable")
        for text in (*self.argv, self.cwd, *self.env, *self.env.values(), self.stdin or ""):
            if not isinstance(text, str) or "\0" in text or text.encode(errors="replace").decode() != text:
                raise InvalidInput(f"a command's arguments and variables must be UTF-8 text with no NUL, not {text!r}")
        if self.shell and (unclear := [word for word in self.argv[1:] if shlex.quote(word) != word]):
            raise InvalidInput(
                f"it is not clear whether the shell should read {unclear[0]!r} as code or as text: "
                "give the whole script as one quoted argument"
            )

    def describe(self) -> str:
        return " ".join(self.argv) if self.shell else shlex.join(self.argv)


def _ping_address(given: str) -> str:
    address = str(given).strip()
    if not re.fullmatch(r"https?://[^\s/?#]+[^\s#]*", address, re.IGNORECASE) or not address.isprintable():
        raise InvalidInput("a ping's address begins with https:// or http://, and has no spaces")
    return address


def _signal_name(given: str | int) -> str:
    text = str(given).strip().upper()
    try:
        return (
            signal.Signals(int(text)) if text.isdecimal() else signal.Signals[f"SIG{text.removeprefix('SIG')}"]
        ).name
    except (KeyError, ValueError):
        raise InvalidInput(f"unknown signal {given!r}: use a name such as TERM, INT or HUP") from None
