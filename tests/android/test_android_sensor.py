"""What Android's answers mean. Its classes are stand-ins."""

import runpy
import sys
from importlib.resources import files
from unittest.mock import MagicMock

import pytest

from bide.model.device import Signal

PACKAGES = "android android.app android.app.job android.content android.net android.os android.provider java java.lang"


@pytest.fixture
def java(monkeypatch):
    java = MagicMock()
    for package in PACKAGES.split():
        monkeypatch.setitem(sys.modules, package, java)
    return java


@pytest.fixture
def device(java):
    return runpy.run_path(str(files("bide.android") / "device.py"))


@pytest.fixture
def read(java, device):
    java.Build.VERSION.SDK_INT = 24
    for extra in ("present", "plugged", "level", "scale"):
        setattr(java.BatteryManager, f"EXTRA_{extra.upper()}", extra)
    sensor = device["DeviceSensor"]

    def read(*signals, boot=1, handle=100, **extras):
        context = MagicMock()
        battery = context.registerReceiver.return_value
        battery.getIntExtra = battery.getBooleanExtra = extras.get
        context.getSystemService().getActiveNetwork().getNetworkHandle.return_value = handle
        java.Settings.Global.getInt.return_value = boot
        readings = sensor(context).read(set(signals))
        return tuple(readings[signal].value if signal in readings else None for signal in signals)

    return read


@pytest.mark.parametrize(
    ("extras", "expected"),
    [
        ({"present": True, "plugged": 0, "level": 50, "scale": 200}, ("battery", False, 25)),
        ({"present": True, "plugged": 2}, ("mains", True, None)),
        ({"present": False, "plugged": 0, "level": 0, "scale": 100}, ("mains", True, 100)),
    ],
)
def test_power(read, extras, expected):
    assert read(Signal.POWER, Signal.CHARGING, Signal.BATTERY, **extras) == expected


def test_a_handle_names_a_network_only_until_the_next_boot(read):
    first = read(Signal.NETWORK_ID)
    assert first == read(Signal.NETWORK_ID)
    assert first not in (read(Signal.NETWORK_ID, handle=101), read(Signal.NETWORK_ID, boot=2))


@pytest.mark.parametrize(
    ("api", "deep", "light", "dozing"),
    [(24, True, False, True), (32, False, True, False), (33, False, True, True), (33, False, False, False)],
)
def test_light_doze_is_a_restriction_where_android_tells_of_it(java, device, api, deep, light, dozing):
    java.Build.VERSION.SDK_INT, context = api, MagicMock()
    system = context.getSystemService()
    system.isBackgroundRestricted.return_value = False
    system.isDeviceIdleMode.return_value, system.isDeviceLightIdleMode.return_value = deep, light
    assert device["SystemScheduler"](context, "service").restriction() == ("the device is in Doze" if dozing else None)


@pytest.mark.parametrize(("own", "shown"), [(7, 7), (0, 9)])
def test_a_notice_has_an_icon_even_if_the_app_has_none(java, device, own, shown):
    service = MagicMock()
    service.getApplicationInfo().icon, java.R.drawable.stat_notify_sync = own, 9
    device["ServiceNotice"](service, "title").show("text")
    java.Notification.Builder().setContentTitle().setSmallIcon.assert_called_once_with(shown)
