import json
import shutil
import sqlite3
from contextlib import closing, contextmanager
from datetime import timedelta

import pytest

import bide


@pytest.fixture
def bundle(app, install, tmp_path):
    install(settings='every = "1h"', permissions=["secret:token"])
    app.extensions.set_secret("sample", "token", "marker")
    backup = app.add("backup", bide.Command(["true"], env={"TOKEN": "marker"}), on=bide.Daily("2:30", tz="Asia/Tokyo"))
    app.finish([backup.now()])
    app.job(name="declared")(lambda ctx, text: None).enqueue(text="marker")
    app.export_bundle(tmp_path / "bundle")
    return tmp_path / "bundle"


@pytest.fixture
def elsewhere(simulate, store_url):
    other = bide.App("test")
    return other, simulate(other, store=store_url)


def test_a_bundle_has_no_secret_key_grant_or_pending_run(app, bundle):
    text = bundle.read_text()
    assert [word for word in ("marker", "epoch", "enabled", *(run.key for run in app.runs())) if word in text] == []


def test_what_is_imported_is_checked_and_consented_to_again_before_it_runs(bundle, elsewhere):
    other, sim = elsewhere
    assert other.import_bundle(bundle) == bide.Arrivals(["backup"], ["sample"], [])
    forced = other.get("backup").now(force=True)
    sim.advance("2d")
    assert ([run.state for run in other.runs()], other.why("backup").codes) == (
        ["ready", "succeeded"],
        ["needs_review"],
    )
    with pytest.raises(bide.Denied, match="this app has no permission named report"):
        other.extensions.pending("sample")
    other.extensions.permission("report", "report")
    other.extensions.install(other.extensions.pending("sample"))
    other.approve("backup")
    sim.advance("2h")
    assert (forced.state, other.runs("sample/main")[0].state) == ("succeeded", "succeeded")
    assert other.get("backup").info().spec.on[0].tz == "Asia/Tokyo"
    assert other.import_bundle(bundle).skipped == ["backup", "sample"]


def test_a_bad_bundle_is_refused_with_its_cause_and_changes_nothing(bundle, elsewhere, monkeypatch):
    (other, _), text = elsewhere, bundle.read_text()
    for content, words in (
        (text.replace('"true"', '"evil"'), "checksum does not match"),
        (text[:-30], "is damaged"),
        (text.replace('"bide_bundle":1', '"bide_bundle":2'), "upgrade Bide"),
        (text + " " * 2**26, "too large"),
    ):
        bundle.write_text(content)
        with pytest.raises(bide.BideError, match=words):
            other.import_bundle(bundle)
    assert (other.status().jobs, other.extensions.list()) == ([], [])
    bundle.write_text("\ufeff" + json.dumps(json.loads(text), indent=2), newline="\r\n")
    assert other.import_bundle(bundle).jobs == ["backup"]


def test_recover_voids_grants_and_policies_and_holds_pending_runs(app, sim, install, reports, tmp_path):
    (tmp_path / "policy.toml").write_text('layer = "device"\nepoch = 1')
    app.policy.pin(app.policy.make_key(tmp_path / "key"))
    (tmp_path / "signed").write_bytes(app.policy.sign(tmp_path / "policy.toml", tmp_path / "key"))
    app.policy.apply(tmp_path / "signed")
    sim.advance("1m")
    theirs = install("ctx.call('report', value=1)", 'every = "1h"').now()
    payment = app.job(name="pay")(lambda ctx: None).enqueue()
    assert app.recover() == bide.Arrivals(["sample/main", "pay"], ["sample"], [])
    sim.advance("5h")
    assert (reports, payment.state, app.policy.list()[1].state) == ([], "ready", "missing")
    assert (theirs.state, app.why("sample/main").codes[:2]) == ("ready", ["needs_review", "extension_needs_consent"])
    with pytest.raises(bide.Denied, match="older than this store allows"):
        app.policy.apply(tmp_path / "signed")
    app.approve("pay")
    assert payment.wait().state == "succeeded"


@pytest.fixture
def restoring(app, tmp_path):
    """Whatever is done in the block is undone, by going back to a copy from before it."""

    @contextmanager
    def restoring():
        app.close()
        shutil.copytree(tmp_path / "bide-home" / "test", tmp_path / "copy")
        yield
        app.configure(data_dir=tmp_path / "copy")

    return restoring


@pytest.mark.parametrize("take_away", ["revoke", "uninstall", "disable"])
@pytest.mark.parametrize("first", [lambda app: None, lambda app: app.extensions.set_interactive("sample", ["report"])])
def test_a_restored_copy_does_not_bring_back_a_grant(app, install, reports, restoring, take_away, first):
    install("ctx.call('report', value=1)").now()
    with restoring():
        getattr(app.extensions, take_away)("sample")
    first(app)
    app.drain()
    assert (reports, app.extensions.list()[0].standing) == ([], "needs_consent")


def test_a_restored_copy_does_not_roll_back_a_policy_or_anonymous_mode(app, restoring, tmp_path):
    key = app.policy.make_key(tmp_path / "key")
    for epoch in (1, 2):
        (tmp_path / "policy.toml").write_text(f'layer = "device"\nepoch = {epoch}')
        (tmp_path / str(epoch)).write_bytes(app.policy.sign(tmp_path / "policy.toml", tmp_path / "key"))
    app.migrate()
    with restoring():
        app.policy.pin(key)
        app.policy.apply(tmp_path / "2")
        app.privacy.anonymous()
    app.policy.pin(key)
    with pytest.raises(bide.Denied, match="older than this store allows"):
        app.policy.apply(tmp_path / "1")
    assert app.privacy.read().anonymous


def test_a_bundle_repeats_no_single_time_and_leaves_out_what_is_bound_to_its_store(app, simulate, tmp_path):
    sim = simulate(app)
    for name, hours in (("past", 1), ("future", 9)):
        app.add(name, bide.Command(["true"]), on=bide.At(sim.now + timedelta(hours=hours)))
    app.add("bound", app.job(name="template", template=True, portable=False)(lambda ctx: None))
    sim.advance("2h")
    app.export_bundle(tmp_path / "bundle")
    other = bide.App("test")
    there = simulate(other, start=sim.now)
    for name in other.import_bundle(tmp_path / "bundle").jobs:
        other.approve(name)
    there.advance("1d")
    assert [run.job for run in other.runs()] == ["future", "past"]
    assert [spec.name for spec in other.definitions()] == ["future", "past"]


def test_recovery_does_not_ask_again_about_what_was_revoked(app, sim, install):
    install()
    app.extensions.revoke("sample")
    assert (app.recover().extensions, app.extensions.list()[0].standing) == ([], "revoked")


def test_looking_at_grants_and_policies_waits_for_no_writer(app, install):
    install()
    with closing(sqlite3.connect(app.status().store)) as writer:
        writer.execute("BEGIN IMMEDIATE")
        assert (len(app.extensions.list()), len(app.policy.list()), app.privacy.read().anonymous) == (1, 1, False)
