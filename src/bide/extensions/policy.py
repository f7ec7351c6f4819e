"""The engine's side of a grant: what may start, the epoch at commit, budgets, strikes, and keeping little history."""

import logging
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from bide.engine import alerts, completion
from bide.engine.catalog import Catalog
from bide.engine.definitions import define
from bide.engine.policies.limits import count_start, rate_holds
from bide.engine.policy import Policy
from bide.engine.requests import REMOVED
from bide.engine.slots import Slots
from bide.engine.work import BATCH, Work
from bide.extensions import events, grant_changes
from bide.extensions.witness import Witness
from bide.model import extras
from bide.model.conditions import Condition, Unmetered
from bide.model.device import Signal
from bide.model.errors import ErrorClass, InvalidInput, QueueFull, QuotaFull
from bide.model.grants import EDITION, MAX_EXTENSION_PAYLOAD, Grant, Use
from bide.model.limits import Rate, Wakeups
from bide.model.records import JobRecord, Lane, OwnerInfo, Reason
from bide.model.settings import Settings
from bide.model.spec import JobSpec
from bide.model.states import ENDED, Ending, Origin, State
from bide.model.units import HOUR, MINUTE, Millis, format_size, to_datetime
from bide.model.work import Attempt, Changes, NewRun, Outcome
from bide.rules import authority
from bide.rules.admission import room
from bide.rules.conditions import Requirement
from bide.rules.facts import Facts
from bide.rules.outcomes import Transition
from bide.store import claims, counters, extensions, history, jobs, meta, pending, retention
from bide.store.base import Connection
from bide.store.pending import RunRef

_COARSE = HOUR
RESULT_WAITS = 5 * MINUTE


class _NotMetered(Condition):
    word, phrase, needs = "not_metered", "an unmetered network", {Signal.NETWORK: "unmetered"}


_UNMETERED = Requirement(Unmetered(), "metered_policy", ", as a policy demands")
_LARGE_TRANSFER = Requirement(
    _NotMetered(if_unknown="run"),
    "large_transfer",
    ", since it may transfer over 1 MiB (`bide device policy large_on_metered=yes` allows that)",
)


class ExtensionPolicy(Policy):
    def __init__(self, witness: Witness) -> None:
        self._witness = witness
        self._grants: dict[str, Grant] = {}
        self._hourly_wakeups = 0
        self._results_due: Millis | None = None  # This is when the next result that nobody took is to be dropped.

    def on_admit(self, db: Connection, job: int, spec: JobSpec, runs: Sequence[NewRun], bounded: bool) -> None:
        if spec.extension is None:
            return
        if any(len(run.payload.encode()) > MAX_EXTENSION_PAYLOAD for run in runs):
            limit = format_size(MAX_EXTENSION_PAYLOAD)
            raise InvalidInput(f"the arguments of {spec.name} are over an extension's limit of {limit}")
        settings = meta.settings(db)
        if settings.anonymous and runs[0].origin in (Origin.TRIGGER, Origin.ALERT):
            runs[0].delay = authority.coarse_delay(0, db.now(), settings)
        if bounded:
            db.exclusive()
            count = sum(pending.count_open(db, each) for each in extensions.job_ids(db, spec.extension))
            try:
                room(count, len(runs), authority.ceiling(settings, "pending"), f"the extension {spec.extension}")
            except QueueFull as error:
                raise QuotaFull(str(error)) from None

    def on_event(self, db: Connection, name: str, scope: str | None) -> int:
        events.note(db, name, scope)
        return 0  # The engine has counted their triggers.

    def requirements(self, spec: JobSpec, settings: Settings) -> tuple[Requirement, ...]:
        code = spec.sandboxed
        if code is None or not code.destinations:
            return ()
        if authority.needs_unmetered(spec, settings):
            return (_UNMETERED,)
        is_large = authority.ceiling(settings, "network", code.network) > authority.LARGE_TRANSFER
        return (_LARGE_TRANSFER,) if is_large and not settings.policy.large_on_metered else ()

    def is_limited(self, spec: JobSpec) -> bool:
        return spec.extension is not None

    def holds(self, db: Connection, job: JobRecord, lane: Lane, facts: Facts) -> Iterator[Reason]:
        spec, owner, settings = job.spec, facts.owner, facts.settings
        if spec.extension is None:
            return
        grant = self._grants.get(spec.extension)
        yield from authority.denials(spec, grant, settings, facts.now)
        yield from authority.holds(grant, extensions.account(db, spec.extension), settings, facts.now)
        if spec.sandboxed is None or spec.pool is None:
            return
        yield from authority.unchosen(spec)
        if spec.sandboxed.destinations and not lane.origin.forced:
            circuits = extensions.traffic(db, spec.extension).circuits
            yield from authority.closed_destinations(spec.sandboxed, circuits, facts.now)
        if owner and owner.unconfined and not (grant and grant.trusted):
            message = f"this system cannot confine an extension ({owner.unconfined})"
            override = f"bide ext enable {spec.extension} --trust"
            yield Reason("unconfined", message, "marking it trusted", override=override)
        if owner and facts.busy["extension"] >= max(1, owner.concurrency - 1):
            message = "the last slot is kept for the host's own jobs"
            yield Reason("host_slot", message, "an attempt ending", passing=True, limit="slots for extensions")
        if claims.count_running_in(db, "pool", spec.pool.name) >= authority.ceiling(settings, "concurrency"):
            message, limit = "the extension is running all that it may at once", f"extension {spec.extension}"
            yield Reason("extension_busy", message, "an attempt ending", passing=True, limit=limit)
        rate = Rate(authority.ceiling(settings, "starts_per_hour"), "1h")
        yield from rate_holds(db, f"pool {spec.pool.name}", rate, "the extension", facts.now, shared=False)

    def on_claim(self, work: Work, job: JobRecord, lane: Lane, attempts: list[Attempt]) -> None:
        spec = job.spec
        if spec.extension is None:
            return
        attempts[0].epoch = self._grants[spec.extension].epoch
        if spec.pool:
            count_start(work, f"pool {spec.pool.name}", HOUR)
        work.wake_by(authority.next_expiry(work.catalog.settings, work.now))

    def may_commit(self, work: Work, job: JobRecord, attempt: Attempt) -> bool:
        """Whether the attempt's grant epoch still holds, and will until this transaction ends."""
        db = work.db
        if job.spec.extension is None:
            return True
        db.exclusive()  # A revocation takes this lock too, so one of the two comes wholly first.
        grant = extensions.grant(db, job.spec.extension)
        if grant is None or grant.epoch != attempt.epoch:
            return False
        return not authority.denials(job.spec, grant, meta.settings(db), work.now)

    def on_commit(self, work: Work, job: JobRecord, attempt: Attempt, changes: Changes) -> None:
        if job.spec.extension is not None:
            self._check_children(work, attempt, changes)
            extensions.store(work.db, job.spec.extension, changes.storage)
            if changes.delivered is not None:
                events.clear(work.db, job, changes.delivered)

    def _check_children(self, work: Work, attempt: Attempt, changes: Changes) -> None:
        settings = work.catalog.settings
        if not changes.children:
            return
        # Counted in the store, so that a run cannot start afresh by deferring itself.
        most, deepest = authority.ceiling(settings, "children"), authority.ceiling(settings, "depth")
        if pending.count_children(work.db, attempt.run, len(changes.children)) > most or attempt.depth >= deepest:
            raise InvalidInput(f"an extension's run may have {most} child runs, nested {deepest} deep")
        for child in changes.children:
            if child.delay:
                child.delay = authority.coarse_delay(child.delay, work.now, settings)

    def watches(self, job: JobRecord, attempts: Sequence[Attempt]) -> bool:
        return job.spec.extension is not None

    def on_outcome(self, work: Work, job: JobRecord, attempt: Attempt, outcome: Outcome) -> Outcome:
        if job.spec.extension is None:
            return outcome
        overrun = outcome.error if outcome.ending is Ending.OVER_BUDGET else None
        self._charge(work, job, outcome.run, outcome.used or Use(), overrun)
        if outcome.used:
            work.counted.update({counters.CPU: outcome.used.cpu, counters.NETWORK: outcome.used.network})
        would_count = outcome.ending in (Ending.SUCCEEDED, Ending.DEFERRED) or job.removal
        if would_count and not self.may_commit(work, job, attempt):
            ending = Ending.CANCELLED if job.removal else Ending.STOPPED
            return Outcome(attempt.run, ending, error="its grant no longer holds")
        return outcome

    def _charge(self, work: Work, job: JobRecord, run: int, use: Use, overrun: str | None) -> None:
        db, id = work.db, job.spec.extension or ""
        db.exclusive()
        grant = extensions.grant(db, id)
        if grant is None:
            return
        before = extensions.account(db, id)
        account = authority.charged(before, use, overrun is not None, work.now)
        extensions.save_account(db, id, account)
        is_struck = account.strikes > before.strikes or overrun is not None
        if is_struck and account.strikes >= authority.STRIKES and grant.standing in ("enabled", "disabled"):
            self._grants[id] = replace(grant, standing="quarantined", since=work.now)
            grant_changes.save(db, self._witness, self._grants[id])
            last = overrun or "too many of its calls were refused"
            message = f"the extension {id} is quarantined after {account.strikes} overruns; the last: {last}"
            alerts.raise_alert(work, "quarantined", job, message, run)
            work.log(logging.ERROR, "%s", message)

    def on_transition(self, work: Work, job: JobRecord, outcome: Outcome, to: Transition) -> None:
        if job.spec.extension and outcome.changes and outcome.error_class is ErrorClass.RESOURCE_LIMIT:
            self._charge(work, job, outcome.run, Use(), "it made more runs than it may have pending")
        if job.spec.extension and to.delay is not None:
            to.delay = authority.coarse_delay(to.delay, work.now, work.catalog.settings)

    def on_end(self, work: Work, run: RunRef, state: State, result: str | None, error: str | None) -> None:
        """Keep its status and rough time. Of earlier runs, keep only this hour's that someone may be waiting on."""
        job = work.job(run.job_id)
        if job.spec.extension is None:
            return
        retention.coarsen(work.db, run.id, _COARSE)
        if result is not None and job.spec.sandboxed and run.step is None:
            extensions.hold_result(work.db, job.spec.extension, run.id, result, work.now + RESULT_WAITS)
            self._results_due = self._results_due or work.now + RESULT_WAITS
            work.wake_by(self._results_due)
        if run.origin.serves_triggers and job.spec.sandboxed:
            events.after_run(work, job, state)
        this_hour = to_datetime(work.now // _COARSE * _COARSE)
        earlier = history.newest(work.db, [job.id], ENDED, 300)[1:]
        awaited = {
            info.id
            for info in earlier
            if info.origin != "trigger" and info.parent is None and info.finished_at == this_hour
        }
        retention.delete(work.db, [info.id for info in earlier if info.id != run.id and info.id not in awaited])

    def retention(self, spec: JobSpec) -> Millis | None:
        return 2 * _COARSE if spec.extension else None

    def on_reload(self, db: Connection, catalog: Catalog, changed: Sequence[JobRecord]) -> bool:
        hourly = authority.ceiling(catalog.settings, "wakeups_per_hour")
        for job in changed if hourly == self._hourly_wakeups else catalog.named.values():
            if job.spec.extension and job.spec.group and not job.removal:
                catalog.wakeup_budgets[job.spec.group.name] = Wakeups(per_hour=hourly)
        before, self._grants, self._hourly_wakeups = self._grants, extensions.grants(db), hourly
        return before != self._grants

    def on_start(self, work: Work) -> None:
        work.db.exclusive()
        for what in grant_changes.void_what_was_restored(work.db, self._witness):
            work.log(logging.WARNING, "this store is an older copy, so %s in it is void", what)
        for grant in extensions.grants(work.db).values():
            if grant.edition < EDITION and grant.consented:
                _define_afresh(work, grant)
        self._results_due = extensions.drop_old_results(work.db, work.now)

    def on_removal(self, work: Work, job: JobRecord) -> bool:
        """Nobody is left to resolve the unknown runs of an extension that has lost its grant."""
        if job.removal != "cancel" or job.spec.extension is None:
            return True
        unknown = pending.in_state(work.db, job.id, State.UNKNOWN, BATCH)
        for each in unknown:
            run = pending.find(work.db, each.id)  # Ending one run of a workflow can end others.
            if run and run.state is State.UNKNOWN:
                completion.close_pending(work, run, State.CANCELLED, REMOVED)
        return len(unknown) < BATCH

    def describe_owner(self, info: OwnerInfo) -> OwnerInfo:
        if not self._grants:
            return info
        from bide.extensions.sandbox.confinement import obstacle

        if not extras.is_installed("extensions"):  # The runner then holds each job, trusted or not, and says why.
            return info
        return replace(info, unconfined=obstacle())

    def on_step(self, work: Work, slots: Slots, awake: Millis) -> None:
        """Stop the attempts that have lost their authority. This needs no slot, and waits for nothing."""
        if self._results_due is not None:
            if self._results_due <= work.now:
                self._results_due = extensions.drop_old_results(work.db, work.now)
            work.wake_by(self._results_due)
        settings = work.catalog.settings
        for slot in slots if slots.busy["extension"] else ():
            if (extension := slot.job.spec.extension) is None:
                continue
            job, grant = work.job(slot.job.id), self._grants.get(extension)
            denials = authority.denials(job.spec, grant, settings, work.now)
            if denials or grant is None or any(attempt.epoch != grant.epoch for attempt in slot.open.values()):
                why = denials[0].message if denials else "its grant has changed"
                slot.stop(Ending.CANCELLED if job.removal else Ending.STOPPED, why, awake)
            elif job.spec.daemon:  # It would never finish by itself.
                paused = job.paused_at is not None or settings.paused_at is not None
                if grant.standing == "disabled" or (paused and slot.lane.origin < Origin.MANUAL):
                    slot.stop(Ending.STOPPED, "it was disabled or paused", awake)
            work.wake_by(authority.next_expiry(settings, work.now))


def _define_afresh(work: Work, grant: Grant) -> None:
    """Give an extension that an earlier release installed the jobs that its manifest means now."""
    from bide.extensions import views  # Reading packages would cost every idle owner megabytes.

    try:
        manifest = views.manifest_of(work.db, grant)
    except InvalidInput as error:
        work.log(logging.ERROR, "the extension %s cannot be read: %s", grant.id, error)
        return
    for spec in manifest.jobs.values():
        if job := jobs.find(work.db, spec.name):
            events.adopt_stored(work.db, job)
            define(work.db, spec, work.now, work.random)
    extensions.save(work.db, replace(grant, edition=EDITION))
