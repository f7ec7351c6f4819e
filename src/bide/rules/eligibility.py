"""Whether a run may start. The engine obeys `reasons` and `bide why` prints it."""

import shlex
from collections.abc import Iterator, Mapping

import msgspec

from bide.model.conditions import AnonymousPath, Condition, Unmetered
from bide.model.device import Level, Reading, Signal
from bide.model.grants import Account, Grant
from bide.model.limits import Rate
from bide.model.records import JobRecord, Lane, OwnerInfo, Reason
from bide.model.settings import Settings
from bide.model.spec import JobSpec
from bide.model.states import Origin, Priority
from bide.model.units import SECOND, Millis, roughly
from bide.rules import authority
from bide.rules.readings import spell
from bide.rules.throttles import Circuit, Window

_LARGE_TRANSFER, _BY_POLICY, _ROUTE = Unmetered(), Unmetered(), AnonymousPath()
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


class Facts(msgspec.Struct):
    """What holds for every job at one instant, on one owner."""

    now: Millis
    settings: Settings
    readings: Mapping[Signal, Reading]
    since: Mapping[Signal, Millis]
    owner: OwnerInfo | None
    busy: int
    busy_for_extensions: int = 0
    summoned: Millis | None = None  # the lifespan of the headless owner that the system starts when there is none


class Usage(msgspec.Struct, frozen=True):
    """How much of a job's limits is taken."""

    running: int = 0
    pool_running: int = 0
    starts: Window = Window()
    pool_starts: Window = Window()
    circuit: Circuit = Circuit()
    probing: bool = False
    grant: Grant | None = None
    account: Account = Account()


def reasons(job: JobRecord, lane: Lane, facts: Facts, usage: Usage) -> list[Reason]:
    """Every reason why the first run of `lane` may not start now."""
    found = [*_owner(job, lane, facts), *_switches(job, lane, facts)]
    found += privacy_holds(job.spec, facts)
    if job.spec.extension:
        found += authority.denials(job.spec, usage.grant, facts.settings, facts.now)
        found += _extension(job.spec, facts, usage)
    if lane.origin is not Origin.FORCED:
        found += unmet_conditions(job.spec, facts)
        found += _device_policy(job.spec, lane, facts)
    if job.spec.limited:
        found += _limits(job.spec, lane, facts, usage)
    return found


def signals_needed(spec: JobSpec, origin: Origin, settings: Settings) -> frozenset[Signal]:
    """The signals that `reasons` will look at."""
    needed = frozenset(signal for condition in _binding(spec, settings) for signal in condition.needs)
    if origin is Origin.FORCED:
        return needed
    return needed | condition_signals(spec, settings) | (frozenset() if spec.essential else _POLICY_SIGNALS)


def condition_signals(spec: JobSpec, settings: Settings) -> frozenset[Signal]:
    conditions = (*_conditions(spec, settings), *_binding(spec, settings))
    return frozenset(signal for condition in conditions for signal in condition.needs)


def _binding(spec: JobSpec, settings: Settings) -> tuple[Condition, ...]:
    """The conditions that not even a forced run may pass."""
    if not (spec.extension or spec.routed or spec.when):
        return ()
    route = (_ROUTE,) if authority.needs_route(spec, settings) else ()
    return (*route, _BY_POLICY) if spec.extension and authority.needs_unmetered(spec, settings) else route


def privacy_holds(spec: JobSpec, facts: Facts) -> Iterator[Reason]:
    if authority.goes_direct(spec, facts.settings):
        message = "anonymous mode is on, and this job would use the network directly: declare it routed=True"
        yield Reason("privacy_route", message, "leaving anonymous mode", override="bide privacy standard")
    for condition in _binding(spec, facts.settings):
        if (signal := condition.unmet(facts.readings)) is not None:
            reading, code = facts.readings.get(signal), "metered_policy" if condition is _BY_POLICY else condition.word
            state = _state(signal, reading) if reading else f"the {signal} reading is unknown"
            message = (
                f"waiting for {condition.describe()}{', as a policy demands' * (condition is _BY_POLICY)}: {state}"
            )
            yield Reason(code, message, condition.describe(), facts.since.get(signal), signals=tuple(condition.needs))


def _extension(spec: JobSpec, facts: Facts, usage: Usage) -> Iterator[Reason]:
    owner, settings = facts.owner, facts.settings
    yield from authority.holds(usage.grant, usage.account, settings, facts.now)
    if spec.sandboxed is None:
        return
    if owner and owner.unconfined and not (usage.grant and usage.grant.trusted):
        message = f"this system cannot confine an extension ({owner.unconfined})"
        yield Reason("unconfined", message, "marking it trusted", override=f"bide ext enable {spec.extension} --trust")
    if owner and facts.busy_for_extensions >= max(1, owner.concurrency - 1):
        yield Reason("host_slot", "the last slot is kept for the host's own jobs", "an attempt ending", passing=True)
    if usage.pool_running >= authority.ceiling(settings, "concurrency"):
        yield Reason(
            "extension_busy", "the extension is running all that it may at once", "an attempt ending", passing=True
        )
    rate = Rate(authority.ceiling(settings, "starts_per_hour"), "1h")
    yield from _rate(rate, usage.pool_starts, "the extension", facts.now)


def unmet_conditions(spec: JobSpec, facts: Facts) -> Iterator[Reason]:
    for condition in _conditions(spec, facts.settings):
        signal = condition.unmet(facts.readings)
        if signal is None:
            continue
        reading, wanted = facts.readings.get(signal), f"{signal}={spell(condition.needs[signal])}"
        code, message, override = condition.word, f"waiting for {condition.describe()}", _forcing(spec)
        if condition is _LARGE_TRANSFER:
            code, message = "large_transfer", f"a large transfer, {message}"
            override = "bide device policy large_on_metered=yes"
        if reading is None:
            message += f": the {signal.replace('_', ' ')} reading is unknown on this device"
            release, override = "a sensor that can read it, or a reading set by you", f"bide device set {wanted}"
        else:
            message += f": {_state(signal, reading)}"
            release = condition.describe()
        yield Reason(code, message, release, facts.since.get(signal), None, override, tuple(condition.needs))


def _conditions(spec: JobSpec, settings: Settings) -> tuple[Condition, ...]:
    own = tuple(condition for condition in spec.when if condition != _ROUTE)
    return (*own, _LARGE_TRANSFER) if spec.large_transfer and not settings.policy.large_on_metered else own


def _state(signal: Signal, reading: Reading) -> str:
    if signal is Signal.BATTERY:
        words = f"the battery is at {reading.value}%"
    elif signal is Signal.THERMAL:
        words = f"the device is {reading.value}"
    else:
        words = _STATES.get((signal, reading.value), f"{signal} reads {spell(reading.value)}")
    return f"{words} ({reading.source})"


def _forcing(spec: JobSpec) -> str:
    return f"bide now {shlex.quote(spec.name)} --force"


def _owner(job: JobRecord, lane: Lane, facts: Facts) -> Iterator[Reason]:
    spec, owner = job.spec, facts.owner
    if owner is None and facts.summoned is not None:
        message = "no owner is running: the system is to start one when a run is due, at a time of its choosing"
        yield Reason("no_owner", message, "the system starting one", override="bide run")
        yield from _time_limit(spec, facts.summoned, facts.summoned)
        return
    if owner is None:
        yield Reason("no_owner", "no owner is running, so nothing starts", "an owner starting", override="bide run")
        return
    if isinstance(spec.handler, str):
        versions = owner.handlers.get(spec.handler)
        if versions is None or spec.handler in owner.broken:
            cause = owner.broken.get(spec.handler, "the owner has no function of that name")
            message = f"its handler {spec.handler!r} is missing: {cause}"
            again = f"bide resume {shlex.quote(spec.name)}" if versions else None
            yield Reason("handler_missing", message, "an owner that can load the handler", override=again)
        elif lane.version not in versions:
            message = f"its payload has version {lane.version}, which the owner does not understand"
            yield Reason("payload_version", message, f"an owner whose job has migrate={{{lane.version}: ...}}")
    if job.device not in (None, owner.device):
        message = f"it was added on {job.device}, and no owner is running there"
        yield Reason("other_device", message, f"an owner starting on {job.device}")
    if owner.lifespan is not None:
        yield from _time_limit(spec, owner.lifespan, owner.time_left or 0)
    if owner.stopping and owner.stuck:
        message = f"the owner, process {owner.pid}, has shut down, but a thread of run {owner.stuck[0]} will not stop"
        yield Reason("owner_stopping", message, "that thread or process ending, or the process running the app again")
    elif owner.stopping:
        yield Reason("owner_stopping", "the owner is shutting down", "the next owner", passing=True)
    if facts.busy >= owner.concurrency and spec.graph is None:
        message = f"all {owner.concurrency} of the owner's slots are taken"
        yield Reason("no_slot", message, "an attempt ending", override="bide run --concurrency N", passing=True)


def needs_resident(spec: JobSpec, lifespan: Millis) -> bool:
    """Whether it would keep every headless owner to the end, or even a fresh one might have to leave a run unknown."""
    return spec.daemon or _might_outlast(spec, lifespan - min(5 * SECOND, lifespan // 10))


def _might_outlast(spec: JobSpec, length: Millis) -> bool:
    return not spec.idempotent and spec.graph is None and spec.timeout + spec.stop_grace > length


def _time_limit(spec: JobSpec, lifespan: Millis, left: Millis) -> Iterator[Reason]:
    if spec.daemon:
        message = "it needs the resident form: it is a daemon"
        yield Reason("needs_resident", message, "a resident owner", override="bide service install --resident")
    elif needs_resident(spec, lifespan):
        message = (
            f"it needs the resident form: it is not idempotent, and with a timeout of {spec.timeout} "
            f"it might outlast the {roughly(lifespan)} that a headless run has"
        )
        release = "a resident owner, or a shorter timeout"
        yield Reason("needs_resident", message, release, override="bide service install --resident")
    elif _might_outlast(spec, left):
        message = "it might outlast what is left of this headless run"
        yield Reason("owner_ending", message, "the next owner", passing=True)


def _switches(job: JobRecord, lane: Lane, facts: Facts) -> Iterator[Reason]:
    if job.quarantined_at is not None:
        message = "the job is quarantined: a run keeps killing its process"
        override = f"bide resume {shlex.quote(job.spec.name)}"
        yield Reason("quarantined", message, "resuming the job", job.quarantined_at, override=override)
    if job.review_at is not None:
        message, override = (
            "it was imported or recovered, and awaits your review",
            f"bide approve {shlex.quote(job.spec.name)}",
        )
        yield Reason("needs_review", message, "approving it", job.review_at, override=override)
    if job.paused_at is not None and lane.origin < Origin.MANUAL:
        override = f"bide resume {shlex.quote(job.spec.name)}"
        yield Reason("paused", "the job is paused", "resuming the job", job.paused_at, override=override)
    if facts.settings.paused_at is not None and lane.origin < Origin.ALERT:
        since = facts.settings.paused_at
        yield Reason("automation_paused", "all jobs are paused", "resuming them", since, override="bide resume")


def _device_policy(spec: JobSpec, lane: Lane, facts: Facts) -> Iterator[Reason]:
    if spec.essential:
        return
    policy, readings = facts.settings.policy, facts.readings
    unasked = lane.origin < Origin.ALERT
    optional = unasked and lane.priority >= Priority.BACKGROUND

    def held(code: str, message: str, release: str, *signals: Signal) -> Reason:
        return Reason(code, message, release, facts.since.get(signals[0]), None, _forcing(spec), signals)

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
    automatic = lane.origin is Origin.TRIGGER and lane.priority > Priority.INTERACTIVE
    if saver and saver.value and policy.energy_saver and (automatic or optional):
        message = f"automatic work is paused while energy saver is on ({saver.source})"
        yield held("energy_saver", message, "energy saver being turned off", Signal.ENERGY_SAVER)


def _limits(spec: JobSpec, lane: Lane, facts: Facts, usage: Usage) -> Iterator[Reason]:
    most, pool, breaker = spec.most_at_once, spec.pool, spec.breaker
    if most and usage.running >= most:
        message = "a run of it is still going" if most == 1 else f"{most} of its runs are going, which is its limit"
        yield Reason("concurrency", message, "that attempt ending", passing=True)
    if pool and pool.concurrency and usage.pool_running >= pool.concurrency:
        message = f"the pool {pool.name!r} is full, with {usage.pool_running} running"
        yield Reason("pool_full", message, "an attempt in the pool ending", passing=True)
    yield from _rate(spec.rate, usage.starts, "it", facts.now)
    if pool:
        yield from _rate(pool.rate, usage.pool_starts, f"the pool {pool.name!r}", facts.now)
    circuit = usage.circuit
    if breaker and circuit.opened_at is not None and lane.origin is not Origin.FORCED:
        until = circuit.open_until(breaker, facts.now)
        message = f"the breaker for {breaker.name} is open after {circuit.failures} failures in a row"
        if until is not None or usage.probing:
            release = "one run probing it" if until else "the probe that is running, if it succeeds"
            yield Reason("circuit_open", message, release, circuit.opened_at, until, _forcing(spec))


def _rate(rate: Rate | None, starts: Window, subject: str, now: Millis) -> Iterator[Reason]:
    if rate and (until := starts.full_until(rate.count, rate.per, now)):
        message = f"{subject} has reached its rate of {rate.count} in {rate.per}"
        yield Reason("rate_limit", message, "time passing", until=until, passing=True)
