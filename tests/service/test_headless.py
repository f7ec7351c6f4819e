"""A headless run, on the simulator."""

from datetime import timedelta

import pytest
from support.times import endings

import bide
from bide.model.units import to_datetime
from bide.service.headless import Headless

LIFESPAN = 280_000


@pytest.fixture
def sim(simulate, app, store_url):
    sim = simulate(app, store=store_url)
    sim.crash()
    return sim


@pytest.fixture
def visit(app, sim):
    """Do as the system does, and return how soon it is asked to come again."""

    def visit():
        headless = Headless(app.internals, LIFESPAN, workers=False)
        if session := headless.begin():
            session.wait()
        return to_datetime(headless.next_start()) - sim.now

    return visit


@pytest.fixture
def declare(app):
    def declare(name="job", lasting="0s", **options):
        return app.job(name=name, **{"idempotent": True, **options})(lambda ctx: ctx.sleep(lasting))

    return declare


def test_it_does_what_is_due_and_asks_for_the_next_wakeup(declare, visit, app, sim):
    job = declare(on=[bide.Every("3h"), bide.Startup()])
    due, later = job.enqueue(), job.options(delay="2h").enqueue()
    most = timedelta(minutes=5) if app._runtime.store.shared else timedelta.max
    assert visit() == min(most, timedelta(hours=2))
    assert ([run.id for run in app.runs(state="succeeded")], app.status().owners) == ([due.id], [])
    sim.advance("2h")
    assert (visit(), later.state) == (min(most, timedelta(hours=1)), "succeeded")


def test_with_nothing_to_wait_for_it_comes_once_a_day_unless_other_devices_can_add_runs(declare, visit, app):
    declare().enqueue()
    app.pause()
    assert visit() == (timedelta(minutes=5) if app._runtime.store.shared else timedelta(days=1))


def test_a_condition_is_rechecked_slowly(declare, visit, sim):
    sim.set(power="battery")
    run = declare(when=bide.Mains()).enqueue()
    assert (visit(), run.state) == (timedelta(minutes=5), "ready")
    sim.set(power="mains")
    visit()
    assert run.state == "succeeded"


def test_a_rate_limit_and_a_retry_set_the_time(app, declare, visit):
    limited = declare(rate=bide.Rate(1, per="2m"))
    limited.enqueue(), limited.enqueue()
    assert visit() == timedelta(minutes=2)
    app.job(name="failing", timeout="1m", retry=bide.Fixed("1m"))(lambda ctx: 1 / 0).enqueue()
    assert visit() == timedelta(minutes=1)


def test_a_watched_folder_is_looked_at_by_each_run(declare, visit, sim, app, tmp_path):
    declare(on=bide.Watch(tmp_path, fallback="3m"))
    assert visit() == timedelta(minutes=3)
    sim.advance("1m")
    sim.touch(tmp_path / "file")
    sim.advance("2m")
    visit()
    assert [run.state for run in app.runs()] == ["succeeded"]


def test_it_stops_cleanly_at_its_limit_and_rests(declare, visit, sim):
    run, began = declare(lasting="1h").enqueue(), sim.now
    assert visit() == timedelta(minutes=1)
    assert sim.now - began == timedelta(milliseconds=LIFESPAN)
    assert (run.state, endings(run), run.info().spent) == ("ready", ["stopped"], 0)


def test_a_run_that_could_not_be_repeated_starts_only_if_it_must_end_in_time(declare, visit):
    job = declare(idempotent=False, timeout="3m", lasting="2m", concurrency=1)
    first, second = job.enqueue(), job.enqueue()
    assert visit() < timedelta(seconds=1)
    assert (first.state, second.info().attempts) == ("succeeded", 0)
    visit()
    assert second.state == "succeeded"


def test_one_that_never_fits_is_left_for_the_resident_form_and_why_says_so(declare, visit, app, sim):
    run = declare(idempotent=False, timeout="5m").enqueue()
    declare("other", lasting="1m").enqueue()
    Headless(app.internals, LIFESPAN, workers=False).begin()
    (reason,) = app.why("job").reasons
    assert (reason.code, reason.override) == ("needs_resident", "bide service install --resident")
    sim.stop("1m")
    assert (visit() >= timedelta(minutes=5), run.info().attempts) == (True, 0)
    sim.restart()
    assert run.state == "succeeded"


def test_a_workflow_whose_steps_fit_is_seen_through(declare, visit, app):
    flow = app.workflow("flow")
    flow.step(declare("second", idempotent=False, timeout="1m"), after=[flow.step(declare("first"))])
    run = flow.start()
    visit()
    assert run.state == "succeeded"


def test_beside_an_owner_it_only_watches_for_that_owners_death(declare, visit, sim, app):
    sim.restart()
    declare().options(delay="1m").enqueue()
    owners = app.status().owners
    assert (visit(), app.status().owners) == (timedelta(minutes=5), owners)


@pytest.mark.parametrize(("commits", "state", "alerts"), [(False, "failed", ["failed"]), (True, "ready", [])])
def test_a_run_that_never_fits_and_has_no_checkpoint_is_not_restarted_for_ever(app, visit, commits, state, alerts):
    heard = []
    app.job(name="listener", on=bide.OnAlert(), idempotent=True)(lambda ctx: heard.append(ctx.alert.kind))

    @app.job(idempotent=True)
    def long(ctx):
        if commits:
            ctx.commit()
        ctx.sleep("10m")

    run = long.enqueue()
    for _ in range(5):
        visit()
    assert (run.state, heard) == (state, alerts)
    assert ("outlasted a headless run 3 times with no checkpoint" in run.info().error) == (not commits)


@pytest.mark.parametrize("store_url", ["sqlite"], indirect=True)  # A shared store is visited every few minutes.
def test_the_system_is_asked_back_for_when_a_job_would_go_stale(declare, visit, app, sim):
    declare(stale="5h")
    declare("pager", on=bide.OnAlert())
    assert visit() == timedelta(hours=5)
    sim.advance("5h")
    assert (visit(), [run.state for run in app.runs("pager")]) == (timedelta(hours=5), ["succeeded"])
