"""Seeing the device as the engine does, and overruling it."""

from msgspec.structs import replace

from bide.model.device import Level, Signal
from bide.model.errors import InvalidInput
from bide.model.settings import Override
from bide.model.units import Duration, DurationLike, optional_datetime, whole_number
from bide.model.views import DeviceReading, DeviceState
from bide.rules import readings
from bide.runtime.async_forms import async_form
from bide.runtime.client import Runtime
from bide.runtime.status import Explainer
from bide.store import meta


class Device:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime

    def read(self) -> DeviceState:
        """Each reading with its source, and the device policy."""
        runtime = self._runtime
        with runtime.read() as db:
            settings, now = meta.settings(db, runtime.device), db.now()
            owner = next((owner.info for owner in runtime.owners(db) if owner.info.device == runtime.device), None)
        sensed = Explainer(runtime).sensed(set(Signal), owner)
        overrides = readings.in_force(settings.overrides, sensed, now)
        effective, shown = readings.effective(overrides, sensed), []
        for signal in readings.SETTABLE:
            reading, override = effective.get(signal), overrides.get(signal)
            source = reading.source if reading else "no sensor can read it"
            if override and signal in sensed:
                source += f"; {sensed[signal].reading.source} says {readings.spell(sensed[signal].reading.value)}"
            until = optional_datetime(override.until) if override else None
            shown.append(DeviceReading(signal, reading.value if reading else None, source, override is not None, until))
        return DeviceState(shown, settings.policy)

    def set(self, /, *, lasting: DurationLike | None = None, **levels: Level) -> None:
        """Overrule readings, such as `power="battery"`, until the time is up or the device joins another network."""
        stated, length = readings.parse_levels(levels), Duration.optional(lasting, "the time", least=1)
        if not stated:
            raise InvalidInput("name a reading to set, such as power=battery or network=metered")
        network = Explainer(self._runtime).sensed({Signal.NETWORK_ID}, None).get(Signal.NETWORK_ID)
        with self._runtime.write() as db:
            db.exclusive()
            now, tied_to = db.now(), None if network is None else str(network.reading.value)
            new = {signal: Override(value, now, length and now + length, tied_to) for signal, value in stated.items()}
            device = self._runtime.device
            meta.set_overrides(db, device, meta.settings(db, device).overrides | new)
            db.notify()

    def reset(self) -> None:
        """Go back to what the sensors say."""
        with self._runtime.write() as db:
            meta.set_overrides(db, self._runtime.device, {})
            db.notify()

    def set_policy(
        self,
        *,
        energy_saver: bool | None = None,
        low_battery: int | None = None,
        critical_battery: int | None = None,
        large_on_metered: bool | None = None,
    ) -> None:
        """Say whether energy saver pauses work, which levels are low and critical, and where large transfers go."""
        given = {
            "energy_saver": energy_saver,
            "low_battery": low_battery,
            "critical_battery": critical_battery,
            "large_on_metered": large_on_metered,
        }
        with self._runtime.write() as db:
            db.exclusive()
            policy = replace(
                meta.settings(db).policy, **{key: value for key, value in given.items() if value is not None}
            )
            whole_number(policy.low_battery, "low_battery", 0, 100)
            whole_number(policy.critical_battery, "critical_battery", 0, policy.low_battery)
            if not isinstance(policy.energy_saver, bool) or not isinstance(policy.large_on_metered, bool):
                raise InvalidInput("energy_saver and large_on_metered must be True or False")
            meta.change_settings(db, policy=policy)
            db.notify()

    read_async = async_form(read)
    set_async = async_form(set)
    reset_async = async_form(reset)
    set_policy_async = async_form(set_policy)
