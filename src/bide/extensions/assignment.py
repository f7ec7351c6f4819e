"""Setting out what one attempt is given: its code, settings, folders and events."""

import os
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from bide.engine.triggers import NEXT_RUN
from bide.extensions import consent, events, folders
from bide.extensions.broker import Broker, Void
from bide.extensions.manifests import FOLDER, Manifest, read_manifest
from bide.extensions.offers import Offers
from bide.extensions.packages import Package
from bide.extensions.sandbox.channel import Assignment, Bounds
from bide.extensions.sandbox.plans import zone_folders
from bide.extensions.secrets import names_of
from bide.model.errors import Denied, InvalidInput
from bide.model.grants import Choices, Grant
from bide.model.triggers import Event
from bide.model.work import Batch
from bide.rules import authority
from bide.store import extensions, jobs
from bide.store.base import Store


class Unfit(Exception):
    """The extension is not made for this version of the host or of Bide, so its runs are held."""


class ChosenElsewhere(Exception):
    """A folder of the job's was chosen on another device that shares the store, so its runs are left for that one."""


class Prepared(NamedTuple):
    assignment: Assignment
    grant: Grant
    own_folder: str | None
    other_folders: list[str]  # These are the rest of the folders that it may write in.
    delivered: int | None  # This is the position of the last event that it is given.


def prepare(store: Store, offers: Offers, broker: Broker, batch: Batch, scratch: Path, device: str) -> Prepared:
    spec, attempt, code = batch.spec, batch.attempts[0], batch.spec.sandboxed
    assert code is not None
    grant = broker.authorise()
    with store.read() as db:
        job = jobs.find(db, spec.name)
        if job is None or job.spec.sandboxed != code or extensions.grant(db, grant.id) != grant:
            raise Void("it was updated as it started")
        package = Package.stored(extensions.code(db, grant.id, grant.digest))
        choices = extensions.choices(db, grant.id)
        manifest = _manifest(package, choices)
        secrets = names_of(db, grant.id)
        secrets |= set(offers.bench.secrets) if offers.bench else set()
        backlog = extensions.backlog(db, job.id, events.HANDLES_PER_RUN) if attempt.unique == NEXT_RUN else {}
        root = folders.root(store, db) if FOLDER in code.permissions or code.folders else None
        own = (root / grant.id).resolve() if root and FOLDER in code.permissions else None
    if package.digest != grant.digest:
        raise InvalidInput("its stored code is not what was consented to")
    if offers.version is not None and (problem := consent.misfit(manifest, offers)):
        raise Unfit(problem)
    for name in code.folders or ():
        if (chosen_on := choices.devices.get(name, device)) != device:  # Here the same path may hold anything.
            raise ChosenElsewhere(f"its folder {name!r} was chosen on {chosen_on}, so it runs only there")
    package.unpack(scratch / "code")

    chosen = _chosen_folders(code.folders or {})
    to_write = [path for name, path in chosen.items() if f"folder:write:{name}" in code.permissions]
    for path in chosen.values():
        folders.require_harmless(Path(path), path in to_write, store, [root] if root else [])
    to_read = [str(scratch / "code"), *(path for path in chosen.values() if path not in to_write)]
    variables = {"PYTHONTZPATH": os.pathsep.join(zone_folders())}
    if own:
        own.parent.mkdir(0o700, parents=True, exist_ok=True)
        own.mkdir(0o700, exist_ok=True)
    if own or to_write:  # SQLite and `tempfile` need somewhere for temporary files.
        (scratch / "temporary").mkdir()
        variables["TMPDIR"] = str(scratch / "temporary")
        to_write.append(variables["TMPDIR"])
    writable = [str(own), *to_write] if own else to_write

    event = next((trigger.name for trigger in spec.on if isinstance(trigger, Event)), None) if backlog else None
    delivered = events.to_deliver(store, job, attempt, backlog)
    scopes = [scope for scope in delivered.values() if scope != extensions.RESCAN]
    assignment = Assignment(
        code=to_read[0],
        entry=code.entry,
        bounds=_bounds(broker, batch, to_read, writable),
        variables=variables,
        arguments=_raw(attempt.payload),
        state=_raw(attempt.checkpoint),
        job_state=_raw(attempt.job_state),
        results=_raw(attempt.results),
        settings=_settings(manifest, secrets),
        key=attempt.key,
        job=spec.name,
        attempt=attempt.number,
        last_attempt=attempt.spent + 1 >= spec.max_attempts,
        in_workflow=attempt.step is not None,
        hands_over=attempt.parent is None and attempt.cause is None,
        event=event,
        handles=broker.give_handles(event, scopes),
        rescan=extensions.RESCAN in backlog.values(),
        folder=str(own) if own else None,
        folders=chosen,
    )
    return Prepared(assignment, grant, assignment.folder, to_write, max(delivered, default=None))


def _manifest(package: Package, choices: Choices) -> Manifest:
    try:
        return read_manifest(package, choices)
    except InvalidInput as error:
        raise Unfit(f"its stored manifest cannot be read: {error}") from None


def _raw(stored: str | None) -> msgspec.Raw:
    return msgspec.Raw((stored or "{}").encode())


def _bounds(broker: Broker, batch: Batch, readable: list[str], writable: list[str]) -> Bounds:
    settings, budget = broker.settings, batch.spec.budget
    largest_file = max(authority.ceiling(settings, "storage"), authority.ceiling(settings, "writes"))
    return Bounds(
        readable,
        writable,
        cpu_seconds=authority.ceiling(settings, "cpu", budget.cpu) / 1000,
        memory=authority.ceiling(settings, "memory", budget.memory),
        largest_file=largest_file + 1 if writable else 0,
    )


def _chosen_folders(chosen: dict[str, str]) -> dict[str, str]:
    for name, path in chosen.items():
        # A link that has been put in its place could lead anywhere.
        if not os.path.isdir(path) or str(Path(path).resolve()) != path:
            raise Denied(f"the folder that was chosen as {name!r} has been moved or replaced, so choose it again")
    return chosen


def _settings(manifest: Manifest, secrets: frozenset[str]) -> dict[str, Any]:
    """A secret stands as a reference for a header, or as None until it has been set."""
    return manifest.values | {
        name: f"{{secret:{name}}}"
        for name, setting in manifest.settings.items()
        if setting.type == "secret" and name in secrets
    }
