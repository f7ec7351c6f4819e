"""What those above an extension allow it."""

from typing import Any, Self

import msgspec

from bide.model.errors import InvalidInput
from bide.model.units import (
    DAY,
    MINUTE,
    SECOND,
    Duration,
    Millis,
    did_you_mean,
    format_size,
    one_of,
    parse_size,
    whole_number,
)

LAYERS = ("device", "tenant", "privacy")
BACKGROUND = ("scheduled", "event", "network", "daemon")
_MIB = 2**20
_DURATIONS = ("min_interval", "timer_step", "timeout", "cpu", "cpu_per_day")
_SIZES = ("memory", "network", "writes", "storage", "network_per_day", "writes_per_day")
_LISTS = ("extensions", "background", "permissions")
_SWITCHES = ("periodic_network", "metered_network")


class Policy(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """One layer's bounds on every extension. None is no opinion. Lists allow; their entries may hold `*`."""

    extensions: tuple[str, ...] | None = None
    background: tuple[str, ...] | None = None
    permissions: tuple[str, ...] | None = None
    periodic_network: bool | None = None
    metered_network: bool | None = None
    # These two are floors.
    min_interval: Millis | None = None
    timer_step: Millis | None = None
    # The rest are ceilings: for an extension, for one of its attempts, and for a stretch of time.
    jobs: int | None = None
    concurrency: int | None = None
    pending: int | None = None
    storage: int | None = None
    starts_per_hour: int | None = None
    wakeups_per_hour: int | None = None
    timeout: Millis | None = None
    cpu: Millis | None = None
    memory: int | None = None
    network: int | None = None
    writes: int | None = None
    children: int | None = None
    depth: int | None = None
    cpu_per_day: Millis | None = None
    network_per_day: int | None = None
    writes_per_day: int | None = None
    requests_per_minute: int | None = None
    notices_per_hour: int | None = None

    @classmethod
    def parse(cls, /, **given: Any) -> Self:
        """From settings as people write them, such as `min_interval="1h", memory="64MiB"`."""
        return cls(**{name: _parse_setting(name, value) for name, value in given.items()})

    def stated(self) -> dict[str, str]:
        """The settings on which it has an opinion, as people would write them."""
        return {name: _spell(name, value) for name, value in msgspec.structs.asdict(self).items() if value is not None}


def _spell(name: str, value: Any) -> str:
    if name in _LISTS:
        return ", ".join(value) or "none"
    if name in _DURATIONS:
        return str(Duration(value))
    return format_size(value) if name in _SIZES else str(value).lower()


def _parse_setting(name: str, value: Any) -> Any:
    if name not in Policy.__struct_fields__:
        raise InvalidInput(f"a policy has no setting {name!r}{did_you_mean(name, Policy.__struct_fields__)}")
    if name in _DURATIONS:
        return int(Duration.parse(value, name, least=1))
    if name in _SIZES:
        return parse_size(value, name)
    if name in _SWITCHES and isinstance(value, bool):
        return value
    if name in _LISTS and isinstance(value, list | tuple) and all(isinstance(item, str) for item in value):
        return tuple(one_of(item, name, BACKGROUND) if name == "background" else item.strip() for item in value)
    if name in _SWITCHES or name in _LISTS:
        raise InvalidInput(f"{name} must be {'a list of text' if name in _LISTS else 'true or false'}, not {value!r}")
    return whole_number(value, name, least=0 if name in ("children", "depth", "notices_per_hour") else 1)


BUILT_IN = Policy(
    min_interval=15 * MINUTE,
    timer_step=SECOND,
    jobs=32,
    concurrency=1,
    pending=1000,
    storage=16 * _MIB,
    starts_per_hour=240,
    wakeups_per_hour=12,
    timeout=10 * MINUTE,
    cpu=MINUTE,
    memory=512 * _MIB,
    network=64 * _MIB,
    writes=8 * _MIB,
    children=50,
    depth=3,
    cpu_per_day=20 * MINUTE,
    network_per_day=256 * _MIB,
    writes_per_day=64 * _MIB,
    requests_per_minute=600,
    notices_per_hour=6,
)
ANONYMOUS = Policy(timer_step=5 * MINUTE)
"""What anonymous mode asks by itself, before any signed privacy policy."""
LONGEST_VALIDITY = 400 * DAY


class SignedPolicy(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """What an administrator signs."""

    layer: str
    epoch: int
    issued_at: Millis
    expires_at: Millis
    policy: Policy
    tenant: str | None = None


class Layer(msgspec.Struct, frozen=True):
    """A pinned key, and the latest policy that it has signed. `epoch` outlasts the policy, so none can roll back."""

    key: str
    epoch: int = 0
    signed: SignedPolicy | None = None
    not_before: Millis = 0
