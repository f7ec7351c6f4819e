import subprocess
import sys

import pytest
from support.bus import NOTIFICATIONS

from bide.system import notifications
from bide.system.notifications import notify

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="the session bus")

AWKWARD = "-e \"quoted\" 'too' $(name) <b>&"


@linux_only
def test_text_stays_text(bus):
    bus.start("notification_daemon")
    notify("a <b> & c", "<i>one</i> & two")
    bus.mock(NOTIFICATIONS, "AddMethod", "sssss", NOTIFICATIONS[2], "GetCapabilities", "", "as", "ret = ['body']")
    notify("no markup here", "1 < 2")
    notify("nul\0 \udcff 备份", "x" * 5000)
    assert bus.notifications() == [
        ("a <b> & c", "&lt;i&gt;one&lt;/i&gt; &amp; two"),
        ("no markup here", "1 < 2"),
        ("nul ? 备份", "x" * 1999 + "…"),
    ]


@linux_only
def test_the_bus_is_found_without_its_variable(bus, monkeypatch):
    bus.start("notification_daemon")
    monkeypatch.delenv("DBUS_SESSION_BUS_ADDRESS")
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(bus.folder))
    notify("title", "body")
    assert bus.notifications() == [("title", "body")]


@linux_only
def test_each_failure_names_its_cause(bus):
    with pytest.raises(OSError, match="this session has no notification service"):
        notify("title", "body")
    bus.stop_daemon()
    with pytest.raises(OSError, match="could not be reached: Connection refused"):
        notify("title", "body")
    (bus.folder / "bus").unlink()
    with pytest.raises(OSError, match="no session bus was found"):
        notify("title", "body")


def launch_on(platform, monkeypatch, outcome):
    launched = []

    def run(command, env, **_):
        launched.append((command, env))
        return subprocess.CompletedProcess(command, *outcome)

    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", platform)
        patch.setattr(notifications.subprocess, "run", run)
        notify(AWKWARD, "body")
    return launched[0]


def test_macos_gets_the_text_as_arguments(monkeypatch):
    command, _ = launch_on("darwin", monkeypatch, (0,))
    assert command[-3:] == ["--", AWKWARD, "body"]
    assert "quoted" not in " ".join(command[:-3])


def test_windows_gets_the_text_in_the_environment(monkeypatch):
    command, environment = launch_on("win32", monkeypatch, (0,))
    assert (environment["BIDE_TITLE"], environment["BIDE_BODY"]) == (AWKWARD, "body")
    assert "quoted" not in " ".join(command)


def test_a_failing_program_is_reported_in_one_line(monkeypatch):
    with pytest.raises(OSError, match=r"osascript failed: not allowed$"):
        launch_on("darwin", monkeypatch, (1, "", "not allowed\nat line 2\n"))
