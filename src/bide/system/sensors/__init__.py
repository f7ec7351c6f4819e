"""The sensors that each operating system offers."""

import sys

from bide.model.device import Sensor


def system_sensors() -> list[Sensor]:
    """This platform's sensors, best first. Nothing is opened until one is read or watched."""
    from bide.system.sensors.links import LinkSensor
    from bide.system.sensors.mounts import MountSensor

    return [*_platform_sensors(), MountSensor(), LinkSensor()]


def _platform_sensors() -> list[Sensor]:
    sensors: list[Sensor]
    if sys.platform in ("linux", "android"):
        from bide.system.sensors.routes import RouteSensor
        from bide.system.sensors.sysfs import PlatformProfileSensor, PowerSupplySensor, ThermalSensor
        from bide.system.sensors.system_bus import SystemBusSensor

        return [SystemBusSensor(), PowerSupplySensor(), PlatformProfileSensor(), ThermalSensor(), RouteSensor()]

    from bide.system.sensors.interfaces import InterfaceSensor

    if sys.platform == "win32":
        from bide.system.sensors.windows import WindowsSensor

        sensors = [WindowsSensor()]
    elif sys.platform == "darwin":
        from bide.system.sensors.macos import MacSensor

        sensors = [MacSensor()]
    else:
        sensors = []
    return [*sensors, InterfaceSensor()]
