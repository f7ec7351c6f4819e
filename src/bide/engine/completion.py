"""Storing how attempts ended, and what follows from it."""

import logging
from collections import defaultdict

import msgspec

from bide.engine import triggers
from bide.engine.slots import Finished
from bide.engine.work import Work
from bide.model.errors import ErrorClass, InvalidInput, NotFound, QueueFull, gist
from bide.model.records import Cause, JobRecord, Lane
from bide.model.states import ACTIVE, PENDING, Ending, State
from bide.model.units import Millis, roughly
from bide.model.work import MAX_EFFECTS, Attempt, Changes, NewRun, Outcome
from bide.rules import outcomes
from bide.rules.authority import coarse_delay
from bide.rules.outcomes import Transition
from bide.rules.throttles import Circuit
from bide.store import claims, counters, extensions, jobs, meta, pending
from bide.store.base import as_json
from bide.store.pending import RunRef

_PLAIN_SUCCESSES = counters.attempts("host", Ending.SUCCEEDED, None)


def complete_all(work: Work, batches: list[Finished]) -> None:
    plain: dict[tuple[int, Millis, Millis], list[int]] = defaultdict(list)
    if work.db.shared and any(_touches_shared_things(work, finished) for finished in batches):
        work.db.exclusive()  # before any run's row, as everywhere, or two owners could deadlock
    for finished in batches:
        job, skew, successes = work.job(finished.lane.job_id), work.skew, []
        simple = job.spec.breaker is None and job.spec.extension is None
        for attempt, outcome in zip(finished.attempts, finished.outcomes, strict=True):
            more_to_store = outcome.result or outcome.output or outcome.changes or outcome.effects or outcome.error
            if simple and not more_to_store and not attempt.step and outcome.ending is Ending.SUCCEEDED:
                plain[attempt.number, outcome.started_at + skew, outcome.finished_at + skew].append(attempt.run)
                successes.append(attempt.run)
            else:
                complete(work, job, finished.lane, attempt, outcome)
        if job.spec.limited:
            work.db.notify_others()
        if len(successes) == 1:
            work.log(logging.INFO, "%s: run %d succeeded", job.spec.name, successes[0])
        elif successes:
            work.log(logging.INFO, "%s: %d runs succeeded", job.spec.name, len(successes))
    if plain:
        claims.succeed_plainly(work.db, plain)
        work.counted[_PLAIN_SUCCESSES] += sum(map(len, plain.values()))


def _touches_shared_things(work: Work, finished: Finished) -> bool:
    spec = work.job(finished.lane.job_id).spec
    return bool(spec.breaker or spec.extension or any(attempt.step for attempt in finished.attempts))


def complete(work: Work, job: JobRecord, lane: Lane, attempt: Attempt, outcome: Outcome) -> None:
    db, spec = work.db, job.spec
    if claims.holds(db, attempt) is None:
        return
    work.advanced = True
    if outcome.ending is not Ending.SUCCEEDED:
        db.notify_others()
    if work.skew and outcome.finished_at:
        started_at, finished_at = outcome.started_at and outcome.started_at + work.skew, outcome.finished_at + work.skew
        outcome = msgspec.structs.replace(outcome, started_at=started_at, finished_at=finished_at)
    if outcome.ending in (Ending.RELEASED, Ending.UNAVAILABLE):
        claims.release(db, attempt, work.owner)
        if attempt.step:
            work.flows.step_put_off(work, attempt.parent or 0)
        return
    if spec.extension:
        work.grants.account(work, job, outcome)
        if not work.grants.holds(work, job, attempt):
            ending = Ending.CANCELLED if job.removal else Ending.STOPPED
            cut_short = outcome.ending in (Ending.SUCCEEDED, Ending.DEFERRED) or job.removal
            outcome = Outcome(attempt.run, ending, error="its grant no longer holds") if cut_short else outcome
    if outcome.effects:
        claims.add_effects(db, attempt, outcome.effects)
    if outcome.changes:
        outcome = _with_changes_stored(work, job, attempt, outcome, outcome.changes)
    to = outcomes.transition(job, attempt, outcome, work.now, work.random)
    if spec.extension and to.delay is not None:
        to.delay = coarse_delay(to.delay, work.now, work.catalog.settings)
    claims.complete(db, attempt, outcome, to, work.now, outcomes.needs_attention(to.state, lane.origin, attempt.step))
    if spec.breaker:
        db.exclusive()
        name = f"breaker {spec.breaker.name}"
        meta.save_document(db, name, meta.document(db, name, Circuit).after(outcome, spec.breaker, work.now))
    _count(work, job, outcome, to)
    _tell(work, job, attempt, outcome, to)
    _follow_up(work, job, lane, attempt, outcome, to)


def _follow_up(work: Work, job: JobRecord, lane: Lane, attempt: Attempt, outcome: Outcome, to: Transition) -> None:
    if to.quarantine:
        jobs.quarantine(work.db, job.id, work.now)
        job.quarantined_at = work.now  # at once, or this very step would claim it again
        message = f"{job.spec.name} is quarantined: run {attempt.run} keeps killing its process ({outcome.error})"
        triggers.raise_alert(work, "quarantined", job, message, attempt.run)
        work.log(logging.ERROR, "%s", message)
    if to.state is State.UNKNOWN:
        _start_reconciling(work, job, lane, attempt)
    elif to.state is State.SUCCEEDED and attempt.cause and attempt.parent is not None:
        _apply_verdict(work, attempt.parent, msgspec.json.decode(attempt.cause, type=Cause), outcome.result)
    if to.state in ACTIVE and attempt.step:
        work.flows.step_put_off(work, attempt.parent or 0)
    if to.state not in ACTIVE and (attempt.step or job.spec.extension) and (run := pending.find(work.db, attempt.run)):
        _ended(work, run, to.state, outcome.result, outcome.error)


def _ended(work: Work, run: RunRef, state: State, result: str | None, error: str | None) -> None:
    if run.step and state is not State.UNKNOWN:
        work.flows.step_ended(work, run, state, result, error)
    if (job := work.job(run.job_id)).spec.extension:
        work.grants.run_ended(work, job, run.id)


def _with_changes_stored(work: Work, job: JobRecord, attempt: Attempt, outcome: Outcome, changes: Changes) -> Outcome:
    try:
        with work.db.savepoint():
            store_changes(work, job, attempt, changes)
    except (QueueFull, NotFound, InvalidInput) as error:
        # A host's queue may have room at a retry. An extension has met its budget.
        full = ErrorClass.RESOURCE_LIMIT if job.spec.extension else ErrorClass.RATE_LIMIT
        kind = full if isinstance(error, QueueFull) else ErrorClass.INVALID_INPUT
        problem = f"its child runs were refused: {error}"
        return msgspec.structs.replace(outcome, ending=Ending.FAILED, error=problem, error_class=kind, result=None)
    return outcome


def store_changes(work: Work, job: JobRecord, attempt: Attempt, changes: Changes) -> None:
    db = work.db
    if job.spec.extension:
        work.grants.check_changes(work, job, attempt, changes)
        extensions.store(db, job.spec.extension, changes.storage)
    if changes.checkpoint is not None:
        claims.save_checkpoint(db, attempt, changes.checkpoint)
    if changes.job_state is not None:
        jobs.save_state(db, job.id, changes.job_state)
    children: list[int] = []
    for child in changes.children:
        target = work.catalog.named.get(child.job) or jobs.named(db, child.job)
        child.parent, child.depth = attempt.run, attempt.depth + 1
        children += work.admitter.admit(db, target.spec, [child], work.now)[0]
    if children:
        claims.add_effects(db, attempt, [f"run {child}" for child in children[-MAX_EFFECTS:]])
        db.notify()


def _count(work: Work, job: JobRecord, outcome: Outcome, to: Transition) -> None:
    kind = "extension" if job.spec.extension else "host"
    work.counted[counters.attempts(kind, outcome.ending, outcome.error_class)] += 1
    work.counted[counters.RETRIES] += to.state is State.RETRY_SCHEDULED
    if outcome.used:
        work.counted.update({counters.CPU: outcome.used.cpu, counters.NETWORK: outcome.used.network})


def _tell(work: Work, job: JobRecord, attempt: Attempt, outcome: Outcome, to: Transition) -> None:
    name, cause = job.spec.name, f": {outcome.error}" if outcome.error else ""
    words = {
        State.UNKNOWN: f"may or may not have had its effect{cause}",
        State.RETRY_SCHEDULED: f"will be retried in {roughly(to.delay or 0)}{cause}",
        State.WAITING: f"goes on in {roughly(to.delay or 0)}",
        State.READY: f"will go on{cause}",
        State.CANCELLED: "was cancelled",
    }.get(to.state, f"{to.state}{cause}")
    message = f"{name}: run {attempt.run} {words}"
    kind = outcomes.alert_kind(job.spec, to.state)
    # A log travels further than the store does, and a handler's own words may quote its arguments.
    discreet = f": {gist(outcome.error, outcome.error_class)}" if outcome.error else ""
    work.log(logging.WARNING if kind else logging.INFO, "%s", message.replace(cause, discreet))
    if kind:
        triggers.raise_alert(work, kind, job, message, attempt.run)


def _start_reconciling(work: Work, job: JobRecord, lane: Lane, attempt: Attempt) -> None:
    reconciler = work.catalog.named.get(job.spec.reconciler or "")
    if reconciler is not None:
        run = NewRun(
            *(reconciler.spec.name, attempt.payload, lane.version),
            key=attempt.key,
            checkpoint=claims.checkpoint_of(work.db, attempt.run),
            cause=as_json(Cause("reconcile", attempt=attempt.number)),
            parent=attempt.run,
        )
        work.admitter.admit(work.db, reconciler.spec, [run], work.now, bounded=False)


def _apply_verdict(work: Work, parent: int, cause: Cause, result: str | None) -> None:
    run = pending.find(work.db, parent)
    if not result or run is None or run.state is not State.UNKNOWN or run.attempts != cause.attempt:
        return
    job, verdict = work.job(run.job_id), msgspec.json.decode(result)
    delay = outcomes.retry_on_verdict(job.spec, run.spent, run.interruptions) if verdict == "retry" else None
    if delay is not None:
        pending.schedule_retry(work.db, run.id, delay, work.now)
        work.db.notify_others()
    elif verdict == "succeeded":
        close_pending(work, run, State.SUCCEEDED, None)
    else:
        close_pending(work, run, State.FAILED, None)
        _alert(work, "failed", job, run, "failed, as its reconcile function found")


def resolve(work: Work, run: RunRef, verdict: str) -> None:
    """Apply "succeeded", "failed" or "retry" to a run, if it is in a state for it."""
    if run.step and run.state not in (*PENDING, State.UNKNOWN):
        return  # its workflow has gone on from there
    job = work.job(run.job_id)
    if verdict == "retry":
        if not job.removal and (job.spec.graph is None or work.flows.may_retry(work, run)):
            pending.reopen(work.db, run.id, work.now)
            pending.hasten(work.db, run.id, work.now)
    elif run.state is State(verdict):
        pending.set_attention(work.db, run.id, False)
    elif run.state in (State.UNKNOWN, State.FAILED):
        pending.close(work.db, run, State(verdict), work.now, None)
        _ended(work, run, State(verdict), None, "it was resolved as failed")


def close_pending(work: Work, run: RunRef, state: State, why: str | None) -> None:
    """End a run that no owner holds."""
    if run.origin.serves_triggers:
        triggers.unpark(work, run.job_id)
    pending.close(work.db, run, state, work.now, why, outcomes.needs_attention(state, run.origin, run.step))
    _ended(work, run, state, None, why)


def expire(work: Work, run: RunRef) -> None:
    job = work.job(run.job_id)
    state = outcomes.expired_state(job.spec)
    close_pending(work, run, state, "it did not start before its deadline")
    if kind := outcomes.alert_kind(job.spec, state):
        _alert(work, kind, job, run, "did not start before its deadline")


def _alert(work: Work, kind: str, job: JobRecord, run: RunRef, words: str) -> None:
    message = f"{job.spec.name}: run {run.id} {words}"
    triggers.raise_alert(work, kind, job, message, run.id)
    work.log(logging.WARNING, "%s", message)
