"""What a step costs on PostgreSQL, whom an enqueue wakes, and what may not hold a step or a lease up."""

import threading
import time
from contextlib import ExitStack, closing

import pytest
from support.project import eventually

import bide
from bide.engine.step import Engine

psycopg = pytest.importorskip("psycopg")

from support.links import Link  # noqa: E402


@pytest.fixture
def url(postgres):
    with closing(bide.App("shop", store=(url := postgres.new_store()))) as app:
        app.migrate()
    return url


@pytest.fixture
def counting_link(postgres):
    def count(answer):
        link.round_trips += answer.count(b"Z\0\0\0\5")  # The server says "ready" once in each.
        return answer

    with Link(postgres.port, rewrite=count) as link:
        link.round_trips = 0
        yield link


@pytest.mark.parametrize("result", [None, "a result"])
def test_a_step_that_completes_and_claims_takes_three_round_trips(
    postgres, counting_link, simulate, monkeypatch, result
):
    trips, step = [], Engine.step

    def counted(engine):
        before = counting_link.round_trips
        outcome = step(engine)
        trips.append(counting_link.round_trips - before)
        return outcome

    # The listener's own queries would be counted too.
    monkeypatch.setattr("bide.store.postgres.wakeups.Wakeups.hear", lambda wakeups, payloads: None)
    app = bide.App("shop")
    job = app.job(name="job")(lambda ctx: result)
    sim = simulate(app, store=counting_link.reroute(postgres.new_store()))
    job.enqueue()  # A job's first run, and the first step of a minute, have some chores besides.
    sim.run()
    monkeypatch.setattr(Engine, "step", counted)
    runs = job.enqueue_many([{}] * 40)
    sim.run()
    assert [run.result() for run in runs] == [result] * 40
    assert (len(trips) >= 10, max(trips), min(trips)) == (True, 3, 2)


def test_an_enqueue_wakes_one_owner_of_those_that_serve_it(url, monkeypatch):
    steps, step = [], Engine.step
    monkeypatch.setattr(Engine, "step", lambda engine: steps.append(engine) or step(engine))
    with ExitStack() as stack:
        for _ in range(6):
            app = stack.enter_context(closing(bide.App("shop", store=url)))
            job = app.job(name="job")(lambda ctx: None)
            stack.enter_context(app.running())
        for _ in range(3):
            job.enqueue().wait("30s")
        steps.clear()
        began = time.monotonic()
        for _ in range(30):
            run = job.enqueue()
            eventually(lambda run=run: run.state == "succeeded")
        # One step claims and one completes. Besides, each owner looks once a second for what it was not woken for.
        assert len(steps) <= 30 * 3 + 6 * (time.monotonic() - began + 1)


def test_an_owner_with_no_slot_free_passes_a_new_run_on(url, monkeypatch):
    release = threading.Event()
    with ExitStack() as stack:
        stack.callback(release.set)
        for _ in range(2):
            app = stack.enter_context(closing(bide.App("shop", store=url, lease="1h")))
            monkeypatch.setattr("bide.store.postgres.store._LONGEST_DELAY", 3_600_000)
            long, quick = app.job(name="long")(lambda ctx: release.wait()), app.job(name="quick")(lambda ctx: None)
            stack.enter_context(app.running(concurrency=1))
        stack.callback(release.set)
        held = long.enqueue()
        eventually(lambda: held.state == "running")
        assert [quick.enqueue().wait("30s").state for _ in range(8)] == ["succeeded"] * 8


def states_beside_an_innocent_run(app, job, patience):
    """The innocent run lasts until the job's has ended, and so would suffer from a lease that was lost meanwhile."""
    release = threading.Event()
    innocent = app.job(name="innocent")(lambda ctx: release.wait() and ctx.check())
    with app.running():
        runs = [innocent.enqueue(), job.enqueue()]
        try:
            runs[1].wait(patience)
        finally:
            release.set()
        return [run.wait("30s").state for run in runs]


def test_a_slow_commit_costs_no_lease(url):
    with closing(bide.App("shop", store=url, lease="2s")) as app:
        slow = app.job(name="slow", on_commit=lambda sql, batch: time.sleep(2.5))(lambda ctx: ctx.commit(1))
        assert states_beside_an_innocent_run(app, slow, "30s") == ["succeeded"] * 2


def test_a_commit_of_ten_thousand_children_costs_no_lease(url):
    app = bide.App("shop", store=url, lease="2s")
    child = app.job(name="child")(lambda ctx: None).options(delay="1h")

    @app.job
    def parent(ctx):
        for _ in range(10_000):
            ctx.enqueue(child)
        ctx.commit()

    # However quick this machine is, storing the children outlasts the lease.
    slow_disk = """CREATE FUNCTION slowly() RETURNS trigger LANGUAGE plpgsql AS
            'BEGIN PERFORM pg_sleep(2.5); RETURN NEW; END';
        CREATE TRIGGER slowly BEFORE INSERT ON bide_runs FOR EACH ROW WHEN (NEW.id = 5000) EXECUTE FUNCTION slowly()"""
    with psycopg.connect(url) as connection:
        connection.execute(slow_disk)
    with closing(app):
        assert states_beside_an_innocent_run(app, parent, "60s") == ["succeeded"] * 2
        assert app.get("child").info().counts == {"waiting": 10_000}


def test_a_commit_that_always_meets_a_lock_fails_and_holds_up_nothing(url, simulate):
    app = bide.App("shop")
    locked = app.job(name="locked", on_commit=lambda sql, n: sql.execute("LOCK seen NOWAIT"))(lambda ctx: ctx.commit(1))
    other = app.job(name="other")(lambda ctx: None)
    sim = simulate(app, store=url)
    with psycopg.connect(url) as connection:
        connection.execute("CREATE TABLE seen (n integer)")
        connection.commit()
        connection.execute("LOCK seen")
        run = locked.enqueue()
        sim.advance("1s")
        assert (other.enqueue().wait("1s").state, run.state) == ("succeeded", "running")
        sim.advance("15s")
        assert (run.state, "kept meeting a lock" in run.info().error) == ("failed", True)


@pytest.mark.parametrize("ending", ["commit", "rollback"])
@pytest.mark.parametrize("pending", [False, True], ids=["new", "pending"])
@pytest.mark.parametrize("midway", [False, True], ids=["at the end", "midway"])
def test_a_callers_open_transaction_on_a_unique_name_holds_up_nothing(url, ending, pending, midway):
    app, heard = bide.App("shop", store=url), []
    mail = app.job(name="mail")(lambda ctx, text: heard.append(text))

    @app.job
    def parent(ctx):
        ctx.enqueue(mail.options(unique="u", if_exists="replace"), "the child's")
        if midway:
            ctx.commit()

    if pending:
        mail.options(unique="u", delay="1h").enqueue("the first")
    with closing(app), app.running(), psycopg.connect(url) as connection:
        mail.options(unique="u", delay="1h", connection=connection).enqueue("the caller's")
        assert (parent.enqueue().wait("5s").state, heard) == ("succeeded", [])
        getattr(connection, ending)()
        eventually(lambda: [run.state for run in app.runs("mail")] == ["succeeded"])
    assert heard == ["the child's"]


def test_a_commit_that_waits_for_a_lock_holds_up_nothing(url):
    app = bide.App("shop", store=url)
    app.tables.migrate("own", ["CREATE TABLE seen (n integer)"])
    waiting = threading.Event()

    def record(sql, n):
        waiting.set()
        sql.execute("INSERT INTO seen VALUES (?)", [n])

    blocked, other = (
        app.job(name="blocked", on_commit=record)(lambda ctx: ctx.commit(1)),
        app.job(name="other")(lambda ctx: None),
    )
    with closing(app), app.running(), psycopg.connect(url) as connection:
        connection.execute("LOCK seen")
        run = blocked.enqueue()
        waiting.wait()
        assert other.enqueue().wait("5s").state == "succeeded"
        connection.rollback()
        assert run.wait("30s").state == "succeeded"
        assert connection.execute("SELECT n FROM seen").fetchall() == [(1,)]


def test_an_owner_that_has_waited_for_the_store_also_waits_out_a_full_disk(url, caplog):
    app = bide.App("shop", store=url)
    run = app.job(name="job")(lambda ctx: 7).enqueue()
    with closing(app), psycopg.connect(url, autocommit=True) as connection:
        connection.execute("""CREATE SEQUENCE tries;
            CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN
                CASE nextval(''tries'') WHEN 1 THEN RAISE deadlock_detected; WHEN 2 THEN RAISE disk_full; ELSE END CASE;
                RETURN NULL;
            END';
            CREATE TRIGGER refuse BEFORE INSERT ON bide_owners EXECUTE FUNCTION refuse()""")
        with app.running():
            assert run.result("10s") == 7
    assert ["disk is full" in message for message in caplog.messages] == [True, False]
