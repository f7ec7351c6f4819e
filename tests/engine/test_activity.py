"""The sums behind charts and metrics, on both stores."""

import pytest

import bide
from bide.engine.policies import sums


def busy(periods):
    return [
        (each.attempts, each.succeeded, each.failed, each.mean_wait, each.longest_wait, each.mean_duration)
        for each in periods
        if each.attempts
    ]


def test_sums_are_by_job_and_queue_and_outlast_the_runs(app, sim):
    @app.job(concurrency=1, queue="mail")
    def send(ctx, seconds: int):
        ctx.sleep(f"{seconds}s")
        assert seconds < 20

    other = app.job(name="other")(lambda ctx: None)
    send.enqueue_many({"seconds": n} for n in (2, 10, 30))
    other.options(delay="10m").enqueue()
    sim.advance("20m")
    expected = [(3, 2, 1, pytest.approx(14 / 3), 12, 14)]
    assert busy(app.activity("1h", job="send")) == busy(app.activity("24h", queue="mail")) == expected
    assert busy(app.activity("1h")) == [*expected, (1, 1, 0, 0, 0, 0)]
    assert [len(app.activity(within)) for within in ("1h", "24h", "7d", "30d")] == [60, 24, 168, 30]
    sim.advance("20d")
    send.enqueue(1)
    sim.advance("2m")
    assert busy(app.activity("30d", job="send")) == [*expected, (1, 1, 0, 0, 0, 1)]
    assert 1 not in [run.id for run in app.runs("send")]
    (totals,) = (each for each in app.job_totals() if each.job == "send")
    assert (totals.queue, totals.attempts, totals.durations.seconds) == ("mail", {"succeeded": 3, "failed": 1}, 43)
    assert [totals.durations.at_most[bound] for bound in (0.5, 1, 5, 30, float("inf"))] == [0, 1, 2, 4, 4]
    with app.tables.read() as sql:
        old = sql.execute("SELECT count(*) FROM bide_sums WHERE length = 3600000 AND subject = 'j other'").fetchone()
    assert old == (0,)
    with pytest.raises(bide.InvalidInput, match="90 days"):
        app.activity("91d")


def test_a_drain_is_counted_whole_and_labels_are_bounded(app, store_url, monkeypatch):
    monkeypatch.setattr(sums, "MOST_LABELS_OF_ADDED_JOBS", 3)
    app.configure(store=store_url)
    app.migrate()
    quick = app.job(name="quick", idempotent=True)(lambda ctx: None)
    for number in range(6):
        app.add(f"feed{number}", quick).enqueue()
    app.drain()
    quick.enqueue_many({} for _ in range(3000))
    app.drain()
    counts = {each.job: each.attempts["succeeded"] for each in app.job_totals()}
    assert (len(counts), counts["(other)"], counts["quick"]) == (5, 3, 3000)
    assert sum(each.succeeded for each in app.activity("1h")) == 3006
