"""What becomes of a run when an attempt ends."""

import msgspec

from bide.model.errors import ErrorClass
from bide.model.records import JobRecord
from bide.model.spec import JobSpec
from bide.model.states import Ending, Origin, State
from bide.model.units import DAY, Millis
from bide.model.work import Attempt, Outcome
from bide.rules.schedule import Random

ALONE_AFTER = 2
"""Unclean interruptions after which a run has a worker to itself. The schema's `lane` column agrees."""
POISON_AFTER = ALONE_AFTER + 2
"""A run that has then killed two workers of its own fails."""
QUARANTINE_AFTER = 3
"""So many poison runs in a row point to the job, and not to their arguments."""
LONGEST_RETRY_AFTER = DAY
JITTER = 0.2


class Transition(msgspec.Struct, gc=False):
    state: State
    spent: int
    interruptions: int
    delay: Millis | None = None
    poison: bool = False


def transition(job: JobRecord, attempt: Attempt, outcome: Outcome, now: Millis, random: Random) -> Transition:
    to = _by_ending(job.spec, attempt, outcome, now, random)
    if job.removal and to.state in (State.READY, State.WAITING, State.RETRY_SCHEDULED):
        return Transition(State.CANCELLED, to.spent, to.interruptions)
    return to


def _by_ending(spec: JobSpec, attempt: Attempt, outcome: Outcome, now: Millis, random: Random) -> Transition:
    ending, spent, interruptions = outcome.ending, attempt.spent, attempt.interruptions
    if ending is Ending.SUCCEEDED:
        return Transition(State.SUCCEEDED, spent + 1, 0)
    if ending is Ending.DEFERRED:
        return Transition(State.WAITING if outcome.delay else State.READY, spent, 0, outcome.delay or None)
    if ending is Ending.CANCELLED:
        return Transition(State.CANCELLED, spent, interruptions)
    if ending is Ending.FAILED:
        return _after_failure(spec, attempt, outcome, now, random)

    # The attempt was cut short, and may have had its effect.
    at_fault = ending in (Ending.TIMED_OUT, Ending.OVER_BUDGET, Ending.MISSED_DEADLINE)
    # Once a run is alone in a worker, only that worker's deaths are held against it.
    if ending is Ending.DIED or (ending is Ending.INTERRUPTED and interruptions < ALONE_AFTER):
        interruptions += 1
    if not spec.idempotent:
        return Transition(State.UNKNOWN, spent + at_fault, interruptions)
    if ending is Ending.MISSED_DEADLINE:
        return Transition(expired_state(spec), spent + 1, interruptions)
    if at_fault:
        return _after_failure(spec, attempt, outcome, now, random)
    if ending is Ending.DIED and interruptions >= POISON_AFTER:
        return Transition(State.FAILED, spent + 1, interruptions, poison=True)
    return Transition(State.READY, spent, interruptions)


def _after_failure(spec: JobSpec, attempt: Attempt, outcome: Outcome, now: Millis, random: Random) -> Transition:
    spent, policy = attempt.spent + 1, spec.retry
    if policy is None or spent >= policy.attempts or not (outcome.error_class or ErrorClass.INTERNAL).retryable:
        return Transition(State.FAILED, spent, attempt.interruptions)
    if outcome.retry_delay is not None:
        delay = min(outcome.retry_delay, LONGEST_RETRY_AFTER)
        return Transition(State.RETRY_SCHEDULED, spent, attempt.interruptions, delay)
    delay = policy.delay_after(spent)
    if policy.jitter:
        varied = min(policy.longest_delay(), round(delay * (1 + JITTER * (2 * random() - 1))))
        breaks_deadline = attempt.expires_at is not None and now + varied >= attempt.expires_at
        delay = min(delay, varied) if breaks_deadline else varied
    delay = max(delay, min(outcome.delay or 0, LONGEST_RETRY_AFTER))
    return Transition(State.RETRY_SCHEDULED, spent, attempt.interruptions, delay)


def retry_on_verdict(spec: JobSpec, spent: int, interruptions: int) -> Millis | None:
    """A reconcile function found that the run had no effect: how soon it runs again, or None if it has had enough."""
    if spent >= spec.max_attempts or interruptions >= POISON_AFTER:
        return None
    return spec.retry.delay_after(spent) if spec.retry and spent else 0


def expired_state(spec: JobSpec) -> State:
    return State.FAILED if spec.on_expiry == "fail" else State.EXPIRED


def needs_attention(state: State, origin: Origin, step: str | None) -> bool:
    """A triggered run has a successor, a manual one a witness, and a step its workflow. An enqueued one has none."""
    return state is State.UNKNOWN or (state is State.FAILED and origin.enqueued and step is None)


def alert_kind(spec: JobSpec, state: State) -> str | None:
    if state in (State.FAILED, State.UNKNOWN) or (state is State.EXPIRED and spec.on_expiry == "notify"):
        return state.value
    return None
