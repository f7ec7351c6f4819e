"""Dealing with the attempts of owners that have died."""

from collections.abc import Collection

from bide.engine import completion
from bide.engine.work import Work
from bide.model.states import Ending
from bide.model.work import NOT_BEGUN, Attempt, Outcome
from bide.store import claims, meta


def recover(work: Work, dead: Collection[int]) -> None:
    cause = "its owner's lease ran out" if work.db.shared else "its owner died while it was running"
    for owner in dead:
        for lane, attempt in claims.held_by(work.db, owner):
            outcome = Outcome(attempt.run, Ending.INTERRUPTED, error=cause)
            if attempt.commits == NOT_BEGUN:
                # Releasing it would hand its fencing token out again, and that owner may only be frozen.
                outcome = Outcome(attempt.run, Ending.DEFERRED, error="its owner was lost before it had begun")
            completion.complete(work, work.job(lane.job_id), lane, attempt, outcome)
        meta.remove_owner(work.db, owner)
        work.db.notify_others()


def release_strays(work: Work, in_hand: Collection[Attempt]) -> None:
    """A step that seemed to fail may have committed. Its claims were never started."""
    # The step may have completed one attempt of a run and claimed its next, so the run's id is not enough.
    tokens = {(attempt.run, attempt.number) for attempt in in_hand}
    for lane, attempt in claims.held_by(work.db, work.owner):
        if (attempt.run, attempt.number) not in tokens:
            work.db.exclusive()
            completion.complete(work, work.job(lane.job_id), lane, attempt, Outcome(attempt.run, Ending.RELEASED))
