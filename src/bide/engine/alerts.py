"""Raising an alert. It is a run of each job that listens, so it is as durable as any other."""

import re
import shlex
from collections.abc import Iterator

import msgspec
from msgspec.structs import replace

from bide.engine import triggers
from bide.engine.catalog import Catalog
from bide.engine.work import BATCH, Work
from bide.model.chains import followed_by
from bide.model.output import cleaned
from bide.model.records import Alert, Cause, JobRecord
from bide.model.states import Origin
from bide.model.triggers import TROUBLES, OnAlert
from bide.model.units import Millis, to_millis
from bide.store import history, meta, pending

LAST_LINES, LAST_CHARACTERS = 20, 2000
_RELAPSES = ("failed", "unknown", "stale")
_EXIT = re.compile(r"exited with code ([0-9]+)|was killed by (SIG\w+)")


class _Quiet(msgspec.Struct):
    """When each kind of alert about one job was last let through to each listener, or next will be."""

    sent_at: dict[str, Millis] = {}


def quiet_name(job: int) -> str:
    return f"alerts {job}"


def listeners(catalog: Catalog) -> Iterator[tuple[JobRecord, OnAlert]]:
    for job in catalog.listeners.values():
        yield from ((job, trigger) for trigger in job.spec.on if isinstance(trigger, OnAlert))


def raise_alert(work: Work, kind: str, about: JobRecord, message: str, run: int | None) -> None:
    name = about.spec.name
    if kind in _RELAPSES:
        _withdraw_recoveries(work, name)
    interested = [
        (job, trigger)
        for job, trigger in listeners(work.catalog)
        if kind in trigger.kinds and (not trigger.jobs or name in trigger.jobs) and job.id != about.id
    ]
    if not interested:
        return
    if _is_set_off_by_alerts(work.catalog, about) and not _has_lost_an_alert(work, kind, about, run):
        return
    work.db.exclusive()
    alert = _with_details(work, about, Alert(kind, name, message, run, machine=work.catalog.device))
    for job, trigger in interested:
        at = _not_before(work, job, about, kind, trigger.repeat) if trigger.repeat else None
        if kind == "recovered" and at is None:
            _release_repeats(work, job, name)
        triggers.run_for(work, job, Cause(trigger.describe(), alert=alert), Origin.ALERT, _unique(kind, name), at)


def _unique(kind: str, job: str) -> str:
    return f"alert {kind} {job}"


def _is_set_off_by_alerts(catalog: Catalog, about: JobRecord) -> bool:
    """Two broken listeners, or one and a job that follows it, would keep each other going."""
    specs, seen = [about.spec], set[str]()
    for spec in specs:
        if any(isinstance(trigger, OnAlert) for trigger in spec.on):
            return True
        names = set(followed_by(spec)) - seen
        seen |= names
        specs += (catalog.named[name].spec for name in names if name in catalog.named)
    return False


def _has_lost_an_alert(work: Work, kind: str, listener: JobRecord, run: int | None) -> bool:
    """The others hear of a command that could not pass an alert on, unless that was itself about a listener."""
    failed = pending.find(work.db, run) if run and kind == "failed" and listener.spec.command else None
    alert = msgspec.json.decode(failed.cause, type=Cause).alert if failed and failed.cause else None
    subject = work.catalog.named.get(alert.job) if alert else None
    return subject is not None and not _is_set_off_by_alerts(work.catalog, subject)


def _not_before(work: Work, listener: JobRecord, about: JobRecord, kind: str, repeat: Millis) -> Millis | None:
    """When this alert may go. One that is still waiting takes it in, and keeps its own time."""
    if pending.holder_of(work.db, listener.id, _unique(kind, about.spec.name)):
        return None
    quiet, key = meta.document(work.db, quiet_name(about.id), _Quiet), f"{listener.id} {kind}"
    at = max(work.now, min(quiet.sent_at[key], work.now) + repeat) if key in quiet.sent_at else work.now
    if kind == "recovered" and at > work.now:  # The job keeps relapsing, so it must first stay well for that long.
        at = work.now + repeat
    meta.save_document(work.db, quiet_name(about.id), _Quiet(quiet.sent_at | {key: at}))
    return at if at > work.now else None


def _release_repeats(work: Work, listener: JobRecord, job: str) -> None:
    """A failure must not be announced an hour after the recovery from it."""
    for kind in TROUBLES:
        if waiting := pending.holder_of(work.db, listener.id, _unique(kind, job)):
            pending.hasten(work.db, waiting.id, work.now)
            pending.promote_due(work.db, work.now, BATCH)


def _withdraw_recoveries(work: Work, job: str) -> None:
    """A recovery that is still held back is no longer true."""
    for listener, trigger in listeners(work.catalog):
        if trigger.repeat and "recovered" in trigger.kinds:
            work.db.exclusive()
            if waiting := pending.holder_of(work.db, listener.id, _unique("recovered", job)):
                pending.free_names(work.db, [waiting.id])  # A later recovery must not merge into it.
                meta.add_request(work.db, meta.CANCEL, waiting.id)
                work.again = True


def _with_details(work: Work, about: JobRecord, alert: Alert) -> Alert:
    """Output and times are told only of the host's own work."""
    app, import_path = meta.identity(work.db)
    bide = ["bide"] if app == "bide" or not import_path else ["bide", "--app", import_path]
    alert = replace(alert, command=shlex.join([*bide, "why", alert.job]))
    receipts = history.receipts(work.db, alert.run) if alert.run and about.spec.author == "host" else []
    if not receipts or alert.kind == "warning":  # A warning is about what the run found, not how it went.
        return alert
    last = receipts[-1]
    exit = _EXIT.search(last.error or "") if about.spec.command else None
    lines = cleaned(last.output or "").rstrip().split("\n")[-LAST_LINES:]
    return replace(
        alert,
        exit_code=int(exit[1]) if exit and exit[1] else None,
        signal=exit[2] if exit else None,
        duration=(to_millis(last.finished_at) if last.finished_at else work.now) - to_millis(last.started_at),
        output=None if alert.kind == "recovered" else "\n".join(lines)[-LAST_CHARACTERS:] or None,
        command=shlex.join([*bide, "logs", "--run", str(alert.run), "--all"]),
    )
