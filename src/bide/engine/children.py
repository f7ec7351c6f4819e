"""Enqueueing an attempt's child runs, without waiting for a unique name that a caller's open transaction holds.

Such a child is stored as a request, together with its parent's outcome, and is enqueued once the name is free.
"""

import logging
from collections import defaultdict
from collections.abc import Sequence
from contextlib import nullcontext

import msgspec

from bide.engine.work import Work
from bide.model.errors import InvalidInput, NotFound
from bide.model.work import NewRun
from bide.store import jobs, meta
from bide.store.base import RowLocked, as_json
from bide.store.meta import Request

ENQUEUE = "enqueue"
_MOST_LOCKS_MET = 3  # This is the most for one step, since each costs a few milliseconds.


def enqueue(work: Work, child: NewRun) -> Sequence[int]:
    """Returns its id, or none if it has to wait for its name."""
    try:
        return _admit(work, child, bounded=True)
    except RowLocked:
        meta.add_request(work.db, ENQUEUE, data=as_json(child))
        work.look_again_soon()
        return ()


def enqueue_waiting(work: Work, requests: Sequence[Request]) -> None:
    """Those of one name go in their order. The names take turns, so that some that stay held hide no other."""
    by_name = defaultdict[tuple[str, str | None], list[tuple[int, NewRun]]](list)
    for request in requests:
        child = msgspec.json.decode(request.data, type=NewRun)
        by_name[child.job, child.unique].append((request.id, child))
    locks_met = 0
    for waiting in sorted(by_name.values(), key=lambda _: work.random()):
        try:
            for id, child in waiting:
                _admit_late(work, child)
                meta.remove_request(work.db, id)
        except RowLocked:
            work.look_again_soon()
            locks_met += 1
            if locks_met == _MOST_LOCKS_MET:
                return


def _admit_late(work: Work, child: NewRun) -> None:
    try:
        _admit(work, child, bounded=False)  # Its parent has been told that it is accepted.
    except (NotFound, InvalidInput) as error:
        work.log(logging.WARNING, "a child of run %s is dropped, as its job has changed: %s", child.parent, error)
    work.db.notify_others()
    work.again = True


def _admit(work: Work, child: NewRun, bounded: bool) -> Sequence[int]:
    target = work.catalog.named.get(child.job) or jobs.named_or_renamed(work.db, child.job)
    with work.db.without_waiting() if child.unique is not None else nullcontext():
        return work.admitter.admit(work.db, target.spec, [child], work.now, bounded)[0]
