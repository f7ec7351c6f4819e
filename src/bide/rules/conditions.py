"""How the state of the device holds a run: by its conditions, and by the device policy."""

import shlex
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from bide.model.conditions import Condition, Unmetered
from bide.model.device import LISTS, Level, Reading, Signal
from bide.model.records import Lane, Reason
from bide.model.settings import Settings
from bide.model.spec import JobSpec
from bide.model.states import Origin, Priority
from bide.rules.facts import Facts
from bide.rules.readings import spell

_LARGE_TRANSFER = Unmetered()
_POLICY_SIGNALS = frozenset({Signal.POWER, Signal.BATTERY, Signal.THERMAL, Signal.ENERGY_SAVER})
_STATES: dict[tuple[Signal, Level], str] = {
    (Signal.POWER, "battery"): "the device is on battery",
    (Signal.CHARGING, False): "the device is not plugged in",
    (Signal.ONLINE, False): "the device is offline",
    (Signal.NETWORK, "metered"): "the network is metered",
    (Signal.LOCAL_NETWORK, False): "no network link is up",
    (Signal.IDLE, False): "the device is in use",
    (Signal.ANONYMOUS_PATH, False): "there is none",
}


class Requirement(NamedTuple):
    """A condition that a policy sets, and that not even a forced run may pass. `remark` follows its description."""

    condition: Condition
    code: str
    remark: str = ""


def signals_needed(
    spec: JobSpec, origin: Origin, settings: Settings, required: Sequence[Requirement]
) -> frozenset[Signal]:
    """The signals that the decision about such a run will look at."""
    if origin.forced:
        return frozenset(signal for each in required for signal in each.condition.needs)
    return condition_signals(spec, settings, required) | (frozenset() if spec.essential else _POLICY_SIGNALS)


def condition_signals(spec: JobSpec, settings: Settings, required: Sequence[Requirement]) -> frozenset[Signal]:
    conditions = (*_own(spec, settings, required), *(each.condition for each in required))
    return frozenset(signal for condition in conditions for signal in condition.needs)


def unmet_requirements(required: Sequence[Requirement], facts: Facts) -> Iterator[Reason]:
    for condition, code, remark in required:
        if (signal := condition.unmet(facts.readings)) is not None:
            reading = facts.readings.get(signal)
            state = _state(signal, reading) if reading else f"the {signal} reading is unknown"
            message = f"waiting for {condition.describe()}{remark}: {state}"
            yield Reason(code, message, condition.describe(), facts.since.get(signal), signals=tuple(condition.needs))


def unmet_conditions(spec: JobSpec, lane: Lane, facts: Facts, required: Sequence[Requirement]) -> Iterator[Reason]:
    for condition in _own(spec, facts.settings, required):
        signal = condition.unmet(facts.readings)
        if signal is None:
            continue
        code, message, override = condition.word, f"waiting for {condition.describe()}", forcing(spec, lane)
        if condition is _LARGE_TRANSFER:
            code, message = "large_transfer", f"a large transfer, {message}"
            override = "bide device policy large_on_metered=yes"
        if (reading := facts.readings.get(signal)) is None:
            message += f": the {signal.replace('_', ' ')} reading is unknown on this device"
            release = "a sensor that can read it, or a reading set by you"
            if signal not in LISTS:
                override = f"bide device set {signal}={spell(condition.needs[signal])}"
        else:
            message += f": {condition.absence() or _state(signal, reading)}"
            release = condition.describe()
        since = facts.since.get(signal)
        yield Reason(code, message, release, since, None, override, tuple(condition.needs), forcible=True)


def _own(spec: JobSpec, settings: Settings, required: Sequence[Requirement]) -> tuple[Condition, ...]:
    own = spec.when
    if required:
        own = tuple(condition for condition in own if all(each.code != condition.word for each in required))
    return (*own, _LARGE_TRANSFER) if spec.large_transfer and not settings.policy.large_on_metered else own


def _state(signal: Signal, reading: Reading) -> str:
    if signal is Signal.BATTERY:
        words = f"the battery is at {reading.value}%"
    elif signal is Signal.THERMAL:
        words = f"the device is {reading.value}"
    else:
        words = _STATES.get((signal, reading.value), f"{signal} reads {spell(reading.value)}")
    return f"{words} ({reading.source})"


def forcing(spec: JobSpec, lane: Lane) -> str | None:
    """The command forces the runs that are held. If there are none it makes one, which cannot be given arguments."""
    return f"bide now {shlex.quote(spec.name)} --force" if lane.head or spec.payload else None


def device_policy(spec: JobSpec, lane: Lane, facts: Facts) -> Iterator[Reason]:
    if spec.essential:
        return
    policy, readings = facts.settings.policy, facts.readings
    optional = lane.origin < Origin.ALERT and lane.priority >= Priority.BACKGROUND

    def held(code: str, message: str, release: str, *signals: Signal) -> Reason:
        since = facts.since.get(signals[0])
        return Reason(code, message, release, since, None, forcing(spec, lane), signals, forcible=True)

    power, battery = readings.get(Signal.POWER), readings.get(Signal.BATTERY)
    if power and battery and power.value == "battery":
        state, signals = _state(Signal.BATTERY, battery), (Signal.BATTERY, Signal.POWER)
        if int(battery.value) <= policy.critical_battery:
            yield held("critical_battery", f"only essential jobs run while {state}", "mains power", *signals)
        elif int(battery.value) <= policy.low_battery and optional:
            yield held("low_battery", f"optional work waits while {state}", "mains power", *signals)
    thermal = readings.get(Signal.THERMAL)
    if thermal and (thermal.value == "critical" or (thermal.value == "hot" and optional)):
        message = f"work waits while the device's temperature is {thermal.value} ({thermal.source})"
        yield held("heat", message, "the device cooling down", Signal.THERMAL)
    saver = readings.get(Signal.ENERGY_SAVER)
    if not (saver and saver.value and policy.energy_saver):
        return
    message = f"automatic work is paused while energy saver is on ({saver.source})"
    automatic = lane.origin is Origin.TRIGGER and lane.priority > Priority.INTERACTIVE
    if optional:
        yield held("energy_saver", message, "energy saver being turned off", Signal.ENERGY_SAVER)
    elif automatic and not (power and power.value == "mains"):
        release = "mains power, or energy saver being turned off"
        yield held("energy_saver", message, release, Signal.ENERGY_SAVER, Signal.POWER)
