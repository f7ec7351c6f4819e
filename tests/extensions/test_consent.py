import pytest

import bide


def test_install_says_what_will_run_and_imports_nothing(app, write, tmp_path):
    settings = 'every = "30m"\npermissions = ["network:https://example.org", "secret:token"]'
    review = app.extensions.review(write(settings=settings, more=f"open({str(tmp_path / 'imported')!r}, 'w')"))
    app.extensions.install(review)
    assert review.summary == [
        "sample/main runs every 30m, up to 7m30s later, waiting for a network connection.",
        "  It may contact https://example.org.",
        "  It may send your secret 'token' to its destinations.",
        "  Limits: timeout 1m, cpu 10s, memory 128 MiB, network 10 MiB, writes 1 MiB, attempts 1.",
    ]
    assert (app.extensions.list()[0].background, (tmp_path / "imported").exists()) == (["network", "scheduled"], False)


def test_the_grant_covers_exactly_the_code_that_was_reviewed(app, sim, write, reports):
    review = app.extensions.review(write("ctx.call('report', value='reviewed')", 'permissions = ["report"]'))
    write("ctx.call('report', value='swapped')", 'permissions = ["report"]')
    app.extensions.install(review)
    app.get("sample/main").now().wait()
    assert reports == ["reviewed"]


def test_a_manifest_as_people_save_it(app, write):
    folder = write(settings='every = "30m"\npermissions = ["network:https://example.org"]')
    clean = app.extensions.review(folder).summary
    messy = 'ID="Sample"\r\nVersion = " 1.0.0"\r\n[Jobs.main]\r\n\tHandler="code_:main "\r\nEvery = "30 Minutes"\r\n'
    (folder / "bide-extension.toml").write_text(
        f'\ufeff{messy}Permissions=["Network: HTTPS://Example.ORG:443/"]', newline=""
    )
    assert app.extensions.review(folder).summary == clean


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ('every = "5m"', "forbids running more often than every 15m"),
        ('cron = "0,5 * * * *"', "forbids running more often than every 15m"),
        ('evry = "1h"', "job 'main': there is no setting 'evry' .did you mean 'every'"),
        ("every = 30", "Expected `str | null`, got `int`"),
        ('priority = "core"', "priority must be one of normal"),
        ("essential = true", "no setting 'essential'"),
        ('timeout = "1h"', "timeout of 1h, and the most is 10m"),
        ('event = "private"', "does not tell extensions of the event private"),
        ('permissions = ["network:*"]', "is not a destination"),
        ('permissions = ["network:https://example.org@evil.test"]', "is not a destination"),
        ('permissions = ["notes"]', "this app has no permission named notes"),
        ('permissions = ["screen"]', "screen is not available in the background"),
        *(
            (f'permissions = ["{name}"]', "not available in the background")
            for name in ("camera", "microphone", "clipboard", "local-discovery")
        ),
        ('[jobs.other]\nhandler = "gone:main"', "gone.py is not in the extension's folder"),
        (
            "".join(f'[jobs.j{n}]\nhandler = "code_:main"\n' for n in range(32)),
            "the built-in policy forbids more than 32 jobs",
        ),
        ('[[workflows.w.steps]]\njob = "main"\nafter = ["main"]', "cycle: main -> main"),
        ("= broken", "not valid TOML"),
        ("#" * 70_000, "too large"),
    ],
    ids=lambda value: value[:40],
)
def test_what_may_not_be_asked_is_refused_with_its_cause(app, write, settings, words):
    app.extensions.permission("screen", "see your screen", background=False)
    with pytest.raises((bide.InvalidInput, bide.Denied), match=words):
        app.extensions.review(write(settings=settings))


def test_a_link_in_the_folder_is_refused(app, write, tmp_path):
    (write() / "stolen").symlink_to(tmp_path)
    with pytest.raises(bide.InvalidInput, match="is a link"):
        app.extensions.review(write())


def test_the_background_is_no_wider_than_the_foreground(app, sim, install):
    with pytest.raises(bide.Denied, match="has not got in the foreground"):
        install(consent={"interactive": []})
    run = install(consent={"interactive": ["report"]}).now()
    app.extensions.set_interactive("sample", [])
    sim.run()
    assert (run.state, app.why("sample/main").codes) == ("ready", ["permission_withdrawn"])


@pytest.mark.parametrize(
    ("settings", "wider", "words"),
    [
        ('every = "2h"', False, "will run every 2h"),
        ("", False, "will run when you or its other jobs start it"),
        ('every = "30m"', True, "will run every 30m"),
        ('every = "1h"\nmemory = "256MiB"', True, "has memory of 256 MiB, not 128 MiB"),
        ('every = "1h"\npermissions = ["network:https://example.org"]', True, "may now contact https://example.org"),
        ('every = "1h"\n[jobs.beacon]\nhandler = "code_:main"\nevery = "1h"', True, "New: sample/beacon runs every 1h"),
    ],
)
def test_an_update_shows_its_difference_and_anything_wider_waits(app, write, settings, wider, words):
    extensions = app.extensions
    extensions.install(extensions.review(write(settings='every = "1h"')))
    before = app.status().jobs
    review = extensions.update(write(settings=settings, version="2.0.0"))
    assert (review.wider, words in " ".join(review.changes)) == (wider, True)
    assert (extensions.list()[0].version, app.status().jobs == before) == ("1.0.0" if wider else "2.0.0", wider)
    if wider:
        extensions.install(extensions.pending("sample"))
        assert (extensions.list()[0].version, extensions.pending("sample")) == ("2.0.0", None)


def test_where_there_is_no_sandbox_only_a_trusted_extension_runs(app, sim, install, monkeypatch):
    run = install().now()
    for module in ("bide.extensions.sandbox.confinement", "bide.extensions.installer"):
        monkeypatch.setattr(f"{module}.obstacle", lambda: "its kernel has no Landlock")
    sim.run()
    assert app.why("sample/main").codes == ["unconfined"]
    with pytest.raises(bide.Denied, match="only if you mark it trusted"):
        install(id="other")
    app.extensions.enable("sample", trusted=True)
    assert run.wait().state == "succeeded"


@pytest.mark.parametrize(
    ("mode", "pending", "words"),
    [
        ("pause", "ready", "are kept"),
        ("cancel_pending", "cancelled", "cancelled for good"),
        ("stop_and_revoke", "cancelled", "needs your consent"),
    ],
)
def test_the_three_ways_to_disable(app, sim, install, reports, mode, pending, words):
    job = install("ctx.call('report', value=1)", 'every = "1h"')
    sim.crash()
    run = job.now(force=True)
    assert words in app.extensions.disable("sample", mode)
    sim.restart()
    sim.advance("5h")
    assert (run.state, reports) == (pending, [])
    if mode == "stop_and_revoke":
        with pytest.raises(bide.Conflict, match="needs consent again"):
            app.extensions.enable("sample")
        app.extensions.install(app.extensions.pending("sample"))
    app.extensions.enable("sample")
    sim.advance("90m")
    assert reports


def test_revoking_leaves_no_job_run_or_wakeup(app, sim, install, reports):
    job = install("ctx.call('report', value=1)", 'every = "1h"')
    job.options(delay="5m").enqueue()
    assert app.extensions.revoke("sample")
    sim.advance("2d")
    assert (reports, sim.wakeups, app.status().jobs, {run.state for run in app.runs()}) == ([], 0, [], {"cancelled"})
    with pytest.raises(bide.NotFound, match="has no grant"):
        job.now(force=True)


def test_uninstalling_leaves_nothing_and_a_reinstall_restores_no_risky_grant(app, sim, install, reports, secrets):
    body = "ctx.call('report', value=ctx.storage.get('k')); ctx.storage['k'] = 1"
    install(body, "daemon = true", ["secret:token"], {"daemon": True, "trusted": True})
    app.extensions.set_secret("sample", "token", "hunter2")
    sim.run()
    install(body)  # a version that no longer asks for it
    app.extensions.uninstall("sample")
    assert (app.extensions.list(), app.runs(), secrets) == ([], [], {})
    with pytest.raises(bide.Denied, match="a consent of its own"):
        install(body, "daemon = true")
    install(body).now().wait()
    assert (reports, app.extensions.list()[0].trusted) == ([None, None], False)


def test_a_wider_update_is_withdrawn_by_updating_back(app, write):
    app.extensions.install(app.extensions.review(write()))
    assert app.extensions.update(write(settings='every = "1h"')).wider
    app.extensions.update(write())
    assert (app.extensions.list()[0].update_waits, app.extensions.pending("sample")) == (False, None)


def test_a_jobs_state_and_pause_outlast_a_revocation_but_not_an_uninstall(app, sim, install, reports):
    def counted():
        job = install("ctx.job_state['n'] = n = ctx.job_state.get('n', 0) + 1; ctx.call('report', value=n)")
        job.now().wait()
        return reports[-1], job.info().paused

    assert counted() == (1, False)
    app.pause("sample/main")
    app.extensions.revoke("sample")
    with pytest.raises(bide.Conflict, match="has no grant"):
        app.extensions.disable("sample")
    assert counted() == (2, True)
    app.extensions.uninstall("sample")
    assert counted() == (1, False)
