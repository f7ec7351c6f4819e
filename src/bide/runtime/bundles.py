"""Carrying definitions and history to another store."""

import hashlib
import os
from typing import Any

import msgspec

from bide.engine.definitions import define
from bide.extensions.files import write_new
from bide.extensions.manifests import read_manifest
from bide.extensions.packages import Package
from bide.model.command import Command
from bide.model.errors import Conflict, InvalidInput
from bide.model.grants import Grant
from bide.model.spec import JobSpec
from bide.model.states import ENDED, State
from bide.model.triggers import Timed, Trigger
from bide.model.value import from_json
from bide.model.views import Arrivals
from bide.runtime.client import Runtime
from bide.store import extensions, history, jobs, timers
from bide.store.base import Connection
from bide.store.history import PastRun
from bide.system.files import read_limited

FORMAT = 1
LARGEST = 64 * 1024 * 1024
_RUNS_PER_JOB = 1000


class _Contents(msgspec.Struct, forbid_unknown_fields=True):
    jobs: list[dict[str, Any]]
    extensions: list[bytes]
    history: dict[str, list[PastRun]]


class _Bundle(msgspec.Struct):
    bide_bundle: int
    sha256: str
    contents: msgspec.Raw


def _checksum(contents: msgspec.Raw) -> str:
    return hashlib.sha256(msgspec.json.format(bytes(contents), indent=-1)).hexdigest()


def export(runtime: Runtime, path: str | os.PathLike[str]) -> None:
    with runtime.read() as db:
        current = [job for job in jobs.current(db) if _travels(runtime, job.spec)]
        specs = [job.spec.replace(on=_unspent(db, job.id)) for job in current]
        contents = _Contents(
            [_without_variables(spec).to_json() for spec in specs if not spec.declared],
            [extensions.code(db, grant.id, grant.digest) for grant in extensions.grants(db).values()],
            {job.spec.name: history.past_runs(db, job.id, ENDED, _RUNS_PER_JOB) for job in current},
        )
    raw = msgspec.Raw(msgspec.json.encode(contents))
    encoded = msgspec.json.encode(_Bundle(FORMAT, _checksum(raw), raw))
    if len(encoded) > LARGEST:
        raise Conflict("the bundle would be over 64 MiB, and could not be imported: uninstall some extensions")
    write_new(path, "the bundle", encoded)


def _travels(runtime: Runtime, spec: JobSpec) -> bool:
    handler = runtime.registry.handlers.get(str(spec.handler))
    return not spec.extension and not spec.unreadable and (handler is None or handler.portable)


def _unspent(db: Connection, job: int) -> list[Trigger]:
    """One whose only time has passed would fire again where it is imported."""
    its = timers.of_job(db, job)
    return [timer.trigger for timer in its if timer.due_at is not None or not isinstance(timer.trigger, Timed)]


def _without_variables(spec: JobSpec) -> JobSpec:
    """A variable's value may be a secret. Its name stays, empty, so that whoever imports the job sees it."""
    if command := spec.command:
        return spec.replace(
            handler=command.replace(env=dict.fromkeys(command.env, ""), inherited={}, ping=None), jobs_file=None
        )
    return spec


def _read(path: str | os.PathLike[str]) -> tuple[list[JobSpec], list[Package], dict[str, list[PastRun]]]:
    content = read_limited(path, "the bundle", LARGEST)
    try:
        bundle = msgspec.json.decode(content.decode("utf-8-sig"), type=_Bundle)
        if bundle.bide_bundle != FORMAT:
            raise Conflict(
                f"the bundle is in format {bundle.bide_bundle}, and this release reads {FORMAT}: upgrade Bide"
            )
        if _checksum(bundle.contents) != bundle.sha256:
            raise ValueError("its checksum does not match")
        contents = msgspec.json.decode(bundle.contents, type=_Contents)
        if any(run.state not in ENDED for runs in contents.history.values() for run in runs):
            raise ValueError("its history holds a run that has not ended")
        return [*map(_revalidated, contents.jobs)], [*map(Package.from_archive, contents.extensions)], contents.history
    except (ValueError, TypeError, AttributeError, RecursionError) as error:
        raise InvalidInput(f"{os.fspath(path)} is damaged, or is not a bundle ({error}): export it again") from None


def _revalidated(stored: dict[str, Any]) -> JobSpec:
    spec = from_json(stored)
    if not isinstance(spec, JobSpec) or spec.declared or spec.extension or not isinstance(spec.handler, str | Command):
        raise ValueError("it holds a job of a kind that cannot be imported")
    msgspec.json.decode(spec.payload, type=dict[str, Any])
    return spec.replace(handler=spec.command.replace(inherited=None)) if spec.command else spec


def import_(runtime: Runtime, path: str | os.PathLike[str]) -> Arrivals:
    specs, packages, past = _read(path)
    manifests, arrivals = [*map(read_manifest, packages)], Arrivals([], [], [])
    with runtime.write() as db:
        db.exclusive()
        for spec in specs:
            if jobs.find(db, spec.name):
                arrivals.skipped.append(spec.name)
                continue
            define(db, spec, db.now(), runtime.random, runtime.device if db.shared and spec.command else None)
            jobs.set_review(db, jobs.named(db, spec.name).id, db.now())
            arrivals.jobs.append(spec.name)
        for package, manifest in zip(packages, manifests, strict=True):
            if extensions.grant(db, manifest.id):
                arrivals.skipped.append(manifest.id)
                continue
            extensions.save_code(db, manifest.id, package.digest, package.archive)
            extensions.save(db, Grant(manifest.id, manifest.version, package.digest, "needs_consent", 0, db.now()))
            arrivals.extensions.append(manifest.id)
        for name, runs in past.items():
            if (
                (job := jobs.find(db, name))
                and not job.spec.extension
                and not history.newest(db, [job.id], list(State), 1)
            ):
                history.add_past_runs(db, job.id, runs)
        db.notify()
    return arrivals
