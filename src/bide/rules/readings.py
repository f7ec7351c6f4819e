"""The readings that count: what the sensors say, under the user's overrides."""

from collections.abc import Mapping

from bide.model.device import LISTS, THERMAL_LEVELS, Level, Reading, Signal
from bide.model.errors import InvalidInput
from bide.model.records import Sensed
from bide.model.settings import Override
from bide.model.units import Millis, one_of, parse_switch, whole_number

OVERRIDE_SOURCE = "set by you"
SETTABLE = tuple(signal for signal in Signal if signal not in (Signal.NETWORK_ID, *LISTS))
_CHOICES = {
    Signal.POWER: ("mains", "battery"),
    Signal.NETWORK: ("metered", "unmetered", "offline"),
    Signal.THERMAL: THERMAL_LEVELS,
}


def in_force(
    overrides: Mapping[Signal, Override], sensed: Mapping[Signal, Sensed], now: Millis
) -> dict[Signal, Override]:
    network = sensed.get(Signal.NETWORK_ID)
    return {
        signal: override
        for signal, override in overrides.items()
        if (override.until is None or now < override.until)
        # A moment without any network, as after sleep, is not yet a change of network.
        and (override.network is None or network is None or network.reading.value == override.network)
    }


def effective(overrides: Mapping[Signal, Override], sensed: Mapping[Signal, Sensed]) -> dict[Signal, Reading]:
    readings = {signal: entry.reading for signal, entry in sensed.items()}
    return readings | {signal: Reading(override.value, OVERRIDE_SOURCE) for signal, override in overrides.items()}


def parse_levels(given: Mapping[str, Level]) -> dict[Signal, Level]:
    """Readings as a person states them, with those that they imply."""
    stated = {}
    for name, value in given.items():
        signal = Signal(one_of(name, "a reading", (*SETTABLE, *LISTS)))
        stated[signal] = _parse_level(signal, value)
    implied: dict[Signal, Level] = {}
    if Signal.POWER in stated:
        implied[Signal.CHARGING] = stated[Signal.POWER] == "mains"
    if stated.get(Signal.NETWORK) == "offline":
        del stated[Signal.NETWORK]
        implied[Signal.ONLINE] = False
    elif Signal.NETWORK in stated:
        implied[Signal.ONLINE] = True
    return implied | stated


def _parse_level(signal: Signal, value: Level) -> Level:
    if signal in LISTS:
        return str(value)
    text = str(value).strip().lower()
    if signal in _CHOICES:
        return one_of(text, signal, _CHOICES[signal])
    if signal is Signal.BATTERY:
        if not text.removesuffix("%").isdecimal():
            raise InvalidInput(f"battery must be a percentage, such as 40, not {value!r}")
        return whole_number(int(text.removesuffix("%")), "battery", 0, 100)
    return parse_switch(text, signal)


def spell(value: Level) -> str:
    return ("yes" if value else "no") if isinstance(value, bool) else str(value)


def checked(signal: Signal, reading: Reading) -> Reading:
    """A sensor's answer, in the form that the rules expect. Raises if it makes no sense."""
    value: Level = round(reading.value) if isinstance(reading.value, float) else reading.value
    return Reading(str(value) if signal is Signal.NETWORK_ID else _parse_level(signal, value), str(reading.source))
