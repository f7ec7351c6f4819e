"""Finding old runs, and deleting them or blurring what is kept of them."""

from collections.abc import Collection, Sequence

from bide.model.states import INACTIVE, State
from bide.model.units import Millis
from bide.store import flows, history, tags
from bide.store.base import Connection
from bide.store.pending import in_states, jobs_in_state


def jobs_with_runs(db: Connection, state: State) -> list[int]:
    return db.column(f"{jobs_in_state(state)} SELECT job FROM heads WHERE job IS NOT NULL")


def nth_newest(db: Connection, job: int, state: State, n: int) -> int:
    """The id of the run that has `n` newer ones in its state, or 0."""
    query = f"SELECT id FROM bide_runs WHERE {in_states(state)} AND job_id = ? ORDER BY id DESC LIMIT 1 OFFSET ?"
    return db.value(query, job, n) or 0


def oldest(
    db: Connection, job: int, state: State, after: int, before: int, limit: int
) -> list[tuple[int, Millis, Millis, int]]:
    """The id, creation, end and attention flag of ended runs, oldest first."""
    return db.rows(
        f"""SELECT id, created_at, finished_at, attention FROM bide_runs
        WHERE {in_states(state)} AND job_id = ? AND id > ? AND id < ? ORDER BY id LIMIT ?""",
        job,
        after,
        before,
        limit,
    )


def coarsen(db: Connection, id: int, step: Millis) -> None:
    """Leave of an ended run only how it ended, and roughly when."""
    times = ", ".join(f"{column} = {column} / {int(step)} * {int(step)}" for column in ("started_at", "finished_at"))
    db.run(f"UPDATE bide_attempts SET {times}, effects = NULL, output = NULL WHERE run_id = ?", id)
    db.run(
        f"""UPDATE bide_runs SET {times}, created_at = created_at / {int(step)} * {int(step)}, ready_at = NULL
        WHERE id = ?""",
        id,
    )
    db.run(  # An unknown run may yet be retried.
        """UPDATE bide_runs SET expires_at = NULL, payload = NULL, checkpoint = NULL, result = NULL, cause = NULL,
            progress = NULL, unique_name = NULL, attention = 0 WHERE id = ? AND state || '' <> 'unknown'""",
        id,
    )


def delete(db: Connection, runs: Sequence[int]) -> None:
    flows.delete(db, runs)
    tags.delete(db, runs)
    db.run("DELETE FROM bide_attempts WHERE run_id IN {ids}", db.ids(runs))
    db.run("DELETE FROM bide_runs WHERE id IN {ids}", db.ids(runs))


def delete_job_if_spent(db: Connection, job: int) -> None:
    """Delete a removed job once it has no runs."""
    if not history.newest(db, [job], list(State), 1):
        db.run("DELETE FROM bide_jobs WHERE id = ? AND removal IS NOT NULL", job)


def erase(db: Connection, jobs: Collection[int]) -> None:
    """Delete the ended runs of removed jobs. The store's newest row holds the id counter, so it stays, as a blank."""
    newest_run = db.value("SELECT max(id) FROM bide_runs")
    ended = [run.id for run in history.newest(db, jobs, INACTIVE, 2**31)]
    delete(db, [id for id in ended if id != newest_run])
    if newest_run in ended:
        db.run("DELETE FROM bide_attempts WHERE run_id = ?", newest_run)
        db.run(
            "UPDATE bide_runs SET job_id = 0, error = NULL, payload = NULL, checkpoint = NULL WHERE id = ?", newest_run
        )
    for job in jobs:
        delete_job_if_spent(db, job)
