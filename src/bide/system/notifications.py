"""Desktop notifications. The text is always handed over as data, never as part of a script or as markup."""

import html
import os
import subprocess
import sys
from collections.abc import Mapping
from urllib.parse import quote

from bide.system.sensors.dbus import Bus, BusError, BusObject, find_socket

_SERVER = BusObject("org.freedesktop.Notifications", "/org/freedesktop/Notifications", "org.freedesktop.Notifications")
_BUS_TIMEOUT_SECONDS = 5.0  # Long enough for the bus to start a notification server.
_PROGRAM_TIMEOUT_SECONDS = 20.0
_LONGEST_TEXT = 2000

_APPLESCRIPT = """on run texts
display notification (item 2 of texts) with title (item 1 of texts)
end run"""

# Windows shows toasts only for a registered application, so they go out under PowerShell's identity.
_POWERSHELL = "; ".join(
    (
        "$ErrorActionPreference = 'Stop'",
        "$manager = [Windows.UI.Notifications.ToastNotificationManager, Windows.UI.Notifications, "
        "ContentType = WindowsRuntime]",
        "$toast = $manager::GetTemplateContent([Windows.UI.Notifications.ToastTemplateType]::ToastText02)",
        "$lines = $toast.GetElementsByTagName('text')",
        "$null = $lines.Item(0).AppendChild($toast.CreateTextNode([string]$env:BIDE_TITLE))",
        "$null = $lines.Item(1).AppendChild($toast.CreateTextNode([string]$env:BIDE_BODY))",
        r"$app = '{1AC14E77-02E7-4E5D-B744-2EB1AE5198B7}\WindowsPowerShell\v1.0\powershell.exe'",
        "$manager::CreateToastNotifier($app).Show([Windows.UI.Notifications.ToastNotification]::new($toast))",
    )
)


def notify(title: str, body: str) -> None:
    """Show a notification on the user's desktop, or raise OSError with the cause."""
    show = {"darwin": _show_on_macos, "win32": _show_on_windows}.get(sys.platform, _show_on_session_bus)
    show(_displayable(title), _displayable(body))


def _displayable(text: str) -> str:
    """A job's output may hold anything, and one NUL or stray surrogate would lose the whole notification."""
    text = text if len(text) <= _LONGEST_TEXT else text[: _LONGEST_TEXT - 1] + "…"
    return "".join(char for char in text.encode(errors="replace").decode() if char >= " " or char in "\n\t")


def _show_on_session_bus(title: str, body: str) -> None:
    path = find_socket(_session_address())
    if path is None:
        raise OSError("there is no desktop session to notify: no session bus was found")
    try:
        with Bus(path, _BUS_TIMEOUT_SECONDS) as bus:
            [capabilities] = bus.call(_SERVER, "GetCapabilities", start_service=True)
            if "body-markup" in capabilities:  # The title is plain text on every server.
                body = html.escape(body, quote=False)
            bus.call(_SERVER, "Notify", "susssasa{sv}i", "Bide", 0, "", title, body, [], {}, -1)
    except BusError as error:
        if str(error).endswith(".ServiceUnknown"):
            raise OSError("this session has no notification service") from error
        raise OSError(f"the notification service failed: {error}") from error
    except OSError as error:
        raise OSError(f"the notification service could not be reached: {error.strerror or error}") from error


def _session_address() -> str:
    if address := os.environ.get("DBUS_SESSION_BUS_ADDRESS"):
        return address
    # Services and cron jobs are started without the variable.
    folders = [os.environ.get("XDG_RUNTIME_DIR")]
    if sys.platform != "win32":
        folders.append(f"/run/user/{os.getuid()}")
    return ";".join(f"unix:path={quote(folder)}/bus" for folder in folders if folder)


def _show_on_macos(title: str, body: str) -> None:
    _run(["/usr/bin/osascript", "-e", _APPLESCRIPT, "--", title, body], {})


def _show_on_windows(title: str, body: str) -> None:
    program = os.environ.get("SYSTEMROOT", r"C:\Windows") + r"\System32\WindowsPowerShell\v1.0\powershell.exe"
    _run([program, "-NoProfile", "-NonInteractive", "-Command", _POWERSHELL], {"BIDE_TITLE": title, "BIDE_BODY": body})


def _run(command: list[str], variables: Mapping[str, str]) -> None:
    try:
        result = subprocess.run(
            command,
            env={**os.environ, **variables},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_PROGRAM_TIMEOUT_SECONDS,
            creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
        )
    except subprocess.TimeoutExpired as error:
        raise OSError(f"{command[0]} did not finish in time") from error
    except OSError as error:
        raise OSError(f"{command[0]} could not be started: {error.strerror}") from error
    if result.returncode != 0:
        cause = result.stderr.strip().partition("\n")[0] or f"exit status {result.returncode}"
        raise OSError(f"{command[0]} failed: {cause}")
