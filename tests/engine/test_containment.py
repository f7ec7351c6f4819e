"""Trouble stays where it began: no run, job, definition or commit keeps other work waiting."""

import json
from contextlib import suppress

import pytest
from support.platforms import ANY_PROGRAM

import bide
from bide.model.value import Value


@pytest.fixture
def alerts(app):
    heard = []
    app.job(name="listener", on=bide.OnAlert())(lambda ctx: heard.append((ctx.alert.kind, ctx.alert.job)))
    return heard


class TestPoisonRuns:
    @pytest.fixture
    def job(self, app, sim):
        @app.job(idempotent=True, isolation="process", concurrency=1)
        def convert(ctx, poison: bool = False):
            if poison:
                sim.die()

        return convert

    def test_one_fails_by_itself_and_the_runs_behind_it_go_on(self, sim, job, alerts):
        runs = job.enqueue_many([{"poison": poison} for poison in (True, False, True, True, False)])
        sim.run()
        assert [run.state for run in runs] == ["failed", "succeeded", "failed", "failed", "succeeded"]
        assert (job.info().quarantined, set(alerts)) == (False, {("failed", "convert")})

    def test_three_in_a_row_quarantine_the_job(self, app, sim, job, alerts):
        *_, last = job.enqueue_many([{"poison": True}] * 3 + [{}])
        sim.run()
        assert (last.state, app.why("convert").codes[0]) == ("ready", "quarantined")
        assert ("quarantined", "convert") in alerts
        app.resume("convert")
        assert last.wait().state == "succeeded"


class TestRoom:
    @pytest.fixture
    def app(self):
        return bide.App("test", max_pending=5)

    def test_failed_runs_fill_their_own_jobs_room_and_no_other(self, sim, declare):
        bad, good = declare("bad", lambda ctx: 1 / 0), declare("good")
        bad.enqueue_many([{}] * 5)
        sim.run()
        assert good.enqueue().wait().state == "succeeded"
        with pytest.raises(bide.QueueFull, match="job 'bad' has 5 runs"):
            bad.enqueue()

    def test_a_retry_needs_room_too(self, app, sim, declare):
        failed = declare("bad", lambda ctx: 1 / 0).enqueue()
        sim.run()
        later = declare("later").options(delay="1h")
        with suppress(bide.QueueFull):
            for _ in range(6):
                later.enqueue()
        with pytest.raises(bide.QueueFull, match="the app has 5 runs"):
            failed.retry()
        assert failed.state == "failed"


class TestUnreadableDefinitions:
    DAMAGES = {  # noqa: RUF012
        "a deleted condition": lambda spec: json.dumps(spec | {"when": [{"$": "Docked"}]}),
        "a newer option": lambda spec: json.dumps(spec | {"colour": "blue"}),
        "a newer value": lambda spec: json.dumps(spec | {"priority": "urgent"}),
        "no JSON": lambda spec: "{",
    }

    @pytest.fixture(params=DAMAGES)
    def template(self, request, app, sim, declare):
        template = declare("template", template=True)
        app.add("odd", template, on=bide.Every("1h"))
        with app.internals.runtime.store.write() as db:
            spec = json.loads(db.value("SELECT spec FROM bide_jobs WHERE name = 'odd'"))
            db.run("UPDATE bide_jobs SET spec = ? WHERE name = 'odd'", self.DAMAGES[request.param](spec))
            db.run("UPDATE bide_triggers SET rule = ?", '{"$": "Moonrise"}')
        return template

    def test_only_that_job_is_held_and_why_says_so(self, app, sim, declare, ran, template):
        declare("healthy", on=bide.Every("1h"))
        sim.advance("3h")
        assert [name for name, _ in ran] == ["healthy"] * 3
        assert (app.why("odd").codes[0], app.why("odd").due, sim.wakeups) == ("definition_unreadable", 1, 3)
        assert [bool(job.held) for job in app.status().jobs] == [False, True]

    def test_it_can_be_replaced_and_its_held_run_then_goes(self, app, sim, ran, template):
        sim.advance("1h")
        app.add("odd", template, replace=True)
        sim.run()
        assert [run.state for run in app.runs("odd")] == ["succeeded"]

    def test_it_can_be_removed(self, app, sim, template):
        sim.advance("1h")
        app.remove("odd")
        sim.run()
        assert ([run.state for run in app.runs("odd")], app.status().jobs) == (["cancelled"], [])


def test_a_condition_whose_class_is_gone_is_named(app, sim, declare, monkeypatch):
    monkeypatch.setattr(Value, "_kinds", dict(Value._kinds))
    app.add("odd", declare("template", template=True), when=type("Undocked", (bide.Mains,), {})())
    del Value._kinds["Undocked"]
    assert "a stored Undocked is not understood" in app.why("odd").reasons[0].message


def test_long_functions_do_not_take_the_slots_of_commands(app, sim, declare):
    declare("long", lambda ctx: ctx.sleep("1h")).enqueue_many([{}] * 5)
    command = app.add("command", bide.Command(ANY_PROGRAM)).enqueue()
    sim.run()
    assert (command.state, app.why("long").codes[0]) == ("succeeded", "no_slot")


def test_a_run_that_waits_for_a_slot_for_too_long_is_overdue_but_a_backlog_that_moves_is_not(app, sim, declare, alerts):
    declare("backlog", lambda ctx: ctx.sleep("1m"), overdue="10m", concurrency=1).enqueue_many([{}] * 30)
    sim.advance("31m")
    assert alerts == []
    declare("long", lambda ctx: ctx.sleep("50m")).enqueue_many([{}] * 4)
    sim.run()
    declare("short", overdue="10m").enqueue()
    sim.advance("1h")
    assert alerts == [("overdue", "short")]


def test_a_lane_that_its_last_claim_emptied_is_not_overdue(app, sim, declare, alerts):
    def fail_once(ctx):
        ctx.sleep("1m") if ctx.attempt > 1 else 1 / 0

    breaker = bide.Breaker("b", failures=1, cooldown="3h")
    run = declare(then=fail_once, retry=bide.Fixed("1s"), breaker=breaker, overdue="1h").enqueue()
    sim.advance("4h")
    assert (run.state, alerts) == ("succeeded", [("overdue", "job")])


def test_why_names_the_threads_that_fill_the_slots(app, sim, declare):
    declare("deaf", lambda ctx: sim.block("1d"), timeout="1s").enqueue_many([{}] * 20)
    sim.advance("1m")
    run = declare("healthy").enqueue()
    sim.run()
    assert app.why("healthy").codes == ["stuck_threads"]
    sim.advance("1d")
    assert run.state == "succeeded"


class TestCommits:
    @pytest.mark.parametrize(
        ("raised", "state", "wait"),
        [
            (bide.Retry(after="7m"), "retry_scheduled", 420),
            (bide.Retry(), "retry_scheduled", 10),
            (bide.Defer("3m"), "waiting", 180),
        ],
        ids=repr,
    )
    def test_retry_and_defer_mean_the_same_in_on_commit(self, sim, declare, raised, state, wait):
        def refuse(sql, batch):
            raise raised

        run = declare(then=lambda ctx: ctx.commit(1), on_commit=refuse, retry=bide.Fixed("10s")).enqueue()
        sim.run()
        assert (run.state, (run.info().due_at - sim.now).seconds) == (state, wait)

    @pytest.fixture
    def refusing(self, monkeypatch):
        """Make the store refuse each commit, and no step, with the error that is put in this list."""
        errors, real = [], bide.store.claims.count_commit

        def count_commit(*arguments):
            if errors:
                raise errors[0]
            real(*arguments)

        monkeypatch.setattr("bide.store.claims.count_commit", count_commit)
        return errors

    def test_one_waits_for_room_on_the_disk(self, sim, declare, refusing):
        refusing.append(bide.StoreError("the disk is full"))
        waiting, other = declare("waiting", lambda ctx: ctx.commit()).enqueue(), declare("other").enqueue()
        sim.advance("1m")
        assert (waiting.state, other.state) == ("running", "succeeded")
        refusing.clear()
        sim.advance("2s")
        assert [(receipt.ending, receipt.commits) for receipt in waiting.receipts()] == [("succeeded", 1)]

    def test_one_that_always_meets_a_lock_fails_and_keeps_nothing_waiting(self, sim, declare, refusing):
        refusing.append(bide.StoreBusy("the table is locked"))
        locked = declare("locked", lambda ctx: ctx.commit()).enqueue()
        sim.advance("1s")
        other = declare("other").enqueue()
        sim.run()
        assert (locked.state, other.state) == ("running", "succeeded")
        sim.advance("15s")
        assert (locked.state, "kept meeting a lock" in locked.info().error) == ("failed", True)


class TestForcing:
    def test_it_acts_on_the_held_runs_with_their_own_arguments(self, app, sim):
        purged = []
        purge = app.job(name="purge", when=bide.Mains())(lambda ctx, folder="ALL": purged.append(folder))
        sim.set(power="battery")
        held = purge.enqueue(folder="tmp")
        sim.run()
        assert purge.now(force=True) == held
        sim.run()
        assert (purged, held.info().origin) == (["tmp"], "forced")

    def test_a_job_that_needs_arguments_is_offered_it_only_while_a_run_is_held(self, app, sim):
        job = app.job(name="send", when=bide.Mains())(lambda ctx, to: 1 / 0)
        sim.set(power="battery")
        sim.run()
        assert app.why("send").reasons[0].override is None
        runs = [job.enqueue(to="a"), job.options(priority="core").enqueue(to="b")]
        assert app.why("send").reasons[0].override == "bide now send --force"
        assert job.force() == runs
        sim.run()
        assert [(run.state, run.info().needs_attention) for run in runs] == [("failed", True)] * 2

    def test_it_is_not_offered_for_a_run_that_is_not_due_yet(self, app, sim, declare):
        declare(when=bide.Mains()).options(delay="1h").enqueue()
        sim.set(power="battery")
        sim.run()
        assert next((reason.code, reason.override) for reason in app.why("job").reasons) == ("mains", None)

    def test_a_pause_alone_gives_it_nothing_to_force(self, app, sim, declare):
        job = declare()
        job.enqueue()
        app.pause("job")
        assert job.force() == []


def test_a_listener_that_has_run_is_not_said_never_to_have(app, sim, declare):
    declare(on=bide.Event("ping"))
    app.emit("ping")
    sim.run()
    assert [reason.message for reason in app.why("job").reasons] == [
        "it waits for its trigger: it runs on the event ping"
    ]
