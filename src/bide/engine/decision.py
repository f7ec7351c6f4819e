"""The one function that decides whether a run may start. The engine obeys it, and `bide why` prints it."""

from bide.engine.catalog import Catalog
from bide.engine.policy import Policy
from bide.model.records import JobRecord, Lane, Reason
from bide.rules import eligibility
from bide.rules.facts import Facts
from bide.store.base import Connection


def reasons(db: Connection, catalog: Catalog, job: JobRecord, lane: Lane, facts: Facts) -> list[Reason]:
    """Every reason why the lane's next run may not start now.

    An owner that is claiming needs only to know whether there is one, so it stops before it would ask the store.
    """
    found = eligibility.reasons(job, lane, facts, catalog.requirements(job.spec))
    if facts.claiming and found:
        return found
    if facts.claiming and catalog.is_limited(job.spec):
        db.exclusive()  # SKIP LOCKED alone would let two owners spend the same allowance.
    for policy in catalog.policies[Policy.holds]:
        found += policy.holds(db, job, lane, facts)
    return found
