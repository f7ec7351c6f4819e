"""No step scans a table, and no held run is looked at."""

import re
import sqlite3
from contextlib import closing

import pytest

import bide
from bide.engine import decision
from bide.store.sqlite.dialect import SqliteConnection

# Each has one row, or a row for each thing that is in hand.
SMALL = {"bide_store", "bide_extensions", "bide_requests", "bide_owners", "json_each", "CONSTANT"}
SMALL |= {"bide_totals", "bide_spans"}  # These are bounded, and read at most once a second.
SMALL |= {"last", "heads", "first", "SUBQUERY"}  # subqueries


def test_every_statement_of_a_busy_owner_uses_an_index(app, simulate, monkeypatch):
    connections, statements = [], set()
    original = SqliteConnection.__init__
    monkeypatch.setattr(
        SqliteConnection, "__init__", lambda db, raw, *rest: connections.append(raw) or original(db, raw, *rest)
    )
    sim = simulate(app)
    quick = app.job(name="quick", idempotent=True)(lambda ctx: None)
    pool, breaker = bide.Pool("p", concurrency=1, rate=bide.Rate(9, "1s")), bide.Breaker("b", failures=1)
    failing = app.job(name="failing", retry=bide.Fixed(), pool=pool, breaker=breaker, expires="15s")(lambda ctx: 1 / 0)
    app.job(name="ticking", on=[bide.Every("1h"), bide.Event("e"), bide.OnAlert()])(lambda ctx: ctx.enqueue(quick))
    partition = bide.Partition("key", ordered=True, rate=bide.Rate(2, "1m"))
    ordered = app.job(name="ordered", partition=partition)(lambda ctx, key: None)
    sim.run()
    path = app.status().store
    for connection in connections:
        connection.set_trace_callback(statements.add)
    quick.enqueue_many([{}] * 300)
    quick.options(unique="a", delay="1m").enqueue().cancel()
    failing.enqueue()
    ordered.options(queue="mail").enqueue_many([{"key": 1}] * 3)
    app.emit("e")
    sim.advance("8d")

    assert len({re.sub(r"\d+|'.*?'", "", sql) for sql in statements}) > 30
    with closing(sqlite3.connect(path)) as connection:
        for sql in filter(re.compile(r"\s*(SELECT|UPDATE|DELETE|INSERT|WITH)").match, statements.copy()):
            for *_, step in connection.execute(f"EXPLAIN QUERY PLAN {sql}"):
                scanned = re.match(r"SCAN (?:TABLE |SUBQUERY \d+ AS )?(\w+)", step)
                assert not scanned or scanned[1] in SMALL or "bide_jobs" in sql, (sql, step)
                assert "TEMP B-TREE" not in step or re.search("bide_jobs|bide_spans", sql) or "DISTINCT" in step, (
                    sql,
                    step,
                )


def test_a_step_does_the_same_work_however_many_runs_are_held(app, simulate, instructions):
    sim, costs = simulate(app), []
    held, other = (
        app.job(name=name, when=when)(lambda ctx: None) for name, when in (("held", [bide.Mains()]), ("other", []))
    )
    sim.set(power="battery")
    for count in (1, 10, 5000):
        held.enqueue_many([{}] * count)
        held.options(delay="1h").enqueue_many([{}] * count)
        sim.run()
        before = instructions[0]
        other.enqueue()
        sim.run()
        costs.append(instructions[0] - before)
    assert costs[1] == costs[2] > 0


@pytest.fixture
def instructions(monkeypatch):
    """How many instructions SQLite has executed so far, in a list of one."""
    counted, original = [0], SqliteConnection.__init__

    def counting(db, raw, *rest):
        raw.set_progress_handler(lambda: counted.__setitem__(0, counted[0] + 1), 1)
        original(db, raw, *rest)

    monkeypatch.setattr(SqliteConnection, "__init__", counting)
    return counted


@pytest.mark.parametrize(
    "options",
    [
        {"when": bide.Mains()},
        {"when": bide.Mains(), "stale": "7d"},
        {"pool": bide.Pool("full", concurrency=1)},
        {"partition": bide.Partition("key", name="full")},
    ],
    ids=["held", "watched for success", "in a full pool", "in a full partition"],
)
def test_a_run_and_an_add_do_the_same_work_however_many_jobs_wait(app, simulate, instructions, monkeypatch, options):
    decisions, decide = [], decision.reasons
    monkeypatch.setattr(decision, "reasons", lambda *given, **named: decisions.append(1) or decide(*given, **named))
    sim, costs = simulate(app), []
    template = app.job(name="template", template=True)(lambda ctx, key=1: ctx.sleep("1h"))
    other = app.job(name="other")(lambda ctx: None)
    sim.set(power="battery")
    for count in (10, 11, 300):
        for number in range(count):
            app.add(f"job {count} {number}", template, **options).enqueue()
        sim.run()
        sim.run()  # The step after a lane's turn reads it once more.
        before = (instructions[0], len(decisions))
        app.add(f"added {count}", template, **options)
        other.enqueue()
        sim.run()
        costs.append((instructions[0] - before[0], len(decisions) - before[1]))
    _, (instructions_with_few, decisions_with_few), (instructions_with_many, decisions_with_many) = costs
    assert decisions_with_many == decisions_with_few > 0
    assert instructions_with_many == pytest.approx(instructions_with_few, abs=30)  # A seek may end a row further on.


def test_a_run_does_the_same_work_however_many_partitions_and_queues_are_held(app, simulate, instructions):
    sim, costs = simulate(app), []
    job = app.job(name="job", partition=bide.Partition("key", ordered=True))(lambda ctx, key: key == "good" or 1 / 0)
    app.pause(queue="paused")
    for count in (2, 3, 300):
        job.enqueue_many([{"key": f"{count} {number}"} for number in range(count)] * 2)
        job.options(queue="paused").enqueue_many([{"key": "elsewhere"}] * count)
        sim.run()
        before = instructions[0]
        job.enqueue(key="good")
        sim.run()
        costs.append(instructions[0] - before)
    assert costs[1] == costs[2] > 0
