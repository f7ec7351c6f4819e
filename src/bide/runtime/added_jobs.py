"""Adding, changing, renaming and removing the jobs that no code declares, many in one transaction."""

from collections.abc import Mapping
from typing import NamedTuple

from bide.engine.definitions import define
from bide.model.chains import describe_cycle, find_cycle, followed_by
from bide.model.errors import Conflict, InvalidInput
from bide.model.settings import Config
from bide.model.spec import JobSpec
from bide.model.triggers import After, OnAlert, Once, Trigger
from bide.model.units import did_you_mean
from bide.runtime.client import Runtime
from bide.runtime.registry import shared_by
from bide.store import jobs, meta, timers
from bide.store.base import Connection

Change = tuple[JobSpec | None, JobSpec | None]
"""A job as it was read, and as it is to be. The first is None for a new job, and the second for one to remove."""


class Plan(NamedTuple):
    changes: list[Change]
    config: Config | None = None
    moves: bool = True  # On a shared store, the commands become this machine's. Otherwise each stays where it is.


class BadJob(Exception):
    """The base of refusals that know which job, and which of its options, is at fault."""

    def __init__(self, job: str, option: str, message: str) -> None:
        super().__init__(message)
        self.job, self.option = job, option


class _Clash(BadJob, Conflict):
    pass


class _BadLink(BadJob, InvalidInput):
    pass


def check(runtime: Runtime, plan: Plan) -> None:
    """Raise what `carry_out` would, and change nothing."""
    with runtime.read() as db:
        _check(db, runtime, plan.changes)


def carry_out(runtime: Runtime, plan: Plan) -> None:
    with runtime.write() as db:
        store(db, runtime, plan)


def store(db: Connection, runtime: Runtime, plan: Plan) -> None:
    db.exclusive()
    _check(db, runtime, plan.changes)
    for old, new in plan.changes:
        if old and new and old.name != new.name:
            _rename(db, runtime, old, new.name)
        if old and new and old.name != new.name and new == old.replace(name=new.name):
            continue
        if new:
            _put(db, runtime, old, new, plan.moves)
        elif old:
            jobs.remove(db, jobs.named(db, old.name).id, "finish")
    if plan.config is not None and plan.config != meta.settings(db).config:
        meta.change_settings(db, config=plan.config)
    db.notify()


def _check(db: Connection, runtime: Runtime, changes: list[Change]) -> None:
    declared = runtime.registry.declared
    final = _concerned(db, declared, changes)
    for old, new in changes:
        for name in {spec.name for spec in (old, new) if spec}:
            stored = final.pop(name, None)
            if stored and old and name != old.name:
                raise _Clash(name, "", f"there is already a job named {name!r}: remove it, or choose another name")
            if name in declared:
                raise _Clash(
                    name, "", f"{name!r} is declared in the app's code: change it there, or choose another name"
                )
            if stored and stored.extension:
                raise _Clash(name, "", f"{name!r} is a job of the extension {stored.extension}: choose another name")
            if stored != (old if old and old.name == name else None):
                raise _Clash(name, "", f"{name!r} has been changed by someone else meanwhile: try again")
        if new:
            final[new.name] = new
    renamed = {old.name: new.name for old, new in changes if old and new and old.name != new.name}
    final = {**declared, **final}
    if renamed:
        final = {name: _relinked(spec, renamed) for name, spec in final.items()}
    _check_links(db, final, changes)
    for _, new in changes:
        if new:
            _refuse_other_sizes(new, final)


def _concerned(db: Connection, declared: Mapping[str, JobSpec], changes: list[Change]) -> dict[str, JobSpec]:
    """The stored jobs that bear on the changes. Adding or changing one job costs the same however many there are."""
    if not changes:
        return {}
    old, new = changes[0]
    if len(changes) > 1 or new is None or (old and old.name != new.name):
        return {job.spec.name: job.spec for job in jobs.current(db)}
    found = {}
    for kind, shared in shared_by(new):
        if other := jobs.another_sharing(db, kind, shared, new.name):
            found[other.spec.name] = other.spec
    names, seen = [new.name, *followed_by(new)], set()
    for name in names:  # It grows by the jobs that these run after, where a cycle would close.
        if name not in seen:
            seen.add(name)
            if job := jobs.find(db, name):
                found[name] = job.spec
            if name != new.name and (spec := found.get(name) or declared.get(name)):
                names += followed_by(spec)
    return found


def _check_links(db: Connection, final: Mapping[str, JobSpec], changes: list[Change]) -> None:
    for old, new in changes:
        for name in set(followed_by(new)).difference(followed_by(old) if old else (), final) if new else ():
            assert new is not None
            meant = did_you_mean(name, {*final, *jobs.names(db)} - {name})
            raise _BadLink(new.name, "after", f"there is no job named {name!r}{meant} to run after")
        for follower in final.values() if old and not new else ():
            if old and old.name in followed_by(follower):
                raise _Clash(follower.name, "after", f"{follower.name} runs after {old.name}, which is to be removed")
    cycle = find_cycle(final) if any(new and followed_by(new) for _, new in changes) else []
    for _, new in changes:
        if new and new.name in cycle:
            raise _BadLink(new.name, "after", describe_cycle(cycle))


def _refuse_other_sizes(spec: JobSpec, final: Mapping[str, JobSpec]) -> None:
    for (kind, name), ours in shared_by(spec).items():
        for other in final.values():
            if getattr(other, kind) and (theirs := shared_by(other).get((kind, name), ours)) != ours:
                message = f"job {other.name!r} has {theirs!r}, and this one {ours!r}: give both the same"
                raise _Clash(spec.name, kind, message)


def _put(db: Connection, runtime: Runtime, old: JobSpec | None, new: JobSpec, moves: bool) -> None:
    if old and Once() in old.on and _work_of(old) != _work_of(new):  # The new work has not had its one time.
        its_timers = timers.of_job(db, jobs.named(db, new.name).id)
        timers.remove(db, next(timer for timer in its_timers if timer.trigger == Once()))
    device = runtime.device if db.shared and new.command else None
    if old and not moves:
        device = jobs.named(db, new.name).device
    define(db, new, db.now(), runtime.random, device)


def _work_of(spec: JobSpec) -> object:
    return (spec.command.argv, spec.command.cwd) if spec.command else (spec.handler, spec.payload)


def _rename(db: Connection, runtime: Runtime, old: JobSpec, name: str) -> None:
    jobs.rename(db, jobs.named(db, old.name).id, old.replace(name=name))
    for job in jobs.current(db):
        if not job.spec.declared and (relinked := _relinked(job.spec, {old.name: name})) != job.spec:
            define(db, relinked, db.now(), runtime.random, job.device)


def _relinked(spec: JobSpec, renamed: Mapping[str, str]) -> JobSpec:
    """The job, with its triggers naming the others by their new names."""

    def relinked(trigger: Trigger) -> Trigger:
        if isinstance(trigger, After):
            return trigger.replace(job=renamed.get(trigger.job, trigger.job))
        if isinstance(trigger, OnAlert):
            return trigger.replace(jobs=[renamed.get(job, job) for job in trigger.jobs])
        return trigger

    triggers = tuple(map(relinked, spec.on))
    return spec if triggers == spec.on else spec.replace(on=triggers)
