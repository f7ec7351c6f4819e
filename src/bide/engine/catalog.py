"""The jobs and settings, kept in memory and reloaded by revision."""

from collections import defaultdict

from bide.model.grants import Grant
from bide.model.limits import Wakeups
from bide.model.records import JobRecord
from bide.model.settings import Settings
from bide.model.triggers import OnAlert, Watch
from bide.rules import authority
from bide.store import extensions, jobs, meta
from bide.store.base import Connection


class Catalog:
    def __init__(self, device: str) -> None:
        self._device = device
        self.revision = -1
        self.jobs: dict[int, JobRecord] = {}
        self.settings = Settings()
        self.grants: dict[str, Grant] = {}
        self._index()

    def load(self, db: Connection, revision: int | None = None) -> list[JobRecord]:
        """Catch up with the store, and return the jobs that have changed."""
        if revision is None:
            revision = meta.revision(db)
        if revision == self.revision:
            return []
        changed = jobs.changed_since(db, self.revision)
        self.jobs.update((job.id, job) for job in changed)
        self.settings, self.revision = meta.settings(db, self._device), revision
        self.grants = extensions.grants(db)
        self._index()
        return changed

    def _index(self) -> None:
        self.named: dict[str, JobRecord] = {}
        self.pools: dict[str, list[int]] = defaultdict(list)
        self.breakers: dict[str, list[int]] = defaultdict(list)
        self.groups: dict[str, list[int]] = defaultdict(list)
        self.wakeup_budgets: dict[str, Wakeups] = {}
        self.listeners: list[tuple[JobRecord, OnAlert]] = []
        self.watchers: list[JobRecord] = []
        for job in self.jobs.values():
            spec = job.spec
            for members, shared in ((self.pools, spec.pool), (self.breakers, spec.breaker), (self.groups, spec.group)):
                if shared:
                    members[shared.name].append(job.id)
            if job.removal:
                continue
            self.named[spec.name] = job
            if spec.group and spec.group.wakeups:
                self.wakeup_budgets[spec.group.name] = spec.group.wakeups
            if spec.group and spec.extension:
                hourly = authority.ceiling(self.settings, "wakeups_per_hour")
                self.wakeup_budgets[spec.group.name] = Wakeups(per_hour=hourly)
            self.listeners += ((job, trigger) for trigger in spec.on if isinstance(trigger, OnAlert))
            if any(isinstance(trigger, Watch) for trigger in spec.on):
                self.watchers.append(job)
