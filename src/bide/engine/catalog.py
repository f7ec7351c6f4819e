"""The jobs and settings, kept in memory and brought up to date by what has changed."""

from collections import defaultdict
from typing import NamedTuple

from bide.engine.policy import Policies, Policy
from bide.model.device import Signal
from bide.model.limits import Wakeups
from bide.model.records import JobRecord
from bide.model.settings import Settings
from bide.model.spec import JobSpec
from bide.model.states import Origin
from bide.model.triggers import OnAlert, Watch
from bide.rules import conditions
from bide.rules.conditions import Requirement
from bide.store import jobs, meta
from bide.store.base import Connection


class Reloaded(NamedTuple):
    jobs: list[JobRecord]
    everything: bool  # Something has changed that bears on any job, such as the settings.


class _Traits(NamedTuple):
    """What follows from a definition and the settings, and so is worked out once for each revision."""

    spec: JobSpec
    is_limited: bool
    requirements: list[Requirement]
    condition_signals: frozenset[Signal]
    signals_needed: frozenset[Signal]


class Catalog:
    """Unless `whole`, it reads a job only when asked for it, and has no index of them."""

    def __init__(self, device: str, policies: Policies, whole: bool = True) -> None:
        self.device, self.policies, self._whole = device, policies, whole
        self.revision = -1
        self.settings = Settings()
        self.jobs: dict[int, JobRecord] = {}
        self.named: dict[str, JobRecord] = {}
        self.groups: dict[str, set[int]] = defaultdict(set)
        self.wakeup_budgets: dict[str, Wakeups] = {}
        self.listeners: dict[int, JobRecord] = {}  # The jobs that alerts set off.
        self.watchers: dict[int, JobRecord] = {}
        self.unreadable: dict[str, str] = {}
        self._known_traits: dict[str, _Traits] = {}

    def load(self, db: Connection, revision: int | None = None) -> Reloaded:
        if revision is None:
            revision = meta.revision(db)
        if revision == self.revision:
            return Reloaded([], False)
        changed = jobs.changed_since(db, self.revision) if self._whole else []
        settings, had_listeners = meta.settings(db, self.device), bool(self.listeners)
        for job in changed:
            if old := self.jobs.get(job.id):
                self._forget(old)
        for job in changed:
            self._index(job)
        everything = self.revision < 0 or settings != self.settings or had_listeners != bool(self.listeners)
        self.settings, self.revision, self._known_traits = settings, revision, {}
        for policy in self.policies[Policy.on_reload]:
            everything |= policy.on_reload(db, self, changed)
        return Reloaded(changed, everything)

    def job(self, db: Connection, id: int) -> JobRecord:
        """On a shared store, a job can be added after a step has loaded the catalog."""
        return self.jobs.get(id) or jobs.by_id(db, id)

    def is_limited(self, spec: JobSpec) -> bool:
        return self._traits(spec).is_limited

    def requirements(self, spec: JobSpec) -> list[Requirement]:
        return self._traits(spec).requirements

    def signals_needed(self, spec: JobSpec, origin: Origin) -> frozenset[Signal]:
        traits = self._traits(spec)
        if origin.forced:
            return conditions.signals_needed(spec, origin, self.settings, traits.requirements)
        return traits.signals_needed

    def condition_signals(self, spec: JobSpec) -> frozenset[Signal]:
        return self._traits(spec).condition_signals

    def _traits(self, spec: JobSpec) -> _Traits:
        traits = self._known_traits.get(spec.name)
        if traits is None or traits.spec is not spec:
            policies, settings = self.policies, self.settings
            required = [
                each for policy in policies[Policy.requirements] for each in policy.requirements(spec, settings)
            ]
            self._known_traits[spec.name] = traits = _Traits(
                spec=spec,
                is_limited=any(policy.is_limited(spec) for policy in policies[Policy.is_limited]),
                requirements=required,
                condition_signals=conditions.condition_signals(spec, settings, required),
                signals_needed=conditions.signals_needed(spec, Origin.ENQUEUE, settings, required),
            )
        return traits

    def _forget(self, job: JobRecord) -> None:
        spec = job.spec
        if job.removal:
            return
        if self.named.get(spec.name) is job:
            del self.named[spec.name]
            self.unreadable.pop(spec.name, None)
        self.listeners.pop(job.id, None)
        self.watchers.pop(job.id, None)
        if spec.group:
            self.groups[spec.group.name].discard(job.id)
            if not self.groups[spec.group.name]:
                del self.groups[spec.group.name]
                self.wakeup_budgets.pop(spec.group.name, None)

    def _index(self, job: JobRecord) -> None:
        spec = job.spec
        self.jobs[job.id] = job
        if job.removal:
            return
        self.named[spec.name] = job
        if spec.unreadable:
            self.unreadable[spec.name] = spec.unreadable
        if spec.group:
            self.groups[spec.group.name].add(job.id)
            self.wakeup_budgets.pop(spec.group.name, None)
            if spec.group.wakeups:
                self.wakeup_budgets[spec.group.name] = spec.group.wakeups
        if any(isinstance(trigger, OnAlert) for trigger in spec.on):
            self.listeners[job.id] = job
        if any(isinstance(trigger, Watch) for trigger in spec.on):
            self.watchers[job.id] = job
