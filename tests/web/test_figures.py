"""Metrics, what is coming, and counts, on the simulator."""

from datetime import timedelta

import pytest
from prometheus_client import CollectorRegistry

import bide
from bide.web import Metrics


@pytest.fixture
def sim(simulate, app, store_url):
    return simulate(app, store=store_url)


def test_metrics_count_every_attempt_and_outlast_the_history(app, sim):
    @app.job(retry=bide.Fixed("1m", attempts=2))
    def send(ctx, works: bool):
        if not works:
            raise ConnectionError

    registry = CollectorRegistry()
    registry.register(Metrics(app))
    read = registry.get_sample_value
    failures = {"kind": "host", "ending": "failed", "error_class": "transport"}
    assert read("bide_attempts_total", failures) == 0
    send.enqueue_many({"works": number > 0} for number in range(6))
    sim.advance("1h")
    assert (read("bide_retries_total"), read("bide_wakeups_total")) == (1, 1)
    app.pause("send")
    send.enqueue(works=True)
    sim.advance("30d")
    app.resume()  # pruning waits for something else to wake the owner
    sim.run()
    assert len(app.runs(state="succeeded")) == 1
    assert read("bide_attempts_total", {"kind": "host", "ending": "succeeded", "error_class": ""}) == 5
    assert read("bide_attempts_total", failures) == 2
    assert [read("bide_runs", {"kind": "host", "state": state}) for state in ("ready", "failed", "running")] == [
        1,
        1,
        0,
    ]
    assert read("bide_jobs_flagged", {"kind": "host", "flag": "overdue"}) == 0
    assert read("bide_jobs_flagged", {"kind": "host", "flag": "paused"}) == 1
    assert read("bide_queue_wait_seconds") == timedelta(days=30).total_seconds()


def test_what_is_said_to_be_coming_is_what_comes(app, sim):
    started = {"often": [], "office": [], "later": []}
    for name, trigger in {
        "often": bide.Every("100m"),
        "office": bide.Cron("20 9-11 * * *", tz="UTC"),
        "later": None,
    }.items():
        app.job(name=name, on=trigger)(lambda ctx: started[ctx.job].append(sim.now))
    for delay in ("3h", "25h"):
        app.get("later").options(delay=delay).enqueue()
    coming = app.upcoming()
    sim.advance("24h")
    assert [each.job for each in coming] == sorted(started, key=lambda name: started[name][0])
    assert {each.job: each.triggers + each.runs for each in coming} == started


def test_crowds_are_thinned_and_counts_can_stop_early(app, sim):
    app.job(name="tick", on=bide.Every("7s"))(lambda ctx: None)
    crowd = app.job(name="crowd")(lambda ctx: None)
    crowd.options(delay="2h").enqueue_many({} for _ in range(1200))
    first = crowd.options(delay="1h").enqueue()
    crowd.options(delay="5h").enqueue()
    tick, due = app.upcoming()
    assert len(tick.triggers) == 96
    assert all((time - sim.now).seconds % 7 == 0 for time in tick.triggers)
    assert [time - sim.now for time in due.runs] == [timedelta(hours=hours) for hours in (1, 2, 5)]
    assert [app.status(count_to=most).jobs[0].counts for most in (100, None)] == [{"waiting": 100}, {"waiting": 1202}]
    assert app.why("crowd").reasons[-1].message == f"run {first.id} (and 1,201 more) is delayed"
    assert app.why("crowd", count_to=100).reasons[-1].message == f"run {first.id} (and at least 99 more) is delayed"
