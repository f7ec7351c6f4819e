"""A private D-Bus daemon with python-dbusmock standing in for the system's services.

with PrivateBus() as bus:
    bus.start("upower", "networkmanager")
    bus.set_on_battery(True)
    subprocess.run(command, env={**os.environ, **bus.environment})
"""

import contextlib
import functools
import os
import subprocess
import tempfile
from pathlib import Path

import pytest
from support.programs import require, unavailable

SYSTEM_PYTHON = "/usr/bin/python3"  # the interpreter that Debian's python3-dbusmock is installed for
MOCK = "org.freedesktop.DBus.Mock"
PROPERTIES = "org.freedesktop.DBus.Properties"
PATIENCE = 20


def _service(name, interface=None):
    return name, "/" + name.replace(".", "/"), interface or name


UPOWER = _service("org.freedesktop.UPower")
BATTERY = (UPOWER[0], f"{UPOWER[1]}/devices/DisplayDevice", f"{UPOWER[2]}.Device")
NETWORK_MANAGER = _service("org.freedesktop.NetworkManager")
LOGIND = _service("org.freedesktop.login1", "org.freedesktop.login1.Manager")
NOTIFICATIONS = _service("org.freedesktop.Notifications")
SERVICES = {
    "upower": UPOWER,
    "networkmanager": NETWORK_MANAGER,
    "logind": LOGIND,
    "power_profiles_daemon": _service("net.hadess.PowerProfiles"),
    "upower_power_profiles_daemon": _service("org.freedesktop.UPower.PowerProfiles"),
    "notification_daemon": NOTIFICATIONS,
}
# Debian 12's dbusmock predates this template, so a bare mock is given the one property.
WITHOUT_TEMPLATE = "upower_power_profiles_daemon"

# Unlike the stock configurations, this one cannot start any of the machine's real services.
CONFIGURATION = """<busconfig>
  <listen>{address}</listen>
  <servicedir>{folder}</servicedir>
  <policy context="default">
    <allow send_destination="*"/><allow receive_sender="*"/><allow own="*"/>
  </policy>
</busconfig>"""


@functools.cache
def _has_dbusmock():
    return subprocess.run([require(SYSTEM_PYTHON), "-c", "import dbusmock"], capture_output=True).returncode == 0


class PrivateBus:
    """Services start on mains power with no battery, online and unmetered, balanced, and not idle."""

    def __enter__(self):
        self._program = require("dbus-daemon")
        if not _has_dbusmock():
            unavailable("python3-dbusmock is not installed")
        pytest.importorskip("jeepney")
        self._temporary = tempfile.TemporaryDirectory(prefix="bus")  # pytest's paths are too long for a socket
        self.folder = Path(self._temporary.name)
        self.address = f"unix:path={self.folder}/bus"
        self.environment = {"DBUS_SYSTEM_BUS_ADDRESS": self.address, "DBUS_SESSION_BUS_ADDRESS": self.address}
        self.processes = {}
        self._joined = 0
        (self.folder / "bus.conf").write_text(CONFIGURATION.format(address=self.address, folder=self.folder))
        self.start_daemon()
        return self

    def __exit__(self, *_):
        self.stop_daemon()
        self._temporary.cleanup()

    def start_daemon(self):
        from jeepney.io.blocking import open_dbus_connection

        (self.folder / "bus").unlink(missing_ok=True)
        command = [self._program, "--nofork", "--print-address", f"--config-file={self.folder}/bus.conf"]
        daemon = self.processes["daemon"] = subprocess.Popen(command, stdout=subprocess.PIPE)
        with daemon.stdout:
            assert daemon.stdout.readline(), "dbus-daemon did not start"
        self._connection = open_dbus_connection(self.address, auth_timeout=PATIENCE)

    def stop_daemon(self):
        """End the bus first, so that its clients hear nothing of the services going."""
        self._connection.close()
        while self.processes:
            self._kill(next(iter(self.processes)))

    def start(self, *services):
        """Start mocks, named as in SERVICES, and wait until they answer."""
        for service in services:
            name, path, interface = SERVICES[service]
            arguments = [name, path, interface] if service == WITHOUT_TEMPLATE else ["--template", service]
            with self._owner_change(name):
                self.processes[service] = subprocess.Popen(
                    [SYSTEM_PYTHON, "-m", "dbusmock", "--system", *arguments],
                    env={**os.environ, **self.environment},
                    stdout=subprocess.DEVNULL,
                )
            self._complete(service)

    def stop(self, service):
        with self._owner_change(SERVICES[service][0]):
            self._kill(service)

    def set_on_battery(self, on_battery):
        self.set(UPOWER, OnBattery=("b", on_battery))

    def set_battery(self, percent):
        self.set(BATTERY, Percentage=("d", float(percent)), IsPresent=("b", True))

    def set_profile(self, profile):
        for service in self.processes:
            if service.endswith("power_profiles_daemon"):
                self.set(SERVICES[service], ActiveProfile=("s", profile))

    def set_metered(self, metered, guessed=False):
        self.set(NETWORK_MANAGER, Metered=("u", (1 if metered else 2) + (2 if guessed else 0)))

    def set_online(self, online):
        """Offline is a link without the internet. With no link at all, Bide would ask this machine's kernel."""
        self.set(NETWORK_MANAGER, Connectivity=("u", 4 if online else 3), State=("u", 70 if online else 60))

    def join_network(self, uuid):
        self._joined += 1
        path = f"{NETWORK_MANAGER[1]}/ActiveConnection/{self._joined}"
        interface = f"{NETWORK_MANAGER[2]}.Connection.Active"
        self.mock(NETWORK_MANAGER, "AddObject", "ssa{sv}a(ssss)", path, interface, {"Uuid": ("s", uuid)}, [])
        self.set(NETWORK_MANAGER, PrimaryConnection=("o", path))

    def set_idle(self, idle):
        self.set(LOGIND, IdleHint=("b", idle))

    def prepare_for_sleep(self, sleeping):
        self.mock(LOGIND, "EmitSignal", "sssav", LOGIND[2], "PrepareForSleep", "b", [("b", sleeping)])

    def notifications(self):
        """The title and body of each notification so far."""
        [calls] = self.mock(NOTIFICATIONS, "GetMethodCalls", "s", "Notify")
        return [(arguments[3][1], arguments[4][1]) for _, arguments in calls]

    def set(self, target, **variants):
        for name, variant in variants.items():
            self.call((*target[:2], PROPERTIES), "Set", "ssv", target[2], name, variant)

    def mock(self, target, method, signature, *arguments):
        return self.call((*target[:2], MOCK), method, signature, *arguments)

    def call(self, target, method, signature=None, *arguments):
        from jeepney import DBusAddress, new_method_call
        from jeepney.wrappers import unwrap_msg

        name, path, interface = target
        message = new_method_call(DBusAddress(path, name, interface), method, signature, arguments)
        return unwrap_msg(self._connection.send_and_get_reply(message, timeout=PATIENCE))

    def _complete(self, service):
        """Add what the templates lack. A mock answers only once it has loaded its template."""
        target = SERVICES[service]
        self.call((*target[:2], "org.freedesktop.DBus.Introspectable"), "Introspect")
        missing = {
            "networkmanager": {"Metered": ("u", 2), "PrimaryConnection": ("o", "/")},
            WITHOUT_TEMPLATE: {"ActiveProfile": ("s", "balanced")},
        }.get(service, {})
        [present] = self.call((*target[:2], PROPERTIES), "GetAll", "s", target[2])
        for name in missing.keys() - present.keys():
            self.mock(target, "AddProperty", "ssv", target[2], name, missing[name])
        self.set(target, **missing)  # AddProperty announces nothing

    @contextlib.contextmanager
    def _owner_change(self, name):
        from jeepney import MatchRule

        rule = MatchRule(type="signal", member="NameOwnerChanged")
        rule.add_arg_condition(0, name)
        self.call(_service("org.freedesktop.DBus"), "AddMatch", "s", rule.serialise())
        with self._connection.filter(rule) as changes:
            yield
            self._connection.recv_until_filtered(changes, timeout=PATIENCE)

    def _kill(self, name):
        process = self.processes.pop(name)
        process.kill()
        process.wait()
