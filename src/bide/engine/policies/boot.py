"""Starting a job once after each start of the machine."""

from collections.abc import Sequence

import msgspec
from msgspec.structs import replace

from bide.engine import triggers
from bide.engine.policy import Policy
from bide.engine.work import Work
from bide.model.records import Cause, JobRecord, Timer
from bide.model.triggers import Boot
from bide.model.units import SECOND, Millis
from bide.store import meta, timers
from bide.system import clock


class _Seen(msgspec.Struct):
    """The id of the boot in which each device last saw the trigger. A trigger that is added anew has another anchor."""

    anchored_at: Millis | None = None
    boots: dict[str, str] = {}


def _name(job: int) -> str:
    return f"boot {job}"


class BootPolicy(Policy):
    """A boot is known by its id where there is one, since a machine with no clock battery starts at any time at all."""

    def __init__(self) -> None:
        self._starting = False

    def on_start(self, work: Work) -> None:
        self._starting = True

    def on_jobs_changed(self, work: Work, changed: Sequence[JobRecord]) -> None:
        starting, self._starting = self._starting, False
        for job in changed:
            is_ours = not job.removal and job.device in (None, work.catalog.device)
            if is_ours and any(isinstance(trigger, Boot) for trigger in job.spec.on):
                work.db.exclusive()
                for timer in timers.of_job(work.db, job.id):
                    if isinstance(timer.trigger, Boot):
                        _note_boot(work, job, timer, starting)

    def on_removal(self, work: Work, job: JobRecord) -> bool:
        meta.delete_document(work.db, _name(job.id))
        return True


def _note_boot(work: Work, job: JobRecord, timer: Timer, starting: bool) -> None:
    boot, seen = clock.boot_id(), meta.document(work.db, _name(job.id), _Seen)
    boots = seen.boots if seen.anchored_at == timer.anchored_at else {}
    device = work.catalog.device if work.db.shared else ""  # A laptop's name can change with its network.
    is_new = boots[device] != boot if boot and device in boots else starting and _is_from_another_boot(work, timer)
    if is_new:
        run = triggers.run_for(work, job, Cause(timer.trigger.describe()))
        timer = replace(timer, anchored_at=timer.anchored_at if boot else work.now, last_run=run)
        timers.save(work.db, timer)
    if boot and boots.get(device) != boot:
        meta.save_document(work.db, _name(job.id), _Seen(timer.anchored_at, boots | {device: boot}))


def _is_from_another_boot(work: Work, timer: Timer) -> bool:
    """The anchor is when the trigger was stored or last fired. One in the future means that the clock began anew."""
    import psutil

    booted_at = psutil.boot_time() * SECOND + work.skew
    return booted_at <= work.now and not booted_at <= timer.anchored_at <= work.now
