"""When the engine will next have something to do, worked out from the store once no owner is there to say."""

from typing import NamedTuple

from bide.engine.policy import Policy
from bide.engine.wakeups import Planner
from bide.engine.work import BATCH, Work
from bide.model.device import Signal
from bide.model.records import OwnerInfo
from bide.model.triggers import Watch
from bide.model.units import Millis
from bide.rules.admission import earliest
from bide.runtime.client import Runtime
from bide.runtime.holds import HoldFinder
from bide.store import lanes, meta
from bide.store.base import Connection
from bide.store.meta import OwnerRecord


class Awaited(NamedTuple):
    """A job with a run that only the state of the device holds back."""

    needed: frozenset[Signal]  # The job's conditions need these signals.
    unmet: frozenset[Signal]


class Forecast(NamedTuple):
    """A step is of use from `opens_at`, and wanted by `wake_at`."""

    now: Millis
    opens_at: Millis | None
    wake_at: Millis | None
    awaited: frozenset[Awaited]
    owned: bool  # Another owner is at work, and could die without a word.


def has_local_owner(runtime: Runtime, db: Connection, or_temporary: bool = False) -> bool:
    """Those on a shared store's other devices do not run this one's commands."""
    local = (owner.info for owner in runtime.owners(db) if not db.shared or owner.info.device == runtime.device)
    return any(or_temporary or not info.temporary for info in local)


class Forecaster(HoldFinder):
    def __init__(self, runtime: Runtime) -> None:
        super().__init__(runtime, whole=True)

    def forecast(self, db: Connection, owner: OwnerInfo) -> Forecast:
        """For an owner like this one. In a write transaction, it includes all that an earlier owner was told of."""
        runtime, catalog = self._runtime, self._catalog
        self._load(db)
        work = Work(db, catalog, runtime.admitter, runtime.random, runtime.clock.wall())
        now, outlook, awaited = work.now, meta.outlook(db), set[Awaited]()
        times = [outlook.deadline, *(now + trigger.fallback for trigger in self._watches())]
        times += (policy.next_time(db) for policy in catalog.policies[Policy.next_time])
        times += (now for request in meta.requests(db, BATCH) if request.run is not None)
        for lane in lanes.heads(db):
            job = catalog.jobs[lane.job_id]
            holds = self._holds(db, job, [lane], [OwnerRecord(0, now, None, owner)])
            if any(hold.behind or (hold.limit and not hold.until) for hold in holds):
                continue  # It waits for another run, which is forecast for itself.
            if all(hold.signals or hold.until or hold.passing for hold in holds):  # Any other run waits for a person.
                if unmet := frozenset(signal for hold in holds for signal in hold.signals):
                    awaited.add(Awaited(catalog.condition_signals(job.spec), unmet))
                else:
                    times.append(max([now, *(hold.until or now for hold in holds)]))
        opens_at, wake_at = (
            earliest(Planner(runtime.limits.wakeups).plan(work, outlook, on_mains=eager), *times)
            for eager in (True, False)
        )
        return Forecast(now, opens_at, wake_at, frozenset(awaited), has_local_owner(runtime, db, or_temporary=True))

    def _watches(self) -> list[Watch]:
        """Nothing watches files between headless runs. Each run looks for what has changed since the last."""
        if self._catalog.settings.paused_at is not None:
            return []
        unpaused = (job for job in self._catalog.watchers.values() if job.paused_at is None)
        return [trigger for job in unpaused for trigger in job.spec.on if isinstance(trigger, Watch)]
