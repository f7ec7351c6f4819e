from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, time, timedelta, timezone
from zoneinfo import ZoneInfo

import msgspec
import pytest

import bide


@dataclass
class Page:
    numbers: list[int]


def store_page(sql: bide.HostSql, page: Page) -> int:
    for number in page.numbers:
        sql.execute(f"INSERT INTO seen VALUES ({number})")
    return len(page.numbers)


@pytest.fixture
def seen(app, sim):
    app.tables.migrate("test", ["CREATE TABLE seen (n INTEGER PRIMARY KEY)"])

    def rows():
        with app.tables.read() as sql:
            return [n for (n,) in sql.execute("SELECT n FROM seen ORDER BY n")]

    return rows


def test_rows_checkpoint_and_children_are_stored_once_across_crashes(app, sim, seen):
    children = []
    child = app.job(name="child", idempotent=True)(lambda ctx, n: children.append(n))

    @app.job(idempotent=True, on_commit=store_page)
    def copy(ctx):
        for n in range(ctx.state.get("next", 0), 6):
            ctx.state["next"] = n + 1
            ctx.enqueue(child, n=n)
            ctx.sleep("1s")
            assert ctx.commit(Page([n])) == 1

    run = copy.enqueue()
    while run.state != "succeeded":
        sim.advance("1.5s")
        sim.restart()
    assert seen() == children == list(range(6))
    assert {info.parent for info in app.runs("child")} == {run.id}


def test_a_failure_drops_what_was_not_committed(app, sim, declare, ran):
    child = declare("child")

    def work(ctx):
        before = dict(ctx.state)
        ctx.state["kept"] = True
        ctx.commit()
        ctx.state["dropped"] = True
        ctx.enqueue(child.options(delay="1m"))
        return before if ctx.last_attempt else 1 / 0

    run = declare(then=work, retry=bide.Fixed(attempts=2)).enqueue()
    assert run.result() == {"kept": True}
    (queued,) = app.runs("child")
    assert (queued.state, run.receipts()[1].effects) == ("waiting", [f"run {queued.id}"])


@pytest.mark.parametrize(
    ("statement", "words"),
    [
        ("INSERT INTO seen VALUES (1)", "on_commit raised"),
        ("COMMIT", "may not end the transaction"),
        ("ROLLBACK", "may not end the transaction"),
    ],
)
def test_a_batch_that_fails_takes_its_checkpoint_with_it(app, sim, seen, statement, words):
    def misbehave(sql, batch):
        sql.execute("INSERT INTO seen VALUES (1)")
        sql.execute(statement)

    @app.job(on_commit=misbehave, retry=bide.Fixed(attempts=2))
    def job(ctx):
        if ctx.last_attempt:
            return ctx.state
        ctx.state["cursor"] = 1
        return ctx.commit([])

    run = job.enqueue()
    assert (run.result(), seen()) == ({}, [])
    assert words in run.receipts()[0].error


def test_the_hosts_sql_has_a_deadline(app, sim, seen, monkeypatch):
    monkeypatch.setattr("bide.engine.commits.HOST_SQL_DEADLINE", 20)

    def endless(sql, batch):
        sql.execute(
            "WITH RECURSIVE up(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM up) INSERT INTO seen SELECT n FROM up"
        )

    run = app.job(name="job", on_commit=endless)(lambda ctx: ctx.commit([])).enqueue()
    assert ("took over 20ms" in run.wait().error, seen()) == (True, [])


@pytest.mark.parametrize(
    ("work", "words"),
    [
        (lambda ctx: ctx.commit(b"x" * 17 * 2**20), "over 16 MiB: split it"),
        (lambda ctx: ctx.commit([1]), "declare the job with on_commit"),
        (lambda ctx: ctx.state.update(big="x" * 300_000), "over the limit of 256 KiB"),
        (lambda ctx: ctx.state.update(ids={1, 2}), "would not come back from JSON"),
        (lambda ctx: ctx.job_state, "concurrency=1"),
    ],
)
def test_what_cannot_be_stored_fails_the_attempt_with_its_cause(sim, declare, work, words):
    assert words in declare(then=work).enqueue().wait().error


def test_job_state_passes_from_run_to_run_unless_the_run_fails(app, sim, declare, ran):
    def count(ctx):
        ctx.job_state["runs"] = ctx.job_state.get("runs", 0) + 1
        return ctx.job_state["runs"] // (len(ran) != 2)

    declare(then=count, on=bide.Every("1h"))
    sim.advance("2h")
    sim.restart()
    sim.advance("1h")
    assert app.run(app.runs()[0].id).result() == 2


def test_nesting_and_fan_out_are_bounded(app, sim):
    @app.job
    def again(ctx):
        ctx.enqueue(again)

    @app.job
    def wide(ctx):
        while True:
            ctx.enqueue(again)

    again.enqueue()
    assert "10,000 child runs" in wide.enqueue().wait().error
    runs = app.runs("again", limit=1000)
    assert (len(runs), "nested 100 deep" in runs[0].error) == (101, True)


def test_children_that_do_not_fit_fail_their_parent_whole(app, sim, declare):
    child = declare("child", max_pending=2)
    run = declare(then=lambda ctx: [ctx.enqueue(child) for _ in range(3)]).enqueue()
    assert ("child runs were refused" in run.wait().error, app.runs("child")) == (True, [])


def test_progress_shows_while_the_run_goes(sim, declare):
    def work(ctx):
        for done in range(1, 1001):
            ctx.progress(done, 2000, "copying")
        ctx.sleep("1m")
        ctx.progress(2000, 2000)

    run = declare(then=work).enqueue()
    sim.advance("1s")
    assert run.info().progress == bide.Progress(1000, 2000, "copying")
    assert run.wait().progress.done == 2000


def test_host_migrations_apply_once_and_refuse_a_newer_store(app, seen):
    scripts = ["CREATE TABLE seen (n INTEGER PRIMARY KEY)", "INSERT INTO seen VALUES (1); INSERT INTO seen VALUES (2);"]
    app.tables.migrate("test", scripts)
    app.tables.migrate("test", scripts)
    with pytest.raises(Exception, match="nowhere"):
        app.tables.migrate("test", [*scripts, "DELETE FROM seen; DELETE FROM nowhere"])
    assert seen() == [1, 2]
    if not app._runtime.store.shared:  # where old code runs beside new in a rolling deploy
        with pytest.raises(bide.StoreError, match="at version 2, newer than the 1"):
            app.tables.migrate("test", scripts[:1])


def test_tables_write_commits_and_read_cannot(app, seen):
    with app.tables.write() as sql:
        sql.execute("INSERT INTO seen VALUES (1)")
    with pytest.raises(bide.Conflict, match="cannot write"), app.tables.read() as reader:
        reader.execute("DELETE FROM seen")
    with pytest.raises(bide.Conflict, match="has ended"):
        sql.execute("DELETE FROM seen")
    assert seen() == [1]


def test_an_enqueue_joins_tables_write(app, sim, seen):
    done = []
    job = app.job(name="job")(lambda ctx, number: done.append(number))
    with suppress(ZeroDivisionError), app.tables.write() as sql:
        sql.execute("INSERT INTO seen VALUES (1)")
        job.options(connection=sql).enqueue(1)
        raise ZeroDivisionError
    with app.tables.write() as sql:
        job.options(connection=sql).enqueue(2)
        sql.execute("INSERT INTO seen VALUES (2)")
        job.options(connection=sql).enqueue_many([{"number": 3}, {"number": 4}])
    with pytest.raises(bide.Conflict, match="has ended"):
        job.options(connection=sql).enqueue(5)
    sim.run()
    assert (sorted(done), seen()) == ([2, 3, 4], [2])


def test_after_an_enqueue_the_host_still_cannot_end_the_transaction(app, seen):
    job = app.job(name="job")(lambda ctx: None)

    def commit_early():
        with app.tables.write() as sql:
            job.options(connection=sql).enqueue()
            sql.execute("COMMIT")

    with pytest.raises(bide.Conflict, match="may not end"):
        commit_early()
    assert app.runs() == []


def test_the_hosts_tables_follow_the_app_into_the_simulator(app, simulate):
    app.tables.migrate("early", ["CREATE TABLE early (id INTEGER)"])
    simulate(app)
    job = app.job(name="job", on_commit=lambda sql, id: sql.execute("INSERT INTO early VALUES (?)", [id]).rowcount)
    assert job(lambda ctx: ctx.commit(7)).enqueue().result() == 1


class Visit(msgspec.Struct):
    photo: bytes
    times: dict[int, list[datetime]]
    daily: time | None = None


@pytest.mark.parametrize("zone", [ZoneInfo("Europe/Berlin"), timezone(timedelta(hours=5)), UTC])
def test_times_in_a_batch_and_in_its_answer_keep_their_zones(app, sim, zone):
    noon, seen = datetime(2030, 3, 30, 12, tzinfo=zone), []
    visits = [Visit(b"\0", {}), Visit(b"\xff", {1: [noon]}, noon.timetz())]

    def take(sql: bide.HostSql, batch: list[Visit]):
        seen.append(batch)
        return {"first": batch[1].times[1][0]}

    app.job(name="job", on_commit=take)(lambda ctx: seen.append(ctx.commit(visits))).enqueue()
    sim.run()
    assert repr(seen) == repr([visits, {"first": noon}])


@pytest.mark.parametrize("annotation", ["ImportedForTypeChecking", Visit | msgspec.defstruct("Untagged", [])])
def test_a_batch_may_hold_a_struct_whose_annotations_msgspec_cannot_use(app, sim, annotation):
    noon, seen = datetime(2030, 3, 30, 12, tzinfo=ZoneInfo("Europe/Berlin")), []
    record = msgspec.defstruct("Record", [("at", datetime), ("other", annotation)])(noon, None)
    app.job(name="job", on_commit=lambda sql, batch: seen.append(batch))(lambda ctx: ctx.commit(record)).enqueue()
    sim.run()
    assert repr(seen) == repr([{"at": noon, "other": None}])
