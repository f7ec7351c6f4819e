from datetime import timedelta

from support.times import START, at, names

import bide


def test_a_boot_in_2098_and_its_correction_leave_nothing_waiting_for_decades(app, sim, declare, ran):
    sim.set_clock(at("2098-01-01T00:00"))
    declare("interval", on=bide.Every("1h"))
    declare("calendar", on=bide.Daily("02:00", tz="UTC"))
    declare("delayed").options(delay="30m").enqueue()
    sim.run()
    sim.crash()
    sim.set_clock(START)
    sim.restart()
    sim.advance("2h")
    assert sorted(names(ran)) == ["calendar", "delayed", "interval", "interval"]


def test_a_correction_while_running_does_the_same(sim, declare, ran):
    declare(on=bide.Daily("02:00", tz="UTC"))
    sim.set_clock(at("2098-01-01T00:00"))
    sim.set_clock(START)
    sim.advance("3h")
    assert [when for _, when in ran] == [at("2098-01-01T00:00"), at("2030-01-01T02:00")]


def test_a_jump_to_2200_gives_one_calendar_run_and_hurries_no_interval(app, sim, declare, ran):
    declare("calendar", on=bide.Cron("* * * * *", tz="UTC"))
    declare("interval", on=bide.Every("30s"))
    declare("delayed").options(delay="40s").enqueue()
    sim.set_clock(at("2200-01-01T00:00"))
    assert names(ran) == ["calendar"]
    sim.advance("45s")
    assert names(ran) == ["calendar", "interval", "delayed"]


def test_a_short_interval_keeps_its_pace_when_the_clock_goes_back(sim, declare, ran):
    declare(on=bide.Every("10s"))
    sim.advance("25s")
    sim.set_clock(sim.now - timedelta(minutes=2))
    sim.advance("4s")
    assert len(ran) == 2
    sim.advance("31s")
    assert len(ran) == 6


def test_a_calendar_time_is_not_replayed_when_the_clock_goes_back(sim, declare, ran):
    declare(on=bide.Daily("02:00", tz="UTC"))
    sim.advance("3h")
    sim.set_clock(START)
    sim.advance("25h")
    assert len(ran) == 1
    sim.advance("1h")
    assert len(ran) == 2


def test_after_a_leap_history_is_kept_and_expired_runs_can_be_retried(app, sim, declare):
    job = declare()
    job.enqueue_many({} for _ in range(5))
    late = job.options(at=START + timedelta(hours=1), expires="1h").enqueue()
    sim.set_clock(at("2098-01-01T00:00"))
    sim.advance("7h")
    sim.restart()
    assert (len(app.runs()), late.state, app.time(trusted=True).year) == (6, "expired", 2030)
    sim.set_clock(START)
    late.retry()
    assert late.wait().state == "succeeded"


def test_a_boot_under_a_wrong_clock_prunes_nothing(app, sim, declare):
    declare().enqueue_many({} for _ in range(5))
    sim.run()
    sim.crash()
    sim.set_clock(at("2098-01-01T00:00"))
    sim.restart()
    sim.restart()
    assert len(app.runs()) == 5
    sim.advance("2d")
    sim.run()
    assert len(app.runs()) == 1
