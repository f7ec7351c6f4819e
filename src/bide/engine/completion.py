"""Storing how attempts ended, and what follows from it."""

import logging
from collections import defaultdict

import msgspec

from bide.engine import alerts, children, triggers
from bide.engine.policy import Policy
from bide.engine.slots import Finished
from bide.engine.work import Work, log
from bide.model.errors import ErrorClass, InvalidInput, NotFound, QueueFull, QuotaFull, gist
from bide.model.records import Cause, JobRecord, Lane
from bide.model.states import ACTIVE, Ending, State
from bide.model.units import Millis, roughly
from bide.model.work import MAX_EFFECTS, Attempt, Changes, NewRun, Outcome
from bide.rules import outcomes
from bide.rules.outcomes import Transition
from bide.store import claims, counters, history, jobs, pending
from bide.store.base import as_json
from bide.store.pending import RunRef

_PLAIN_SUCCESSES = counters.attempts("host", Ending.SUCCEEDED, None)


def complete_all(work: Work, batches: list[Finished]) -> None:
    watched = [_is_watched(work, work.job(finished.lane.job_id), finished.attempts) for finished in batches]
    if work.db.shared and any(watched):
        work.db.exclusive()  # It comes before any run's row, as everywhere, or two owners could deadlock.
    plain: dict[tuple[int, Millis, Millis], list[int]] = defaultdict(list)
    for finished, is_watched in zip(batches, watched, strict=True):
        job, skew, successes = work.job(finished.lane.job_id), work.skew, []
        for attempt, outcome in zip(finished.attempts, finished.outcomes, strict=True):
            more_to_store = outcome.output or outcome.changes or outcome.effects or outcome.error
            may_be_verdict = outcome.result and attempt.cause and attempt.parent is not None
            if not is_watched and not more_to_store and not may_be_verdict and outcome.ending is Ending.SUCCEEDED:
                if outcome.result:
                    claims.save_result(work.db, attempt, outcome.result)
                plain[attempt.number, outcome.started_at + skew, outcome.finished_at + skew].append(attempt.run)
                successes.append(attempt.run)
            else:
                complete(work, job, finished.lane, attempt, outcome)
        if work.db.shared and work.catalog.is_limited(job.spec):
            work.db.notify_others()
        if successes:
            _tell_of_successes(work, job, finished, successes)
        if successes and log.isEnabledFor(logging.INFO):
            _log_successes(work, job, successes)
    if plain:
        claims.succeed_plainly(work.db, plain)
        work.counted[_PLAIN_SUCCESSES] += sum(map(len, plain.values()))


def _log_successes(work: Work, job: JobRecord, runs: list[int]) -> None:
    if job.spec.may_be_claimed_ahead and len(runs) > 1:
        work.log(logging.INFO, "%s: %d runs succeeded", job.spec.name, len(runs))
    else:
        for run in runs:
            work.log(logging.INFO, "%s: run %d succeeded", job.spec.name, run)


def _tell_of_successes(work: Work, job: JobRecord, finished: Finished, successes: list[int]) -> None:
    attempts, endings = finished.attempts, finished.outcomes
    if len(successes) < len(attempts):
        plain = set(successes)
        attempts = [attempt for attempt in attempts if attempt.run in plain]
        endings = [outcome for outcome in endings if outcome.run in plain]
    for policy in work.policies[Policy.on_completed]:
        policy.on_completed(work, job, finished.lane, attempts, endings)


def _is_watched(work: Work, job: JobRecord, attempts: list[Attempt]) -> bool:
    for policy in work.policies[Policy.watches]:  # noqa: SIM110 - A generator would cost more than the loop.
        if policy.watches(job, attempts):
            return True
    return False


def complete(work: Work, job: JobRecord, lane: Lane, attempt: Attempt, outcome: Outcome) -> None:
    db = work.db
    if claims.holds(db, attempt) is None:
        return
    work.advanced = True
    if outcome.ending is not Ending.SUCCEEDED:
        db.notify_others()
    if outcome.ending in (Ending.RELEASED, Ending.UNAVAILABLE):
        claims.release(db, attempt, work.owner)
        for policy in work.policies[Policy.on_wait]:
            policy.on_wait(work, job, attempt)
        return
    outcome = _in_the_stores_time(outcome, work.skew)
    for policy in work.policies[Policy.on_outcome]:
        outcome = policy.on_outcome(work, job, attempt, outcome)
    if outcome.effects:
        claims.add_effects(db, attempt, outcome.effects)
    if outcome.changes:
        outcome = _with_changes_stored(work, job, attempt, outcome, outcome.changes)
    to = outcomes.transition(job, attempt, outcome, work.now, work.random)
    if to.poison:
        outcome = msgspec.structs.replace(outcome, error=f"it keeps killing its process ({outcome.error})")
    for policy in work.policies[Policy.on_transition]:
        policy.on_transition(work, job, outcome, to)
    attention = outcomes.needs_attention(to.state, lane.origin, attempt.step)
    claims.complete(db, attempt, outcome, to, work.now, attention)
    for policy in work.policies[Policy.on_completed]:
        policy.on_completed(work, job, lane, (attempt,), (_in_the_stores_time(outcome, -work.skew),))
    _count(work, job, outcome, to)
    _tell(work, job, attempt, outcome, to)
    _follow_up(work, job, lane, attempt, outcome, to)


def _in_the_stores_time(outcome: Outcome, skew: Millis) -> Outcome:
    if not skew or not outcome.finished_at:
        return outcome
    started_at = outcome.started_at and outcome.started_at + skew
    return msgspec.structs.replace(outcome, started_at=started_at, finished_at=outcome.finished_at + skew)


def _follow_up(work: Work, job: JobRecord, lane: Lane, attempt: Attempt, outcome: Outcome, to: Transition) -> None:
    if to.poison:
        _quarantine_if_all_poison(work, job, attempt.run)
    if to.state is State.UNKNOWN:
        _start_reconciling(work, job, lane, attempt)
    elif to.state is State.SUCCEEDED and attempt.cause and attempt.parent is not None:
        _apply_verdict(work, attempt.parent, msgspec.json.decode(attempt.cause, type=Cause), outcome.result)
    if to.state in ACTIVE:
        for policy in work.policies[Policy.on_wait]:
            policy.on_wait(work, job, attempt)
    elif _is_watched(work, job, [attempt]) and (run := pending.find(work.db, attempt.run)):
        _ended(work, run, to.state, outcome.result, outcome.error)


def _quarantine_if_all_poison(work: Work, job: JobRecord, run: int) -> None:
    last = history.last_interruptions(work.db, job.id, outcomes.QUARANTINE_AFTER)
    if (
        sum(state is State.FAILED and deaths >= outcomes.POISON_AFTER for state, deaths in last)
        < outcomes.QUARANTINE_AFTER
    ):
        return
    jobs.quarantine(work.db, job.id, work.now)
    job.quarantined_at = work.now  # The catalog is not reloaded before this step claims.
    work.changed_jobs.add(job.id)
    message = f"{job.spec.name} is quarantined: {len(last)} runs in a row kept killing their processes"
    alerts.raise_alert(work, "quarantined", job, message, run)
    work.log(logging.ERROR, "%s", message)


def _ended(work: Work, run: RunRef, state: State, result: str | None, error: str | None) -> None:
    for policy in work.policies[Policy.on_end]:
        policy.on_end(work, run, state, result, error)


def _with_changes_stored(work: Work, job: JobRecord, attempt: Attempt, outcome: Outcome, changes: Changes) -> Outcome:
    try:
        with work.db.savepoint():
            store_changes(work, job, attempt, changes)
    except (QueueFull, NotFound, InvalidInput) as error:
        # There may be room at a retry, unless it is a quota that has been met.
        full = ErrorClass.RESOURCE_LIMIT if isinstance(error, QuotaFull) else ErrorClass.RATE_LIMIT
        kind = full if isinstance(error, QueueFull) else ErrorClass.INVALID_INPUT
        problem = f"its child runs were refused: {error}"
        return msgspec.structs.replace(outcome, ending=Ending.FAILED, error=problem, error_class=kind, result=None)
    return outcome


def store_changes(work: Work, job: JobRecord, attempt: Attempt, changes: Changes) -> None:
    db = work.db
    for policy in work.policies[Policy.on_commit]:
        policy.on_commit(work, job, attempt, changes)
    if changes.checkpoint is not None:
        claims.save_checkpoint(db, attempt, changes.checkpoint)
    if changes.job_state is not None:
        jobs.save_state(db, job.id, changes.job_state)
    added: list[int] = []
    for child in changes.children:
        child.parent, child.depth = attempt.run, attempt.depth + 1
        added += children.enqueue(work, child)
    if added:
        claims.add_effects(db, attempt, [f"run {child}" for child in added[-MAX_EFFECTS:]])
    if changes.children:
        db.notify()


def _count(work: Work, job: JobRecord, outcome: Outcome, to: Transition) -> None:
    work.counted[counters.attempts(job.spec.author, outcome.ending, outcome.error_class)] += 1
    work.counted[counters.RETRIES] += to.state is State.RETRY_SCHEDULED


def _tell(work: Work, job: JobRecord, attempt: Attempt, outcome: Outcome, to: Transition) -> None:
    name, cause = job.spec.name, f": {outcome.error}" if outcome.error else ""
    words = {
        State.UNKNOWN: f"may or may not have had its effect{cause}",
        State.RETRY_SCHEDULED: f"will be retried in {roughly(to.delay or 0)}{cause}",
        State.WAITING: f"goes on in {roughly(to.delay or 0)}{cause}",
        State.READY: f"will go on{cause}",
        State.CANCELLED: "was cancelled",
    }.get(to.state, f"{to.state}{cause}")
    message = f"{name}: run {attempt.run} {words}"
    kind = outcomes.alert_kind(job.spec, to.state)
    if not outcome.logged:
        _log(work, job, attempt, outcome, to, message)
    if kind:
        alerts.raise_alert(work, kind, job, message, attempt.run)


def _log(work: Work, job: JobRecord, attempt: Attempt, outcome: Outcome, to: Transition, message: str) -> None:
    """For endings with no exception to show, such as a timeout. A host may see its own errors, and no others."""
    if job.spec.author != "host":
        level = logging.WARNING if outcomes.alert_kind(job.spec, to.state) else logging.INFO
        discreet = gist(outcome.error, outcome.error_class) if outcome.error else ""
        work.log(level, "%s", message.replace(f": {outcome.error}", f": {discreet}"))
        return
    if to.state in (State.FAILED, State.UNKNOWN):
        level = logging.ERROR
    elif to.state is State.RETRY_SCHEDULED or outcome.error_class or outcomes.alert_kind(job.spec, to.state):
        level = logging.WARNING
    else:
        level = logging.INFO
    fields = {"job": job.spec.name, "run": attempt.run, "attempt": attempt.number}
    work.afterwards.append(lambda: log.log(level, "%s", message, extra=fields))


def _start_reconciling(work: Work, job: JobRecord, lane: Lane, attempt: Attempt) -> None:
    reconciler = work.catalog.named.get(job.spec.reconciler or "")
    if reconciler is not None:
        run = NewRun(
            reconciler.spec.name,
            attempt.payload,
            lane.version,
            queue=lane.named_queue,
            key=attempt.key,
            metadata=attempt.metadata,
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
    if verdict == "retry":
        if not work.job(run.job_id).removal:
            pending.reopen(work.db, run.id, work.now)
            pending.hasten(work.db, run.id, work.now)
    elif run.state is State(verdict):
        pending.set_attention(work.db, run.id, False)
        pending.mark_resolved(work.db, run.id)
        for policy in work.policies[Policy.on_dismissed]:
            policy.on_dismissed(work, run)
    elif run.state in (State.UNKNOWN, State.FAILED):
        pending.close(work.db, run, State(verdict), work.now, None)
        pending.mark_resolved(work.db, run.id)
        _ended(work, run, State(verdict), None, "it was resolved as failed")


def close_pending(work: Work, run: RunRef, state: State, why: str | None) -> None:
    """End a run that no owner holds."""
    if run.origin.serves_triggers:
        triggers.unpark(work, run.job_id)
    work.changed_jobs.add(run.job_id)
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
    alerts.raise_alert(work, kind, job, message, run.id)
    work.log(logging.WARNING, "%s", message)
