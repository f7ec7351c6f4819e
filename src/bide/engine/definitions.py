"""Storing a job's definition. A trigger that is the same as before keeps its deadline."""

from collections.abc import Collection, Iterable, Mapping

from msgspec.structs import replace

from bide.engine.triggers import NEXT_RUN
from bide.model.records import JobRecord, Timer
from bide.model.spec import JobSpec
from bide.model.triggers import Calendar, Timed, Trigger
from bide.model.units import Millis
from bide.model.zones import local_zone
from bide.rules.schedule import Random, armed, first_time
from bide.store import jobs, pending, timers
from bide.store.base import Connection


def define(db: Connection, spec: JobSpec, now: Millis, random: Random, device: str | None = None) -> None:
    db.exclusive()
    old = jobs.find(db, spec.name) or _take_over_old_name(db, spec)
    if old is None:
        _set_triggers(db, jobs.add(db, spec, device), spec.on, (), now, random)
    elif old.spec != spec or old.device != device:
        jobs.redefine(db, old.id, spec, device)
        _set_triggers(db, old.id, spec.on, old.spec.on, now, random)
        if spec.payload and (old.spec.payload, old.spec.version) != (spec.payload, spec.version):
            _renew_arguments(db, old.id, spec, random)


def _take_over_old_name(db: Connection, spec: JobSpec) -> JobRecord | None:
    old = jobs.find(db, spec.renamed_from) if spec.renamed_from else None
    if old is None or not old.spec.declared:
        return None
    jobs.rename(db, old.id, old.spec.replace(name=spec.name))
    return old


def superseded(db: Connection, declared: Collection[str]) -> dict[str, JobRecord]:
    """Those of this code's job names that newer code has renamed, each with the job as it is now."""
    lacking = set(declared).difference(jobs.names(db))
    renamed = jobs.renamed(db) if lacking else {}
    return {name: job for name, job in renamed.items() if name in lacking and job.spec.name not in declared}


def undo_renames(db: Connection, declared: Mapping[str, JobSpec], served: Collection[str]) -> set[str]:
    """For an owner with older code, as after a rollback: take back the jobs that no other owner serves.

    Returns the names that stay superseded, which it must not define anew.
    """
    db.exclusive()
    left = set()
    for name, job in superseded(db, declared).items():
        if job.spec.name in served:
            left.add(name)
        else:
            jobs.rename(db, job.id, job.spec.replace(name=name))
    return left


def _renew_arguments(db: Connection, job: int, spec: JobSpec, random: Random) -> None:
    """The next run takes the new arguments. One that has started keeps its own, and later times do not join it."""
    pending.redefine(db, job, NEXT_RUN, spec.payload, spec.version)
    for timer in timers.of_job(db, job):
        if isinstance(timer.trigger, Timed):
            timers.save(db, armed(replace(timer, last_run=None), timer.due_at, random))


def define_missing(db: Connection, specs: Iterable[JobSpec], now: Millis, random: Random) -> None:
    """A client adds what the store lacks. It changes nothing, since its code may be older than the owner's."""
    db.exclusive()
    declared = {spec.name: spec for spec in specs}
    present = {*jobs.names(db), *superseded(db, declared)}
    for name, spec in declared.items():
        if name not in present:
            define(db, spec, now, random)


def _set_triggers(
    db: Connection, job: int, wanted: tuple[Trigger, ...], before: tuple[Trigger, ...], now: Millis, random: Random
) -> None:
    unclaimed = timers.of_job(db, job)
    for trigger in wanted:
        zoneless = isinstance(trigger, Calendar) and trigger.tz is None
        kept = next((timer for timer in unclaimed if _is_for(timer, trigger, zoneless and trigger in before)), None)
        if kept:
            unclaimed.remove(kept)
            continue
        bound = trigger.in_zone(local_zone().key) if isinstance(trigger, Calendar) and zoneless else trigger
        timers.save(db, armed(timers.add(db, job, bound, now), first_time(bound, now), random))
    for timer in unclaimed:
        timers.remove(db, timer)


def _is_for(timer: Timer, trigger: Trigger, any_zone: bool) -> bool:
    stored = timer.trigger
    return trigger == (stored.in_zone(None) if any_zone and isinstance(stored, Calendar) else stored)
