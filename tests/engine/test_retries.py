import asyncio
import gc
import weakref
from itertools import pairwise

import pytest
from support.times import endings, raising, seconds

import bide


def gaps(ran):
    return [later - earlier for earlier, later in pairwise(seconds(ran))]


@pytest.mark.parametrize(
    ("policy", "expected"),
    [
        (None, []),
        (bide.Fixed("30s", attempts=3), [30, 30]),
        (bide.Exponential("5s", "30s", attempts=6, jitter=False), [5, 10, 20, 30, 30]),
        (bide.Delays(["5s", "15s", "30s"]), [5, 15, 30]),
    ],
)
def test_policies(sim, declare, ran, policy, expected):
    run = declare(then=raising(ConnectionError("down")), retry=policy).enqueue()
    sim.advance("1d")
    assert (gaps(ran), run.state) == (expected, "failed")
    assert {(receipt.error, receipt.error_class) for receipt in run.receipts()} == {
        ("ConnectionError: down", "transport")
    }


def test_jitter_varies_each_wait_within_bounds(sim, declare, ran):
    declare(then=raising(OSError()), retry=bide.Exponential("100s", "100s", attempts=50)).enqueue()
    sim.advance("1d")
    assert len(set(gaps(ran))) > 10
    assert 80 <= min(gaps(ran)) <= max(gaps(ran)) <= 100.001


def test_jitter_never_breaks_a_deadline(app, sim, declare):
    job = declare(then=lambda ctx: 1 / (ctx.attempt - 1), retry=bide.Exponential("100s"), expires="101s")
    job.enqueue_many([{}] * 40)
    sim.advance("1h")
    assert {run.state for run in app.runs()} == {"succeeded"}


def test_every_attempt_has_the_same_key_and_knows_if_it_is_the_last(sim, declare):
    seen = []
    run = declare(
        then=lambda ctx: seen.append((ctx.key, ctx.attempt, ctx.last_attempt)) or 1 / 0, retry=bide.Fixed()
    ).enqueue()
    key = run.wait().key
    assert seen == [(key, 1, False), (key, 2, False), (key, 3, True)]


@pytest.mark.parametrize(
    ("error", "error_class"),
    [
        (bide.Fail("gone"), "permanent"),
        (bide.Fail("no", "permission_denied"), "permission_denied"),
        (KeyError(), "permanent"),
    ],
)
def test_a_permanent_error_is_never_retried(sim, declare, error, error_class):
    run = declare(then=raising(error), retry=bide.Fixed(), permanent=(LookupError,)).enqueue()
    assert run.wait().state == "failed"
    assert [receipt.error_class for receipt in run.receipts()] == [error_class]


@pytest.mark.parametrize(("after", "gap"), [("1s", 10), ("5m", 300), ("52w", 86400)])
def test_retry_after_is_honoured_within_bounds(sim, declare, ran, after, gap):
    declare(then=raising(bide.Retry(after=after)), retry=bide.Fixed("10s", attempts=2)).enqueue().wait()
    assert gaps(ran) == [gap]


def test_deferring_spends_no_attempt_and_keeps_the_checkpoint(sim, declare, ran):
    def poll(ctx):
        ctx.state["polls"] = ctx.state.get("polls", 0) + 1
        if ctx.state["polls"] < 150:
            raise bide.Defer("1m")
        return ctx.state["polls"]

    run = declare(then=poll).enqueue()
    assert (run.result(), run.info().spent, set(gaps(ran))) == (150, 1, {60})
    assert len(run.receipts()) <= 101


def test_stopping_with_work_left_gives_other_jobs_a_turn(simulate):
    app, order = bide.App("one", concurrency=1), []
    sim = simulate(app)

    @app.job
    def long(ctx):
        order.append("long")
        if ctx.attempt < 3:
            raise bide.Continue

    long.enqueue()
    app.job(name="short")(lambda ctx: order.append("short")).enqueue()
    sim.run()
    assert order == ["long", "short", "long", "long"]


def test_retry_gives_a_failed_run_fresh_attempts_or_hastens_a_waiting_one(sim, declare, ran):
    run = declare(then=raising(OSError()), retry=bide.Fixed("1h", attempts=2)).enqueue()
    sim.run()
    run.retry()
    assert (run.wait().attempts, seconds(ran)) == (2, [0, 0])
    run.retry()
    assert (run.wait().attempts, endings(run)) == (4, ["failed"] * 4)


def test_system_exit_is_a_plain_failure(sim, declare):
    assert declare(then=raising(SystemExit(3))).enqueue().wait().error == "SystemExit: 3"


def test_only_bounded_text_is_kept_of_a_failure(sim, declare, caplog):
    caplog.set_level("CRITICAL", "bide")  # A captured record would hold the exception.

    class Large:
        pass

    held = []

    def fail(ctx):
        large = Large()
        held.append(weakref.ref(large))
        raise ValueError("\0\udc80" + "x" * 10_000_000)

    run = declare(then=fail).enqueue()
    info, (receipt,) = run.wait(), run.receipts()
    gc.collect()
    assert held[0]() is None
    assert len(info.error) <= 1000
    assert "in fail" in receipt.output
    assert len(receipt.output) < 20_000


@pytest.mark.parametrize("idempotent", [False, True])
@pytest.mark.parametrize(("caught", "state"), [(KeyError, "succeeded"), (OSError, "failed")])
def test_a_task_group_whose_child_fails_is_no_stop(app, sim, idempotent, caught, state):
    async def child():
        raise KeyError

    @app.job(idempotent=idempotent)
    async def job(ctx):
        try:
            async with asyncio.TaskGroup() as group:
                group.create_task(child())
        except* caught:
            pass

    info = job.enqueue().wait()
    assert (info.state, info.attempts) == (state, 1)


@pytest.mark.parametrize(("base", "attempts"), [(bide.Fail, 1), (bide.Defer, 3)])
def test_a_subclass_that_skips_its_bases_constructor_still_ends_the_attempt(declare, base, attempts):
    class Own(base):
        def __init__(self):
            pass

    def fail(ctx):
        raise Own

    info = declare(then=fail, retry=bide.Fixed()).enqueue().wait()
    assert (info.state, info.attempts) == ("failed", attempts)


def test_a_parent_whose_children_met_a_full_queue_is_retried(declare):
    child = declare("child", max_pending=1)
    child.options(delay="1s").enqueue()
    info = declare(then=lambda ctx: ctx.enqueue(child), retry=bide.Fixed()).enqueue().wait()
    assert (info.state, info.attempts) == ("succeeded", 2)


def test_a_permanent_failure_inside_a_task_group_is_not_retried(app, sim):
    async def child(error):
        raise error

    @app.job(retry=bide.Fixed())
    async def job(ctx):
        async with asyncio.TaskGroup() as group:
            for error in (bide.Defer("1h"), bide.Retry(), KeyError(), bide.Fail("for good")):
                group.create_task(child(error))

    info = job.enqueue().wait()
    assert (info.state, info.attempts, info.error) == ("failed", 1, "for good")


def test_a_generator_behind_a_decorator_does_not_succeed(declare):
    def lazy(ctx):
        yield

    assert "returned a generator" in declare(then=lazy).enqueue().wait().error
    assert declare("eager", then=lambda ctx: (n for n in ())).enqueue().wait().state == "succeeded"


def test_a_plain_handler_may_have_an_async_cleanup(declare, ran):
    async def tidy():
        ran.append("tidied")

    declare(then=lambda ctx: ctx.cleanup(tidy) and None).enqueue().wait()
    assert ran[-1] == "tidied"
