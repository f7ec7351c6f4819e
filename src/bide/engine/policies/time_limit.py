"""Ending a run that never fits into a headless owner's time, and that begins from nothing at each try."""

from itertools import takewhile

from msgspec.structs import replace

from bide.engine.policy import Policy
from bide.engine.ports import OUT_OF_TIME
from bide.engine.work import Work
from bide.model.errors import ErrorClass
from bide.model.records import JobRecord
from bide.model.states import Ending
from bide.model.work import Attempt, Outcome
from bide.store import history

_TRIES = 3


class TimeLimitPolicy(Policy):
    def on_outcome(self, work: Work, job: JobRecord, attempt: Attempt, outcome: Outcome) -> Outcome:
        if outcome.error != OUT_OF_TIME:
            return outcome
        newest_first = reversed(history.receipts(work.db, attempt.run))
        fruitless = list(
            takewhile(lambda each: not each.commits and each.ending in (None, Ending.STOPPED), newest_first)
        )
        if 1 + sum(receipt.error == OUT_OF_TIME for receipt in fruitless) < _TRIES:
            return outcome
        error = (
            f"it outlasted a headless run {_TRIES} times with no checkpoint: have it call ctx.commit() on the way, "
            "raise the service's time limit, or install the resident form"
        )
        return replace(outcome, ending=Ending.FAILED, error=error, error_class=ErrorClass.RESOURCE_LIMIT)
