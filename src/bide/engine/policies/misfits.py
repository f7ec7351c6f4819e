"""Runs whose stored arguments an owner's code could not take, as when a deploy adds one. They wait for other code."""

from bide.engine.policy import Policy
from bide.engine.work import Work
from bide.model.work import LONGEST_MISFIT_WAIT, MISFIT
from bide.store import pending


class MisfitPolicy(Policy):
    def on_start(self, work: Work) -> None:
        """A new owner may have that code, so it tries them at once."""
        pending.hasten_by_error(work.db, MISFIT, work.now, work.now + LONGEST_MISFIT_WAIT)
