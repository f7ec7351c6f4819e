"""On PostgreSQL, a caller's open transaction on a partitioned run makes the owner neither wait nor spin."""

import psycopg
import pytest

import bide
from bide.store import lanes


@pytest.fixture
def store_url(postgres):
    return postgres.new_store()


@pytest.fixture
def caller(store_url):
    with psycopg.connect(store_url) as connection:
        yield connection


def send(ctx, key: str):
    """It does nothing."""


def test_a_locked_run_that_has_fallen_due_is_looked_at_only_now_and_then(app, sim, caller):
    job = app.job(partition=bide.Partition("key", ordered=True))(send)
    runs = [job.options(unique="u", delay="1s").enqueue(key="a"), job.enqueue(key="a")]
    sim.run()
    job.options(unique="u", connection=caller).enqueue(key="a")
    sim.advance("3s")
    assert ([run.state for run in runs], sim.wakeups <= 9) == (["waiting", "ready"], True)
    caller.commit()
    sim.advance("1s")
    assert [run.state for run in runs] == ["succeeded"] * 2


def test_a_locked_run_gets_its_new_partition_later(app, sim, declare, caller):
    job = app.job(send)
    run = job.options(unique="u", delay="1h").enqueue(key="a")
    sim.run()
    job.options(unique="u", connection=caller).enqueue(key="a")
    app.job(partition=bide.Partition("key"))(send)
    other = declare().enqueue()
    sim.run()
    assert (other.state, run.info().partition) == ("succeeded", None)
    caller.commit()
    sim.advance("1s")
    assert run.info().partition == "a"


def test_a_mark_from_a_server_that_was_ahead_hides_no_run(app, sim, declare):
    run = declare().enqueue()
    with app.internals.runtime.store.write() as db:
        assert [lane.head for lane in lanes.changes(db, lanes.Mark(2**40), ()).lanes] == [run.id]
