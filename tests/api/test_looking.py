"""Whatever only looks at a store changes nothing in it, whichever code it is done with."""

import tempfile

import pytest

import bide

LOOKS = {
    "status": lambda app: app.status(),
    "why": lambda app: app.why("backup"),
    "info": lambda app: app.get("backup").info(),
    "runs": lambda app: app.runs("backup"),
    "run": lambda app: app.run(1).receipts(),
    "definitions": lambda app: app.definitions(),
    "upcoming": lambda app: app.upcoming(),
    "counters": lambda app: app.counters(),
    "device": lambda app: app.device.read(),
    "extensions": lambda app: app.extensions.list(),
    "policy": lambda app: app.policy.list(),
    "privacy": lambda app: app.privacy.read(),
    "export": lambda app: app.export_bundle("bundle.json"),
}


def checkout(store_url, at, *other_jobs):
    app = bide.App("test", store=store_url)
    app.job(name="backup", on=bide.Daily(at, tz="UTC"))(lambda ctx: None)
    for name in other_jobs:
        app.job(name=name, on=bide.Every("1h"))(lambda ctx: None)
    return app


def contents(app):
    with app.internals.runtime.store.read() as db:
        return [db.rows(f"SELECT * FROM bide_{name}") for name in ("store", "jobs", "triggers", "runs", "migrations")]


def test_an_older_checkout_changes_nothing_by_looking(store_url, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    new = checkout(store_url, "03:30")
    new.migrate()
    new.get("backup").enqueue()
    before = contents(new)
    for name, look in LOOKS.items():
        old = checkout(store_url, "02:30", "dropped")
        look(old)
        old.close()
        assert contents(new) == before, name
    new.close()


def test_a_look_shows_the_stored_rule_and_jobs_that_are_only_declared(store_url):
    new, old = checkout(store_url, "03:30"), checkout(store_url, "02:30", "dropped")
    new.migrate()
    new.drain()
    backup, dropped = old.status().jobs
    assert (f"{backup.next_times[0]:%H:%M}", dropped.name) == ("03:30", "dropped")
    assert (old.runs("dropped"), old.select("dropped").count()) == ([], 0)
    assert [job.name for job in new.status().jobs] == ["backup"]
    new.close()
    old.close()


def test_a_look_creates_no_store(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(tempfile, "tempdir", str(scratch := tmp_path / "scratch"))
    scratch.mkdir()
    old = checkout(url := f"sqlite:///{tmp_path}/misspelt/store.db", "02:30")
    for name in LOOKS.keys() - {"run"}:
        LOOKS[name](old)
    assert ([job.name for job in old.status().jobs], old.check_store()) == (["backup"], [])
    with pytest.raises(bide.NotFound, match="no store"):
        old.backup("backup.db")
    assert not (tmp_path / "misspelt").exists()

    new = checkout(url, "03:30")
    run = new.get("backup").enqueue()
    assert [each.id for each in old.runs("backup")] == [run.id]
    new.close()
    old.close()
    assert list(scratch.iterdir()) == []


def test_a_look_at_a_missing_store_does_not_let_an_app_into_the_store_that_another_then_creates(tmp_path):
    early, other = checkout(url := f"sqlite:///{tmp_path}/store.db", "02:30"), bide.App("other", store=url)
    backup = early.get("backup")
    other.migrate()
    with pytest.raises(bide.Conflict, match="belongs to the app 'other'"):
        backup.enqueue()
    early.close()
    other.close()


def test_a_look_needs_no_temporary_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "missing"))
    (volume := tmp_path / "volume").mkdir()
    app = checkout(f"sqlite:///{volume}/data/store.db", "02:30")
    assert [job.name for job in app.status().jobs] == ["backup"]
    app.close()
    assert list(volume.iterdir()) == []


def test_an_owner_makes_no_copy_of_the_store_that_it_is_about_to_prepare(tmp_path, monkeypatch):
    monkeypatch.delattr(tempfile, "mkdtemp")
    app = bide.App("test", store=f"sqlite:///{tmp_path}/store.db")
    app.drain()
    app.close()
    assert (tmp_path / "store.db").exists()
