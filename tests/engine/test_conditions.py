from datetime import timedelta

import pytest
from support.times import START, endings, names, seconds

import bide


@pytest.mark.parametrize(
    ("condition", "lacking", "restored"),
    [
        (bide.Online(), {"online": False}, {"online": True}),
        (bide.Unmetered(), {"network": "metered"}, {"network": "unmetered"}),
        (bide.Unmetered(), {"network": "offline"}, {"network": "unmetered"}),
        (bide.LocalNetwork(), {"local_network": False}, {"local_network": True}),
        (bide.AnonymousPath(), {"anonymous_path": None}, {"anonymous_path": True}),
        (bide.Mains(), {"power": "battery"}, {"power": "mains"}),
        (bide.Charging(), {"charging": False}, {"charging": True}),
        (bide.BatteryAbove(40), {"battery": 40}, {"battery": 41}),
        (bide.Idle(), {"idle": False}, {"idle": True}),
        (bide.ThermalBelow("hot"), {"thermal": "hot"}, {"thermal": "warm"}),
    ],
    ids=str,
)
def test_a_run_waits_at_no_cost_and_starts_when_its_condition_holds(app, sim, declare, condition, lacking, restored):
    sim.set(**lacking)
    run = declare(when=[condition]).enqueue()
    sim.advance("10h")
    assert (run.info().attempts, app.why("job").codes) == (0, [condition.word])
    assert sim.wakeups <= (600 if None in lacking.values() else 0)  # what no sensor reads is checked slowly
    sim.set(**restored)
    assert (run.state, sim.sensor.watchers) == ("succeeded", {})


def test_sensors_are_left_alone_while_no_run_needs_them(sim, declare):
    declare(on=bide.Daily("02:00", tz="UTC"), when=[bide.Mains()])
    sim.advance("1h")
    assert (sim.sensor.reads, sim.sensor.watchers) == (0, {})


def test_a_sensor_without_notifications_is_checked_slowly_and_only_while_a_run_waits(sim, declare, ran):
    sim.sensor.watch = lambda signals, changed: None
    sim.sensor.read = lambda signals: {bide.Signal.IDLE: bide.Reading(sim.now > START + timedelta(seconds=150), "test")}
    declare(when=[bide.Idle()]).enqueue()
    sim.advance("1h")
    assert (seconds(ran), sim.wakeups) == ([180], 3)


def test_waking_before_the_network_does_spends_no_attempt(app, sim, declare, ran):
    declare(on=bide.Every("1h"), when=[bide.Online()])
    sim.set(online=False)
    sim.suspend("8h")
    sim.advance("20s")
    sim.set(online=True)
    assert (seconds(ran), app.runs()[0].attempts) == ([8 * 3600 + 20], 1)


def test_on_battery_at_the_due_instant_it_stays_due_and_says_why(app, sim, declare, ran):
    declare("backup", on=bide.Daily("02:00", tz="UTC", missed="skip"), when=[bide.Mains(), bide.Unmetered()])
    sim.set(power="battery", network="metered")
    sim.advance("3d")
    mains, unmetered = app.why("backup").reasons
    assert mains.message == "waiting for mains power: the device is on battery (simulated)"
    assert (mains.since, mains.release, mains.override) == (
        START + timedelta(hours=2),
        "mains power",
        "bide now backup --force",
    )
    assert (unmetered.code, app.status().jobs[0].overdue) == ("unmetered", True)
    sim.set(power="mains", network="unmetered")
    assert (len(ran), app.runs()[0].merged) == (1, 2)


def test_an_unknown_reading_waits_unless_the_job_has_a_fallback(app, sim, declare, ran):
    sim.set(network=None)
    declare("strict", when=[bide.Unmetered()]).enqueue()
    declare("lenient", when=[bide.Unmetered(if_unknown="run")]).enqueue()
    sim.run()
    (reason,) = app.why("strict").reasons
    assert (names(ran), reason.override) == (["lenient"], "bide device set network=unmetered")
    assert "reading is unknown" in reason.message


def test_losing_a_condition_stops_an_idempotent_attempt_and_lets_any_other_finish(sim, declare):
    safe, other = (
        declare(name, lambda ctx: ctx.sleep("10m"), when=[bide.Mains()], idempotent=name == "safe").enqueue()
        for name in ("safe", "other")
    )
    sim.advance("1m")
    sim.set(power="battery")
    sim.advance("20m")
    assert (safe.state, safe.info().spent, other.state) == ("ready", 0, "succeeded")
    sim.set(power="mains")
    assert (safe.wait().state, endings(safe)) == ("succeeded", ["stopped", "succeeded"])


def test_a_manual_run_waits_for_conditions_unless_forced(sim, declare):
    sim.set(power="battery")
    job = declare(then=lambda ctx: ctx.sleep("1m"), when=[bide.Mains()], idempotent=True)
    run = job.now()
    sim.advance("1h")
    assert (run.state, job.now(force=True), run.wait().state) == ("ready", run, "succeeded")


def test_a_job_with_conditions_and_no_schedule_runs_once_when_they_hold(sim, declare, ran):
    sim.set(idle=False)
    declare(on=bide.Once(), when=[bide.Idle()])
    sim.advance("1h")
    sim.set(idle=True)
    sim.restart()
    assert seconds(ran) == [3600]


def test_an_override_shows_with_its_source_and_lapses_with_time(app, sim, declare, ran):
    app.device.set(network="metered", lasting="1h")
    declare(when=[bide.Unmetered()]).enqueue()
    reading = next(reading for reading in app.device.read().readings if reading.signal == "network")
    assert (reading.value, reading.source) == ("metered", "set by you; simulated says unmetered")
    sim.advance("2h")
    assert seconds(ran) == [3600]


def test_a_wrong_guess_can_be_overridden_until_the_network_changes(app, sim, declare):
    sim.set(network="metered")
    job = declare(when=[bide.Unmetered()])
    app.device.set(network="unmetered")
    assert job.enqueue().wait().state == "succeeded"
    sim.set(network_id="phone")
    held = job.enqueue()
    sim.run()
    sim.set(network_id="home")
    assert held.state == "ready"


def test_a_run_held_by_an_override_starts_when_the_network_changes(app, sim, declare):
    app.device.set(network="metered")
    run = declare(when=[bide.Unmetered()]).enqueue()
    sim.run()
    sim.set(network_id="office")
    assert run.state == "succeeded"


@pytest.mark.parametrize(
    ("levels", "running"),
    [
        ({}, "enqueued essential manual optional triggered"),
        ({"energy_saver": True, "power": "battery"}, "enqueued essential manual"),
        ({"energy_saver": True, "power": "mains"}, "enqueued essential manual triggered"),
        ({"power": "battery", "battery": 20}, "enqueued essential manual triggered"),
        ({"power": "mains", "battery": 2}, "enqueued essential manual optional triggered"),
        ({"power": "battery", "battery": 5}, "essential"),
        ({"thermal": "hot"}, "enqueued essential manual triggered"),
        ({"thermal": "critical"}, "essential"),
        ({"thermal": None, "battery": None, "energy_saver": None}, "enqueued essential manual optional triggered"),
    ],
    ids=str,
)
def test_device_policy(sim, declare, ran, levels, running):
    sim.set(**levels)
    declare("triggered", on=bide.Once())
    declare("essential", on=bide.Once(), essential=True)
    declare("enqueued").enqueue()
    declare("optional", priority="background").enqueue()
    declare("manual", priority="maintenance").now()
    sim.run()
    assert sorted(names(ran)) == running.split()
    sim.set(power="mains", thermal="normal", energy_saver=False)
    assert len(ran) == 5


def test_energy_saver_pauses_a_schedule_and_catches_up_once(app, sim, declare, ran):
    declare(on=bide.Every("1m"))
    sim.set(energy_saver=True, power="battery")
    sim.advance("1h")
    assert (app.why("job").codes, sim.wakeups) == (["energy_saver"], 1)
    app.device.set_policy(energy_saver=False)
    sim.run()
    assert seconds(ran) == [3600]


def test_a_large_transfer_waits_for_an_unmetered_network_unless_the_user_allows_it(app, sim, declare):
    sim.set(network="metered")
    run = declare(large_transfer=True).enqueue()
    sim.run()
    assert [(reason.code, reason.override) for reason in app.why("job").reasons] == [
        ("large_transfer", "bide device policy large_on_metered=yes")
    ]
    app.device.set_policy(large_on_metered=True)
    assert run.wait("1s").state == "succeeded"


def test_why_lists_every_reason(app, sim, declare):
    sim.set(online=False)
    declare(when=[bide.Online()]).enqueue()
    app.pause()
    app.pause("job")
    sim.crash()
    reasons = app.why("job").reasons
    assert [(reason.code, reason.override) for reason in reasons] == [
        ("no_owner", "bide run"),
        ("paused", "bide resume job"),
        ("automation_paused", "bide resume"),
        ("online", "bide now job --force"),
    ]
    assert all(reason.since == START and reason.release for reason in reasons)


@pytest.mark.parametrize(
    ("answer", "state"),
    [(bide.Reading(55.5, "a float"), "succeeded"), (True, "ready"), (bide.Reading(None, ""), "ready")],
)
def test_a_sensor_that_answers_wrongly_takes_nothing_down(app, sim, declare, answer, state):
    sim.sensor.read = lambda signals: {bide.Signal.BATTERY: answer}
    run = declare(when=[bide.BatteryAbove(50)]).enqueue()
    sim.run()
    assert (run.state, len(app.status().owners)) == (state, 1)
