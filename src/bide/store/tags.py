"""The tags of runs."""

from collections import defaultdict
from collections.abc import Collection, Sequence

from bide.store.base import Connection


def add(db: Connection, tagged: Sequence[tuple[str, int]]) -> None:
    db.insert_all("INSERT INTO bide_tags (tag, run_id) VALUES (?, ?)", tagged)


def delete(db: Connection, runs: Collection[int]) -> None:
    db.run("DELETE FROM bide_tags WHERE run_id IN {ids}", db.ids(runs))


def of_runs(db: Connection, runs: Collection[int]) -> dict[int, dict[str, str]]:
    found = defaultdict[int, dict[str, str]](dict)
    for run, tag in sorted(db.rows("SELECT run_id, tag FROM bide_tags WHERE run_id IN {ids}", db.ids(runs))):
        name, _, value = tag.partition("=")
        found[run][name] = value
    return found
