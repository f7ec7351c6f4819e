"""Small questions about runs that are known by their ids. They take no lock, so a reader may ask them too."""

from collections.abc import Collection

from bide.store.base import Connection


def cause(db: Connection, run: int) -> str | None:
    stored: str | None = db.value("SELECT cause FROM bide_runs WHERE id = ?", run)
    return stored


def which_are_running(db: Connection, runs: Collection[int]) -> dict[int, bool]:
    """A run that no longer exists is left out."""
    rows = db.rows("SELECT id, state FROM bide_runs WHERE id IN {ids}", db.ids(runs))
    return {id: state == "running" for id, state in rows}


def state(db: Connection, run: int) -> str | None:
    stored: str | None = db.value("SELECT state FROM bide_runs WHERE id = ?", run)
    return stored


def key(db: Connection, run: int) -> str | None:
    stored: str | None = db.value("SELECT key FROM bide_runs WHERE id = ?", run)
    return stored
