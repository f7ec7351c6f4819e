"""Small sums of attempts, which outlast the runs: by period for charts, and for all time for metrics."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from bide.model.units import DAY, HOUR, MINUTE, Millis
from bide.store.base import Connection

KEPT: dict[Millis, Millis] = {MINUTE: 3 * HOUR, HOUR: 8 * DAY, DAY: 92 * DAY}
"""For how long the periods of each length are kept."""


class Sum(NamedTuple):
    """`timed` counts the attempts whose times are known, as those that a crash cut short are not."""

    attempts: int
    succeeded: int
    failed: int
    timed: int
    waited: Millis
    ran: Millis
    longest_wait: Millis
    longest_run: Millis


_ADDED, _GREATEST = Sum._fields[:6], Sum._fields[6:]
_MERGES = [f"{name} = old.{name} + excluded.{name}" for name in _ADDED] + [
    f"{name} = CASE WHEN old.{name} > excluded.{name} THEN old.{name} ELSE excluded.{name} END" for name in _GREATEST
]
_ADD = f"""INSERT INTO bide_sums AS old (length, start, subject, {", ".join(Sum._fields)})
    VALUES ({", ".join("?" * (3 + len(Sum._fields)))})
    ON CONFLICT (length, start, subject) DO UPDATE SET {", ".join(_MERGES)}"""


def merged(one: Sum, other: Sum) -> Sum:
    added = (mine + theirs for mine, theirs in zip(one[: len(_ADDED)], other, strict=False))
    return Sum._make((*added, max(one.longest_wait, other.longest_wait), max(one.longest_run, other.longest_run)))


def of_job(name: str) -> str:
    return f"j {name}"


def of_queue(name: str) -> str:
    return f"q {name}"


def add(db: Connection, sums: Mapping[tuple[Millis, Millis, str], Sum]) -> None:
    """Rows are always locked in the same order, so that two owners cannot deadlock."""
    db.insert_all(_ADD, [(*key, *amounts) for key, amounts in sorted(sums.items())])


def prune(db: Connection, now: Millis) -> None:
    """Each call deletes at most two periods of each length, so that it is quick after any pause."""
    for length, kept in KEPT.items():
        db.run(
            """DELETE FROM bide_sums WHERE length = ? AND start < ?
            AND start < (SELECT min(start) FROM bide_sums WHERE length = ?) + ?""",
            length,
            now - kept,
            length,
            2 * length,
        )


def read(db: Connection, length: Millis, starts: Sequence[Millis], subject: str | None) -> list[tuple[Millis, Sum]]:
    """With no subject, the rows are those of every queue."""
    first, last = (of_queue(""), "r") if subject is None else (subject, subject)
    rows = db.rows(
        f"""SELECT start, {", ".join(Sum._fields)} FROM bide_sums
        WHERE length = ? AND start IN {{ids}} AND subject BETWEEN ? AND ?""",
        length,
        db.ids(starts),
        first,
        last,
    )
    return [(row[0], Sum._make(row[1:])) for row in rows]


def add_totals(db: Connection, amounts: Mapping[tuple[str, str, str], int]) -> None:
    db.insert_all(
        """INSERT INTO bide_totals AS old (job, queue, name, amount) VALUES (?, ?, ?, ?)
        ON CONFLICT (job, queue, name) DO UPDATE SET amount = old.amount + excluded.amount""",
        [(*key, amount) for key, amount in sorted(amounts.items()) if amount],
    )


def labels(db: Connection) -> set[tuple[str, str]]:
    return set(db.rows("SELECT DISTINCT job, queue FROM bide_totals"))


def totals(db: Connection) -> dict[tuple[str, str], dict[str, int]]:
    found = defaultdict[tuple[str, str], dict[str, int]](dict)
    for job, queue, name, amount in db.rows("SELECT job, queue, name, amount FROM bide_totals ORDER BY job, queue"):
        found[job, queue][name] = amount
    return found
