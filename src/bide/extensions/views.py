"""What people see of an extension: what it may do and how much it has used, but no timeline."""

from contextlib import suppress
from pathlib import Path

from bide.extensions import consent, folders, revocations
from bide.extensions.manifests import Manifest, read_manifest
from bide.extensions.offers import IN_FOREGROUND, Offers
from bide.extensions.packages import Package
from bide.extensions.secrets import names_of
from bide.model.errors import InvalidInput
from bide.model.extension_views import ExtensionFolder, ExtensionInfo, ExtensionJob, ExtensionSetting, Quota
from bide.model.grants import BUDGETED, Choices, Grant
from bide.model.spec import JobSpec
from bide.model.states import INACTIVE, State
from bide.model.units import DAY, HOUR, to_millis
from bide.rules import authority
from bide.store import extensions, history, jobs, meta
from bide.store.base import Connection

_AGES = ((2 * HOUR, "recently"), (DAY, "in the last day"), (7 * DAY, "this week"))


def manifest_of(db: Connection, grant: Grant) -> Manifest:
    return read_manifest(Package.stored(extensions.code(db, grant.id, grant.digest)), extensions.choices(db, grant.id))


def manifest_or_stand_in(db: Connection, grant: Grant) -> tuple[Manifest, str | None]:
    """One that a newer release installed may be unreadable. It then asks for nothing, and comes with the reason."""
    try:
        return manifest_of(db, grant), None
    except InvalidInput as error:
        return Manifest(grant.id, grant.version, {}, None, {}, {}), f"its stored manifest cannot be read: {error}"


def standing(db: Connection, grant: Grant) -> str:
    """An extension shows as quarantined if any one of its jobs is."""
    return "quarantined" if grant.consented and extensions.has_quarantined_job(db, grant.id) else grant.standing


def info(db: Connection, grant: Grant, offers: Offers, folders_root: Path) -> ExtensionInfo:
    (manifest, unreadable), choices = manifest_or_stand_in(db, grant), extensions.choices(db, grant.id)
    permissions: dict[str, str] = {}
    for spec in manifest.jobs.values():
        permissions |= consent.permission_phrases(spec.sandboxed, offers) if spec.sandboxed else {}
    return ExtensionInfo(
        id=grant.id,
        version=grant.version,
        standing=standing(db, grant),
        trusted=grant.trusted,
        held=[unreadable] if unreadable else _held(db, grant, manifest, offers),
        update_waits=grant.update is not None,
        background=sorted(set().union(*map(authority.background_classes, manifest.jobs.values()))),
        permissions=dict(sorted(permissions.items())),
        jobs=[_job(db, spec, offers, spec.name in choices.schedules) for spec in manifest.jobs.values()],
        quotas=_quotas(db, grant.id, folders_root / grant.id),
        settings=_settings(db, manifest),
        folders=_folders(manifest, choices),
        key=grant.key,
        previous_version=_previous_version(db, grant),
    )


def _previous_version(db: Connection, grant: Grant) -> str | None:
    """There is no going back to one that cannot be read."""
    if grant.previous:
        with suppress(InvalidInput):
            return read_manifest(Package.stored(extensions.code(db, grant.id, grant.previous))).version
    return None


def _held(db: Connection, grant: Grant, manifest: Manifest, offers: Offers) -> list[str]:
    reasons = list(authority.holds(None, extensions.account(db, grant.id), meta.settings(db), db.now()))
    for spec in manifest.jobs.values():
        reasons += authority.unchosen(spec)
    held = list(dict.fromkeys(reason.message for reason in reasons))
    for name in manifest.jobs:
        if (job := jobs.find(db, name)) and job.quarantined_at is not None:
            held.append(f"{name} is quarantined, because it keeps killing its process")
    if revocations.is_revoked(db, grant.id, grant.version, grant.key):
        held.append("this version, or its author's key, has been revoked by the app")
    if offers.version is not None and (problem := consent.misfit(manifest, offers)):
        held.append(problem)
    return held


def _quotas(db: Connection, id: str, own_folder: Path) -> list[Quota]:
    settings = meta.settings(db)
    used = authority.used_today(extensions.account(db, id), db.now())
    quotas = [Quota(name, getattr(used, name), authority.ceiling(settings, f"{name}_per_day")) for name in BUDGETED]
    held = most = authority.ceiling(settings, "storage")
    with suppress(folders.Unmeasurable):
        held = sum(extensions.sizes(db, id).values()) + folders.size(own_folder)
    return [*quotas, Quota("storage", held, most)]


def _folders(manifest: Manifest, choices: Choices) -> list[ExtensionFolder]:
    return [
        ExtensionFolder(name, writes, choices.folders.get(name) if name in choices.writable or not writes else None)
        for name, writes in manifest.folders.items()
    ]


def _settings(db: Connection, manifest: Manifest) -> list[ExtensionSetting]:
    secrets = names_of(db, manifest.id)
    return [
        ExtensionSetting(
            name=name,
            type=setting.type,
            label=setting.label or name,
            value=name in secrets if setting.type == "secret" else manifest.values[name],
            default=setting.default,
            choices=setting.choices,
            min=setting.min,
            max=setting.max,
        )
        for name, setting in manifest.settings.items()
    ]


def _job(db: Connection, spec: JobSpec, offers: Offers, rescheduled: bool) -> ExtensionJob:
    ids, status = jobs.ids_ever_named(db, spec.name), "has not run"
    for run in history.newest(db, ids, INACTIVE, 1):
        age = db.now() - to_millis(run.finished_at or run.created_at)
        status = f"{run.state} {next((words for limit, words in _AGES if age < limit), 'over a week ago')}"
    for run in history.newest(db, ids, [State.RUNNING], 1):
        note = (run.progress and run.progress.message) or ""
        status = f"running {note}" if note.startswith(IN_FOREGROUND) else "running"
    if (job := jobs.find(db, spec.name)) and job.quarantined_at is not None:
        status = "quarantined"
    return ExtensionJob(spec.name, consent.when_phrase(spec, offers), status, rescheduled)
