"""The support bundle. It is built from a list of what may go in, so nothing has to be found and taken out."""

import platform
import sqlite3
from collections.abc import Callable
from datetime import datetime, timedelta
from importlib.metadata import version

import msgspec

import bide
from bide.extensions.files import write_new
from bide.model.errors import gist
from bide.model.triggers import Timed
from bide.usage import Collector

_LIBRARIES = ("bide", "click", "msgspec", "psutil", "watchdog")
_NAMING = (bide.Mounted, bide.InterfaceUp, bide.Check)  # These hold a path, a name or a command.
_RUNS_A_JOB, _ATTEMPTS_A_RUN = 5, 5

Facts = dict[str, object]


def write_bundle(app: bide.App, path: str) -> None:
    write_new(path, "the support bundle", msgspec.json.format(msgspec.json.encode(_bundle(app))) + b"\n")


def _bundle(app: bide.App) -> Facts:
    parts: dict[str, Callable[[bide.App], object]] = {
        "store": _store,
        "service": _service,
        "device": _device,
        "counters": _counters,
        "jobs": _jobs,
        "extensions": _extensions,
        "usage": _usage,
    }
    bundle: Facts = {
        "versions": {"python": platform.python_version(), "sqlite": sqlite3.sqlite_version}
        | {name: version(name) for name in _LIBRARIES},
        "system": [platform.system(), platform.release(), platform.machine()],
    }
    for name, part in parts.items():
        try:
            bundle[name] = part(app)
        except bide.BideError as error:
            # A bundle is most wanted when something is broken; its message may hold a path.
            bundle[name] = {"unavailable": type(error).__name__}
    return bundle


def _store(app: bide.App) -> Facts:
    status = app.status(count_to=1)
    return {
        "kind": "postgres" if status.store.startswith("postgres") else "sqlite",
        "problems": len(app.check_store()),
        "paused": status.paused,
        "anonymous": app.privacy.read().anonymous,
        "policies": {policy.layer: policy.state for policy in app.policy.list()},
        "owners": [_only(owner, "concurrency", "temporary") for owner in status.owners],
    }


def _service(app: bide.App) -> Facts:
    found = app.service.status()
    return {"system": found.system} | {form.form: _only(form, "desired", "actual", "state") for form in found.forms}


def _device(app: bide.App) -> Facts:
    state = app.device.read()
    return {
        "policy": state.policy,
        "readings": [_only(each, "signal", "value", "overridden") for each in state.readings],
    }


def _counters(app: bide.App) -> Facts:
    totals = app.counters()
    attempts = {" ".join(filter(None, labels)): count for labels, count in totals.attempts.items()}
    return {"attempts": attempts} | _only(totals, "retries", "wakeups")


def _jobs(app: bide.App) -> list[Facts]:
    now = app.time()
    return [_job(app, job, now) for job in app.status().jobs if not job.spec.extension]


def _job(app: bide.App, job: bide.JobInfo, now: datetime) -> Facts:
    spec = job.spec
    return _only(job, "name", "paused", "quarantined", "needs_review", "overdue", "counts") | {
        "kind": "command" if spec.command else "workflow" if spec.graph else "function",
        # Other triggers name folders and scopes.
        "triggers": [each.describe() if isinstance(each, Timed) else type(each).__name__ for each in spec.on],
        "conditions": [each.word if isinstance(each, _NAMING) else each.describe() for each in spec.when],
        "retry": spec.retry and spec.retry.describe(),
        "timeout": str(spec.timeout),
        **_only(spec, "version", "idempotent", "priority"),
        "why": app.why(job.name).codes,
        "runs": [_run(app, run, now) for run in app.runs(job.name, limit=_RUNS_A_JOB)],
    }


def _run(app: bide.App, run: bide.RunInfo, now: datetime) -> Facts:
    return _only(run, "state", "origin", "attempts") | {
        "days_old": (now - run.created_at).days,
        "due_in_minutes": run.due_at and (run.due_at - now) // timedelta(minutes=1),
        "receipts": [
            _only(each, "ending", "error_class")
            | {"error": each.error_class and gist(each.error or "", each.error_class)}
            for each in app.run(run.id).receipts()[-_ATTEMPTS_A_RUN:]
        ],
    }


def _extensions(app: bide.App) -> list[Facts]:
    return [
        _only(each, "id", "version", "standing", "trusted", "update_waits", "background", "quotas")
        | {"jobs": {job.name: "running" if job.status.startswith("running") else job.status for job in each.jobs}}
        for each in app.extensions.list()
    ]


def _usage(app: bide.App) -> Facts:
    collector = Collector.of(app)
    return _only(collector.settings(), "automatic", "interval", "watch", "manual_roots_only", "retention") | {
        "sources": [
            _only(source, "agent", "manual", "state", "unread_bytes", "rule") | {"flawed_files": len(source.skipped)}
            for source in collector.sources(look=False)
        ]
    }


def _only(view: object, *names: str) -> Facts:
    return {name: getattr(view, name) for name in names}
