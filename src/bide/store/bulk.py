"""Asking an owner to act on many runs."""

from collections.abc import Collection, Mapping, Sequence

from bide.store.base import Connection

RESOLVABLE = "run.state = 'unknown' OR run.step IS NULL"
RETRYABLE = """job.removal IS NULL AND run.payload IS NOT NULL
    AND (run.step IS NULL OR run.state NOT IN ('failed', 'cancelled', 'expired'))
    AND (run.state <> 'waiting' OR run.due_at IS NOT NULL)
    AND NOT EXISTS (SELECT 1 FROM bide_steps WHERE flow = run.id AND state = 'compensated'
        AND NOT EXISTS (SELECT 1 FROM bide_steps WHERE flow = run.id AND state = 'compensation_failed'))"""
UNRESOLVED = "run.resolved IS NULL"


def attempts(db: Connection, runs: Collection[int]) -> dict[int, int]:
    return dict(db.rows("SELECT id, attempts FROM bide_runs WHERE id IN {ids}", db.ids(runs)))


def ended_by_job(db: Connection, runs: Collection[int]) -> list[tuple[int, int, int]]:
    """Each job with how many of the runs have ended and await a person, and how many have ended and do not."""
    return db.rows(
        """SELECT job_id + 0, sum(attention), count(*) - sum(attention) FROM bide_runs
        WHERE id IN {ids} AND finished_at IS NOT NULL GROUP BY 1""",
        db.ids(runs),
    )


def request(db: Connection, kind: str, runs: Mapping[int, int | None]) -> Sequence[int]:
    """A request that gives a number of attempts lapses if the run has had another by the time that it is read."""
    rows = [(kind, run, attempts) for run, attempts in runs.items()]
    return db.insert("INSERT INTO bide_requests (kind, run_id, attempts) VALUES (?, ?, ?)", rows)


def count_standing(db: Connection, requests: Collection[int]) -> int:
    count: int = db.value("SELECT count(*) FROM bide_requests WHERE id IN {ids}", db.ids(requests))
    return count


def requested(db: Connection, runs: Collection[int]) -> dict[int, str]:
    """The latest request for each run that has one."""
    rows = db.rows("SELECT run_id, kind FROM bide_requests WHERE run_id IN {ids} ORDER BY id", db.ids(runs))
    return {run: words.partition(" ")[0] for run, words in rows}
