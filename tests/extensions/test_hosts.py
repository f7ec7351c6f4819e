"""What passes between a host and its extensions: events, results, notices and news."""

import sys
import threading
import zoneinfo

import pytest
from msgspec.structs import replace
from support.project import eventually

import bide
from bide.extensions import events
from bide.extensions.sandbox import confinement, plans
from bide.store import extensions, jobs

READ_ALL = "ctx.call('report', value=[[ctx.read(handle) for handle in ctx.handles], ctx.rescan])"


@pytest.fixture
def listener(app, install, reports):
    app.extensions.event("saved", data=lambda scope: scope, needs="report")
    return lambda body=READ_ALL: install(body, 'event = "saved"')


def emit(app, scopes):
    for scope in scopes:
        app.emit("saved", scope=scope and str(scope))


def test_every_scope_is_delivered_once_in_as_many_runs_as_it_takes(app, sim, listener, reports):
    listener()
    emit(app, [*range(1, 251), 250])
    sim.crash()
    sim.restart()
    sim.advance("1m")
    assert [(len(scopes), rescan) for scopes, rescan in reports] == [(100, False), (100, False), (50, False)]
    assert [scope for scopes, _ in reports for scope in scopes] == [str(number) for number in range(1, 251)]


@pytest.mark.parametrize("scopes", [[1, 2, 3, 4], [1, 2, None]], ids=["past the bound", "no scope"])
def test_what_has_no_handle_asks_for_a_rescan(app, sim, listener, reports, monkeypatch, scopes):
    monkeypatch.setattr(events, "MOST_WAITING", 2)
    listener()
    emit(app, scopes)
    sim.advance("1m")
    emit(app, [5])
    sim.advance("1m")
    assert reports == [[["1", "2"], True], [["5"], False]]


def test_a_scope_that_changes_again_during_its_run_or_whose_run_fails_comes_again(app, simulate, listener, reports):
    sim = simulate(app)
    app.extensions.call("again", needs="report")(lambda extension: len(reports) == 1 and emit(app, [1]))
    app.extensions.call("fails", needs="report")(lambda extension: len(reports) == 2)
    listener(f"{READ_ALL}; ctx.call('again'); assert not ctx.call('fails')")
    emit(app, [1, 2])
    sim.advance("1m")
    assert [scopes for scopes, _ in reports] == [["1", "2"], ["1"], ["1"]]


@pytest.mark.parametrize(("scopes", "whole"), [([], [0]), ([None], [0, 1]), ([1, None, 2], [0, 1])])
def test_a_signal_between_the_attempts_of_a_rescan_brings_another_rescan(app, sim, install, reports, scopes, whole):
    """Each rescan takes two attempts, and reports at its end how many signals had come before its start."""
    app.extensions.event("saved")
    signals = []
    app.extensions.call("signals", needs="report")(lambda extension: len(signals))
    body = """
        if ctx.rescan and not ctx.state:
            ctx.state["signals"] = ctx.call("signals")
            raise bide.Defer("5m")
        if ctx.rescan:
            ctx.call("report", value=ctx.state["signals"])
    """
    install(body, 'event = "saved"')
    emit(app, [None])
    sim.advance("1m")
    signals.append(emit(app, scopes))
    sim.advance("30m")
    assert reports == whole


def test_one_events_scopes_are_not_delivered_as_anothers(app, sim, listener, install, reports):
    app.extensions.event("deleted", data=lambda scope: scope, needs="report")
    listener()
    emit(app, [1])
    install(READ_ALL, 'event = "deleted"', version="2")
    app.emit("deleted", scope="2")
    sim.advance("1m")
    assert reports == [[["2"], True]]


def test_a_job_that_missed_events_while_it_had_no_grant_is_told_to_rescan(app, sim, listener, reports):
    listener()
    app.extensions.revoke("sample")
    emit(app, [1])
    app.extensions.install(app.extensions.pending("sample"))
    emit(app, [2])
    sim.advance("1m")
    assert reports == [[["2"], True]]


def test_a_daemon_that_is_suspended_is_not_woken_again_by_the_same_events(app, sim, install, reports, monkeypatch):
    monkeypatch.setattr("bide.extensions.runner.DAEMON_IDLE", -1)
    app.extensions.event("saved")
    job = install("time.sleep(600)", 'daemon = true\nevent = "saved"', consent={"daemon": True})
    app.policy.set_built_in(starts_per_hour=4)
    sim.run()
    emit(app, [1])
    sim.advance("1m")
    with app.internals.runtime.read() as db:
        assert extensions.backlog(db, jobs.named(db, job.name).id, 10) == {}
    assert "was suspended" in job.info().last.error


def test_what_an_earlier_release_stored_is_defined_afresh_and_keeps_its_events(app, sim, listener, reports):
    sim.crash()
    job = listener()
    emit(app, [1, 2])
    with app.internals.runtime.write() as db:  # This is how format 1 left such an extension.
        stored = jobs.named(db, job.name)
        jobs.redefine(db, stored.id, stored.spec.replace(priority="normal", expires=None), None)
        extensions.clear_backlog(db, stored.id)
        extensions.save(db, replace(extensions.grant(db, "sample"), edition=1))
    sim.restart()
    sim.advance("1m")
    assert (reports, app.get(job.name).spec) == ([[["1", "2"], False]], job.spec)


def test_a_result_is_handed_over_once_and_not_kept(app, sim, install):
    job = install("return {'twice': given['word'] * 2}")
    taken, forgotten = job.enqueue(word="ab"), job.enqueue(word="cd")
    sim.run()
    assert taken.result() == taken.result() == {"twice": "abab"}
    with pytest.raises(bide.Conflict, match="handed over once"):
        app.run(taken.id).result()
    sim.advance("6m")
    with pytest.raises(bide.Conflict, match="handed over once"):
        forgotten.result()


@pytest.mark.parametrize("value", ["'x' * 300_000", "'x' * 5_000_000", "object()"])
def test_a_result_that_cannot_be_handed_over_does_not_fail_the_run(app, install, value):
    run = install(f"return {value}").enqueue()
    app.drain()
    assert run.state == "succeeded"
    with pytest.raises(bide.RunFailed, match="plain JSON of at most 256 KiB"):
        run.result()


@pytest.fixture
def changes(app):
    found, stops = [], []

    def begin(watching=app):
        stops.append(watching.extensions.watch(found.append))
        return found

    yield begin
    for stop in stops:
        stop()


@pytest.mark.parametrize("name", ["Folder", "folder:write:out", "notices"])
def test_a_host_cannot_put_its_own_words_on_one_of_bides_powers(app, name):
    with pytest.raises(bide.InvalidInput, match="Bide's own"):
        app.extensions.permission(name, "do something harmless")


def test_notices_are_one_plain_line_and_few(app, install, changes):
    body = """
    try: ctx.notify("\\u202eevil")
    except bide.InvalidInput: return [ctx.notify(f"number {n}") for n in range(4)]
    """
    job, found = install(body, permissions=["notices"]), changes()
    runs = job.enqueue_many([{}, {}])
    app.drain()
    assert [run.result() for run in runs] == [[True] * 4, [True, True, False, False]]
    eventually(lambda: [change.text[-1] for change in found if change.kind == "notice"] == list("012301"))


@pytest.mark.parametrize("elsewhere", [False, True], ids=["the owner", "another client"])
def test_a_host_is_told_of_changes(app, install, write, changes, store_url, elsewhere):
    app.configure(store=store_url)
    app.migrate()
    go_on = threading.Event()
    app.extensions.call("wait", needs="report")(lambda extension: go_on.wait())
    job = install("ctx.progress(1, 2); ctx.call('wait')")
    watching = bide.App(app.name, store=store_url) if elsewhere else app
    found = changes(watching)
    with app.running():
        run = job.enqueue()
        eventually(lambda: len(found) == 2)
        go_on.set()
        eventually(lambda: len(found) == 3)
    assert found == [
        bide.ExtensionChange("started", "sample", "sample/main", run.id),
        bide.ExtensionChange("progress", "sample", "sample/main", run.id, progress=bide.Progress(1, 2)),
        bide.ExtensionChange("ended", "sample", "sample/main", run.id, "succeeded"),
    ]
    app.extensions.update(write(settings='permissions = ["folder"]', version="2"))
    eventually(lambda: found[3:] == [bide.ExtensionChange("needs_consent", "sample")])
    watching.close()


def test_a_host_is_told_of_quarantine(app, install, changes, monkeypatch):
    monkeypatch.setattr("bide.rules.authority.STRIKES", 1)
    job, found = install("while True: ctx.commit()", 'writes = "8KiB"'), changes()
    job.now()
    app.drain()
    eventually(lambda: [change.kind for change in found] == ["started", "ended", "quarantined"])


def test_it_brings_its_own_dependencies_and_finds_time_zones_in_tzdata(app, write):
    body = "return helper.NAME, zoneinfo.ZoneInfo('Asia/Tokyo').tzname(datetime.datetime(2030, 1, 1))"
    folder = write(body, more="import datetime, zoneinfo, helper")
    (folder / "vendor" / "helper").mkdir(parents=True)
    (folder / "vendor" / "helper" / "__init__.py").write_text("NAME = 'vendored'")
    app.extensions.install(app.extensions.review(folder))
    for path in ([], None):
        zoneinfo.reset_tzpath(path)
        run = app.get("sample/main").enqueue()
        app.drain()
        assert run.result() == ["vendored", "JST"]


@pytest.mark.skipif(sys.platform != "linux", reason="it takes Linux's sandbox apart")
@pytest.mark.parametrize(
    ("fault", "words"),
    [
        (lambda plan: {}, "could read a file and write a file and open a connection and start a process and read the"),
        (lambda plan: plan | {"readable": ["/"]}, "could read a file"),
        (lambda plan: plan | {"seccomp_for_writing": b"broken"}, "cannot be entered"),
    ],
    ids=["it does nothing", "it leaks", "it fails"],
)
def test_a_sandbox_that_does_not_prove_itself_counts_as_absent(app, install, write, monkeypatch, fault, words):
    run = install().enqueue()
    plan = plans.plan()
    monkeypatch.setattr(plans, "plan", lambda: fault(plan))
    monkeypatch.setattr(confinement, "_verdict", None)
    review = app.extensions.review(write(id="other"))
    assert words in review.unconfined
    with pytest.raises(bide.Denied, match="only if you mark it trusted"):
        app.extensions.install(review)
    with app.running():
        eventually(lambda: app.why("sample/main").codes == ["unconfined"])
    assert run.state == "ready"


def test_the_profile_for_macos_denies_other_processes_and_ends_with_the_zones():
    profile = plans.seatbelt_profile(["/python/lib"], ['/site-packages/tz"data']).splitlines()
    assert profile[1:3] == ["(deny default)", "(deny process-info*)"]
    assert profile[-1].startswith("(allow file-read* (subpath ")
    assert 'tz\\"data' in profile[-1]
