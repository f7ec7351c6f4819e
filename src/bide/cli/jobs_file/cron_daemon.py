"""What this machine's cron adds to the meaning of a crontab."""

import os
import re
import shutil
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from bide import InvalidInput, find_zone, local_zone

MAILERS_PATH = "/usr/sbin:/usr/bin:/bin"
_DEBIANS_PATH = "/usr/bin:/bin"
_CRONIES_PATH = "/usr/bin:/bin:/usr/sbin:/sbin"
_SYSTEMDS_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_PAM_FILES = ("etc/environment", "etc/default/locale")
_PAM_VARIABLE = re.compile(r"""^[ \t]*(?:export )?(\w+)=["']?([^#\n\0]*?)["']?(?:#.*)?$""", re.MULTILINE | re.ASCII)


class Daemon(NamedTuple):
    variables: dict[str, str]
    """What a command gets before the crontab has set anything."""
    is_cronie: bool
    has_sendmail: bool
    zone: str | None
    """The machine's zone, which cron goes by, if this shell's `TZ` names another."""


def of_this_machine(root: Path = Path("/")) -> Daemon:
    folders = os.pathsep.join(str(root / folder.lstrip("/")) for folder in MAILERS_PATH.split(":"))
    is_cronie = bool(shutil.which("crond", path=folders)) and not shutil.which("cron", path=folders)
    from_pam = dict(pair for file in _PAM_FILES for pair in _PAM_VARIABLE.findall(_text(root / file)))
    path = _CRONIES_PATH if is_cronie else _DEBIANS_PATH
    # Ubuntu starts cron with -P, so that it passes on the system's PATH in place of its own.
    if re.search(r"^ExecStart=.* -P\b", _text(root / "lib/systemd/system/cron.service"), re.MULTILINE):
        path = from_pam.get("PATH", _SYSTEMDS_PATH)
    zone = _other_zone(root)
    variables = {name: value for name, value in from_pam.items() if name not in ("HOME", "LOGNAME")}
    variables = ({"TZ": zone} if zone else {}) | variables | {"PATH": path, "SHELL": "/bin/sh"}
    return Daemon(variables, is_cronie, bool(shutil.which("sendmail", path=folders)), zone)


def _other_zone(root: Path) -> str | None:
    _, in_database, name = os.path.realpath(root / "etc/localtime").rpartition("/zoneinfo/")
    with suppress(InvalidInput):
        if os.environ.get("TZ") and in_database and (zone := find_zone(name).key) != local_zone().key:
            return zone
    return None


def _text(path: Path) -> str:
    with suppress(OSError):
        return path.read_text(encoding="utf-8", errors="replace")
    return ""
