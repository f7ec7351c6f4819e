"""Stopping attempts that have lost their authority. It comes first in a step, and needs no slot."""

from bide.engine.slots import Slots
from bide.engine.work import Work
from bide.model.states import Ending, Origin
from bide.model.units import Millis
from bide.rules import authority


def stop_unauthorised(work: Work, slots: Slots, awake: Millis) -> None:
    catalog = work.catalog
    if not catalog.grants and not catalog.settings.anonymous and not any(slot.job.spec.extension for slot in slots):
        return
    for slot in slots:
        job, extension = work.job(slot.job.id), slot.job.spec.extension
        began_direct = (
            catalog.settings.anonymous and not slot.anonymous and authority.needs_route(job.spec, catalog.settings)
        )
        if began_direct or authority.goes_direct(job.spec, catalog.settings):
            slot.stop(Ending.STOPPED, "anonymous mode was turned on", awake)
        if extension is None:
            continue
        grant = catalog.grants.get(extension)
        denials = authority.denials(job.spec, grant, catalog.settings, work.now)
        if denials or grant is None or any(attempt.epoch != grant.epoch for attempt in slot.open.values()):
            why = denials[0].message if denials else "its grant has changed"
            slot.stop(Ending.CANCELLED if job.removal else Ending.STOPPED, why, awake)
        elif job.spec.daemon:  # it would never finish by itself
            paused = job.paused_at is not None or catalog.settings.paused_at is not None
            if grant.standing == "disabled" or (paused and slot.lane.origin < Origin.MANUAL):
                slot.stop(Ending.STOPPED, "it was disabled or paused", awake)
        work.wake_by(authority.next_expiry(catalog.settings, work.now))
