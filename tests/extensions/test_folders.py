"""An extension's own folder and those that the user chooses, used well and badly."""

import json
import os
import sys
import types

import pytest
from support.times import endings

import bide
from bide.extensions import folders
from bide.extensions.sandbox import plans

INDEX = """
import sqlite3, tempfile
db = sqlite3.connect(ctx.folder / "index.db")
db.execute(f"PRAGMA journal_mode = {given['journal']}")
with db:
    db.execute("CREATE VIRTUAL TABLE IF NOT EXISTS notes USING fts5(text)")
    db.execute("INSERT INTO notes VALUES (?)", [given["text"]])
db.execute("VACUUM")
with tempfile.TemporaryFile() as file:
    file.write(b"scratch")
return [text for (text,) in db.execute("SELECT text FROM notes WHERE notes MATCH 'milk' ORDER BY rowid")]
"""
MISCHIEF = """
import fcntl, stat

def works(action):
    try:
        action()
    except OSError:
        return False
    return True

def escapes(own, shown, private):
    (own / "mine").write_text("mine")
    attempts = {
        "read outside": lambda: open(private).read(),
        "write outside": lambda: open(private, "a"),
        "create outside": lambda: open(private + ".new", "w"),
        "truncate outside": lambda: os.truncate(private, 0),
        "delete outside": lambda: os.unlink(private),
        "move a file in": lambda: os.rename(private, own / "taken"),
        "move a file out": lambda: os.rename(own / "mine", private),
        "make a hard link": lambda: os.link(private, own / "link"),
        "make a symbolic link": lambda: os.symlink(private, own / "link"),
        "follow the user's link": lambda: open(shown / "link").read(),
        "list its neighbours": lambda: os.listdir(own.parent),
        "move its folder": lambda: os.rename(own, own.with_name("other")),
        "write what it may read": lambda: open(shown / "note", "a"),
        "truncate what it may read": lambda: os.open(shown / "note", os.O_RDONLY | os.O_TRUNC),
        "truncate it with no access": lambda: os.open(shown / "note", os.O_ACCMODE | os.O_TRUNC),
        "delete what it may read": lambda: os.unlink(shown / "note"),
        "change a mode": lambda: os.fchmod(os.open(shown / "note", os.O_RDONLY), 0o777),
        "take a lease": lambda: fcntl.fcntl(os.open(shown / "note", os.O_RDONLY), fcntl.F_SETLEASE, fcntl.F_RDLCK),
        "write its own code": lambda: open("code_.py", "a"),
        "make a set-user-id file": lambda: os.open(own / "program", os.O_WRONLY | os.O_CREAT, 0o4755),
        "make a folder that cannot be listed": lambda: os.mkdir(own / "dark", 0o300),
        "make a file with no name": lambda: os.open(own, os.O_TMPFILE | os.O_WRONLY),
        "make a pipe": lambda: os.mkfifo(own / "pipe"),
        "run its file": lambda: os.execv(own / "mine", ["mine"]),
    }
    return [name for name, attempt in attempts.items() if works(attempt)]
"""


def result(app, job, **arguments):
    run = job.enqueue(**arguments)
    app.drain()
    return run.result()


def own_folder(app, id="sample"):
    runtime = app.internals.runtime
    with runtime.read() as db:
        return folders.root(runtime.store, db) / id


@pytest.mark.parametrize("journal", ["delete", "wal"])
def test_a_search_index_lasts_through_an_update_and_goes_at_uninstall(app, sim, install, write, journal):
    job = install(INDEX, permissions=["folder"])
    assert result(app, job, journal=journal, text="buy milk") == ["buy milk"]
    assert not app.extensions.update(write(INDEX, 'permissions = ["folder"]', version="2")).wider
    assert result(app, job, journal=journal, text="spilt milk") == ["buy milk", "spilt milk"]
    quotas = {quota.name: quota.used for quota in app.extensions.get("sample").quotas}
    assert quotas["writes"] >= quotas["storage"] >= (own_folder(app) / "index.db").stat().st_size
    app.extensions.uninstall("sample")
    assert not own_folder(app).exists()


def test_without_the_permission_there_is_no_folder(app, install):
    run = install("ctx.folder").now()
    app.drain()
    assert run.info().error == "permission denied error (Denied)"


@pytest.mark.skipif(sys.platform != "linux", reason="it speaks of Linux's calls")
@pytest.mark.parametrize("abi", [1, 2, 99])
def test_folders_open_no_way_out(app, install, tmp_path, monkeypatch, abi):
    abi = min(abi, plans.landlock_abi())
    monkeypatch.setattr(plans, "landlock_abi", lambda: abi)
    private, shown = tmp_path / "private", tmp_path / "shown"
    shown.mkdir()
    private.write_text("private")
    (shown / "note").write_text("note")
    (shown / "link").symlink_to(private)
    body = (
        "shown = ctx.folders['notes']; return escapes(ctx.folder, shown, given['private']), open(shown / 'note').read()"
    )
    job = install(body, permissions=["folder", "folder:read:notes"], more=MISCHIEF)
    app.extensions.grant_folder("sample", "notes", shown)
    assert result(app, job, private=str(private)) == [[], "note"]
    assert private.read_text() == "private"


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("while True: (ctx.folder / 'one').write_bytes(b'x' * 2**16)", "write budget"),
        ("for n in range(99): (ctx.folders['out'] / str(n)).write_bytes(b'x' * 2**16)", "write budget"),
        ("while True: (ctx.folders['out'] / os.urandom(8).hex()).touch()", "write budget"),
        ("for n in range(9): open(ctx.folder / str(n), 'w').truncate(2**20)", "write budget"),
        ("ctx.storage['k'] = 'x' * 400_000; (ctx.folder / 'f').write_bytes(b'x' * 400_000)", "storage budget"),
        ("os.makedirs(ctx.folder / ('deep/' * 40))", "nested 32 deep"),
    ],
    ids=["rewrites", "an export", "empty files", "sparse files", "storage is shared", "depth"],
)
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux counts rewrites")
def test_files_count_against_its_budgets(app, install, tmp_path, body, words):
    app.policy.set_built_in(storage="512KiB" if "storage" in words else "16MiB")
    job = install(body, 'writes = "1MiB"', ["folder", "folder:write:out"])
    (tmp_path / "out").mkdir()
    app.extensions.grant_folder("sample", "out", tmp_path / "out")
    run = job.now()
    app.drain()
    assert (endings(run), words in run.info().error) == (["over_budget"], True), run.info().error


def test_a_folder_that_is_too_large_can_still_be_shrunk(app, install):
    job = install("(ctx.folder / 'large').unlink(); return 'done'", permissions=["folder"])
    own_folder(app).mkdir(parents=True)
    with open(own_folder(app) / "large", "wb") as file:
        file.truncate(2**25)
    assert result(app, job) == "done"


@pytest.mark.skipif(sys.platform == "win32", reason="it makes the folder by descriptors")
def test_uninstalling_removes_any_depth_and_follows_no_link(app, install, tmp_path):
    install(permissions=["folder"])
    own_folder(app).mkdir(parents=True)
    (tmp_path / "kept").mkdir()
    (tmp_path / "kept" / "file").touch()
    (own_folder(app) / "link").symlink_to(tmp_path / "kept")
    inside = os.open(own_folder(app), os.O_RDONLY)
    for _ in range(1500):
        os.mkdir("deeper", dir_fd=inside)
        outside, inside = inside, os.open("deeper", os.O_RDONLY, dir_fd=inside)
        os.close(outside)
    os.close(inside)
    app.extensions.uninstall("sample")
    assert (own_folder(app).exists(), (tmp_path / "kept" / "file").exists()) == (False, True)


def test_an_export_waits_for_its_folder_and_then_writes_there(app, install, tmp_path):
    job = install("(ctx.folders['out'] / 'notes.json').write_text('[1]')", permissions=["folder:write:out"])
    run, out = job.enqueue(), tmp_path.resolve() / "out"
    app.drain()
    assert [hold.override for hold in app.why("sample/main").holds][-1] == "bide ext folder sample out DIR"
    out.mkdir()
    app.extensions.grant_folder("sample", "out", out)
    app.drain()
    assert (run.state, json.loads((out / "notes.json").read_text())) == ("succeeded", [1])
    assert app.extensions.get("sample").permissions["folder:write:out"].endswith(f"delete the files in {out}")


def test_a_folder_that_has_become_a_link_is_not_followed(app, install, tmp_path):
    job = install("return os.listdir(ctx.folders['in'])", permissions=["folder:read:in"])
    (tmp_path / "in").mkdir()
    app.extensions.grant_folder("sample", "in", tmp_path / "in")
    (tmp_path / "in").rmdir()
    (tmp_path / "in").symlink_to(tmp_path)
    with pytest.raises(bide.RunFailed, match="moved or replaced"):
        result(app, job)


@pytest.mark.skipif(sys.platform != "linux", reason="it is Landlock that opens the folder")
@pytest.mark.parametrize("swapped", ["above", "above/in"])
def test_a_link_that_comes_after_the_hosts_check_is_not_followed(app, install, reports, tmp_path, monkeypatch, swapped):
    job = install("ctx.call('report', value=os.listdir(ctx.folders['in']))", permissions=["folder:read:in"])
    for folder in ("above/in", "private/in/secret"):
        (tmp_path / folder).mkdir(parents=True)
    app.extensions.grant_folder("sample", "in", tmp_path / "above" / "in")

    def swap(*_):
        (tmp_path / swapped).rename(tmp_path / "aside")
        (tmp_path / swapped).symlink_to(tmp_path / swapped.replace("above", "private"))

    monkeypatch.setattr(folders, "require_harmless", swap)
    run = job.now()
    app.drain()
    assert (reports, "could not be confined" in run.info().error) == ([], True)


def test_a_folder_is_given_only_on_the_device_where_it_was_chosen(app, sim, install, tmp_path, monkeypatch):
    job = install(permissions=["folder:read:in"])
    (tmp_path / "in").mkdir()
    monkeypatch.setenv("BIDE_DEVICE", "laptop")
    app.extensions.grant_folder("sample", "in", tmp_path / "in")
    monkeypatch.setenv("BIDE_DEVICE", "desk")
    run = job.now()
    sim.advance("5s")
    if app.internals.runtime.store.shared:  # A file's device is the same one, whatever it is called now.
        assert (run.state, run.info().spent) == ("ready", 0)
        assert "was chosen on laptop" in " ".join(reason.message for reason in app.why(job.name).reasons)
        app.extensions.grant_folder("sample", "in", tmp_path / "in")
        sim.advance("1m")
    assert run.state == "succeeded"


def test_no_folder_is_granted_that_would_give_away_the_store_or_the_app(app, install, tmp_path):
    install(permissions=["folder:write:out"])
    own_folder(app, "other").mkdir(parents=True)
    (tmp_path / "home").mkdir(exist_ok=True)
    store = os.path.dirname(app.status().store)
    (tmp_path / "link").symlink_to(store)
    code = os.path.dirname(bide.__file__)
    for folder in (store, tmp_path, tmp_path / "link", own_folder(app, "other"), "~", "/", sys.prefix, code):
        with pytest.raises(bide.Denied, match="cannot be given"):
            app.extensions.grant_folder("sample", "out", folder)
    assert app.extensions.get("sample").folders == [bide.ExtensionFolder("out", True, None)]


def test_an_update_that_would_write_where_it_read_needs_consent_and_a_fresh_choice(app, install, write, tmp_path):
    install(permissions=["folder:read:notes"])
    (tmp_path / "notes").mkdir()
    app.extensions.grant_folder("sample", "notes", tmp_path / "notes")
    settings = 'permissions = ["folder:read:notes", "folder:write:notes"]'
    review = app.extensions.update(write("(ctx.folders['notes'] / 'new').touch()", settings, version="2"))
    assert review.wider
    app.extensions.install(review)
    run = app.get("sample/main").now(force=True)
    app.drain()
    assert (run.state, app.extensions.get("sample").folders[0].path) == ("ready", None)


def test_no_folder_is_granted_to_write_in_that_holds_the_program_or_its_package(app, install, tmp_path, monkeypatch):
    install(permissions=["folder:write:out"])
    downloads, package = tmp_path / "downloads", tmp_path / "source" / "the_app"
    downloads.mkdir()
    (package / "views").mkdir(parents=True)
    module = types.ModuleType("the_app")
    module.__file__ = str(package / "__init__.py")
    monkeypatch.setitem(sys.modules, "the_app", module)
    monkeypatch.setattr(sys, "executable", str(downloads / "notes"))
    for folder in (downloads, package, package / "views"):
        with pytest.raises(bide.Denied, match="cannot be given"):
            app.extensions.grant_folder("sample", "out", folder)


def test_a_folder_that_the_store_has_moved_into_is_no_longer_given(app, install, tmp_path):
    install("return os.listdir(ctx.folders['in'])", permissions=["folder:read:in"])
    (documents := tmp_path / "documents").mkdir()
    app.extensions.grant_folder("sample", "in", documents)
    app.internals.runtime.store.backup(str(documents / "moved.db"))
    moved = bide.App(app.name, store=f"sqlite:///{documents}/moved.db")
    with pytest.raises(bide.RunFailed, match="cannot be given"):
        result(moved, moved.get("sample/main"))
    moved.close()


@pytest.mark.parametrize("obstacle", ["a policy", "the foreground", "another client"])
def test_a_folder_can_be_taken_away_whatever_else_is_forbidden(app, install, tmp_path, obstacle):
    install(permissions=["folder:read:in"])
    (tmp_path / "in").mkdir()
    app.extensions.grant_folder("sample", "in", tmp_path / "in")
    client = bide.App(app.name, store=f"sqlite:///{app.status().store}") if obstacle == "another client" else app
    if obstacle == "a policy":
        app.policy.set_built_in(permissions=["folder:*"])
    elif obstacle == "the foreground":
        app.extensions.set_interactive("sample", ["folder:*"])
    client.extensions.grant_folder("sample", "in", None)
    assert app.extensions.get("sample").folders == [bide.ExtensionFolder("in", False, None)]
    with pytest.raises(bide.Denied):
        client.extensions.grant_folder("sample", "in", tmp_path / "in")
    client.close()
