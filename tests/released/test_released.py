"""What each released store format holds opens whole, and its work goes on. The dumps are never rewritten."""

import sqlite3
from contextlib import closing
from datetime import UTC, datetime

import psycopg
import pytest
from released.program import HERE, declare
from support.programs import unavailable

import bide
from bide.extensions.sandbox.confinement import obstacle
from bide.model.search import error_kind

FORMATS = (1, 2)


@pytest.fixture(params=[(dialect, n) for dialect in ("sqlite", "postgres") for n in FORMATS], ids=str)
def stored(request, tmp_path):
    dialect, version = request.param
    dump = (HERE / f"{dialect}_{version}.sql").read_text("utf-8")
    if dialect == "sqlite":
        with closing(sqlite3.connect(tmp_path / "store.db")) as db:
            db.executescript(dump)
        return f"sqlite:///{tmp_path}/store.db"
    with psycopg.connect(url := request.getfixturevalue("postgres").new_database()) as db:
        db.execute(dump)
    return url


@pytest.fixture
def opened(stored, simulate):
    app, collector = declare(heard := [])
    sim = simulate(app, store=stored, start=datetime(2030, 1, 2, 0, 10, tzinfo=UTC))
    sim.set(power="battery")
    app.migrate()
    sim.run()
    return app, collector, sim, heard


def test_its_history_and_definitions_are_whole(opened, stored):
    app, collector, _, _ = opened
    assert [problem for problem in app.check_store() if "fsync off" not in problem] == []
    assert app.run(1).result() == "hello Zoë"
    assert [(run.state, len(app.run(run.id).receipts())) for run in app.runs("pay")] == [("unknown", 1), ("failed", 1)]
    assert "paused" in app.why("backup").codes
    if stored.startswith("sqlite"):
        assert collector.report().totals.output == 42


def test_its_failures_are_found_by_their_kind(opened):
    app, _, _, _ = opened
    kinds = {run.id: error_kind(run.error, run.error_class) for run in app.runs() if run.error}
    assert len(set(kinds.values())) > 1
    assert {run.id: kind for kind in kinds.values() for run in app.runs(error=kind)} == kinds


def test_its_waiting_work_finishes(opened):
    app, _, sim, heard = opened
    sim.set(power="mains")
    app.emit("paid")
    sim.advance("3h")
    assert sorted(heard) == [("held", {"kept": [1, 2.5]}), ("nights", 2)]
    assert app.run(app.runs("order")[0].id).result() == {"ship": ["hello a", "hello b"]}
    assert {run.state for run in app.runs("greet")} == {"succeeded"}


@pytest.mark.parametrize("stored", [("sqlite", 2), ("postgres", 2)], indirect=True, ids=str)
def test_its_partition_keeps_its_order_queue_and_tags(opened):
    app, _, sim, heard = opened
    *_, bounced = runs = app.runs(tags={"chat": 7}, queue="mail")
    assert [run.state for run in runs] == ["ready", "ready", "failed"]
    app.run(bounced.id).resolve("failed")
    sim.run()
    assert heard == [("post", "second"), ("post", "third")]


def test_its_extension_keeps_its_grant_code_and_storage(opened):
    if obstacle():
        unavailable(f"extensions cannot be confined here: {obstacle()}")
    app, _, sim, heard = opened
    app.get("counter/main").enqueue()
    sim.run()
    assert heard == [("count", 2)]


@pytest.mark.parametrize("stored", [("sqlite", 1), ("postgres", 1)], indirect=True, ids=str)
def test_its_record_of_the_default_app_follows_the_move(stored):
    is_sqlite = stored.startswith("sqlite")
    with closing(sqlite3.connect(stored.removeprefix("sqlite:///")) if is_sqlite else psycopg.connect(stored)) as db:
        db.execute("UPDATE bide_store SET import_path = 'bide.own_app:app'")
        db.commit()
    with closing(bide.App("another", store=stored)) as app:
        app.migrate()
        with pytest.raises(bide.Conflict, match=r"--app bide\.cli\.default_app:app"):
            app.drain()
