"""Finding a page of the host's jobs by name and standing, without reading any definition."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection

from bide.model.search import JobCounts
from bide.model.spec import DEFAULT_QUEUE
from bide.model.states import State
from bide.store import lanes
from bide.store.base import Connection
from bide.store.pending import in_states

_SAMPLE = 2000
_TRIGGERED_FAILURE = """state IN ('failed', 'unknown') AND state || '' = 'failed'
    AND origin BETWEEN 1 AND 4 AND resolved IS NULL"""


def _having_runs(db: Connection, test: str, key: str = "job_id", seek: str = "job_id = job.id") -> str:
    """Few such runs name their jobs. Where there are many, each job is asked, and a page is soon full."""
    sample = db.column(f"SELECT job_id FROM bide_runs WHERE {test} ORDER BY {key} LIMIT {_SAMPLE}")
    if len(sample) < _SAMPLE:
        return _one_of(sample)
    return f"(SELECT 1 FROM bide_runs WHERE {test} AND {seek} ORDER BY {key} LIMIT 1) = 1"


def _one_of(jobs: list[int]) -> str:
    return f"job.id IN ({', '.join(map(str, set(jobs))) or 'NULL'})"


def _due(db: Connection) -> str:
    seek = f"lane BETWEEN job.id * {lanes.PER_JOB} AND (job.id + 1) * {lanes.PER_JOB} - 1"
    return _having_runs(db, "state = 'ready'", "lane", seek)


def _troubled(db: Connection) -> str:
    return " OR ".join(
        (
            "quarantined_at IS NOT NULL OR review_at IS NOT NULL",
            _having_runs(db, "attention = 1"),
            "(overdue_run IS NOT NULL AND (SELECT state FROM bide_runs WHERE id = overdue_run) = 'ready')",
            f"""job.id IN (
                SELECT job_id FROM (
                    SELECT job_id, max(id) AS id FROM bide_runs WHERE {_TRIGGERED_FAILURE} GROUP BY job_id
                ) AS failure WHERE (
                    SELECT 1 FROM bide_runs AS later WHERE {in_states(State.SUCCEEDED)}
                    AND later.job_id = failure.job_id AND later.id > failure.id LIMIT 1
                ) IS NULL
            )""",
        )
    )


STANDINGS: dict[str, Callable[[Connection], str]] = {
    "all": lambda db: "TRUE",
    "scheduled": lambda db: "(SELECT 1 FROM bide_triggers WHERE job_id = job.id AND due_at IS NOT NULL LIMIT 1) = 1",
    "running": lambda db: _having_runs(db, in_states(State.RUNNING)),
    "due": _due,
    "paused": lambda db: "paused_at IS NOT NULL OR quarantined_at IS NOT NULL",
    "troubled": _troubled,
}


def names(db: Connection, text: str, standing: str, queue: str | None, after: str, limit: int) -> list[str]:
    pattern = "%" + text.replace("!", "!!").replace("%", "!%").replace("_", "!_") + "%"
    return db.column(
        f"""SELECT name FROM bide_jobs AS job WHERE removal IS NULL AND extension IS NULL AND name > ?
        AND lower(name) LIKE lower(?) ESCAPE '!' AND ? IN ('', coalesce(queue, '{DEFAULT_QUEUE}'))
        AND ({STANDINGS[standing](db)}) ORDER BY name LIMIT ?""",
        after,
        pattern,
        queue or "",
        limit,
    )


def names_of(db: Connection, jobs: Collection[int]) -> dict[int, str]:
    return dict(db.rows("SELECT id, name FROM bide_jobs WHERE id IN {ids} AND removal IS NULL", db.ids(jobs)))


def counts(db: Connection) -> list[JobCounts]:
    """Of every job, the oldest first."""
    found = defaultdict[int, Counter[State]](Counter)
    for (lane, _), count in lanes.depths(db).items():
        found[lane // lanes.PER_JOB][State.READY] += count
    active = (State.WAITING, State.RETRY_SCHEDULED, State.RUNNING)
    for test, order in ((in_states(*active), "state, job_id"), ("attention = 1", "job_id, state")):
        for job, state, count in db.rows(
            f"SELECT job_id, state, count(*) FROM bide_runs WHERE {test} GROUP BY {order}"
        ):
            found[job][State(state)] = count
    rows = db.rows(
        """SELECT id, name, extension, queue, paused_at IS NOT NULL, quarantined_at IS NOT NULL, review_at IS NOT NULL
        FROM bide_jobs WHERE removal IS NULL ORDER BY id"""
    )
    return [
        JobCounts(
            name, extension, queue or DEFAULT_QUEUE, bool(paused), bool(quarantined), bool(review), dict(found[id])
        )
        for id, name, extension, queue, paused, quarantined, review in rows
    ]
