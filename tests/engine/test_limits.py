from collections import Counter

import pytest
from support.times import names, seconds

import bide


def busy(ctx):
    ctx.sleep("10s")


def test_concurrency_in_all_for_a_job_and_for_a_pool(app, sim, declare, ran):
    pool = bide.Pool("db", concurrency=2)
    jobs = [declare("a", busy, pool=pool), declare("b", busy, pool=pool), declare("single", busy, concurrency=1)]
    for job in (*jobs, declare("free", busy, priority="background")):
        job.enqueue_many([{}] * 5)
    sim.run()
    assert sorted(names(ran)) == ["a", "b", "free", "single"]
    assert {"pool_full", "no_slot"} <= set(app.why("a").codes)
    assert "concurrency" in app.why("single").codes
    sim.advance("5m")
    assert len(ran) == 20


def test_one_pool_cannot_have_two_sizes(app, declare):
    declare("a", pool=bide.Pool("db", concurrency=2))
    with pytest.raises(bide.InvalidInput, match="differs from an earlier one"):
        declare("b", pool=bide.Pool("db", concurrency=3))
    with pytest.raises(bide.Conflict, match="give both the same"):
        app.add("c", declare("d", template=True), pool=bide.Pool("db", concurrency=3))


def test_a_rate_holds_in_every_window_and_across_a_restart(app, sim, declare, ran):
    job = declare(rate=bide.Rate(3, per="1m"), idempotent=True)
    job.enqueue()
    sim.advance("50s")
    job.enqueue_many([{}] * 6)
    sim.run()
    sim.restart()
    assert app.why("job").codes == ["rate_limit"]
    sim.advance("5m")
    assert seconds(ran) == [0, 50, 50, 60, 110, 110, 120]


def test_jobs_in_a_pool_share_its_rate(sim, declare, ran):
    pool = bide.Pool("api", rate=bide.Rate(2, per="10s"))
    for name in "ab":
        declare(name, pool=pool).enqueue_many([{}] * 2)
    sim.advance("1m")
    assert seconds(ran) == [0, 0, 10, 10]


def test_a_breaker_opens_sends_one_probe_and_closes(app, sim, declare, ran):
    down, breaker = [True], bide.Breaker("api.example.org", failures=2, cooldown="1m")

    def call(ctx):
        ctx.sleep("1s")
        if down:
            raise ConnectionError

    first, second = (declare(name, call, breaker=breaker, retry=bide.Fixed("1s", attempts=9)) for name in "ab")
    runs = [first.enqueue(), second.enqueue()]
    sim.advance("30s")
    runs += second.enqueue_many([{}] * 2)
    assert (len(ran), "circuit_open" in app.why("b").codes) == (2, True)
    sim.advance("1m")
    assert seconds(ran) == [0, 0, 61]
    down.clear()
    sim.advance("1m")
    assert (seconds(ran)[3:], {run.state for run in runs}) == ([122, 123, 123, 123], {"succeeded"})


def test_a_permanent_error_does_not_open_the_breaker(sim, declare, ran):
    job = declare(then=lambda ctx: 1 / 0, permanent=(ZeroDivisionError,), breaker=bide.Breaker("api", failures=1))
    job.enqueue_many([{}] * 10)
    sim.run()
    assert len(ran) == 10


@pytest.mark.parametrize("concurrency", [1, 4])
def test_groups_share_slots_by_weight(simulate, concurrency):
    app, started = bide.App("fair", concurrency=concurrency), Counter()
    sim = simulate(app)
    for name, weight in (("heavy", 3), ("light", 1)):
        job = app.job(name=name, group=bide.Group(name, weight=weight))(
            lambda ctx: started.update([ctx.job]) or busy(ctx)
        )
        job.enqueue_many([{}] * 200)
    sim.advance(f"{800 // concurrency - 1}s")
    assert started == {"heavy": 60, "light": 20}


def test_a_long_queue_does_not_keep_another_group_from_the_next_slot(sim, declare, ran):
    declare("flood", busy, group=bide.Group("flood")).enqueue_many([{}] * 10_000)
    sim.advance("25s")
    declare("other", group=bide.Group("other")).enqueue()
    sim.advance("5s")
    assert names(ran).index("other") == 12
