"""What an extension may do: the built-in policy, each signed layer, the user's grant, then the job's own request.

Every layer is asked by itself, and any can refuse, so no stack of them allows more than its narrowest.
"""

import re
import shlex
from collections.abc import Iterator

from bide.model.conditions import AnonymousPath, Online, Unmetered
from bide.model.grants import BUDGETED, Account, Circuit, Grant, Sandboxed, Use
from bide.model.policy import ANONYMOUS, BUILT_IN, Policy
from bide.model.records import Reason
from bide.model.settings import Settings
from bide.model.spec import JobSpec
from bide.model.triggers import Calendar, Event, Every, Trigger
from bide.model.units import DAY, MINUTE, Duration, Millis

STRIKES = 3
MOST_ATTEMPTS = 20
"""Of one run, deferrals included, or a run could be a schedule that nobody consented to."""
THROTTLE = 15 * MINUTE
REFUSALS_PER_STRIKE = 100
LARGE_TRANSFER = 2**20
"""A job whose network budget is over this waits while the network is metered."""


def layers(settings: Settings) -> Iterator[tuple[str, Policy]]:
    yield "built-in", settings.built_in
    if settings.anonymous:
        yield "privacy", ANONYMOUS
        yield "privacy", Policy(periodic_network=settings.periodic_network)
    for name, layer in settings.layers.items():
        if layer.signed and (name != "privacy" or settings.anonymous):
            yield name, layer.signed.policy


def ceiling(settings: Settings, name: str, requested: int | None = None) -> int:
    """The built-in policy has every bound, so there is always one."""
    bounds = [getattr(policy, name) for _, policy in layers(settings)]
    if bounds[0] is None:  # The built-in policy was stored before this bound existed.
        bounds[0] = getattr(BUILT_IN, name)
    lowest: int = min(bound for bound in (*bounds, requested) if bound is not None)
    return lowest


def signed_timeout(settings: Settings) -> Millis | None:
    """It binds daemons and the foreground too, which the built-in one does not."""
    return min(
        (policy.timeout for name, policy in layers(settings) if name != "built-in" and policy.timeout), default=None
    )


def timer_step(settings: Settings) -> Millis:
    return max(policy.timer_step or 1 for _, policy in layers(settings))


def coarse_delay(delay: Millis, now: Millis, settings: Settings) -> Millis:
    """An extension's timers end on whole steps, so that they make neither a fine clock nor a fingerprint."""
    step = timer_step(settings)
    return -(-(now + delay) // step) * step - now


def needs_unmetered(spec: JobSpec, settings: Settings) -> bool:
    return "network" in background_classes(spec) and any(p.metered_network is False for _, p in layers(settings))


def next_expiry(settings: Settings, now: Millis) -> Millis | None:
    ends = (layer.signed.expires_at for layer in settings.layers.values() if layer.signed)
    return min((end for end in ends if end > now), default=None)


def background_classes(spec: JobSpec) -> set[str]:
    code, steps = spec.sandboxed, spec.graph.steps if spec.graph else ()
    has = {
        "scheduled": any(isinstance(trigger, Every | Calendar) for trigger in spec.on),
        "event": any(isinstance(trigger, Event) for trigger in spec.on) or any(step.event for step in steps),
        "network": bool(code and code.destinations),
        "daemon": spec.daemon,
    }
    return {name for name, present in has.items() if present}


def shortest_gap(trigger: Trigger) -> Millis | None:
    if isinstance(trigger, Every):
        return trigger.interval
    return trigger.shortest_gap if isinstance(trigger, Calendar) else None


def allows(patterns: tuple[str, ...] | None, name: str) -> bool:
    return patterns is None or any(re.fullmatch(re.escape(pattern).replace(r"\*", ".*"), name) for pattern in patterns)


def refusals(spec: JobSpec, policy: Policy, grant: Grant) -> Iterator[str]:
    """What in the job and its extension this one layer forbids."""
    classes, code = background_classes(spec), spec.sandboxed
    if not allows(policy.extensions, spec.extension or ""):
        yield f"the extension {spec.extension}"
    if policy.jobs is not None and grant.jobs > policy.jobs:
        yield f"more than {policy.jobs} jobs in an extension"
    widest = max((step.max_items for step in (spec.graph.steps if spec.graph else ()) if step.each), default=0)
    if policy.children is not None and widest > policy.children:
        yield f"fanning out over more than {policy.children} items"
    yield from (f"{name} work" for name in sorted(classes) if not allows(policy.background, name))
    for permission in code.permissions if code else ():
        if not allows(policy.permissions, permission):
            yield f"the permission {permission}"
    if (
        policy.periodic_network is False
        and "network" in classes
        and (grant.periodic or classes & {"scheduled", "daemon"})
    ):
        yield "periodic work on the network"
    if policy.min_interval and any((shortest_gap(trigger) or DAY * 999) < policy.min_interval for trigger in spec.on):
        yield f"running more often than every {Duration(policy.min_interval)}"


def denials(spec: JobSpec, grant: Grant | None, settings: Settings, now: Millis) -> list[Reason]:
    """Why an extension's job has no authority. It then may not start, go on, call a broker or commit."""
    if grant is None or not grant.consented or grant.standing == "quarantined":
        return [_standing(spec.extension or "", grant)]
    found, code = [], spec.sandboxed
    for permission in code.permissions if code else ():
        if not allows(grant.interactive, permission):
            message = f"the extension no longer has {permission} in the foreground, so it has not in the background"
            found.append(Reason("permission_withdrawn", message, "the host granting it again", grant.since))
    for name, layer in settings.layers.items():
        if (name != "privacy" or settings.anonymous) and (layer.signed is None or layer.signed.expires_at <= now):
            state, since = ("has expired", layer.signed.expires_at) if layer.signed else ("is missing", None)
            message = f"a key is pinned for the {name} policy, and that policy {state}"
            found.append(Reason(f"{name}_policy", message, "a fresh policy", since, None, "bide policy apply FILE"))
    for name, policy in layers(settings):
        for what in refusals(spec, policy, grant):
            code_name = f"{name.replace('-', '_')}_policy"
            found.append(Reason(code_name, f"the {name} policy forbids {what}", f"a change of the {name} policy"))
    return found


def _standing(id: str, grant: Grant | None) -> Reason:
    standing = grant.standing if grant else "revoked"
    words = {
        "disabled": "is disabled",
        "quarantined": f"is quarantined: it overran its limits {STRIKES} times",
        "needs_consent": "has not been consented to here",
        "revoked": "has had its grant revoked",
    }[standing]
    since, override = grant.since if grant else None, f"bide ext enable {shlex.quote(id)}"
    return Reason(f"extension_{standing}", f"the extension {id} {words}", "enabling it", since, None, override)


def holds(grant: Grant | None, account: Account, settings: Settings, now: Millis) -> Iterator[Reason]:
    """What keeps an extension from starting anything, though an attempt that is running may finish."""
    if grant and grant.standing == "disabled":
        yield _standing(grant.id, grant)
    if account.strikes and 0 <= now - account.struck_at < THROTTLE * account.strikes:
        until, override = account.struck_at + THROTTLE * account.strikes, grant and f"bide ext enable {grant.id}"
        message = (
            f"the extension is throttled after overrunning a budget ({account.strikes} of {STRIKES} before quarantine)"
        )
        yield Reason("throttled", message, "time passing", account.struck_at, until, override or None)
    left = left_today(account, settings, now)
    for name, amount in (("CPU time", left.cpu), ("network bytes", left.network), ("writes", left.writes)):
        if amount <= 0:
            message = f"the extension has used its {name} for the day"
            yield Reason("daily_budget", message, "the next day (UTC)", until=(now // DAY + 1) * DAY)


def used_today(account: Account, now: Millis) -> Use:
    return account.used if account.day == now // DAY else Use()


def left_today(account: Account, settings: Settings, now: Millis) -> Use:
    used = used_today(account, now)
    return Use(*(ceiling(settings, f"{name}_per_day") - getattr(used, name) for name in BUDGETED))


def charged(account: Account, use: Use, overran: bool, now: Millis) -> Account:
    strikes = account.strikes if now - account.struck_at < DAY else 0
    before = used_today(account, now)
    after = before + use
    struck = overran or after.refusals // REFUSALS_PER_STRIKE > before.refusals // REFUSALS_PER_STRIKE
    return Account(now // DAY, after, strikes + struck, now if struck else account.struck_at)


def is_closed(circuit: Circuit, now: Millis) -> bool:
    """No pause is longer than a day, so one that seems to be was set by a wrong clock."""
    return 0 < circuit.until - now <= DAY


def closed_destinations(code: Sandboxed, circuits: dict[str, Circuit], now: Millis) -> Iterator[Reason]:
    """A job waits while every one of its destinations is to be left alone."""
    closed = {name: circuits[name] for name in code.destinations if name in circuits and is_closed(circuits[name], now)}
    if closed and len(closed) == len(code.destinations):
        first = min(closed, key=lambda name: closed[name].until)
        yield Reason("destination_closed", f"{first} {closed[first].cause}", "time passing", until=closed[first].until)


def unchosen(spec: JobSpec) -> Iterator[Reason]:
    """The addresses and folders that a job's permissions stand on, and that the user has not given yet."""
    code = spec.sandboxed
    for permission in (code.lacks or ()) if code else ():
        name = permission.rpartition(":")[2].strip("{}")
        if permission.startswith("network:"):
            what, override = f"its setting {name!r}", f"bide ext set {spec.extension} {name}=URL"
        else:
            what, override = f"its folder {name!r}", f"bide ext folder {spec.extension} {name} DIR"
        yield Reason("needs_setting", f"{what} has not been chosen", "choosing it", override=override)


def needs_route(spec: JobSpec, settings: Settings) -> bool:
    """Whether the job's traffic goes through Bide, and so through the anonymous route."""
    routed = "network" in background_classes(spec) if spec.extension else spec.routed
    return (settings.anonymous and routed) or AnonymousPath() in spec.when


def goes_direct(spec: JobSpec, settings: Settings) -> bool:
    """A host's job that says it uses the network, in a way that Bide cannot route."""
    uses_network = spec.large_transfer or any(isinstance(condition, Online | Unmetered) for condition in spec.when)
    return settings.anonymous and uses_network and not spec.extension and not needs_route(spec, settings)
