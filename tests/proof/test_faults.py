"""Fail the first statement, then the second, and so on, until the work passes untouched."""

import sqlite3
from contextlib import suppress
from itertools import count

import pytest

import bide
from bide.store.sqlite.dialect import SqliteConnection
from bide.testing import Simulator


class Disk:
    """Fails `lasting` statements in a row, from the one numbered `first`."""

    def __init__(self, patch):
        self.first, self.lasting, self.seen = 0, 0, 0
        for name in ("run", "rows", "insert", "insert_all", "for_ids", "changed"):
            patch.setattr(SqliteConnection, name, self._failing(getattr(SqliteConnection, name)))

    def _failing(self, real):
        def call(db, sql, *rest):
            self.seen += 1
            if self.first <= self.seen < self.first + self.lasting and not sql.startswith("PRAGMA query_only"):
                error = sqlite3.OperationalError("disk I/O error")
                error.sqlite_errorcode = sqlite3.SQLITE_IOERR
                raise error
            return real(db, sql, *rest)

        return call


def a_little_of_everything(disk, first, lasting):
    app, starts, accepted = bide.App("faults"), [], []
    child = app.job(name="child")(lambda ctx: starts.append(ctx.key))

    @app.job(
        idempotent=True,
        retry=bide.Fixed("1s", attempts=9),
        on_commit=lambda sql, key: sql.execute("INSERT INTO effects VALUES (?)", [key]).rowcount,
    )
    def parent(ctx):
        if not ctx.state:
            ctx.state["done"] = True
            ctx.enqueue(child)
            ctx.commit(ctx.key)

    flow = app.workflow("flow")
    flow.step(child)
    with Simulator(app) as sim:
        app.tables.migrate("test", ["CREATE TABLE effects (key TEXT)"])
        disk.first, disk.lasting, disk.seen = first, lasting, 0
        for enqueue in (parent.enqueue, flow.start):
            with suppress(bide.StoreError):
                accepted.append(enqueue())
        for _ in range(2 + lasting):
            with suppress(bide.StoreError):
                sim.advance("2s")
        touched, disk.lasting = disk.seen >= first, 0
        sim.advance("1m")

        runs = app.runs()
        assert app.check_store() == []
        assert {run.state for run in (*accepted, *runs)} <= {"succeeded"}, f"statement {first}"
        with app.tables.read() as sql:
            assert [key for (key,) in sql.execute("SELECT key FROM effects")] == [
                run.key for run in runs if run.job == "parent"
            ]
        assert sorted(starts) == sorted(run.key for run in runs if run.job == "child")
        assert len(starts) == len(accepted)
    return touched


@pytest.mark.parametrize("lasting", [1, 5])
def test_whichever_statement_fails_the_store_is_intact_and_nothing_accepted_is_missing(monkeypatch, lasting):
    disk = Disk(monkeypatch)
    untouched_at = next(first for first in count(1) if not a_little_of_everything(disk, first, lasting))
    assert untouched_at > 100
