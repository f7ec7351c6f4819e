"""The alert for a run that has been due for too long."""

import logging

from bide.engine import alerts
from bide.engine.ready_lanes import Entry
from bide.engine.work import Work
from bide.model.records import Reason
from bide.model.units import Millis, roughly
from bide.store import jobs

_DELIBERATE = ("paused", "automation_paused", "queue_paused")
# Another owner may be serving that queue, so only a lane that does not move says anything.
_OF_THIS_OWNER = ("queue_unserved",)


def check(work: Work, entry: Entry, holds: list[Reason]) -> Millis | None:
    """Raise the alert if the lane's first run is overdue, or else return when it will be."""
    job, lane = entry.job, entry.lane
    if any(hold.code in _DELIBERATE for hold in holds):
        return None
    lasting = [hold for hold in holds if not hold.passing and hold.code not in _OF_THIS_OWNER]
    # A long lane that moves is not overdue.
    overdue_at = (lane.since if lasting else max(lane.since, entry.unmoved_since)) + job.spec.overdue
    if work.now < overdue_at:
        return overdue_at
    if jobs.mark_overdue(work.db, job.id, lane.head):
        causes = "; ".join(hold.message for hold in lasting or holds)
        message = f"{job.spec.name} is overdue by {roughly(work.now - lane.since)}: {causes}"
        alerts.raise_alert(work, "overdue", job, message, lane.head)
        work.log(logging.WARNING, "%s", message)
        work.again = True
    return None
