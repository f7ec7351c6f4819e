"""Queues as people see them, and pausing one."""

from collections import Counter

from bide.model.spec import DEFAULT_QUEUE
from bide.model.units import Millis, optional_datetime
from bide.model.views import QueueInfo
from bide.store import claims, jobs, lanes, meta
from bide.store.base import Connection
from bide.store.meta import OwnerRecord


def describe(db: Connection, owners: list[OwnerRecord], count_to: int | None) -> list[QueueInfo]:
    """Every queue that a job, a due or running run, an owner or a pause names. Each depth stops at `count_to`."""
    of_jobs, paused = jobs.queues(db), meta.settings(db).paused_queues
    running = Counter(named or of_jobs.get(job, DEFAULT_QUEUE) for _, job, named in claims.in_hand(db))
    depths, since = Counter[str](), dict[str, Millis]()
    exact = lanes.depths(db) if count_to is None else {}
    for key, named, began in lanes.waits(db):
        name = named or of_jobs.get(key // lanes.PER_JOB, DEFAULT_QUEUE)
        since[name] = min(began, since.get(name, began))
        if count_to is None:
            depths[name] += exact.get((key, named), 0)
        elif depths[name] < count_to:
            depths[name] += lanes.depth(db, key, named, count_to - depths[name])
    served = {name for owner in owners for name in owner.info.queues}
    serves_all = any(not owner.info.queues for owner in owners)
    return [
        QueueInfo(
            name=name,
            depth=depths[name],
            running=running[name],
            waiting_since=optional_datetime(since.get(name)),
            paused=name in paused,
            served=serves_all or name in served,
        )
        for name in sorted({DEFAULT_QUEUE, *of_jobs.values(), *running, *since, *paused, *served})
    ]


def set_paused(db: Connection, queue: str, paused: bool) -> None:
    db.exclusive()
    before = meta.settings(db).paused_queues
    others = {name: since for name, since in before.items() if name != queue}
    meta.change_settings(db, paused_queues=others | {queue: before.get(queue, db.now())} if paused else others)
