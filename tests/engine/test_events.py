from support.times import names, seconds

import bide


def test_an_event_is_kept_until_an_owner_acts_on_it(app, sim, declare, ran):
    declare(on=bide.Event("saved"))
    sim.crash()
    assert (app.emit("saved"), app.emit("saved"), app.emit("other")) == (1, 1, 0)
    sim.advance("3d")
    sim.restart()
    assert [run.merged for run in app.runs()] == [1]


def test_scopes_narrow_a_trigger_and_reach_the_handler(app, sim, declare):
    seen = {}
    for name, scope in (("all", None), ("inbox", "inbox")):
        declare(name, lambda ctx: seen.update({ctx.job: ctx.cause.scopes}), on=bide.Event("new", scope=scope))
    for scope in ("inbox/1", "inbox", "inboxes", "inbox/1"):
        app.emit("new", scope=scope)
    sim.run()
    assert seen == {"all": ("inbox/1", "inbox", "inboxes"), "inbox": ("inbox/1", "inbox")}
    app.emit("new", scope="a")
    app.emit("new")
    app.drain()
    assert seen["all"] is None


def test_a_burst_gives_one_run_at_its_start_and_one_after_its_end(app, sim, declare, ran):
    declare(on=bide.Event("changed"))
    for _ in range(300):
        app.emit("changed")
        sim.advance("100ms")
    sim.advance("1h")
    assert (seconds(ran), app.runs()[0].merged) == ([0, 30.9], 298)


def test_debounce_waits_for_quiet_but_a_noisy_source_cannot_starve_its_job(app, sim, declare, ran):
    declare(on=bide.Event("typed", debounce="5s", max_wait="20s"))
    for _ in range(15):
        app.emit("typed")
        sim.advance("2s")
    assert app.why("job").codes == ["debouncing"]
    sim.advance("1h")
    assert seconds(ran) == [20, 33]


def test_an_event_during_a_run_gives_one_follow_up(app, sim, declare, ran):
    declare(then=lambda ctx: ctx.sleep("1m"), on=bide.Event("changed"))
    for _ in range(5):
        app.emit("changed")
        sim.advance("10s")
    sim.advance("1h")
    assert seconds(ran) == [0, 60]


def test_a_watch_waits_for_two_quiet_seconds(sim, declare, ran, tmp_path):
    declare(on=bide.Watch(tmp_path))
    sim.advance("10s")
    for _ in range(10):
        sim.touch(tmp_path / "a" / "b")
        sim.advance("300ms")
    sim.touch(tmp_path.parent / "elsewhere")
    sim.advance("1h")
    assert seconds(ran) == [14.7]


def test_changes_while_nobody_watched_are_caught_up_once(app, sim, declare, ran, tmp_path):
    declare(on=bide.Watch(tmp_path))
    for away, back in ((sim.crash, sim.restart), (app.pause, app.resume)):
        sim.advance("10s")
        away()
        sim.advance("10s")
        sim.touch(tmp_path / "a")
        sim.advance("10s")
        back()
    sim.run()
    sim.restart()
    sim.advance("1h")
    assert seconds(ran) == [30, 60]


def test_a_failed_watch_falls_back_to_an_interval_and_recovers(app, sim, declare, ran, tmp_path):
    declare(on=bide.Watch(tmp_path, fallback="5m"))
    sim.run()
    sim.break_watches()
    sim.advance("1m")
    sim.touch(tmp_path / "a")
    assert "watch_failed" in app.why("job").codes
    sim.advance("10m")
    sim.break_watches(None)
    sim.advance("9m")
    sim.touch(tmp_path / "a")
    sim.advance("1m")
    assert (seconds(ran), app.why("job").codes) == ([300, 1202], ["awaiting_trigger"])


def test_alerts_reach_listeners_durably_and_merge(app, sim, declare):
    heard = []
    declare("listener", lambda ctx: heard.append(ctx.alert), on=bide.OnAlert(), when=[bide.Online()])
    declare("picky", lambda ctx: 1 / 0, on=bide.OnAlert("unknown", jobs="cut"))
    sim.set(online=False)
    failed = declare("bad", lambda ctx: 1 / 0, retry=bide.Fixed("1s")).enqueue_many([{}] * 30)
    declare("cut", lambda ctx: ctx.sleep("1h")).enqueue()
    sim.advance("1m")
    sim.restart()
    sim.set(online=True)
    assert [(alert.kind, alert.job, alert.count) for alert in heard] == [("failed", "bad", 30), ("unknown", "cut", 1)]
    assert heard[0].message == f"bad: run {failed[-1].id} failed: ZeroDivisionError: division by zero"
    assert [run.state for run in app.runs("picky")] == ["failed"]


def test_a_job_that_is_blocked_for_days_raises_one_overdue_alert(app, sim, declare, ran):
    heard = []
    declare("listener", lambda ctx: heard.append(ctx.alert.message), on=bide.OnAlert("overdue"))
    declare("backup", on=bide.Daily("02:00", tz="UTC"), when=[bide.Mains()])
    declare("paused", on=bide.Daily("02:00", tz="UTC"))
    app.pause("paused")
    sim.set(power="battery")
    sim.advance("3d")
    sim.restart()
    sim.advance("3d")
    assert heard == ["backup is overdue by 24h: waiting for mains power: the device is on battery (simulated)"]
    assert (names(ran), seconds(ran)) == (["listener"], [26 * 3600])
