from contextlib import contextmanager
from datetime import timedelta

import pytest
from support.times import START, endings, seconds

import bide


def slow_at_first(ctx):
    if ctx.attempt == 1:
        ctx.sleep("30m")


def test_after_a_crash_an_idempotent_run_goes_on_with_its_key_and_spends_nothing(sim, declare):
    keys = []
    run = declare(then=lambda ctx: keys.append(ctx.key) or slow_at_first(ctx), idempotent=True).enqueue()
    sim.run()
    sim.restart()
    assert (run.state, endings(run), run.info().spent) == ("succeeded", ["interrupted", "succeeded"], 1)
    assert keys[0] == keys[1]


def test_after_a_crash_any_other_run_is_unknown_and_later_runs_go_on(app, sim, declare, ran):
    job = declare(then=lambda ctx: ctx.sleep("1m"), retry=bide.Fixed(), concurrency=1)
    first, second = job.enqueue(), job.enqueue()
    sim.run()
    sim.restart()
    sim.advance("30d")
    assert (first.state, second.state, len(ran)) == ("unknown", "succeeded", 2)
    assert "unknown" in app.why("job").codes


@pytest.mark.parametrize(
    ("verdict", "state", "starts"), [("succeeded", "succeeded", 1), ("failed", "failed", 1), ("retry", "succeeded", 2)]
)
def test_resolve(sim, declare, ran, verdict, state, starts):
    run = declare(then=slow_at_first).enqueue()
    sim.run()
    sim.restart()
    assert run.resolve(verdict)
    assert (run.wait().state, run.info().needs_attention, len(ran)) == (state, False, starts)


def test_only_an_unknown_or_failed_run_can_be_resolved(sim, declare):
    with pytest.raises(bide.Conflict, match="only an unknown or failed run"):
        declare().enqueue().resolve("succeeded")


@pytest.mark.parametrize(
    ("verdict", "state"),
    [("succeeded", "succeeded"), ("failed", "failed"), ("retry", "succeeded"), (None, "unknown"), ("maybe", "unknown")],
)
def test_a_reconcile_function_waits_for_the_conditions_and_sees_key_and_checkpoint(app, sim, verdict, state):
    seen = []

    def ask_the_bank(ctx, amount: int):
        seen.append((ctx.key, ctx.state, amount))
        return verdict

    @app.job(reconcile=ask_the_bank, when=[bide.Online()])
    def pay(ctx, amount: int):
        ctx.state["sent"] = True
        ctx.commit()
        slow_at_first(ctx)

    run = pay.enqueue(5)
    sim.run()
    sim.set(online=False)
    sim.restart()
    assert (run.state, seen) == ("unknown", [])
    sim.set(online=True)
    assert (run.state, seen) == (state, [(run.info().key, {"sent": True}, 5)])


@pytest.mark.parametrize(
    ("options", "state", "attempts"),
    [
        ({}, "unknown", 1),
        ({"retry": bide.Fixed()}, "unknown", 1),
        ({"idempotent": True}, "failed", 1),
        ({"idempotent": True, "retry": bide.Fixed()}, "succeeded", 2),
    ],
)
def test_a_timeout(sim, declare, options, state, attempts):
    run = declare(then=slow_at_first, timeout="1m", **options).enqueue()
    assert (run.wait().state, run.info().attempts) == (state, attempts)
    assert (endings(run)[0], run.receipts()[0].error) == ("timed_out", "timed out after 1m")


def test_closing_the_lid_times_nothing_out(sim, declare):
    run = declare(then=lambda ctx: ctx.sleep("50s"), timeout="1m").enqueue()
    sim.advance("30s")
    sim.suspend("8h")
    assert run.wait().state == "succeeded"


def test_returning_after_seeing_the_stop_is_not_success(sim, declare):
    def give_up(ctx):
        while not ctx.stopping:
            sim.block("1s")

    assert declare(then=give_up, timeout="5s").enqueue().wait().state == "unknown"


def test_a_handler_can_answer_a_stop_by_saving_its_place(sim, declare):
    def step_aside(ctx):
        for done in range(ctx.state.get("done", 0), 10):
            ctx.state["done"] = done
            if ctx.stopping:
                raise bide.Continue
            sim.block("1s")

    run = declare(then=step_aside, timeout="4s").enqueue()
    assert (run.wait().state, sim.now - START) == ("succeeded", timedelta(seconds=10))


def test_a_thread_that_will_not_stop_is_fenced_out_and_blocks_only_its_own_run(app, sim, declare, ran):
    late = []

    def hang(ctx):
        if len(ran) == 1:
            sim.block("1h")
            ctx.state["stale"] = True
            with pytest.raises(bide.Cancelled) as refusal:
                ctx.commit()
            late.append(refusal.type)
        return ctx.state

    job = declare(then=hang, timeout="10s", idempotent=True, retry=bide.Fixed("1s"), concurrency=1)
    hung, later = job.enqueue(), job.enqueue()
    sim.advance("1m")
    assert (hung.state, later.state, app.why("job").codes) == ("ready", "succeeded", ["stuck_thread"])
    assert (hung.result(), late, seconds(ran)) == ({}, [bide.Cancelled], [0, 12, 3600])


def test_stuck_threads_give_up_their_slots_only_to_a_cap(sim, declare, ran):
    declare(then=lambda ctx: sim.block("1h"), timeout="1s").enqueue_many([{}] * 50)
    sim.advance("30m")
    assert len(ran) == 20


def test_cancelling_is_idempotent_and_the_receipt_keeps_the_effects(sim, declare):
    def upload(ctx):
        ctx.effect("part 1")
        ctx.commit()
        ctx.effect("part 2")
        ctx.sleep("30m")

    job = declare(then=upload, retry=bide.Fixed())
    running, waiting = job.enqueue(), job.options(delay="1h").enqueue()
    sim.run()
    for run in (running, waiting, running, waiting):
        assert (run.cancel(), run.state) == (True, "cancelled")
    assert [(receipt.ending, receipt.commits, receipt.effects) for receipt in running.receipts()] == [
        ("cancelled", 1, ["part 1", "part 2"])
    ]


def test_a_cancel_outlives_a_crash(sim, declare, ran):
    run = declare(then=lambda ctx: sim.block("30m"), idempotent=True).enqueue()
    sim.run()
    assert not run.cancel(wait=False)
    sim.run()
    sim.restart()
    assert (run.state, len(ran)) == ("cancelled", 1)


def test_cancel_works_with_no_owner_and_starts_nothing(sim, declare, ran):
    job = declare()
    sim.crash()
    first, second = job.enqueue(), job.enqueue()
    assert (first.cancel(), first.state, second.state, ran) == (True, "cancelled", "ready", [])


def test_an_ordinary_stop_waits_for_a_long_attempt_that_cannot_be_repeated(sim, declare):
    payment = declare("pay", lambda ctx: ctx.sleep("25s")).enqueue()
    repeatable = declare("sync", lambda ctx: ctx.sleep("1m"), idempotent=True).enqueue()
    sim.run()
    sim.stop()
    assert (payment.state, repeatable.state, sim.now - START) == ("succeeded", "ready", timedelta(seconds=25))


def test_shutdown_claims_nothing_gives_a_grace_and_repeats_nothing_blindly(sim, declare, ran):
    quick = declare("quick", lambda ctx: ctx.sleep("5s"), concurrency=1)
    safe, unsafe = declare("safe", slow_at_first, idempotent=True), declare("unsafe", slow_at_first)
    runs = [quick.enqueue(), quick.enqueue(), safe.enqueue(), unsafe.enqueue()]
    sim.run()
    sim.stop("10s")
    assert sim.now - START == timedelta(seconds=10)
    assert [(run.state, run.info().spent) for run in runs] == [
        ("succeeded", 1),
        ("ready", 0),
        ("ready", 0),
        ("unknown", 0),
    ]


def test_cleanups_run_in_reverse_however_the_handler_ends(sim, declare):
    order = []

    def work(ctx):
        ctx.cleanup(lambda: order.append(1))
        ctx.cleanup(lambda: 1 / 0)
        ctx.cleanup(lambda: order.append(2))
        ctx.sleep("30m")

    run = declare(then=work).enqueue()
    sim.run()
    run.cancel()
    assert (order, run.state) == ([2, 1], "cancelled")
    assert "a cleanup failed" in run.receipts()[0].output


@pytest.mark.parametrize("isolation", [None, "process"])
def test_a_cleanup_past_its_budget_does_not_change_the_outcome(sim, declare, isolation):
    def work(ctx):
        ctx.cleanup(lambda: sim.block("1h"))
        return 7

    run = declare(then=work, budget=bide.Budget(cleanup="3s"), isolation=isolation).enqueue()
    assert (run.result(), sim.now - START) == (7, timedelta(seconds=3))
    assert "cleanups did not finish" in run.receipts()[0].output


def test_a_run_that_kills_its_owner_goes_to_a_worker_and_then_fails(app, sim, declare):
    heard, poisonous = [], [True]
    app.job(name="listener", on=bide.OnAlert())(lambda ctx: heard.append((ctx.alert.kind, ctx.alert.job)))
    bystander = declare("bystander", lambda ctx: ctx.sleep("1s"), idempotent=True).enqueue()
    poison = declare("poison", lambda ctx: poisonous and sim.die(), idempotent=True).enqueue()
    sim.run()
    sim.restart()
    sim.restart()
    sim.advance("1m")
    assert endings(poison) == ["interrupted", "interrupted", "died", "died"]
    assert (bystander.state, poison.state, heard) == ("succeeded", "failed", [("failed", "poison")])
    assert poison.info().error == "it keeps killing its process (its worker was killed)"
    poisonous.clear()
    poison.retry()
    assert poison.wait().state == "succeeded"


def test_crashes_of_the_owner_alone_never_lead_to_quarantine(sim, declare):
    run = declare(then=lambda ctx: ctx.sleep("1m"), idempotent=True).enqueue()
    for _ in range(10):
        sim.restart()
    assert (run.wait().state, run.info().spent) == ("succeeded", 1)


class TestClaimingAhead:
    @pytest.fixture
    def job(self, app, sim, ran):
        """A job that has proved short, so that its next runs are claimed in one batch."""

        @app.job(idempotent=True, timeout="1m")
        def job(ctx, takes: str = ""):
            ran.append((takes, sim.now))
            if takes:
                ctx.sleep(takes)

        job.enqueue_many([{}] * 300)
        sim.run()
        ran.clear()
        return job

    def test_reservations_go_back_when_one_run_is_slow(self, sim, job, ran):
        _, *rest = job.enqueue_many([{"takes": "50s"}, {}, {"takes": "55s"}])
        sim.run()
        assert [run.state for run in rest] == ["running", "running"]
        sim.advance("2m")
        assert max(seconds(ran)) < 0.1
        assert [endings(run) for run in rest] == [["succeeded"]] * 2

    def test_cancelling_a_reservation_spares_the_run_that_is_executing(self, sim, job, ran):
        slow, reserved = job.enqueue_many([{"takes": "50s"}, {}])
        sim.run()
        reserved.cancel()
        assert (reserved.state, reserved.info().attempts, slow.wait().state, len(ran)) == (
            "cancelled",
            0,
            "succeeded",
            1,
        )

    def test_a_pause_takes_reservations_back_with_their_unique_names(self, app, sim, job, ran):
        job.enqueue("1ms")
        reserved = job.options(unique="a").enqueue()
        sim.run()
        app.pause()
        sim.advance("1s")
        assert (len(ran), job.options(unique="a").enqueue()) == (1, reserved)

    def test_other_runs_are_never_claimed_ahead(self, app, sim):
        job = app.job(name="plain")(lambda ctx, takes="": takes and ctx.sleep(takes))
        job.enqueue_many([{}] * 50 + [{"takes": "1m"}] * 50)
        sim.run()
        assert len(app.runs("plain", state="running")) == 4


def test_a_stuck_thread_does_not_stop_its_jobs_schedule(sim, declare, ran):
    options = {"on": bide.Every("1m"), "idempotent": True, "timeout": "1s", "retry": bide.Fixed("1s")}
    declare(then=lambda ctx: sim.block("1d") if len(ran) == 1 else None, **options)
    sim.advance("5m")
    assert seconds(ran) == [60, 120, 180, 240, 300]


@pytest.mark.parametrize(("dies", "starts"), [(False, [0, 61, 122]), (True, [0] * 4)])
def test_a_verdict_of_retry_keeps_to_the_retry_policy(sim, declare, ran, dies, starts):
    options = {"timeout": "1s", "retry": bide.Fixed("1m", attempts=3), "isolation": "process"}
    job = declare(then=lambda ctx: sim.die() if dies else ctx.sleep("1h"), reconcile=lambda ctx: "retry", **options)
    info = job.enqueue().wait("1h")
    sim.advance("1h")
    assert (seconds(ran), job.info().counts, info.attempts > 0) == (starts, {"failed": 1}, True)


def test_a_run_resolved_as_succeeded_has_no_result_and_no_error(sim, declare):
    run = declare(then=slow_at_first, timeout="1s").enqueue()
    run.wait()
    run.resolve("succeeded")
    assert run.result() is None


def test_why_says_that_a_running_attempt_has_lost_its_owner(app, sim, declare):
    job = declare(then=slow_at_first)
    job.enqueue()
    sim.run()
    sim.crash()
    assert (app.why("job").codes, job.info().interrupted) == (["no_owner", "interrupted"], 1)


def test_a_reconcile_function_must_take_the_jobs_arguments(app):
    with pytest.raises(bide.InvalidInput, match="make both take 'cents' alike"):
        app.job(name="pay", reconcile=lambda ctx: None)(lambda ctx, cents: None)


def test_a_run_that_its_reconcile_function_finds_failed_raises_an_alert(sim, declare):
    alerts = []
    declare("tell", then=lambda ctx: alerts.append(ctx.alert.kind), on=bide.OnAlert())
    declare(then=slow_at_first, timeout="1s", reconcile=lambda ctx: "failed").enqueue()
    sim.advance("1m")
    assert alerts == ["unknown", "failed"]


def test_a_run_resolved_as_succeeded_keeps_no_arguments(app, sim):
    run = app.job(name="job", timeout="1s")(lambda ctx, word: ctx.sleep("1h")).enqueue("secret")
    run.wait()
    run.resolve("succeeded")
    with app.tables.read() as sql:
        assert sql.execute("SELECT state, payload, error FROM bide_runs").fetchall() == [("succeeded", None, None)]


def test_a_run_that_is_claimed_again_by_a_step_whose_answer_is_lost_goes_on(app, sim, monkeypatch):
    store, attempts = app.internals.runtime.store, []
    step = store.step

    @contextmanager
    def answer_lost(ahead=None):
        monkeypatch.setattr(store, "step", step)
        with step(ahead) as db:
            yield db
        raise bide.StoreBusy("the commit's answer was lost")

    @app.job
    def pages(ctx):
        attempts.append(ctx.attempt)
        if ctx.attempt == 1:
            monkeypatch.setattr(store, "step", answer_lost)
            raise bide.Continue

    run = pages.enqueue()
    with pytest.raises(bide.StoreBusy):
        sim.run()
    sim.advance("1s")
    assert (run.state, attempts) == ("succeeded", [1, 2])


def test_what_an_owner_claims_in_its_first_step_is_not_unknown_if_the_answer_is_lost(app, sim, monkeypatch):
    store = app.internals.runtime.store
    if not store.shared:
        pytest.skip("only a server's answer can be lost")
    step, run = store.step, app.job(name="pay")(lambda ctx: None).enqueue()

    @contextmanager
    def answer_lost(ahead=None):
        with step(ahead) as db:
            yield db
            claimed = db.value("SELECT count(*) FROM bide_runs WHERE state = 'running'")
        if claimed:
            monkeypatch.setattr(store, "step", step)
            raise bide.StoreBusy("the commit's answer was lost")

    monkeypatch.setattr(store, "step", answer_lost)
    with pytest.raises(bide.StoreBusy):
        sim.run()
    sim.advance("5m")
    assert (run.state, endings(run)) == ("succeeded", ["succeeded"])
