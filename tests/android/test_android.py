"""The adapter, on the simulator's stand-in for JobScheduler."""

import inspect
from datetime import timedelta

import pytest
from support.times import endings

import bide
from bide.android import JobRequest
from bide.testing import AndroidSimulator

MINUTE = 60_000


@pytest.fixture
def phone(app):
    with AndroidSimulator(app) as phone:
        phone.advance("1m")
        yield phone


@pytest.fixture
def ran():
    return []


@pytest.fixture
def declare(app, phone, ran):
    def declare(name="job", lasting=None, **options):
        def work(ctx):
            ran.append(phone.now)
            if lasting:
                ctx.sleep(lasting)

        return app.job(name=name, **{"idempotent": True, **options})(work)

    return declare


def test_a_run_is_requested_before_it_commits_and_outlives_the_process(declare, phone, app):
    run = declare().enqueue()
    assert (phone.requests[0].not_before, run.state) == (1000, "ready")
    phone.kill()
    phone.advance("2s")
    assert (run.state, app.status().owners) == ("succeeded", [])


def test_many_enqueues_make_one_request(declare, phone):
    job, before = declare(), len(phone.requests)
    for _ in range(20):
        job.enqueue()
    assert len(phone.requests) == before + 1


def test_a_trigger_becomes_a_window_and_an_idle_app_is_left_alone(declare, phone, ran, app):
    declare(on=bide.Every("6h", flex="1h"))
    phone.android.push()
    phone.advance("2s")
    (request,), before = phone.requests, phone.starts
    assert 359 * MINUTE < request.not_before < request.deadline <= 420 * MINUTE
    phone.advance("25h")
    assert (len(ran), phone.starts - before) == (4, 4)


@pytest.mark.parametrize(
    ("condition", "unmet", "met", "expected"),
    [
        (bide.Online(), {"online": False}, {"online": True}, JobRequest(MINUTE, network="any")),
        (bide.Unmetered(), {"network": "metered"}, {"network": "unmetered"}, JobRequest(MINUTE, network="unmetered")),
        (bide.Charging(), {"charging": False}, {"charging": True}, JobRequest(MINUTE, charging=True)),
        (bide.Idle(), {"idle": False}, {"idle": True}, JobRequest(MINUTE, idle=True)),
    ],
)
def test_a_condition_becomes_a_constraint(declare, phone, condition, unmet, met, expected):
    phone.set(**unmet)
    run = declare(when=condition).enqueue()
    phone.advance("1m")
    before = phone.starts
    phone.advance("5h")
    assert (phone.requests[0], phone.starts, run.state) == (expected, before, "ready")
    phone.set(**met)
    assert run.state == "succeeded"


def test_a_condition_that_android_lacks_is_rechecked_slowly(declare, phone):
    phone.set(battery=50)
    run, before = declare(when=bide.BatteryAbove(80)).enqueue(), phone.starts
    phone.advance("61m")
    assert (phone.starts - before, run.state) == (5, "ready")
    phone.set(battery=90)
    phone.advance("15m")
    assert run.state == "succeeded"


def test_doze_defers_and_missed_times_become_one_run(declare, phone, ran, app):
    declare(on=bide.Every("15m"))
    phone.android.push()
    phone.advance("2s")
    began = phone.now
    phone.doze()
    phone.advance("8h")
    assert [time - began for time in ran] == [timedelta(hours=hours) for hours in (1, 3, 7)]
    assert {run.state for run in app.runs()} == {"succeeded"}
    assert phone.android.status().restriction == "the device is in Doze"


def test_standby_defers_until_the_device_charges(declare, phone):
    phone.set(power="battery", charging=False)
    phone.standby("rare")
    run = declare().enqueue()
    phone.advance("20h")
    assert run.state == "ready"
    phone.set(power="mains", charging=True)
    assert run.state == "succeeded"


@pytest.mark.parametrize(("how", "ending"), [("stop_jobs", "stopped"), ("doze", "stopped"), ("kill", "interrupted")])
def test_being_stopped_by_android_is_no_failure(declare, phone, how, ending):
    run = declare(lasting="1m").enqueue()
    phone.advance("10s")
    assert phone.android.status().working
    getattr(phone, how)()
    phone.advance("2h")
    assert (run.state, endings(run), run.info().spent) == ("succeeded", [ending, "succeeded"], 1)


def test_a_run_that_is_not_idempotent_is_not_repeated_after_process_death(app, phone, ran):
    @app.job(timeout="1m")
    def pay(ctx):
        ran.append(phone.now)
        phone.die()

    run = pay.enqueue()
    phone.advance("1h")
    assert (run.state, len(ran)) == ("unknown", 1)


def test_it_stops_before_androids_limit_and_does_not_start_what_might_outlast_it(declare, phone, app):
    long, unsafe = declare(lasting="30m").enqueue(), declare("unsafe", idempotent=False).enqueue()
    phone.advance("9m50s")
    assert (endings(long), unsafe.info().attempts, phone.android.status().working) == (["stopped"], 0, False)
    assert app.why("unsafe").codes == ["no_owner", "needs_resident"]


def test_while_the_app_is_the_owner_a_job_only_notifies_it(declare, phone, app):
    with app.running():
        run = declare(lasting="5m").enqueue()
        phone.advance("10s")
        assert (run.state, phone.android.status().working) == ("running", False)
        phone.kill()
    phone.advance("21m")
    assert run.state == "succeeded"


def test_a_refused_request_leaves_the_old_one_in_place(declare, phone):
    run = declare().options(delay="10m").enqueue()
    phone.refuses_requests = True
    phone.advance("5m")
    phone.refuses_requests = False
    phone.advance("6m")
    assert run.state == "succeeded"


def test_a_push_carries_nothing_and_only_makes_it_look(declare, phone, app):
    assert not inspect.signature(phone.android.push).parameters
    before = phone.starts
    phone.android.push()
    phone.advance("2s")
    assert (phone.starts - before, app.runs()) == (1, [])


class Notice:
    def __init__(self, visible):
        self.visible, self.shown = visible, []

    def show(self, text):
        self.shown.append(text)
        return self.visible

    def dismiss(self):
        self.shown.append(None)


def test_foreground_work_is_visible_and_limited_to_its_runs(declare, phone):
    phone.doze()
    other, run = declare("other").enqueue(), declare(idempotent=False, lasting="20m").enqueue()
    with pytest.raises(bide.Conflict, match="must be visible"):
        phone.android.foreground([run], Notice(visible=False))
    assert run.state == "ready"
    phone.android.foreground([run], notice := Notice(visible=True))
    assert notice.shown[-3:] == ["Running job (0 of 1 ended)", "Ended (1 of 1 ended)", None]
    assert (run.state, other.state) == ("succeeded", "ready")
