"""Workflows in flight: a row for each, for each of its steps, and for each run of a step."""

from collections.abc import Collection, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec

from bide.model.graphs import MAX_STEPS, Call, Graph, Step
from bide.model.value import from_json
from bide.store.base import Connection, as_json


class Flow(NamedTuple):
    id: int  # It is the id of the workflow's own run.
    graph: Graph
    phase: str  # "forward", or how it will end: "failed" or "cancelled"
    error: str | None
    unreadable: str | None = None  # Why this release cannot read its graph, of which it then has only an outline.


class StepRow(NamedTuple):
    name: str
    state: str  # It is ahead, running, done, failed, compensating, compensated or compensation_failed.
    total: int
    open: int
    position: int  # Steps are numbered in the order of their ending.
    heard: int


class Item(NamedTuple):
    step: str
    number: int
    run: int
    state: str  # It has the same values as a step's state.
    value: str | None
    result: str | None


@lru_cache(maxsize=64)
def _graph(stored: str) -> Graph:
    graph: Graph = from_json(msgspec.json.decode(stored))
    return graph


class _CallOutline(msgspec.Struct):
    job: str


class _StepOutline(msgspec.Struct):
    name: str
    call: _CallOutline
    after: tuple[str, ...] = ()
    over: str | None = None
    over_argument: str | None = None
    each: str | None = None
    event: str | None = None

    def as_step(self) -> Step:
        fields = msgspec.structs.asdict(self)
        fields["call"] = Call(self.call.job)
        return Step(**fields)


class _Outline(msgspec.Struct):
    steps: list[_StepOutline]


def _outline(db: Connection, id: int, stored: str) -> Graph:
    """Enough of a graph that the steps which have begun can end, and that all can be shown."""
    try:
        return Graph([each.as_step() for each in msgspec.json.decode(stored, type=_Outline).steps])
    except ValueError:
        return Graph([Step(name, Call(name)) for name in steps(db, id)][:MAX_STEPS])


def add(db: Connection, id: int, graph: Graph, arguments: str) -> None:
    values = msgspec.json.decode(arguments)
    rows = [(id, step.name, step.event, step.scope_for(values)) for step in graph.steps]
    delete(db, [id])
    db.run("INSERT INTO bide_flows VALUES (?, ?, 'forward', NULL, ?)", id, as_json(graph.to_json()), arguments)
    db.insert_all("INSERT INTO bide_steps (flow, name, event, scope) VALUES (?, ?, ?, ?)", rows)


def find(db: Connection, id: int | None, graph: Graph | None = None) -> Flow | None:
    """A caller that knows its `graph` is spared the reading of it."""
    stored = "NULL" if graph else "graph"
    row = db.row(f"SELECT run_id, {stored}, phase, error FROM bide_flows WHERE run_id = ?", id)
    if row is None:
        return None
    run, text, phase, error = row
    try:
        return Flow(run, graph or _graph(text), phase, error)
    except ValueError as problem:
        return Flow(run, _outline(db, run, text), phase, error, str(problem))


def is_in_flight(db: Connection, id: int) -> bool:
    """By the run and not by its job, whose name may since have passed to a plain function."""
    return (
        db.row("SELECT 1 FROM bide_flows, bide_runs WHERE run_id = ? AND id = run_id AND owner IS NULL", id) is not None
    )


def set_phase(db: Connection, id: int, phase: str, error: str | None) -> None:
    db.run("UPDATE bide_flows SET phase = ?, error = ? WHERE run_id = ?", phase, error, id)


def steps(db: Connection, id: int) -> dict[str, StepRow]:
    rows = db.rows("SELECT name, state, total, open, position, heard FROM bide_steps WHERE flow = ?", id)
    return {row[0]: StepRow._make(row) for row in rows}


def step(db: Connection, id: int, name: str) -> StepRow:
    query = "SELECT name, state, total, open, position, heard FROM bide_steps WHERE flow = ? AND name = ?"
    return StepRow._make(db.rows(query, id, name)[0])


def has_busy_step(db: Connection, id: int) -> bool:
    query = "SELECT 1 FROM bide_steps WHERE flow = ? AND state IN ('running', 'compensating') LIMIT 1"
    return db.row(query, id) is not None


def last_position(db: Connection, id: int) -> int:
    position: int = db.value("SELECT max(position) FROM bide_steps WHERE flow = ?", id)
    return position


def state_of(db: Connection, id: int, name: str) -> str:
    state: str = db.value("SELECT state FROM bide_steps WHERE flow = ? AND name = ?", id, name)
    return state


def arguments(db: Connection, id: int) -> str:
    stored: str = db.value("SELECT arguments FROM bide_flows WHERE run_id = ?", id)
    return stored


def change_step(db: Connection, id: int, name: str, **values: Any) -> None:
    assignments = ", ".join(f"{column} = ?" for column in values)
    db.run(f"UPDATE bide_steps SET {assignments} WHERE flow = ? AND name = ?", *values.values(), id, name)


def count_item(db: Connection, id: int, name: str, size: int, count: int = 1) -> tuple[int, int]:
    """More of the step's runs have ended. Returns how many are left, and the size of their results so far."""
    db.run("UPDATE bide_steps SET open = open - ?, size = size + ? WHERE flow = ? AND name = ?", count, size, id, name)
    left, total = db.rows("SELECT open, size FROM bide_steps WHERE flow = ? AND name = ?", id, name)[0]
    return left, total


def result(db: Connection, id: int, name: str) -> str:
    return db.value("SELECT result FROM bide_steps WHERE flow = ? AND name = ?", id, name) or "null"


def put_items(db: Connection, id: int, items: Sequence[Item]) -> None:
    db.insert_all(
        """INSERT INTO bide_items VALUES (?, ?, ?, ?, ?, ?, ?)
        ON CONFLICT (flow, step, number) DO UPDATE SET run_id = excluded.run_id, state = excluded.state""",
        [(id, *item) for item in items],
    )


def cancel_waiting(db: Connection, id: int, now: int, why: str) -> list[tuple[int, int, str]]:
    """Cancel the steps' runs that wait, and return the id, job and step of each.

    One whose last attempt was cut short is left: it may have had its effect, and must finish to be compensated.
    """
    cancelled = db.rows(
        """SELECT id, job_id, step FROM bide_runs
        WHERE id IN (SELECT run_id FROM bide_items WHERE flow = ? AND state = 'running')
            AND state || '' IN ('waiting', 'ready', 'retry_scheduled')
            AND NOT EXISTS (
                SELECT 1 FROM bide_attempts WHERE run_id = bide_runs.id AND number = bide_runs.attempts
                    AND ending IN ('interrupted', 'died', 'stopped', 'timed_out')
            )
        {for_update}""",
        id,
    )
    if cancelled:
        runs = db.ids(row[0] for row in cancelled)
        db.run(
            """UPDATE bide_runs SET state = 'cancelled', finished_at = ?, error = ?, due_at = NULL, delay = NULL,
                error_kind = NULL, deadline = NULL WHERE id IN {ids}""",
            now,
            why,
            runs,
        )
        db.run("UPDATE bide_items SET state = 'failed' WHERE flow = ? AND run_id IN {ids}", id, runs)
    return cancelled


def end_item(db: Connection, id: int, step: str, number: int, state: str, result: str | None) -> None:
    db.run(
        "UPDATE bide_items SET state = ?, result = coalesce(?, result) WHERE flow = ? AND step = ? AND number = ?",
        state,
        result,
        id,
        step,
        number,
    )


_ITEMS = "SELECT step, number, run_id, state, value, result FROM bide_items WHERE flow = ?"


def item(db: Connection, id: int, step: str, number: int) -> Item | None:
    row = db.row(f"{_ITEMS} AND step = ? AND number = ?", id, step, number)
    return Item._make(row) if row else None


def items(db: Connection, id: int, step: str) -> list[Item]:
    return [Item._make(row) for row in db.rows(f"{_ITEMS} AND step = ? ORDER BY number", id, step)]


def items_in(db: Connection, id: int, step: str, state: str, limit: int) -> list[Item]:
    return [Item._make(row) for row in db.rows(f"{_ITEMS} AND step = ? AND state = ? LIMIT ?", id, step, state, limit)]


def count_failed(db: Connection, id: int, step: str) -> int:
    """An item whose run was cancelled is stored as failed too, and is not counted here."""
    count: int = db.value(
        """SELECT count(*) FROM bide_items AS item WHERE flow = ? AND step = ?
        AND state IN ('failed', 'compensation_failed')
        AND (SELECT run.state FROM bide_runs AS run WHERE run.id = item.run_id) = 'failed'""",
        id,
        step,
    )
    return count


def open_runs(db: Connection, flows: Collection[int], limit: int) -> list[int]:
    query = "SELECT run_id FROM bide_items WHERE flow IN {ids} AND state IN ('running', 'compensating') LIMIT ?"
    return db.column(query, db.ids(flows), limit)


def open_runs_of_each_kind(db: Connection, flow: int) -> list[int]:
    """One for each step and state, since runs that share both are held alike."""
    return db.column(
        """SELECT min(run_id) FROM bide_items AS item JOIN bide_runs AS run ON run.id = run_id
        WHERE flow = ? AND item.state IN ('running', 'compensating') GROUP BY item.step, run.state""",
        flow,
    )


def listeners(db: Connection, event: str, scopes: Sequence[str]) -> list[tuple[int, str]]:
    """The steps that wait for the event in one of these scopes, "" being any."""
    query = """SELECT flow, name FROM bide_steps WHERE event = ? AND scope = ?
        AND EXISTS (SELECT 1 FROM bide_runs WHERE id = flow AND state || '' <> 'cancelled')"""
    return [(id, name) for scope in scopes for id, name in db.rows(query, event, scope)]


def forget_data(db: Connection, id: int) -> None:
    """Keep its shape, for people to see, and none of what passed through it."""
    db.run("DELETE FROM bide_items WHERE flow = ?", id)
    db.run("UPDATE bide_steps SET result = NULL, event = NULL, scope = NULL WHERE flow = ?", id)
    db.run("UPDATE bide_flows SET arguments = ? WHERE run_id = ?", "{}", id)


def delete(db: Connection, ids: Collection[int]) -> None:
    if db.changed("DELETE FROM bide_flows WHERE run_id IN {ids}", db.ids(ids)):
        for table in ("bide_steps", "bide_items"):
            db.run(f"DELETE FROM {table} WHERE flow IN {{ids}}", db.ids(ids))
