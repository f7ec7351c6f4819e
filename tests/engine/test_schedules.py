from datetime import timedelta
from itertools import pairwise

import pytest
import tzlocal
from support.programs import require
from support.times import START, at, names, raising, seconds

import bide


def test_an_interval_fires_once_in_each(sim, declare, ran):
    declare(on=bide.Every("10m"))
    sim.advance("35m")
    assert seconds(ran) == [600, 1200, 1800]
    assert sim.wakeups == 3


def test_a_one_shot_fires_once_across_restarts(app, sim, declare, ran):
    declare(on=bide.At(START + timedelta(hours=1)))
    sim.advance("2h")
    sim.restart()
    sim.advance("2h")
    assert seconds(ran) == [3600]
    assert app.why("job").codes == ["nothing_queued"]


def test_a_job_at_a_missing_hour_runs_once_when_the_gap_ends(sim, declare, ran):
    sim.set_clock(at("2030-03-09T12:00"))
    declare(on=bide.Daily("02:00", tz="America/New_York"))
    sim.advance("2d")
    assert [when for _, when in ran] == [at("2030-03-10T07:00"), at("2030-03-11T06:00")]


def test_in_a_repeated_hour_a_fixed_rule_runs_once_and_an_hourly_one_twice(sim, declare, ran):
    sim.set_clock(at("2030-11-03T05:00"))
    declare("fixed", on=bide.Daily("01:30", tz="America/New_York"))
    declare("hourly", on=bide.Cron("30 * * * *", tz="America/New_York"))
    sim.advance("2h")
    assert sorted(names(ran)) == ["fixed", "hourly", "hourly"]


def test_waking_after_the_due_time_gives_one_run_at_once(sim, declare, ran):
    declare("interval", on=bide.Every("1h"))
    declare("calendar", on=bide.Daily("02:00", tz="UTC"))
    sim.suspend("9h30m")
    assert seconds(ran) == [9.5 * 3600] * 2
    sim.advance("59m")
    assert len(ran) == 2


def test_jobs_overdue_on_waking_start_within_the_limit_by_priority(sim, declare, ran):
    classes = ["maintenance", "background", "normal", "interactive", "core"]
    for number in range(20):
        priority = classes[number % 5]
        declare(
            f"{priority} {number}", lambda ctx: ctx.sleep("1m"), on=bide.Daily("02:00", tz="UTC"), priority=priority
        )
    sim.suspend("8h")
    assert len(ran) == 4
    sim.advance("5m")
    assert [name.split()[0] for name in names(ran)] == [name for name in reversed(classes) for _ in range(4)]


def test_two_weeks_off_give_one_run_that_records_the_others(app, sim, declare, ran):
    declare("hourly", lambda ctx: ctx.cause.count, on=bide.Every("1h"))
    declare("daily", on=bide.Daily("02:00", tz="UTC"))
    sim.run()
    sim.stop()
    sim.advance("14d")
    sim.restart()
    assert {run.job: run.merged for run in app.runs()} == {"hourly": 14 * 24 - 1, "daily": 13}
    assert app.run(app.runs("hourly")[0].id).result() == 14 * 24


@pytest.mark.parametrize("trigger", [bide.Every("24h", missed="skip"), bide.Daily("00:00", tz="UTC", missed="skip")])
def test_missed_times_are_skipped_if_the_job_says_so(sim, declare, ran, trigger):
    declare(on=trigger)
    sim.suspend("60h")
    assert ran == []
    sim.advance("12h")
    assert seconds(ran) == [72 * 3600]


def test_a_time_that_is_hardly_late_is_not_skipped(sim, declare, ran):
    declare(on=bide.Daily("00:00", tz="UTC", missed="skip"))
    sim.suspend("3d30s")
    assert len(ran) == 1


def test_restarting_more_often_than_the_interval_keeps_the_deadline(sim, declare, ran):
    declare(on=bide.Every("1h"))
    for _ in range(7):
        sim.advance("10m")
        declare(on=bide.Every("60 minutes"), timeout=f"{len(ran) + 1}h")
        sim.restart()
    assert seconds(ran) == [3600]


def test_changing_the_rule_restarts_it(sim, declare, ran):
    declare(on=bide.Every("1h"))
    sim.advance("50m")
    declare(on=bide.Every("30m"))
    sim.advance("45m")
    assert seconds(ran) == [80 * 60]


def test_a_rule_with_no_zone_takes_the_local_one_once(app, sim, declare, ran, monkeypatch):
    monkeypatch.setattr(tzlocal, "get_localzone_name", lambda: "Asia/Tokyo")
    job = declare(on=bide.Daily("09:30"))
    sim.run()
    monkeypatch.setattr(tzlocal, "get_localzone_name", lambda: "America/Denver")
    declare(on=bide.Daily("09:30"), timeout="2h")
    sim.restart()
    sim.advance("1d")
    assert seconds(ran) == [1800]
    assert job.info().spec.on[0].describe() == "every day at 09:30 (Asia/Tokyo)"


def test_a_trigger_during_a_run_leaves_one_follow_up_and_wakes_nobody(app, sim, declare, ran):
    declare(then=lambda ctx: ctx.sleep("55s") if len(ran) == 1 else None, on=bide.Every("10s"))
    sim.advance("66s")
    assert seconds(ran) == [10, 65]
    assert app.runs()[0].merged == 4


def test_a_time_joins_a_run_that_waits_to_be_retried(app, sim, declare):
    declare(then=raising(OSError()), on=bide.Every("1m"), retry=bide.Fixed("10m", attempts=3))
    sim.advance("20m")
    assert [(run.state, run.attempts) for run in app.runs()] == [("retry_scheduled", 2)]


def test_cancelling_a_held_run_lets_the_schedule_go_on(app, sim, declare, ran):
    declare(on=bide.Every("1h"), when=[bide.Mains()])
    sim.set(power="battery")
    sim.advance("90m")
    app.run(app.runs()[0].id).cancel()
    sim.set(power="mains")
    sim.advance("1h")
    assert seconds(ran) == [7200]


def test_a_pause_holds_one_run_and_catches_up_once(app, sim, declare, ran):
    declare(on=bide.Every("1m"))
    app.pause()
    sim.advance("1h")
    assert (ran, sim.wakeups, app.why("job").codes) == ([], 1, ["automation_paused"])
    app.resume()
    sim.run()
    assert [run.merged for run in app.runs()] == [59]


def test_a_manual_run_ignores_pauses_and_takes_over_the_waiting_one(app, sim, declare, ran):
    job = declare(on=bide.Every("1h"))
    app.pause()
    app.pause("job")
    sim.advance("90m")
    first, second = job.now(), job.now()
    sim.run()
    assert (first, first.state, len(app.runs())) == (second, "succeeded", 1)
    app.resume()
    app.resume("job")
    sim.advance("1h")
    assert seconds(ran) == [5400, 7200]


def test_startup_fires_for_each_owner(sim, declare, ran):
    declare(on=bide.Startup())
    sim.advance("1h")
    sim.restart()
    assert seconds(ran) == [0, 3600]


def test_flexible_jobs_share_wakeups_and_keep_to_their_windows(app, sim, declare, ran):
    sim.set(power="battery")
    for number in range(20):
        declare(f"job {number}", on=bide.Every("1h", flex="15m"))
        sim.advance("3m")
    sim.wakeups = 0
    sim.advance("5h")
    assert sim.wakeups <= 20
    assert len(ran) >= 90
    for name, second in zip(names(ran), seconds(ran), strict=True):
        assert (second - 180 * int(name.split()[1])) % 3600 <= 900


def test_flex_prefers_a_moment_of_other_work_or_of_mains_power(sim, declare, ran):
    declare("flexible", on=bide.Every("1h", flex="30m"))
    other = declare("other")
    sim.set(power="battery")
    for _ in range(2):
        other.enqueue()
        sim.advance("65m")
    sim.set(power="mains")
    sim.advance("1h")
    assert seconds([start for start in ran if start[0] == "flexible"]) == [65 * 60, 130 * 60, 180 * 60]


def test_jitter_stays_inside_the_window(sim, declare, ran):
    declare(on=bide.Every("10m", jitter="1m"))
    sim.advance("5h")
    offsets = {second % 600 for second in seconds(ran)}
    assert len(offsets) > 10
    assert max(offsets) <= 60


def test_a_group_keeps_to_its_hourly_wakeups_while_others_go_on(app, sim, declare, ran):
    declare("eager", on=bide.Every("1m"), group=bide.Group("eager", wakeups=bide.Wakeups(per_hour=5)))
    declare("other", on=bide.At(START + timedelta(minutes=30)))
    sim.advance("59m")
    assert seconds(ran) == [60, 120, 180, 240, 300, 1800, 1800]
    assert "wakeup_budget" in app.why("eager").codes
    sim.restart()
    sim.advance("10h")
    assert sim.wakeups <= 5 * 11 + 1


def test_past_the_exact_budget_wakeups_come_on_the_quarter_hour(simulate):
    app, times = bide.App("exact", wakeups=bide.Wakeups(exact_per_day=2)), []
    sim = simulate(app)
    app.job(name="tick", on=bide.Every("7m"))(lambda ctx: times.append(sim.now.minute))
    sim.advance("59m")
    assert times == [7, 14, 30, 45]


def test_commands_run_on_a_schedule_too(app, sim):
    app.add("tick", bide.Command([require("true")]), on=bide.Every("1h"))
    sim.advance("3h")
    finished = [run.finished_at for run in app.runs(state="succeeded")]
    assert [earlier - later for earlier, later in pairwise(finished)] == [timedelta(hours=1)] * 2


def test_a_waiting_triggered_run_takes_the_jobs_new_arguments_and_version(app, sim):
    seen = []
    for version, url in ((1, "old"), (2, "new")):
        fetch = app.job(name="fetch", template=True, version=version)(lambda ctx, url: seen.append(url))
        app.pause()
        app.add("feed", fetch, args={"url": url}, on=bide.Every("1h"), replace=True)
        sim.advance("1h")
    app.resume()
    sim.advance("1h")
    assert seen == ["new", "new"]


def test_a_temporary_owner_rests_though_a_budgeted_timer_is_due(app, sim, declare):
    declare("eager", on=bide.Every("1m"), group=bide.Group("eager", wakeups=bide.Wakeups(per_hour=1)))
    slow = declare("slow", lambda ctx: ctx.sleep("59m"))
    sim.advance("5m")
    sim.stop()
    assert app.finish([slow.now()])[0].state == "succeeded"


def test_each_time_of_each_rule_is_a_period_of_its_own(sim, declare):
    periods = []
    declare(
        then=lambda ctx: periods.append(ctx.cause.period), on=[bide.Daily(time, tz="UTC") for time in ("8:00", "20:00")]
    )
    sim.advance("3d")
    assert len(set(periods)) == len(periods) == 6
