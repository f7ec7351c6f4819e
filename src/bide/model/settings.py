"""The switches and policies that hold for a whole store."""

import msgspec

from bide.model.device import Level, Signal
from bide.model.policy import BUILT_IN, Layer, Policy
from bide.model.units import DAY, Millis


class Override(msgspec.Struct, frozen=True):
    """A reading that the user has set. It lapses at `until`, or when the device leaves `network`."""

    value: Level
    since: Millis
    until: Millis | None
    network: str | None


class DevicePolicy(msgspec.Struct, frozen=True):
    """How the state of the device holds work that did not ask for a condition."""

    energy_saver: bool = True
    low_battery: int = 20
    critical_battery: int = 5
    large_on_metered: bool = False


class Config(msgspec.Struct, frozen=True, omit_defaults=True):
    """What the user has set for every owner. None leaves a setting as the app's code has it."""

    concurrency: int | None = None
    history: Millis | None = None
    log_size: int = 10 * 2**20
    log_total: int = 2**30
    log_age: Millis = 30 * DAY


class Settings(msgspec.Struct, frozen=True):
    paused_at: Millis | None = None
    paused_queues: dict[str, Millis] = {}
    policy: DevicePolicy = DevicePolicy()
    config: Config = Config()
    built_in: Policy = BUILT_IN
    layers: dict[str, Layer] = {}
    anonymous: bool = False
    route: str | None = None
    periodic_network: bool = True  # It applies only in anonymous mode.
    privacy_serial: int = 0
    overrides: dict[Signal, Override] = {}  # They belong to one device, and are stored apart.
