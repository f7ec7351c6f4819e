"""How a command becomes the arguments of a process, on each system."""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence

from bide.model.command import Command
from bide.model.errors import InvalidInput

_WINDOWS_CRASHES = range(0xC0000000, 0xD0000000)
_CODE_TO_CMD = set('"%!^&|<>()\r\n')


def arguments(command: Command, env: Mapping[str, str]) -> Sequence[str]:
    """Raises InvalidInput if its program cannot be found."""
    if not command.shell:
        found = _find(command, env)
        return _for_windows(found, command.argv[1:]) if sys.platform == "win32" else [*map(native, command.argv)]
    # cmd.exe has its own quoting, so it gets one string, from which /s drops just the outer quotes.
    if sys.platform == "win32":
        return f'"{env.get("COMSPEC", "cmd.exe")}" /d /s /c "{command.describe()}"'
    return ["/bin/sh", "-c", native(_script(command))]


def _script(command: Command) -> str:
    """A line that ends in `&` is waited for, so that the job ends when its work does, and as its work does."""
    line = command.describe()
    if not command.keep_children and re.search(r"(?<![&\\])&\s*\Z", line):
        return f'{line}\nwait $!; status=$?; wait; exit "$status"'
    return line


def native(text: str) -> str:
    """Text that can be handed to the system. What the owner's locale cannot spell goes as UTF-8."""
    try:
        os.fsencode(text)
    except UnicodeEncodeError:
        return os.fsdecode(text.encode(errors="surrogateescape"))
    return text


def _find(command: Command, env: Mapping[str, str]) -> str:
    program = command.argv[0]
    if os.path.dirname(program):
        path = os.path.join(command.cwd, program)
        if found := next((name for name in _spellings(path) if shutil.which(native(name))), None):
            return found
        absence = "is a folder" if os.path.isdir(path) else "does not exist"
        problem = "is not executable: chmod +x it" if os.path.isfile(path) else f"{absence}: check its path"
        raise InvalidInput(f"the program {os.path.normpath(path)} {problem}")
    for folder in env.get("PATH", os.defpath).split(os.pathsep):
        for name in _spellings(os.path.join(command.cwd, folder, program)):
            if shutil.which(native(name)):
                return name
    remedy = "use --shell to run a line of shell" if " " in program else "install it, or give its full path"
    raise InvalidInput(f"the program {program!r} was not found on the job's PATH: {remedy}")


def _spellings(path: str) -> list[str]:
    """Windows itself would search the owner's folder and PATH, and not the job's."""
    endings = [".com", ".exe", ".bat", ".cmd"]
    if sys.platform != "win32" or os.path.splitext(path)[1].lower() in endings:
        return [path]
    return [path + ending for ending in endings]


def _for_windows(program: str, words: Sequence[str]) -> list[str]:
    argv = [os.path.normpath(program), *words]
    if program.lower().endswith((".bat", ".cmd")):  # Windows hands these to cmd.exe, which has no quoting for all text
        for word in argv:
            quoted = subprocess.list2cmdline([word]).startswith('"')
            if set(word) & (set('"%!\r\n') if quoted else _CODE_TO_CMD):
                raise InvalidInput(f"cmd.exe would read {word!r} as code for a batch file: pass it with --env instead")
    return argv


def python() -> str:
    """Never pythonw: it has no console to hide, so each program that a handler started would open a window."""
    folder, name = os.path.split(sys.executable)
    return os.path.join(folder, "python.exe") if name.lower() == "pythonw.exe" else sys.executable


def was_killed(code: int) -> bool:
    """Whether the process ended without choosing its exit code."""
    return code < 0 or code in _WINDOWS_CRASHES
