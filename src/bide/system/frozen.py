"""An app that PyInstaller has frozen has no Python to start. Its helper processes are its own program, with a role."""

import os
import sys
from collections.abc import Mapping
from typing import Literal

FLAG = "--bide-role"
MISSING_CALL = (
    "this frozen app cannot start Bide's helper processes, since each would be the app again: "
    "call bide.freeze_support() first under `if __name__ == '__main__':`"
)
Role = Literal["worker", "guardian", "sandbox", "break", "resident", "on-demand", "trial"]
_LIBRARY_PATH = "LD_LIBRARY_PATH"

supported = False
"""Whether `freeze_support` has been called in this process."""


def is_frozen() -> bool:
    return bool(getattr(sys, "frozen", False))


def role() -> str | None:
    """What Bide started this process for, if it did."""
    return sys.argv[2] if is_frozen() and len(sys.argv) > 2 and sys.argv[1] == FLAG else None


def is_before_its_role() -> bool:
    """Whether this is a helper process that is still running the app's script, which must then start nothing."""
    return _is_helper and not supported


def bundle() -> str:
    """The folder that holds the frozen app's libraries and data."""
    return str(vars(sys)["_MEIPASS"])


def command(role: Role) -> list[str]:
    return [sys.executable, FLAG, role]


def bootloader_variables() -> dict[str, str]:
    """With these, a helper uses this process's unpacked files and libraries. There are none unless it is frozen."""
    if not is_frozen():
        return {}
    variables = {name: value for name, value in os.environ.items() if name.startswith("_PYI_")}
    if sys.platform not in ("win32", "darwin"):
        # The app may have taken its folder out, to start other programs, and a helper's bootloader does not add it.
        folders = [bundle(), *os.environ.get(_LIBRARY_PATH, "").split(os.pathsep)]
        variables[_LIBRARY_PATH] = os.pathsep.join(dict.fromkeys(filter(None, folders)))
    return variables


def for_other_programs(variables: Mapping[str, str]) -> dict[str, str]:
    """The variables without what the bootloader added, which would have a program load the app's libraries."""
    if not is_frozen():
        return dict(variables)
    restored = {name: value for name, value in variables.items() if not name.startswith("_PYI_")}
    if bundle() in restored.get(_LIBRARY_PATH, "").split(os.pathsep):
        del restored[_LIBRARY_PATH]
        if original := restored.pop(f"{_LIBRARY_PATH}_ORIG", None):
            restored[_LIBRARY_PATH] = original
    return restored


def for_a_new_instance(variables: Mapping[str, str]) -> dict[str, str]:
    """For a process that outlives this one, and so must not use unpacked files that go when this one ends."""
    return for_other_programs(variables) | ({"PYINSTALLER_RESET_ENVIRONMENT": "1"} if is_frozen() else {})


_is_helper = role() is not None
