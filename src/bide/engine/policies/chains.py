"""Starting a job when another has ended. Its run is stored with that completion, so no crash can come between."""

import logging
from collections import defaultdict
from collections.abc import Sequence

from bide.engine import triggers
from bide.engine.policy import Policy
from bide.engine.work import Work
from bide.model.chains import describe_cycle, find_cycle, followed_by
from bide.model.records import Cause, JobRecord
from bide.model.states import State
from bide.model.triggers import After
from bide.model.work import Attempt
from bide.store.pending import RunRef


class ChainPolicy(Policy):
    def __init__(self) -> None:
        self._chained: dict[int, JobRecord] = {}
        self._followers: dict[str, list[tuple[JobRecord, After]]] = {}

    def on_jobs_changed(self, work: Work, changed: Sequence[JobRecord]) -> None:
        relevant = [job for job in changed if job.id in self._chained or followed_by(job.spec)]
        for job in relevant:
            self._chained.pop(job.id, None)
            if not job.removal and followed_by(job.spec):
                self._chained[job.id] = job
        if relevant:
            self._link(work)

    def _link(self, work: Work) -> None:
        specs = {job.spec.name: job.spec for job in self._chained.values()}
        # A cycle is refused when it is made, but a deploy or an import can still close one.
        while cycle := find_cycle(specs):
            work.log(logging.ERROR, "%s: until then, no job sets %s off", describe_cycle(cycle), cycle[0])
            del specs[cycle[0]]
        followers = defaultdict(list)
        for job in self._chained.values():
            for trigger in job.spec.on if job.spec.name in specs else ():
                if isinstance(trigger, After):
                    followers[trigger.job].append((job, trigger))
        self._followers = dict(followers)

    def watches(self, job: JobRecord, attempts: Sequence[Attempt]) -> bool:
        return job.spec.name in self._followers

    def on_end(self, work: Work, run: RunRef, state: State, result: str | None, error: str | None) -> None:
        if not self._followers or state not in (State.SUCCEEDED, State.FAILED) or work.job(run.job_id).removal:
            return
        for follower, trigger in self._followers.get(work.job(run.job_id).spec.name, ()):
            if trigger.outcome in (state, "either"):
                triggers.run_for(work, follower, Cause(trigger.describe()))
