"""What holds a job's runs, as a client sees it. It gathers an owner's facts and asks the function that decides."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Set
from functools import cached_property

from msgspec.structs import replace

from bide.engine import decision
from bide.engine.catalog import Catalog
from bide.model.device import Signal
from bide.model.records import JobRecord, Lane, OwnerInfo, Reason, Sensed
from bide.model.spec import DEFAULT_QUEUE
from bide.model.units import Millis
from bide.model.views import RunInfo
from bide.rules.facts import facts_at, load_keys
from bide.runtime.client import Runtime
from bide.store import claims, jobs, lanes, meta, pending
from bide.store.base import Connection
from bide.store.meta import OwnerRecord
from bide.system.readings import Readings

_OWNER_CODES = ("no_owner", "no_slot", "owner_stopping", "needs_resident", "queue_unserved")


class HoldFinder:
    """Each transaction begins with `_load`. Unless `whole`, no job is read but those that are asked about."""

    def __init__(self, runtime: Runtime, whole: bool = False) -> None:
        self._runtime, self._whole = runtime, whole
        self._began = runtime.clock.wall()
        self._busy: Mapping[int, Counter[str]] | None = None

    @cached_property
    def _catalog(self) -> Catalog:
        from bide.runtime.policies import new_policies  # They are slow to load, and not every question needs them.

        return Catalog(self._runtime.device, new_policies(self._runtime.witness), self._whole)

    @cached_property
    def _readings(self) -> Readings:
        return self._runtime.readings()

    @cached_property
    def _headless_lifespan(self) -> Millis | None:
        return self._runtime.headless_lifespan()

    def sensed(self, signals: Set[Signal], owner: OwnerInfo | None) -> Mapping[Signal, Sensed]:
        """The readings that the owner goes by: its own where it keeps them up to date, or has a sensor that we lack."""
        if owner is not None and owner.device != self._runtime.device:
            return owner.sensed
        if not self._readings.knows(signals):
            self._readings.refresh(signals)
        if owner is None:
            return self._readings.sensed
        theirs = {signal: entry for signal, entry in owner.sensed.items() if signal in owner.followed}
        return {**owner.sensed, **self._readings.sensed, **theirs}

    def is_held(self, db: Connection, run: RunInfo, could_own: bool) -> bool:
        """Whether something keeps the run from starting that will not pass by itself."""
        self._load(db)
        owners, own_lane = self._runtime.owners(db), lanes.of_runs(db, [run.id])
        if any(run.id in owner.info.stuck for owner in owners):
            return True
        if not own_lane:  # It waits for a time, which an owner will see to, or for an event or a person.
            return run.due_at is None or (not could_own and not residents(owners))
        job = self._catalog.job(db, own_lane[0].job_id)
        holds = self._holds(db, job, own_lane, owners if could_own else residents(owners))
        return any(not hold.passing and not (could_own and hold.code in _OWNER_CODES) for hold in holds)

    def force(self, name: str) -> list[int]:
        """Let those of the job's due runs start that a condition, the device policy or a breaker holds."""
        with self._runtime.store.read() as db:  # Sensors are read here, so that no writer waits for them.
            self._load(db)
            job, owners = jobs.find(db, name), residents(self._runtime.owners(db))
            judged = [(lane, self._holds(db, job, [lane], owners)) for lane in lanes.heads(db, job.id)] if job else []
        held = [lane for lane, holds in judged if any(hold.forcible for hold in holds)]
        if not held:
            return []
        with self._runtime.write() as db:
            db.notify()
            return sorted(run for lane in held for run in pending.force(db, lane, db.now()))

    def _load(self, db: Connection) -> None:
        self._catalog.load(db)
        self._busy = None

    def _holds(self, db: Connection, job: JobRecord, its_lanes: list[Lane], owners: list[OwnerRecord]) -> list[Reason]:
        """What holds each lane, on the owner that is nearest to starting it."""
        found: dict[str, Reason] = {}
        for lane in its_lanes:
            verdicts = [self._verdict(db, job, lane, owner) for owner in owners or (None,)]
            for reason in min(verdicts, key=_distance):
                reason = self._with_what_is_ahead(db, reason, owners) if reason.behind else reason
                found[reason.message] = _dated(_as_can_be_done(db, reason), lane, self._began)
        return list(found.values())

    def _with_what_is_ahead(self, db: Connection, reason: Reason, owners: list[OwnerRecord]) -> Reason:
        """Waiting behind a run passes by itself only if what holds that run does."""
        for lane in lanes.of_runs(db, [reason.behind or 0]):
            for hold in self._holds(db, self._catalog.job(db, lane.job_id), [lane], owners):
                if not hold.passing and hold.code != "no_owner":
                    message = f"{reason.message} and held: {hold.message}"
                    return replace(reason, message=message, release=hold.release, override=hold.override, passing=False)
        return reason

    def _stops(self, db: Connection, job: JobRecord, lane: Lane, owners: list[OwnerRecord]) -> list[Reason]:
        """What would hold a run that is not yet due, and lasts until somebody acts. No sensor is read for it."""

        def lasting(owner: OwnerRecord | None) -> list[Reason]:
            reasons = self._verdict(db, job, lane, owner, sense=False)
            return [each for each in reasons if not (each.passing or each.signals or each.forcible or each.until)]

        return min(map(lasting, owners or (None,)), key=_distance)

    def _verdict(
        self, db: Connection, job: JobRecord, lane: Lane, owner: OwnerRecord | None, sense: bool = True
    ) -> list[Reason]:
        info = owner.info if owner else None
        settings = meta.settings(db, info.device) if info and db.shared else self._catalog.settings
        signals = self._catalog.signals_needed(job.spec, lane.origin)
        if settings.overrides:
            signals |= {Signal.NETWORK_ID}
        busy = self._busy_slots(db)[owner.id] if owner else Counter[str]()
        facts = facts_at(db.now(), settings, self.sensed(signals, info) if sense else {}, info, busy)
        facts.headless_lifespan = None if owner else self._headless_lifespan
        return decision.reasons(db, self._catalog, job, lane, facts)

    def _busy_slots(self, db: Connection) -> Mapping[int, Counter[str]]:
        if self._busy is None:
            self._busy = defaultdict(Counter)
            for (owner, job, named), count in Counter(claims.in_hand(db)).items():
                spec = self._catalog.job(db, job).spec
                self._busy[owner].update(dict.fromkeys(load_keys(spec, named or spec.queue or DEFAULT_QUEUE), count))
        return self._busy


def residents(owners: list[OwnerRecord]) -> list[OwnerRecord]:
    return [owner for owner in owners if not owner.info.temporary]


def _as_can_be_done(db: Connection, reason: Reason) -> Reason:
    """Where there is only one owner, starting another would not help, since it would just stand by."""
    if db.shared or reason.code not in ("queue_unserved", "no_slot") or reason.override is None:
        return reason
    option = reason.override.removeprefix("bide run ")
    return replace(reason, release=f"{reason.release}, or restarting the owner with {option} added", override=None)


def _distance(reasons: list[Reason]) -> tuple[bool, int, int]:
    """An owner that serves the run's queue is nearer than any that does not."""
    unserved = any(reason.code == "queue_unserved" for reason in reasons)
    return unserved, sum(not reason.passing for reason in reasons), len(reasons)


def _dated(reason: Reason, lane: Lane, first_looked: Millis) -> Reason:
    """Where nothing knows how long a reason has held, the run has at least waited since it was due."""
    if reason.since is None or (reason.signals and reason.since >= first_looked):
        return replace(reason, since=lane.since if lane.head else None)
    return reason
