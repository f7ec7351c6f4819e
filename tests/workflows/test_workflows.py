import json
from datetime import timedelta

import pytest
from support.times import START, raising

import bide


@pytest.fixture
def log():
    return []


@pytest.fixture
def step(app, sim, log):
    """Declare a job that notes its name, and then does `then(ctx)`."""

    def step(name, then=lambda ctx: None, **options):
        return app.job(name=name, **options)(lambda ctx: log.append(name) or then(ctx))

    return step


def states(run):
    return {step.name: step.state for step in run.steps()}


def failing_while(flags):
    return lambda ctx: 1 / (not flags)


def test_steps_get_the_arguments_they_take_and_the_results_before_them(app, sim):
    @app.job
    def flight(ctx, trip_id: int) -> str:
        return f"flight {trip_id}"

    @app.job
    def hotel(ctx, trip_id: int, nights: int = 1) -> list:
        return [ctx.results, nights, ctx.key]

    trip = app.workflow("trip")
    trip.step(hotel, after=[trip.step(flight)])
    first, second = (trip.start(trip_id=7, nights=2).result() for _ in range(2))
    assert first["hotel"][:2] == [{"flight": "flight 7"}, 2]
    assert len({run.key for run in app.runs()}) == 6
    assert first != second
    for arguments, words in (
        ({"trip_id": "7"}, "step 'flight'.*Expected `int`"),
        ({"trip": 7}, "did you mean 'trip_id'"),
    ):
        with pytest.raises(bide.InvalidInput, match=words):
            trip.start(**arguments)


def test_branches_run_together_and_join(app, sim, step):
    flow = app.workflow("flow")
    branches = [flow.step(step(name, lambda ctx: ctx.sleep("1m") or ctx.job)) for name in "ab"]
    flow.step(step("join", lambda ctx: ctx.results), after=branches)
    assert (flow.start().result(), sim.now - START) == ({"join": {"a": "a", "b": "b"}}, timedelta(minutes=1))


def test_a_cycle_a_missing_step_and_a_repeated_name_are_refused_by_name(app, step):
    flow, a, b = app.workflow("flow"), step("a"), step("b")
    flow.step(a, after=["b"])
    with pytest.raises(bide.InvalidInput, match="step 'a' of 'flow' comes after 'b', which is no step"):
        flow.start()
    with pytest.raises(bide.InvalidInput, match="cycle: a -> b -> a"):
        flow.step(b, after=["a"])
    with pytest.raises(bide.InvalidInput, match="two steps are named 'a'"):
        flow.step(a)
    flow.step(b)
    assert flow.start().wait().state == "succeeded"


@pytest.fixture
def squares(app, sim):
    def build(numbers, work=lambda ctx, n: n * n, **options):
        flow = app.workflow("squares")
        listed = flow.step(app.job(name="list")(lambda ctx: numbers))
        each = flow.step(app.job(name="square")(work), over=listed, each="n", **options)
        flow.step(app.job(name="join")(lambda ctx: ctx.results["square"]), after=[each])
        return flow

    return build


@pytest.mark.parametrize("count", [0, 1, 30])
def test_a_step_fans_out_and_joins_in_order(squares, count):
    flow = squares(list(range(count)), lambda ctx, n: ctx.sleep(f"{30 - n}s") or n * n)
    assert flow.start().result() == {"join": [n * n for n in range(count)]}


@pytest.mark.parametrize(
    ("numbers", "work", "words"),
    [
        (list(range(31)), lambda ctx, n: n, "step 'square' could not start: it would fan out over 31 items"),
        ("text", lambda ctx, n: n, "step 'square' could not start: it fans out over 'list', which is not a list"),
        ([1], lambda ctx, n: "x" * 300_000, "step 'square' succeeded, but its result was not kept"),
        ([1] * 20, lambda ctx, n: "x" * 250_000, "the results of step 'square' are over their budget of 4 MiB"),
    ],
)
def test_what_is_past_its_budget_fails_the_workflow_and_names_the_step(app, squares, numbers, work, words):
    run = squares(numbers, work, max_items=30).start()
    assert words in run.wait().error
    run.retry()
    assert (run.wait().state, app.runs("join")) == ("failed", [])


def test_fanning_out_over_an_argument_compensates_each_item_that_was_done(app, sim):
    undone, flow = [], app.workflow("flow")
    work = app.job(name="work", concurrency=1)(lambda ctx, n: 1 / n)
    flow.step(
        work, over="numbers", each="n", max_items=4, compensate=app.job(name="undo")(lambda ctx, n: undone.append(n))
    )
    with pytest.raises(bide.InvalidInput, match="step 'work' fans out over a list of at most 4"):
        flow.start(numbers=[1] * 5)
    assert (flow.start(numbers=[1, 2, 0, 3]).wait().state, undone) == ("failed", [1, 2])


def test_each_step_has_its_own_conditions_and_retries_and_why_says_where_it_stands(app, sim, step):
    flow = app.workflow("flow")
    flaky = flow.step(step("flaky", lambda ctx: 1 / (ctx.attempt - 1), retry=bide.Fixed("1m")))
    flow.step(step("heavy", when=[bide.Mains()]), after=[flaky])
    sim.set(power="battery")
    run = flow.start()
    sim.advance("1h")
    assert app.why("flow").codes == ["running", "step", "mains"]
    assert flow.info().stage == "1 of 2 steps done; step heavy is ready"
    assert app.finish([run])[0].state == "running"
    sim.set(power="mains")
    assert run.state == "succeeded"


def test_a_step_waits_for_a_delay_or_its_own_event_without_a_slot(app, sim, step, log):
    flow = app.workflow("order")
    cooled = flow.step(step("cool"), delay="1h")
    flow.step(step("ship"), after=[cooled], event="paid", scope="order/$number", within="1d")
    early, late, never = (flow.start(number=n) for n in (1, 2, 22))
    assert app.emit("paid", scope="order/1") == 1
    sim.advance("2h")
    sim.restart()
    assert (early.state, late.state, late.steps()[1].awaits) == ("succeeded", "running", "paid")
    assert {run.job for run in app.runs(state="running")} == {"order"}
    waits = [reason for reason in app.why("order").reasons if reason.code == "step"]
    assert [("scope order/$number" in reason.release, reason.override) for reason in waits] == [(True, None)] * 2
    app.emit("paid", scope="order/2/card")
    assert late.wait().finished_at == START + timedelta(hours=2)
    assert ("step 'ship' expired" in never.wait().error, log.count("ship")) == (True, 2)


@pytest.fixture
def saga(app, step):
    def build(last, undo_hotel=lambda ctx: None):
        flow = app.workflow("trip")
        flight = flow.step(step("flight", lambda ctx: "seat"), compensate=step("undo flight", lambda ctx: ctx.results))
        mail = flow.step(step("mail"), after=[flight])
        hotel = flow.step(step("hotel"), after=[mail], compensate=step("undo hotel", undo_hotel))
        flow.step(step("pay", last), after=[hotel], compensate=step("refund"))
        return flow.start()

    return build


def test_a_failure_runs_the_declared_compensations_in_reverse(app, saga, log):
    run = saga(lambda ctx: 1 / 0)
    assert (run.wait().state, run.info().error) == ("failed", "step 'pay' failed: ZeroDivisionError: division by zero")
    assert log == ["flight", "mail", "hotel", "pay", "undo hotel", "undo flight"]
    assert app.run(app.runs("undo flight")[0].id).result() == {"flight": "seat"}
    with pytest.raises(bide.Conflict, match="have been compensated"):
        run.retry()
    with pytest.raises(bide.Conflict, match=f"so retry that, run {run.id}"):
        app.run(app.runs("pay")[0].id).retry()


def test_a_cancellation_lets_the_running_step_finish_and_compensates_it_too(sim, saga, log):
    run = saga(lambda ctx: ctx.sleep("1m"))
    sim.run()
    run.cancel()
    assert (run.wait().state, log[4:]) == ("cancelled", ["refund", "undo hotel", "undo flight"])


def test_a_compensation_that_fails_is_reported_and_can_be_retried(app, saga, log):
    heard, broken = [], [True]
    app.job(name="listener", on=bide.OnAlert(jobs="trip"))(lambda ctx: heard.append(ctx.alert.message))
    run = saga(lambda ctx: 1 / 0, failing_while(broken))
    assert (run.wait().needs_attention, states(run)["hotel"]) == (True, "compensation_failed")
    assert "the compensation of step 'hotel' failed" in heard[0]
    broken.clear()
    run.retry()
    assert (run.wait().state, log[4:]) == ("failed", ["undo hotel", "undo hotel", "undo flight"])


def test_with_nothing_compensated_a_workflow_is_retried_from_its_failed_step(app, sim, step, log):
    broken, keys, flow = [True], set(), app.workflow("flow")
    first = flow.step(step("first"))
    flow.step(step("waits"), after=[first], delay="1h")
    flow.step(step("second", lambda ctx: keys.add(ctx.key) or failing_while(broken)(ctx)), after=[first])
    run = flow.start()
    assert (run.wait().state, states(run)) == ("failed", {"first": "done", "waits": "failed", "second": "failed"})
    broken.clear()
    run.retry()
    assert (run.wait().state, log, len(keys)) == ("succeeded", ["first", "second", "second", "waits"], 1)
    assert sim.now - START == timedelta(hours=1)


@pytest.mark.parametrize(
    ("verdict", "state", "rest"),
    [
        ("succeeded", "succeeded", []),
        ("retry", "succeeded", ["pay"]),
        ("failed", "failed", ["undo hotel", "undo flight"]),
    ],
)
def test_an_unknown_step_holds_its_workflow_until_it_is_resolved(app, sim, saga, log, verdict, state, rest):
    run = saga(lambda ctx: ctx.attempt == 1 and ctx.sleep("1m"))
    sim.run()
    sim.restart()
    sim.advance("20d")
    assert (run.state, "step_unknown" in app.why("trip").codes) == ("running", True)
    app.run(run.steps()[3].run.id).resolve(verdict)
    assert (run.wait().state, log[4:]) == (state, rest)


def test_a_workflow_in_flight_keeps_its_graph_when_the_code_changes(simulate):
    def build(names):
        app, earlier = bide.App("shop"), []
        jobs = {name: app.job(name=name)(lambda ctx: log.append(ctx.job)) for name in "abc"}
        flow = app.workflow("flow")
        for name in names:
            earlier = [flow.step(jobs[name], after=earlier, delay="1h")]
        return app, flow

    log, (old_app, old), (new_app, new) = [], build("ab"), build("ac")
    with simulate(old_app) as sim:
        old.start()
        sim.advance("1m")
    sim = simulate(new_app)
    sim.advance("3h")
    new.start().wait()
    assert log == ["a", "b", "a", "c"]


def test_any_trigger_starts_a_workflow_and_it_does_not_overlap(app, sim, step, log):
    flow = app.workflow("nightly", on=[bide.Every("1h"), bide.Event("go")])
    flow.step(step("slow", lambda ctx: ctx.sleep("150m"), timeout="1d"))
    app.emit("go")
    sim.advance("149m")
    assert (log, flow.info().counts) == (["slow"], {"running": 1, "ready": 1})
    with pytest.raises(bide.InvalidInput, match="cannot supply 'n'"):
        flow.step(app.job(name="needy")(lambda ctx, n: None))


def test_a_temporary_owner_sees_a_whole_workflow_through(app, sim, step, log):
    flow = app.workflow("flow")
    flow.step(step("b"), after=[flow.step(step("a"))], delay="1m")
    sim.crash()
    step("other").enqueue()
    assert (app.finish([flow.now()])[0].state, log) == ("succeeded", ["a", "b"])


def test_a_run_from_when_the_name_was_a_plain_job_becomes_a_workflow_and_back(simulate):
    plain, graph, again = (bide.App("shop") for _ in range(3))
    with simulate(plain):
        id = plain.job(name="trip")(lambda ctx: None).enqueue().id
    graph.workflow("trip").step(graph.job(name="slow")(lambda ctx: None), delay="1h")
    with simulate(graph) as sim:
        sim.run()
        assert graph.run(id).state == "running"
    again.job(name="trip")(lambda ctx: None)
    simulate(again)
    assert (again.run(id).cancel(), again.run(id).state) == (True, "cancelled")


@pytest.mark.parametrize("number", ["", "a\0b", "x" * 8000, [1]])
def test_an_argument_that_makes_no_scope_is_refused(app, step, number):
    flow = app.workflow("order")
    flow.step(step("ship"), event="paid", scope="order/$number")
    with pytest.raises(bide.InvalidInput, match="step 'ship'"):
        flow.start(number=number)
    assert "step 'ship'" in step("parent", lambda ctx: ctx.enqueue(flow, number=number)).enqueue().wait().error


@pytest.mark.parametrize(
    ("then", "expected"),
    [
        (lambda ctx: ctx.sleep("10s") or 1 / 0, ["work"]),
        (lambda ctx: ctx.sleep("10s") or raising(bide.Defer("1m"))(ctx), ["work"]),
        (lambda ctx: ctx.attempt == 1 and ctx.sleep("1h"), ["work", "work", "undo"]),
    ],
    ids=["fails", "defers", "times out"],
)
def test_after_a_cancel_a_step_goes_on_only_if_it_may_have_had_its_effect(app, sim, step, log, then, expected):
    flow = app.workflow("flow")
    flow.step(step("work", then, idempotent=True, timeout="1m", retry=bide.Fixed(attempts=9)), compensate=step("undo"))
    run = flow.start()
    sim.run()
    run.cancel()
    assert (run.wait().state, log) == ("cancelled", expected)


def test_a_retried_step_that_waits_is_cancelled_with_its_workflow(app, sim, step, log):
    flow = app.workflow("flow")
    flow.step(step("charge", lambda ctx: 1 / 0, when=[bide.Mains()]))
    run = flow.start()
    run.wait()
    sim.set(power="battery")
    run.retry()
    run.cancel()
    sim.set(power="mains")
    assert (run.state, log) == ("cancelled", ["charge"])


def test_the_compensation_of_an_item_sees_that_items_result(app, sim, step):
    seen, flow = [], app.workflow("flow")

    @app.job
    def book(ctx, n: int) -> str:
        return f"booking {n}"

    booked = flow.step(book, over="numbers", each="n", compensate=step("undo", lambda ctx: seen.append(ctx.results)))
    flow.step(step("fail", lambda ctx: 1 / 0), after=[booked])
    with pytest.raises(bide.InvalidInput, match=r"step 'book'.*Expected `int`"):
        flow.start(numbers=["a"])
    flow.start(numbers=[1, 2]).wait()
    assert seen == [{"book": "booking 1"}, {"book": "booking 2"}]


def test_finish_waits_for_a_steps_retry_beside_many_held_items(app, sim, monkeypatch):
    monkeypatch.setattr("bide.workflows.policy._MOST_STEPS_SEEN", 10)

    @app.job(when=[bide.Mains()])
    def held(ctx, number: int):
        pass

    @app.job(retry=bide.Fixed("1m"))
    def wobbly(ctx):
        assert ctx.attempt > 1

    flow = app.workflow("flow")
    flow.step(held, over="numbers", each="number")
    flow.step(wobbly, name="z")
    sim.set(power="battery")
    sim.crash()
    run = flow.start(numbers=list(range(30)))
    app.finish([run])
    assert {step.name: step.state for step in run.steps()} == {"held": "running", "z": "done"}


class TestUnreadableGraphs:
    """A newer release started the workflow, and an older one then took over."""

    @pytest.fixture
    def run(self, app, sim, step):
        flow = app.workflow("flow")
        first = flow.step(step("first", lambda ctx: "found"), delay="1h", compensate=step("undo"))
        flow.step(step("second", lambda ctx: ctx.results), after=[first])
        run = flow.start()
        sim.run()
        return run

    def rewrite(self, app, sim, change):
        with app.internals.runtime.store.write() as db:
            before = db.value("SELECT graph FROM bide_flows")
            db.run("UPDATE bide_flows SET graph = ?", change(before))
        sim.restart()
        return before

    @staticmethod
    def with_a_newer_option(stored):
        graph = json.loads(stored)
        graph["steps"][1]["colour"] = "blue"
        return json.dumps(graph)

    @pytest.mark.parametrize("damage", [with_a_newer_option, lambda stored: "{"], ids=["a newer option", "no JSON"])
    def test_it_stops_after_its_begun_steps_and_a_retry_goes_on_from_there(self, app, sim, step, log, run, damage):
        readable = self.rewrite(app, sim, damage)
        assert (states(run), "step" in app.why("flow").codes) == ({"first": "running", "second": "ahead"}, True)
        sim.advance("1h")
        assert ("graph cannot be read" in run.info().error, run.info().needs_attention) == (True, True)
        run.retry()
        assert (step("healthy").enqueue().wait().state, run.state) == ("succeeded", "failed")
        self.rewrite(app, sim, lambda stored: readable)
        run.retry()
        assert (run.result(), log) == ({"second": {"first": "found"}}, ["first", "healthy", "second"])

    def test_a_cancel_ends_it(self, app, sim, log, run):
        self.rewrite(app, sim, self.with_a_newer_option)
        run.cancel()
        sim.advance("2h")
        assert (run.state, log) == ("failed", [])
