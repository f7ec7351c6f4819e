"""No step scans a table, and no held run is looked at."""

import re
import sqlite3
from contextlib import closing

import bide
from bide.store.sqlite.dialect import SqliteConnection

# Each has one row, or a row for each thing that is in hand.
SMALL = {"bide_store", "bide_extensions", "bide_requests", "bide_owners", "json_each", "CONSTANT"}
SMALL |= {"due", "last", "heads"}  # subqueries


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
    sim.run()
    for connection in connections:
        connection.set_trace_callback(statements.add)
    quick.enqueue_many([{}] * 300)
    quick.options(unique="a", delay="1m").enqueue().cancel()
    failing.enqueue()
    app.emit("e")
    sim.advance("8d")

    assert len({re.sub(r"\d+|'.*?'", "", sql) for sql in statements}) > 30
    with closing(sqlite3.connect(app.status().store)) as connection:
        for sql in filter(re.compile(r"\s*(SELECT|UPDATE|DELETE|INSERT|WITH)").match, statements.copy()):
            for *_, step in connection.execute(f"EXPLAIN QUERY PLAN {sql}"):
                scanned = re.match(r"SCAN (\w+)", step)
                assert not scanned or scanned[1] in SMALL or "bide_jobs" in sql, (sql, step)
                assert "TEMP B-TREE" not in step or "bide_jobs" in sql or "DISTINCT" in step, (sql, step)


def test_a_step_does_the_same_work_however_many_runs_are_held(app, simulate, monkeypatch):
    instructions = [0]
    original = SqliteConnection.__init__

    def counting(db, raw, *rest):
        raw.set_progress_handler(lambda: instructions.__setitem__(0, instructions[0] + 1), 1)
        original(db, raw, *rest)

    monkeypatch.setattr(SqliteConnection, "__init__", counting)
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
