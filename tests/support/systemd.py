"""A real `systemd --user`, in namespaces where it can see and stop nothing but its own children."""

import os
import subprocess
from contextlib import contextmanager
from pathlib import Path

from support.programs import require, run_in_namespaces, unavailable
from support.project import eventually

MANAGER = "/lib/systemd/systemd"
_TARGETS = ("default", "basic", "timers", "paths", "exit", "shutdown")
_UNITS = (*(f"{name}.target" for name in _TARGETS), "systemd-exit.service")


def run_with_systemd(function, *arguments):
    require("systemctl")
    if not os.path.exists(MANAGER):
        unavailable("systemd is not installed")
    run_in_namespaces(function, *arguments, more=["--pid", "--fork", "--mount-proc", "--kill-child", "--cgroup"])


def systemctl(*words):
    return subprocess.run(["systemctl", "--user", *words], capture_output=True, text=True).stdout.strip()


def prepare():
    for folder in ("/run", "/sys/fs/cgroup"):
        subprocess.run(["mount", "-t", "tmpfs", "tmpfs", folder], check=True)
    os.makedirs("/run/systemd/system")
    os.makedirs("/run/user/0", 0o700)
    os.makedirs(os.environ["HOME"], exist_ok=True)
    os.environ["XDG_RUNTIME_DIR"] = "/run/user/0"
    del os.environ["DBUS_SESSION_BUS_ADDRESS"]
    _stand_in_groups(".", "init.scope", "app.slice", "session.slice")


def allow(*names):
    """Give these services what they need to start."""
    _stand_in_groups(*(f"app.slice/{name}.service" for name in names))


def _stand_in_groups(*groups):
    """The machine's own control groups are not ours to change. These are always empty."""
    for group in groups:
        members = Path("/sys/fs/cgroup/systemd", group, "cgroup.procs")
        members.parent.mkdir(parents=True, exist_ok=True)
        members.touch()
        subprocess.run(["mount", "--bind", os.devnull, members], check=True)


@contextmanager
def logged_in():
    """The manager's variables are those of a login, and not the test's."""
    kept = ("HOME", "XDG_RUNTIME_DIR", "DBUS_SYSTEM_BUS_ADDRESS")
    nothing_else = Path(os.environ["HOME"], "system-units")  # so that none of the machine's own units starts
    nothing_else.mkdir(exist_ok=True)
    for name in _UNITS:
        (nothing_else / name).write_bytes(Path("/usr/lib/systemd/user", name).read_bytes())
    units = f"{os.environ['HOME']}/.config/systemd/user:{nothing_else}"
    manager = subprocess.Popen(
        [MANAGER, "--user"], env={name: os.environ[name] for name in kept} | {"SYSTEMD_UNIT_PATH": units}
    )
    try:
        eventually(lambda: systemctl("is-active", "default.target") == "active")
        yield
    finally:
        manager.terminate()
        manager.wait()
