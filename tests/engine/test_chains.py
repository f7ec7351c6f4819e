from datetime import UTC, datetime

import pytest
from support.platforms import ANY_PROGRAM
from support.times import names

import bide


def fail(ctx):
    raise RuntimeError("no")


@pytest.fixture
def followers(declare):
    for outcome in ("succeeded", "failed", "either"):
        declare(outcome, on=bide.After("first", outcome))


def test_a_success_sets_off_its_followers_by_schedule_and_by_hand(sim, declare, ran, followers):
    first = declare("first", on=bide.Every("1h"))
    sim.advance("1h")
    assert sorted(names(ran)) == ["either", "first", "succeeded"]
    first.now()
    sim.run()
    assert sorted(names(ran)[3:]) == ["either", "first", "succeeded"]


def test_only_a_failure_for_good_sets_off_its_followers(sim, declare, ran, followers):
    declare("first", fail, retry=bide.Fixed("1m", attempts=2)).now()
    sim.run()
    assert names(ran) == ["first"]
    sim.advance("1m")
    assert sorted(names(ran)[2:]) == ["either", "failed"]


def test_an_unknown_run_sets_off_its_followers_once_it_is_resolved(sim, declare, ran, followers):
    run = declare("first", lambda ctx: sim.block("1h")).now()
    sim.run()
    sim.restart()
    assert (run.state, names(ran)) == ("unknown", ["first"])
    run.resolve("succeeded")
    sim.run()
    assert sorted(names(ran)[1:]) == ["either", "succeeded"]


def test_the_follower_is_stored_with_the_completion(app, sim, declare, ran):
    declare("next", on=bide.After("first"), when=bide.Online())
    sim.set(online=False)
    declare("first").now()
    sim.run()
    sim.crash()
    assert [(run.job, run.state) for run in app.runs()] == [("next", "ready"), ("first", "succeeded")]


def test_cycles_are_refused(app, sim, declare):
    app.add("a", bide.Command(ANY_PROGRAM))
    app.add("b", bide.Command(ANY_PROGRAM), on=bide.After("a"))
    with pytest.raises(bide.InvalidInput, match=r"for ever \((a -> b -> a|b -> a -> b)\)"):
        app.add("a", bide.Command(ANY_PROGRAM), on=bide.After("b", "failed"), replace=True)
    other = bide.App("other")
    other.job(name="c", on=bide.After("c"))(lambda ctx: None)
    with pytest.raises(bide.InvalidInput, match="c -> c"):
        other.drain()


def test_a_boot_is_known_by_its_id_whatever_the_clock_says(sim, declare, ran, monkeypatch):
    boot, booted = "first", sim.now
    monkeypatch.setattr("bide.system.clock.boot_id", lambda: boot)
    monkeypatch.setattr("psutil.boot_time", lambda: booted.timestamp())
    declare(on=bide.Boot())
    sim.advance("1h")
    boot = "second"  # The clock starts where it did the last time.
    sim.restart()
    assert names(ran) == ["job"]
    sim.advance("1h")
    booted = sim.now  # The clock has been put right, which moves the time of the boot too.
    sim.advance("1m")
    sim.restart()
    assert names(ran) == ["job"]


def test_a_job_at_boot_runs_once_for_each_boot_where_boots_have_no_id(sim, declare, ran, monkeypatch):
    monkeypatch.setattr("bide.system.clock.boot_id", lambda: None)
    declare(on=bide.Boot())
    booted = datetime(2001, 1, 1, tzinfo=UTC)
    monkeypatch.setattr("psutil.boot_time", lambda: booted.timestamp())
    sim.advance("1h")
    assert ran == []
    booted = sim.now
    for _ in range(2):
        sim.advance("1m")
        sim.restart()
    assert names(ran) == ["job"]


@pytest.fixture
def night(app, sim):
    """A dump at 2:00 that waits for the network, an upload at 3:00, and a time to wake at."""
    sim.set_clock(datetime(2031, 1, 1, 22, tzinfo=UTC))
    app.add("upload", bide.Command(ANY_PROGRAM), on=bide.Daily("3:00", tz="UTC"))
    app.add("dump", bide.Command(ANY_PROGRAM), on=bide.Daily("2:00", tz="UTC"), when=bide.Online())
    sim.set(online=False)


def states(app):
    return {job: [run.state for run in app.runs(job)] for job in ("dump", "upload")}


@pytest.mark.parametrize("asleep", ["10h", "9d10h"])
def test_a_command_that_catches_up_waits_for_one_that_was_due_before_it(app, sim, night, asleep):
    sim.suspend(asleep)
    sim.advance("59m")
    (reason,) = app.why("upload").reasons
    assert reason.message == "it is catching up after dump, which was due 1h before it"
    sim.set(online=True)
    sim.run()
    assert states(app) == {"dump": ["succeeded"], "upload": ["succeeded"]}
    assert app.runs("upload")[0].started_at >= app.runs("dump")[0].finished_at


def test_it_waits_for_no_longer_than_the_gap(app, sim, night):
    sim.suspend("10h")
    sim.advance("1h")
    assert states(app) == {"dump": ["ready"], "upload": ["succeeded"]}


def test_it_waits_neither_when_on_time_nor_for_a_run_that_was_held_before_the_night(app, sim, night):
    sim.advance("5h")
    assert states(app) == {"dump": ["ready"], "upload": ["succeeded"]}
    sim.suspend("29h")
    assert states(app) == {"dump": ["ready"], "upload": ["succeeded", "succeeded"]}


def test_many_commands_catch_up_one_after_another(app, sim):
    sim.set_clock(datetime(2031, 1, 1, 22, tzinfo=UTC))
    for hour in (5, 1, 4, 2, 3):
        app.add(f"at {hour}", bide.Command(ANY_PROGRAM), on=bide.Daily(f"{hour}:00", tz="UTC"), when=bide.Online())
    sim.set(online=False)
    sim.suspend("10h")
    assert [("catch_up" in app.why(f"at {hour}").codes) for hour in range(1, 6)] == [False, True, True, True, True]
    sim.set(online=True)
    sim.run()
    assert [run.state for run in app.runs()] == ["succeeded"] * 5


def test_an_added_job_cannot_give_a_shared_partition_another_size(app):
    template = app.job(name="template", template=True)(lambda ctx, key=1: None)
    app.add("one", template, partition=bide.Partition("key", name="shared", concurrency=1))
    with pytest.raises(bide.Conflict, match="give both the same"):
        app.add("two", template, partition=bide.Partition("key", name="shared", concurrency=2))
