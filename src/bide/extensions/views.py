"""What people see of an extension: what it may do and how much it has used, but no timeline."""

from bide.extensions import consent
from bide.extensions.manifests import Manifest, read_manifest
from bide.extensions.offers import IN_FOREGROUND, Offers
from bide.extensions.packages import Package
from bide.model.grants import Grant, Use
from bide.model.spec import JobSpec
from bide.model.states import INACTIVE, State
from bide.model.units import DAY, HOUR, to_millis
from bide.model.views import ExtensionInfo, ExtensionJob, Quota
from bide.rules import authority
from bide.store import extensions, history, jobs, meta
from bide.store.base import Connection

_AGES = ((2 * HOUR, "recently"), (DAY, "in the last day"), (7 * DAY, "this week"))


def manifest_of(db: Connection, grant: Grant) -> Manifest:
    return read_manifest(Package.from_archive(extensions.code(db, grant.id, grant.digest)))


def info(db: Connection, grant: Grant, offers: Offers) -> ExtensionInfo:
    manifest, settings, now = manifest_of(db, grant), meta.settings(db), db.now()
    account = extensions.account(db, grant.id)
    used = authority.used_today(account, now)
    quotas = [
        Quota(name, getattr(used, name), authority.ceiling(settings, f"{name}_per_day"))
        for name in Use.__struct_fields__
    ]
    return ExtensionInfo(
        *(grant.id, grant.version, grant.standing, grant.trusted),
        held=[reason.message for reason in authority.holds(None, account, settings, now)],
        update_waits=grant.update is not None,
        background=sorted(set().union(*map(authority.background_classes, manifest.jobs.values()))),
        permissions={name: consent.permission_phrase(name, offers) for name in manifest.permissions},
        jobs=[_job(db, spec, offers) for spec in manifest.jobs.values()],
        quotas=[
            *quotas,
            Quota("storage", sum(extensions.sizes(db, grant.id).values()), authority.ceiling(settings, "storage")),
        ],
    )


def _job(db: Connection, spec: JobSpec, offers: Offers) -> ExtensionJob:
    ids, status = jobs.ids_ever_named(db, spec.name), "has not run"
    for run in history.newest(db, ids, INACTIVE, 1):
        age = db.now() - to_millis(run.finished_at or run.created_at)
        status = f"{run.state} {next((words for limit, words in _AGES if age < limit), 'over a week ago')}"
    for run in history.newest(db, ids, [State.RUNNING], 1):
        note = (run.progress and run.progress.message) or ""
        status = f"running {note}" if note.startswith(IN_FOREGROUND) else "running"
    return ExtensionJob(spec.name, consent.when_phrase(spec, offers), status)
