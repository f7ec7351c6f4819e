"""Storing a job's definition. A trigger that is the same as before keeps its deadline."""

from collections.abc import Iterable

from msgspec.structs import replace

from bide.engine.triggers import NEXT_RUN
from bide.model.records import Timer
from bide.model.spec import JobSpec
from bide.model.triggers import Calendar, Timed, Trigger
from bide.model.units import Millis
from bide.model.zones import local_zone
from bide.rules.schedule import Random, armed, first_time
from bide.store import jobs, pending, timers
from bide.store.base import Connection


def define(db: Connection, spec: JobSpec, now: Millis, random: Random, device: str | None = None) -> None:
    db.exclusive()
    old = jobs.find(db, spec.name)
    if old is None:
        _set_triggers(db, jobs.add(db, spec, device), spec.on, (), now, random)
    elif old.spec != spec or old.device != device:
        jobs.redefine(db, old.id, spec, device)
        _set_triggers(db, old.id, spec.on, old.spec.on, now, random)
        if spec.payload and (old.spec.payload, old.spec.version) != (spec.payload, spec.version):
            _renew_arguments(db, old.id, spec, random)


def _renew_arguments(db: Connection, job: int, spec: JobSpec, random: Random) -> None:
    """The next run takes the new arguments. One that has started keeps its own, and later times do not join it."""
    pending.redefine(db, job, NEXT_RUN, spec.payload, spec.version)
    for timer in timers.of_job(db, job):
        if isinstance(timer.trigger, Timed):
            timers.save(db, armed(replace(timer, last_run=None), timer.due_at, random))


def define_missing(db: Connection, specs: Iterable[JobSpec], now: Millis, random: Random) -> None:
    """A client adds what the store lacks. It changes nothing, since its code may be older than the owner's."""
    db.exclusive()
    stored = set(jobs.names(db))
    for spec in specs:
        if spec.name not in stored:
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
