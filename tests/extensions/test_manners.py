"""An extension's work is optional and polite, and one that keeps misbehaving is quarantined in plain sight."""

import threading
import time

import pytest
from support.times import endings

import bide
from bide.extensions.traffic import Pace

STORM = "while ctx.http.get(URL).status != 200: pass"


@pytest.fixture
def fetcher(install, web):
    return lambda body=STORM, settings="": install(body, settings, [f"network:{web.url}"], more=f"URL = {web.url!r}")


def test_retry_after_is_honoured_by_every_run_and_after_a_restart(app, sim, fetcher, web):
    web.answer = lambda request: (429, {"Retry-After": "600"}, b"")
    job = fetcher(settings="attempts = 2")
    runs = job.enqueue_many([{}, {}])
    sim.run()
    sim.restart()
    sim.advance("9m")
    assert (len(web.requests), "destination_closed" in app.why("sample/main").codes) == (1, True)
    web.answer = lambda request: (200, {}, b"")
    sim.advance("10m")
    assert ([run.state for run in runs], len(web.requests)) == (["succeeded"] * 2, 3)


def test_a_breaker_opens_after_five_failures_and_one_request_probes_it(app, sim, fetcher, web):
    web.answer = lambda request: (500, {}, b"")
    fetcher().enqueue_many([{}] * 3)
    counts = []
    for length in ("50s", "70s", "50s", "70s"):
        sim.advance(length)
        counts.append(len(web.requests))
    assert counts == [5, 6, 6, 7]


def test_requests_to_a_destination_are_paced(app, fetcher, web):
    pace = Pace()
    waits = [pace.reserve("one", "https://a.example", 60) for _ in range(10)]
    assert (waits[:5], round(waits[-1]), pace.reserve("one", "https://b.example", 60)) == ([0] * 5, 4, 0)
    app.policy.set_built_in(requests_per_minute=1)
    run = fetcher("while True: ctx.http.get(URL)", 'timeout = "2s"').now()
    app.drain()
    assert (endings(run), len(web.requests) <= 1) == (["timed_out"], True)


@pytest.mark.parametrize(
    ("status", "action"),
    [(429, "ctx.http.get(URL)"), (404, "ctx.http.get(URL)"), (200, "ctx.call('missing')"), (200, "ctx.notify('hi')")],
)
def test_a_storm_is_killed(app, fetcher, web, status, action):
    app.policy.set_built_in(requests_per_minute=60_000)
    web.answer = lambda request: (status, {"Retry-After": "600"} if status == 429 else {}, b"")
    run = fetcher(f"while True:\n try: {action}\n except Exception: pass").now()
    app.drain()
    assert (endings(run), "refused or kept failing" in run.info().error) == (["over_budget"], True)
    assert len(web.requests) <= (1 if status == 429 else 101)


def test_refusals_add_up_across_runs_to_quarantine(app, simulate, install):
    sim = simulate(app)
    job = install("for _ in range(50):\n try: ctx.call('missing')\n except bide.Denied: pass")
    runs = job.enqueue_many([{}] * 7)
    sim.advance("1h")
    assert (app.extensions.get("sample").standing, runs[-1].state) == ("quarantined", "ready")


def test_fanning_out_past_its_quota_counts_towards_quarantine(app, simulate, install):
    sim = simulate(app)
    app.policy.set_built_in(pending=10)
    install("for _ in range(20): ctx.enqueue('main')").enqueue_many([{}] * 4)
    sim.advance("1h")
    assert app.extensions.get("sample").standing == "quarantined"


def test_a_quarantined_job_shows_on_its_extension_and_enabling_lifts_it(app, simulate, install):
    sim = simulate(app)
    job = install("os._exit(1)", "idempotent = true")
    job.enqueue_many([{}] * 3)
    sim.advance("1m")
    info = app.extensions.get("sample")
    assert (info.standing, info.jobs[0].status) == ("quarantined", "quarantined")
    app.extensions.enable("sample")
    assert (app.extensions.get("sample").standing, job.info().quarantined) == ("enabled", False)


def test_its_work_waits_on_a_low_battery_and_expires(app, sim, install):
    sim.set(power="battery", battery=9)
    run = install().enqueue()
    sim.advance("1h")
    assert (run.state, app.why("sample/main").codes) == ("ready", ["low_battery"])
    sim.advance("7d")
    assert run.state == "expired"


def test_it_ranks_below_the_hosts_work_unless_the_host_says_that_it_is_urgent(app, install, reports):
    job = install("ctx.call('report', value=given['name'])", 'priority = "normal"')
    job.enqueue(name="extension")
    app.job(name="host", priority="maintenance")(lambda ctx: reports.append("host")).enqueue()
    job.options(priority="interactive").enqueue(name="urgent")
    app.drain(concurrency=1)
    assert reports == ["urgent", "host", "extension"]


def test_only_small_transfers_go_on_a_metered_network(app, sim, install, web):
    sim.set(network="metered")
    large = install(permissions=[f"network:{web.url}"]).enqueue()
    small = install(settings='network = "1MiB"', permissions=[f"network:{web.url}"], id="small").enqueue()
    sim.run()
    assert (large.state, small.state, app.why("sample/main").codes) == ("ready", "succeeded", ["large_transfer"])
    sim.set(network="unmetered")
    sim.run()
    assert large.state == "succeeded"


@pytest.mark.parametrize("how", ["revoked", "timed out"])
def test_a_hosts_call_sees_that_it_should_stop(app, install, reports, how):
    began, stopped = threading.Event(), threading.Event()

    @app.extensions.call("slow", needs="report")
    def slow(extension):
        call = app.extensions.current_call()
        assert call.time_left.total_seconds() <= 60
        began.set()
        try:
            call.sleep("10m")
        finally:
            stopped.set()

    job = install("ctx.call('slow'); ctx.call('report', value='late')", 'timeout = "3s"' * (how == "timed out"))
    with app.running():
        job.now()
        assert began.wait(30)
        if how == "revoked":
            app.extensions.revoke("sample")
        assert stopped.wait(30)
    assert reports == []


def test_a_result_that_comes_after_the_calls_deadline_is_refused(app, install):
    app.extensions.call("slow", needs="report", timeout="10ms")(lambda extension: time.sleep(0.05) or "late")
    run = install("try: return ctx.call('slow')\nexcept ConnectionError as error: return str(error)").enqueue()
    app.drain()
    assert run.result() == "the host's call passed its deadline"
    with pytest.raises(bide.Conflict, match="no extension is calling"):
        app.extensions.current_call()
