"""Finding the first run of each lane, and the jobs whose lanes have changed, without reading any other run."""

from collections.abc import Collection
from typing import NamedTuple

import msgspec

from bide.model.records import Lane
from bide.model.states import Origin, Priority
from bide.model.units import Millis
from bide.store.base import Connection, Query, Row

PER_JOB = 2**32
"""The schema gives each job this many consecutive values of `lane`."""
COLUMNS = "lane, queue, job_id, version, origin, priority, id, coalesce(ready_at, created_at) AS since, interruptions"
WIDTH = 9
_ALONE, _PARTITIONED = 1, 16
_PRECEDENCE = 2**24  # From here up, the key has it as one signed byte.
_ORIGINS, _PRIORITIES = tuple(Origin), tuple(Priority)
_READY = f"SELECT {COLUMNS} FROM bide_runs WHERE state = 'ready'"
_FIRST = "ORDER BY lane, queue, id LIMIT 1"
_LAST_LANE = 2**62
LAST_JOB = _LAST_LANE // PER_JOB


class Mark(NamedTuple):
    """How far an owner has seen: up to a run's id on SQLite, and on PostgreSQL up to a transaction, bar those open."""

    seen: int
    open: str = "{}"


class Changes(NamedTuple):
    jobs: set[int]
    lanes: list[Lane]
    mark: Mark


def of_job(job: int) -> tuple[int, int]:
    """The first and last value that a lane of the job can have."""
    return job * PER_JOB, (job + 1) * PER_JOB - 1


def readied(db: Connection) -> str:
    """The assignment that every update must have which makes a run ready, or moves a ready one to another lane."""
    return "readied = pg_current_xact_id()" if db.shared else "readied = 1"


def from_row(row: Row) -> Lane:
    key, queue, job, version, origin, priority, head, since, interruptions = row
    return Lane(
        key=key,
        job_id=job,
        version=version,
        origin=_ORIGINS[origin],
        priority=_PRIORITIES[priority],
        alone=bool(key & _ALONE),
        head=head,
        since=since,
        suspect=interruptions > 0,
        named_queue=queue,
        partitioned=bool(key & _PARTITIONED),
        precedence=(key // _PRECEDENCE + 128) % 256 - 128,
    )


def heads(db: Connection, job: int | None = None) -> list[Lane]:
    """The lanes of one job or of all, found by hopping through the index from each to the next."""
    first, last = (0, _LAST_LANE) if job is None else of_job(job)
    if db.shared:
        ranges = "SELECT ?::bigint AS first, ?::bigint AS last"
        rows = db.rows(f"WITH RECURSIVE ranges AS ({ranges}), {_HOPS} SELECT * FROM heads", first, last)
        return [from_row(row[:WIDTH]) for row in rows]
    found, queue = [], ""
    while row := db.row(f"{_READY} AND (lane, queue) >= (?, ?) AND lane <= ? {_FIRST}", first, queue, last):
        found.append(from_row(row))
        # Given `>`, SQLite would read every run of the lane that it is to pass over.
        first, queue = row[0], row[1] + "\x01"
    return found


def of_runs(db: Connection, runs: Collection[int]) -> list[Lane]:
    """Each of these runs that is ready, as a lane of its own."""
    rows = db.rows(f"SELECT {COLUMNS} FROM bide_runs WHERE id IN {{ids}} AND state || '' = 'ready'", db.ids(runs))
    return [msgspec.structs.replace(from_row(row), only_head=True) for row in rows]


def waits(db: Connection) -> list[tuple[int, str, Millis]]:
    """The key and named queue of every lane, and when its first run fell due. It is far lighter than `heads`."""
    first = f"SELECT {{}} FROM bide_runs WHERE state = 'ready' AND {{}} {_FIRST}"
    columns = "lane, queue, coalesce(ready_at, created_at)"
    if db.shared:
        start = f"({first.format(columns, 'lane >= 0')})"
        following = first.format(columns, "(lane, queue) > (heads.key, heads.named)")
        hop = f"SELECT next.* FROM heads, LATERAL ({following}) AS next"
    else:
        start = f"SELECT * FROM ({first.format(columns, 'lane >= 0')})"
        following = first.format("id", "(lane, queue) >= (heads.key, heads.named || char(1))")
        hop = f"SELECT {columns} FROM heads JOIN bide_runs ON id = ({following})"
    return db.rows(f"WITH RECURSIVE heads (key, named, since) AS ({start} UNION ALL {hop}) SELECT * FROM heads")


def depths(db: Connection) -> dict[tuple[int, str], int]:
    rows = db.rows("SELECT lane, queue, count(*) FROM bide_runs WHERE state = 'ready' GROUP BY lane, queue")
    return {(key, named_queue): count for key, named_queue, count in rows}


def depth(db: Connection, key: int, named_queue: str, most: int) -> int:
    query = """SELECT count(*) FROM (
        SELECT 1 FROM bide_runs WHERE state = 'ready' AND lane = ? AND queue = ? LIMIT ?
    ) AS runs"""
    count: int = db.value(query, key, named_queue, most)
    return count


def changes(db: Connection, mark: Mark | None, also: Collection[int]) -> Changes:
    """The lanes of each job that has gained a ready run since `mark`, and `also` of those jobs. With no mark, all."""
    if mark is None:
        # The mark is taken first, so that a run which arrives meanwhile is seen again rather than never.
        mark = _shared_changes(db, Mark(_LAST_LANE), ()).mark if db.shared else _local_mark(db)[0]
        lanes = heads(db)
        return Changes({*also, *(lane.job_id for lane in lanes)}, lanes, mark)
    if db.shared:
        found = _shared_changes(db, mark, also)
        # After a failover to a server that lagged, transactions have ids that this owner takes for seen.
        return found if found.mark.seen >= mark.seen else changes(db, None, also)
    latest, jobs = _local_mark(db)
    if latest.seen > mark.seen:
        jobs.update(db.column("SELECT DISTINCT job_id + 0 FROM bide_runs WHERE id > ?", mark.seen))
    jobs.update(also)
    return Changes(jobs, [lane for job in jobs for lane in heads(db, job)], latest)


def _local_mark(db: Connection) -> tuple[Mark, set[int]]:
    """New runs are known by their ids, so that an enqueue writes nothing more. The others carry a flag until now."""
    flagged = "SELECT job_id FROM bide_runs WHERE readied IS NOT NULL AND job_id > 0"
    newest, any_flagged = db.rows(f"SELECT (SELECT max(id) FROM bide_runs), ({flagged} LIMIT 1)")[0]
    jobs = set()
    if any_flagged is not None:
        jobs.update(db.column(flagged))
        db.run("UPDATE bide_runs SET readied = NULL WHERE readied IS NOT NULL AND job_id > 0")
    return Mark(newest or 0), jobs


_HOPS = f"""heads AS (
    SELECT head.*, last FROM ranges, LATERAL ({_READY} AND lane BETWEEN first AND last {_FIRST}) AS head
    UNION ALL
    SELECT next.*, last FROM heads,
        LATERAL ({_READY} AND (lane, queue) > (heads.lane, heads.queue) AND lane <= last {_FIRST}) AS next
)"""
# The test of the state is spelt as its index has it. A snapshot never lists its own transaction, which may yet ready
# more runs, so that is added to the open ones.
_SHARED_CHANGES = f"""WITH RECURSIVE
    mark AS (
        SELECT pg_snapshot_xmax(pg_current_snapshot()) AS seen,
            ARRAY(SELECT pg_snapshot_xip(pg_current_snapshot())) || pg_current_xact_id_if_assigned() AS open
    ),
    jobs AS (
        SELECT unnest(?::bigint[]) AS job
        UNION SELECT job_id FROM bide_runs
            WHERE '' || state = 'ready' AND readied >= ?::text::xid8 AND readied < (SELECT seen FROM mark)
        UNION SELECT job_id FROM bide_runs
            WHERE '' || state = 'ready' AND readied = ANY (?::text::xid8[] || pg_current_xact_id_if_assigned())
    ),
    ranges AS (SELECT job * {PER_JOB} AS first, (job + 1) * {PER_JOB} - 1 AS last FROM jobs),
    {_HOPS}
    SELECT seen::text, open::text, heads.* FROM mark LEFT JOIN heads ON true"""


def changes_query(db: Connection, mark: Mark, also: Collection[int]) -> Query:
    """What `changes` asks of a shared store."""
    return _SHARED_CHANGES, (db.ids(sorted(also)), str(mark.seen), mark.open)


def _shared_changes(db: Connection, mark: Mark, also: Collection[int]) -> Changes:
    query, values = changes_query(db, mark, also)
    rows = db.rows(query, *values)
    lanes = [from_row(row[2 : 2 + WIDTH]) for row in rows if row[2] is not None]
    return Changes({*also, *(lane.job_id for lane in lanes)}, lanes, Mark(int(rows[0][0]), rows[0][1]))
