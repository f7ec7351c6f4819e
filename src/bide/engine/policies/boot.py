"""Starting a job once after each start of the machine."""

from collections.abc import Sequence

from msgspec.structs import replace

from bide.engine import triggers
from bide.engine.policy import Policy
from bide.engine.work import Work
from bide.model.records import Cause, JobRecord
from bide.model.triggers import Boot
from bide.model.units import SECOND
from bide.store import timers


class BootPolicy(Policy):
    """The trigger's anchor is when it was stored or last fired, so it fires if the machine has started since."""

    def __init__(self) -> None:
        self._starting = False

    def on_start(self, work: Work) -> None:
        self._starting = True

    def on_jobs_changed(self, work: Work, changed: Sequence[JobRecord]) -> None:
        starting, self._starting = self._starting, False
        for job in changed if starting else ():
            is_ours = not job.removal and job.device in (None, work.catalog.device)
            if is_ours and any(isinstance(trigger, Boot) for trigger in job.spec.on):
                _fire_if_new_boot(work, job)


def _fire_if_new_boot(work: Work, job: JobRecord) -> None:
    import psutil

    work.db.exclusive()
    booted_at = psutil.boot_time() * SECOND + work.skew
    for timer in timers.of_job(work.db, job.id):
        if isinstance(timer.trigger, Boot) and timer.anchored_at < booted_at <= work.now:
            run = triggers.run_for(work, job, Cause(timer.trigger.describe()))
            timers.save(work.db, replace(timer, anchored_at=work.now, last_run=run))
