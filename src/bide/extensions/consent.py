"""Checking what an extension asks for, and saying it in plain words."""

from collections.abc import Iterator, Mapping

from bide.execution.destinations import LOCAL_ADDRESSES, is_plainly_local
from bide.extensions import versions
from bide.extensions.manifests import FOLDER, Manifest
from bide.extensions.offers import ANY_EVENT, FOREGROUND, NOTICES, SENSITIVE, Offers
from bide.model.conditions import Online
from bide.model.errors import Denied
from bide.model.grants import Grant, Sandboxed
from bide.model.settings import Settings
from bide.model.spec import JobSpec
from bide.model.triggers import Event, Every, Once, Startup, Trigger
from bide.model.units import DAY, Duration, format_size
from bide.rules import authority

_BUILT_IN = {
    LOCAL_ADDRESSES: "reach its destinations even where they lead to this device or its local network",
    FOREGROUND: "move to the foreground, visibly, and then run for up to an hour",
    FOLDER: "keep files in a folder of its own",
    NOTICES: "show you short notices, a few in an hour",
}


def check(manifest: Manifest, offers: Offers, settings: Settings) -> None:
    """Refuse what the host does not offer or a policy forbids."""
    grant = manifest.describing(Grant(manifest.id, manifest.version, "", "needs_consent", 0, 0))
    for spec in manifest.jobs.values():
        for layer, policy in authority.layers(settings):
            for what in authority.refusals(spec, policy, grant):
                raise Denied(f"{spec.name} cannot be installed: the {layer} policy forbids {what}")
        for problem in (*_not_offered(spec, offers), *_over_limits(spec, settings)):
            raise Denied(f"{spec.name} cannot be installed: {problem}")


def misfit(manifest: Manifest, offers: Offers) -> str | None:
    """Why the extension is not for this version of the host, if it is not."""
    if manifest.host is None or (offers.version is None and offers.bench):
        return None
    if offers.version is not None and versions.fits(offers.version, manifest.host):
        return None
    actual = f"this is {offers.version}" if offers.version else "this app does not say which it is"
    return f"{manifest.id} {manifest.version} is for versions {manifest.host} of its app, and {actual}"


def is_the_hosts(permission: str) -> bool:
    """Whether the permission exists only if a host defines it."""
    return permission not in _BUILT_IN and not permission.startswith(("network:", "secret:", "folder:"))


def _not_offered(spec: JobSpec, offers: Offers) -> Iterator[str]:
    for name in spec.sandboxed.permissions if spec.sandboxed else ():
        offered = offers.permissions.get(name)
        if (offered and not offered.background) or (not offered and name in SENSITIVE):
            yield f"{name} is not available in the background"
        elif not offered and is_the_hosts(name):
            yield f"this app has no permission named {name}"
    events = [trigger.name for trigger in spec.on if isinstance(trigger, Event)]
    for name in (*events, *(step.event for step in (spec.graph.steps if spec.graph else ()) if step.event)):
        if name not in offers.events and ANY_EVENT not in offers.events:
            yield f"this app does not tell extensions of the event {name}"


def _over_limits(spec: JobSpec, settings: Settings) -> Iterator[str]:
    """A signed layer's ceilings narrow it when it runs. The host's own are for the author to keep."""
    fixed = {"attempts": authority.MOST_ATTEMPTS} | ({"timeout": DAY} if spec.daemon else {})
    for name, amount in _amounts(spec).items():
        if amount > (most := fixed.get(name) or getattr(settings.built_in, name)):
            yield f"it asks for {name} of {_shown(name, amount)}, and the most is {_shown(name, most)}"


def _amounts(spec: JobSpec) -> dict[str, int]:
    if spec.graph:
        return {"children": max((step.max_items for step in spec.graph.steps if step.each), default=0)}
    code, budget = spec.sandboxed, spec.budget
    assert code is not None
    limits = {"timeout": spec.timeout, "cpu": budget.cpu or 0, "memory": budget.memory or 0}
    return limits | {"network": code.network, "writes": code.writes, "attempts": spec.max_attempts}


def _shown(name: str, amount: int) -> str:
    if name in ("timeout", "cpu"):
        return str(Duration(amount))
    return str(amount) if name in ("attempts", "children") else format_size(amount)


def permission_phrase(name: str, offers: Offers, folders: Mapping[str, str] | None = None) -> str:
    kind, _, detail = name.partition(":")
    if kind == FOLDER and detail:
        mode, _, label = detail.partition(":")
        place = (folders or {}).get(label) or f"a folder that you choose as {label!r}"
        return f"{'read, change and delete' if mode == 'write' else 'read'} the files in {place}"
    if kind == "network" and detail.startswith("{"):
        return f"contact the server that you set as {detail.strip('{}')!r}"
    if kind == "network":
        return f"contact {detail}" + (
            ", which is on this device or its local network" if is_plainly_local(detail) else ""
        )
    if kind == "secret":
        return f"send your secret {detail!r} to its destinations"
    offered = offers.permissions.get(name)
    return offered.phrase if offered else _BUILT_IN.get(name, name)


def _trigger_phrase(trigger: Trigger, offers: Offers) -> str:
    if isinstance(trigger, Event) and (offered := offers.events.get(trigger.name)):
        return f"when {offered.phrase}" + (f" (in {trigger.scope})" if trigger.scope else "")
    return trigger.describe()


def when_phrase(spec: JobSpec, offers: Offers) -> str:
    if spec.daemon:
        again = [_trigger_phrase(trigger, offers) for trigger in spec.on if not isinstance(trigger, Once | Startup)]
        return "all the time, as a daemon" + (f" that is woken {'; '.join(again)}" if again else "")
    return "; ".join(_trigger_phrase(trigger, offers) for trigger in spec.on) or "when you or its other jobs start it"


def _step_phrases(spec: JobSpec) -> Iterator[str]:
    for step in spec.graph.steps if spec.graph else ():
        each = f" for up to {step.max_items} items" if step.each else ""
        yield f"{step.call.job}{each}{f' after the event {step.event}' if step.event else ''}"


def permission_phrases(code: Sandboxed, offers: Offers) -> dict[str, str]:
    """Each permission of a job with its meaning, including those that await an address from the user."""
    return {name: permission_phrase(name, offers, code.folders) for name in (*code.permissions, *(code.lacks or ()))}


def _uses_network(code: Sandboxed) -> bool:
    return any(name.startswith("network:") for name in (*code.permissions, *(code.lacks or ())))


def describe(manifest: Manifest, offers: Offers) -> list[str]:
    lines = []
    reaches_out = any(_uses_network(spec.sandboxed) for spec in manifest.jobs.values() if spec.sandboxed)
    for spec in manifest.jobs.values():
        waits = f", waiting for {' and '.join(condition.describe() for condition in spec.when)}" if spec.when else ""
        lines.append(f"{spec.name} runs {when_phrase(spec, offers)}{waits}.")
        lines += [f"  It runs {words}." for words in _step_phrases(spec)]
        if code := spec.sandboxed:
            lines += [f"  It may {phrase}." for phrase in permission_phrases(code, offers).values()]
            if spec.priority == "normal":
                lines.append("  It is not optional work, so it runs on a low battery too.")
            if not reaches_out:
                lines.append("  It has no network access.")
            amounts = {
                name: amount for name, amount in _amounts(spec).items() if name != "network" or _uses_network(code)
            }
            lines.append(
                f"  Limits: {', '.join(f'{name} {_shown(name, amount)}' for name, amount in amounts.items())}."
            )
    if reaches_out and len(manifest.jobs) > 1:
        lines.append("Its jobs share their data: what one may read, another can send to any of these destinations.")
    return lines


def differences(old: Manifest, new: Manifest, offers: Offers) -> list[tuple[str, bool]]:
    """Each difference in words, and whether it is wider."""
    found = [(f"{name} is removed.", False) for name in old.jobs if name not in new.jobs]
    for name, spec in new.jobs.items():
        if name in old.jobs and bool(spec.graph) == bool(old.jobs[name].graph):
            found += ((f"{name} {words}.", wider) for words, wider in _job_differences(old.jobs[name], spec, offers))
        else:
            first, *rest = describe(new._replace(jobs={name: spec}), offers)
            found += ((line, True) for line in (f"New: {first}", *rest))
    if any(name.startswith("network:") for name in {*new.permissions} - {*old.permissions}):
        found.append(
            ("What it has stored or may read, and the secrets that it may use, could go to the new destination.", True)
        )
    return found


def _job_differences(old: JobSpec, new: JobSpec, offers: Offers) -> Iterator[tuple[str, bool]]:
    if old.on != new.on:
        wider = not all(any(_is_within(trigger, before) for before in old.on) for trigger in new.on)
        yield f"will run {when_phrase(new, offers)}, not {when_phrase(old, offers)}", wider
    had = permission_phrases(old.sandboxed, offers) if old.sandboxed else {}
    has = permission_phrases(new.sandboxed, offers) if new.sandboxed else {}
    # An address that is still to be set gets its consent when it is set.
    yield from ((f"may now {phrase}", "{" not in name) for name, phrase in sorted(has.items() - had.items()))
    yield from ((f"may no longer {phrase}", False) for _, phrase in sorted(had.items() - has.items()))
    for lost in old.when:
        if lost not in new.when and (lost != Online() or (new.sandboxed and new.sandboxed.destinations)):
            yield f"no longer waits for {lost.describe()}", True
    for (name, before), after in zip(_amounts(old).items(), _amounts(new).values(), strict=True):
        if before != after:
            yield f"has {name} of {_shown(name, after)}, not {_shown(name, before)}", after > before
    if old.rank != new.rank:
        yield f"has {new.priority} priority, not {old.priority}", new.rank < old.rank
    if old.graph != new.graph:
        yield f"has other steps: {'; '.join(_step_phrases(new))}", True


def _is_within(trigger: Trigger, before: Trigger) -> bool:
    if isinstance(trigger, Every) and isinstance(before, Every):
        return trigger.interval >= before.interval
    return trigger == before
