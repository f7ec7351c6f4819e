"""Which properties of Linux's system services tell each signal, and what their values mean."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from bide.model.device import Reading, Signal
from bide.system.sensors.dbus import BusObject
from bide.system.sensors.readings import network_id, whole_percent

UPOWER = BusObject("org.freedesktop.UPower", "/org/freedesktop/UPower", "org.freedesktop.UPower")
# UPower's sum of the batteries that power the machine, without those of mice and headsets.
DISPLAY_DEVICE = BusObject(UPOWER.service, f"{UPOWER.path}/devices/DisplayDevice", f"{UPOWER.interface}.Device")
POWER_PROFILES = tuple(
    BusObject(name, "/" + name.replace(".", "/"), name)
    for name in ("org.freedesktop.UPower.PowerProfiles", "net.hadess.PowerProfiles")
)
NETWORK_MANAGER = BusObject(
    "org.freedesktop.NetworkManager", "/org/freedesktop/NetworkManager", "org.freedesktop.NetworkManager"
)
LOGIND = BusObject("org.freedesktop.login1", "/org/freedesktop/login1", "org.freedesktop.login1.Manager")

# Below these states NetworkManager has no default route of its own. Another tool may have set one up on an
# interface that it does not manage, so the question is left to the kernel's routing table.
_CONNECTED_SITE, _CONNECTED_GLOBAL = 60, 70
_CONNECTIVITY_PORTAL = 2
_METERED: Mapping[object, Reading] = {
    1: Reading("metered", "NetworkManager"),
    2: Reading("unmetered", "NetworkManager"),
    3: Reading("metered", "NetworkManager's guess"),
    4: Reading("unmetered", "NetworkManager's guess"),
}

# Gives a property's value, or None if the service or the property is not there.
Get = Callable[[BusObject, str], object]


class Probe(NamedTuple):
    """How to read one signal, and the properties whose changes can alter the answer."""

    read: Callable[[Get], Reading | None]
    objects: tuple[BusObject, ...]
    properties: tuple[str, ...]


def _power(get: Get) -> Reading | None:
    on_battery = get(UPOWER, "OnBattery")
    return Reading("battery" if on_battery else "mains", "UPower") if isinstance(on_battery, bool) else None


def _charging(get: Get) -> Reading | None:
    on_battery = get(UPOWER, "OnBattery")
    return Reading(not on_battery, "UPower") if isinstance(on_battery, bool) else None


def _battery(get: Get) -> Reading | None:
    present = get(DISPLAY_DEVICE, "IsPresent")
    if present is False:
        return Reading(100, "UPower: no battery")
    percent = get(DISPLAY_DEVICE, "Percentage") if present else None
    return Reading(whole_percent(percent), "UPower") if isinstance(percent, float) else None


def _energy_saver(get: Get) -> Reading | None:
    for daemon in POWER_PROFILES:
        if isinstance(profile := get(daemon, "ActiveProfile"), str):
            return Reading(profile == "power-saver", "power profiles")
    return None


def _online(get: Get) -> Reading | None:
    state = get(NETWORK_MANAGER, "State")
    if state == _CONNECTED_GLOBAL:
        return Reading(True, "NetworkManager")
    if state == _CONNECTED_SITE:
        portal = get(NETWORK_MANAGER, "Connectivity") == _CONNECTIVITY_PORTAL
        return Reading(False, f"NetworkManager: {'a sign-in page is in the way' if portal else 'no internet access'}")
    return None


def _local_network(get: Get) -> Reading | None:
    connected = get(NETWORK_MANAGER, "State") in (_CONNECTED_SITE, _CONNECTED_GLOBAL)
    return Reading(True, "NetworkManager") if connected else None


def _network(get: Get) -> Reading | None:
    metered = get(NETWORK_MANAGER, "Metered")
    return _METERED.get(metered) if isinstance(metered, int) else None


def _network_id(get: Get) -> Reading | None:
    path = get(NETWORK_MANAGER, "PrimaryConnection")
    if not isinstance(path, str) or path == "/" or not path.startswith("/"):
        return None
    # The path is new at each reconnection; the profile's UUID stays.
    uuid = get(BusObject(NETWORK_MANAGER.service, path, f"{NETWORK_MANAGER.interface}.Connection.Active"), "Uuid")
    return Reading(network_id([uuid]), "NetworkManager") if isinstance(uuid, str) else None


def _idle(get: Get) -> Reading | None:
    idle = get(LOGIND, "IdleHint")
    return Reading(idle, "logind") if isinstance(idle, bool) else None


PROBES: Mapping[Signal, Probe] = {
    Signal.POWER: Probe(_power, (UPOWER,), ("OnBattery",)),
    Signal.CHARGING: Probe(_charging, (UPOWER,), ("OnBattery",)),
    Signal.BATTERY: Probe(_battery, (DISPLAY_DEVICE,), ("IsPresent", "Percentage")),
    Signal.ENERGY_SAVER: Probe(_energy_saver, POWER_PROFILES, ("ActiveProfile",)),
    Signal.ONLINE: Probe(_online, (NETWORK_MANAGER,), ("State", "Connectivity")),
    Signal.LOCAL_NETWORK: Probe(_local_network, (NETWORK_MANAGER,), ("State",)),
    Signal.NETWORK: Probe(_network, (NETWORK_MANAGER,), ("Metered",)),
    Signal.NETWORK_ID: Probe(_network_id, (NETWORK_MANAGER,), ("PrimaryConnection",)),
    Signal.IDLE: Probe(_idle, (LOGIND,), ("IdleHint",)),
}
