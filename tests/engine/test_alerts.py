import pytest

import bide
from bide.model.triggers import ALERT_KINDS


@pytest.fixture
def listen(declare):
    def listen(**options):
        heard = []
        declare("pager", lambda ctx: heard.append(ctx.alert), on=bide.OnAlert(**{"kinds": ALERT_KINDS, **options}))
        return heard

    return listen


def kinds(alerts):
    return [(alert.kind, alert.count) for alert in alerts]


def test_an_alert_says_what_happened(app, sim, listen):
    heard, machine = listen(), app.internals.runtime.device
    app.add("backup", bide.Command(r"seq 100; printf '\033[31mdisk full\n'; exit 3", shell=True)).now()
    sim.run()
    app.add("killed", bide.Command("kill -9 $$", shell=True)).now()
    sim.run()
    failed, killed = heard
    assert (failed.title, failed.exit_code, failed.signal) == (f"backup: failed on {machine}", 3, None)
    assert failed.text.splitlines() == [
        *("backup: run 1 failed: exited with code 3", "It ran for 0s.", "", "Its output ended:"),
        *(*map(str, range(82, 101)), "disk full", "", f"For more, on {machine}: bide logs --run 1 --all"),
    ]
    assert (killed.kind, killed.exit_code, killed.signal) == ("unknown", None, "SIGKILL")


def test_repeats_are_merged_and_a_recovery_comes_last_and_once(app, sim, declare, listen):
    heard, broken = listen(repeat="1h"), [True]
    declare("job", lambda ctx: 1 / (not broken), on=bide.Every("10m"))
    sim.advance("65m")
    assert kinds(heard) == [("failed", 1)]
    sim.advance("30m")
    broken.clear()
    sim.advance("3h")
    assert [alert.kind for alert in heard] == ["failed", "failed", "failed", "recovered"]
    assert sum(alert.count for alert in heard[:3]) == 9


@pytest.mark.parametrize("ends_well", [True, False])
def test_a_job_that_keeps_relapsing_is_reported_hourly_and_its_last_alert_is_true(sim, declare, listen, ends_well):
    heard, ends = listen(repeat="1h"), [0, 1] * 18 + [int(ends_well)]
    job = declare("job", lambda ctx: 1 / ends.pop(0), on=bide.Event("never"))
    while ends:
        job.now()
        sim.advance("5m")
    assert [alert.kind for alert in heard] == ["failed", "recovered", "failed", "failed", "failed"]
    sim.advance("3h")
    assert heard[-1].kind == ("recovered" if ends_well else "failed")
    assert sum(alert.count for alert in heard if alert.kind == "failed") == 19 - ends_well


def test_a_command_that_cannot_pass_an_alert_on_is_reported_to_the_other_listeners(app, sim, declare, listen):
    heard = listen()
    for name in ("mail", "other-mail"):
        app.add(name, bide.Command("echo | no-sendmail", shell=True), on=bide.OnAlert())
    declare("job", lambda ctx: 1 / 0).now()
    sim.advance("1h")
    assert sorted(alert.job for alert in heard) == ["job", "mail", "other-mail"]
    assert "no-sendmail" in heard[-1].output


def test_a_plain_listener_hears_of_trouble_and_not_of_recovery(sim, declare):
    heard, broken = [], [True]
    declare("pager", lambda ctx: heard.append(ctx.alert), on=bide.OnAlert())
    declare("job", lambda ctx: 1 / (not broken), on=bide.Every("10m"))
    sim.advance("10m")
    broken.clear()
    sim.advance("1h")
    assert kinds(heard) == [("failed", 1)]


def test_a_slow_attempt_is_reported_once_while_it_goes_on(sim, declare, listen):
    heard = listen()
    run = declare("job", lambda ctx: ctx.sleep("50m"), slow="10m").now()
    sim.advance("9m")
    assert heard == []
    sim.advance("1m")
    assert [(alert.message, alert.duration) for alert in heard] == [("job: run 1 is still going after 10m", 600_000)]
    sim.advance("2h")
    assert (run.state, len(heard)) == ("succeeded", 1)


def test_no_success_for_too_long_is_reported_across_restarts(sim, declare, listen):
    heard = listen()
    job = declare("job", stale="2d")
    sim.advance("1d")
    job.now()
    sim.advance("47h")
    sim.restart()
    assert heard == []
    sim.advance("1h")
    sim.restart()
    sim.advance("1d")
    assert [alert.message for alert in heard] == ["job has had no success for 2d"]
    job.now()
    sim.run()
    assert [alert.kind for alert in heard] == ["stale", "recovered"]


def test_a_listener_and_its_failing_follower_do_not_keep_each_other_going(sim, declare, listen):
    heard = listen()
    declare("follower", lambda ctx: 1 / 0, on=bide.After("pager"))
    declare("job", lambda ctx: 1 / 0).now()
    sim.advance("1h")
    assert [alert.job for alert in heard] == ["job"]


def test_a_warning_is_raised_once_with_the_checkpoint_and_fails_nothing(app, declare, sim, listen):
    heard = listen()

    def measure(ctx):
        if ctx.attempt == 1:
            ctx.warn("committed")
            ctx.commit()
            ctx.commit()
            ctx.warn("dropped with its attempt")
            raise bide.Retry
        ctx.warn("the disk is 90% full")

    run = declare("measure", measure, idempotent=True, retry=bide.Delays(["1m"])).now()
    sim.advance("5m")
    assert (kinds(heard), run.info().state) == ([("warning", 1)] * 2, "succeeded")
    assert [alert.text.splitlines()[0] for alert in heard] == ["measure: committed", "measure: the disk is 90% full"]
