import sqlite3
import stat
import subprocess
import sys
import threading
from contextlib import closing

import psutil
import pytest
from support.programs import require, unavailable
from support.project import eventually

import bide
from bide.runtime import location


@pytest.fixture
def shared(tmp_path):
    """An app that keeps its runs in a database of the caller's, and a connection of the caller's to it."""
    app = bide.App("shop", store=f"sqlite:///{tmp_path}/shop.db")
    with closing(sqlite3.connect(tmp_path / "shop.db")) as connection:
        connection.row_factory = lambda cursor, row: {"a row": row}
        connection.execute("CREATE TABLE orders (id)")
        yield app, app.job(name="ship")(lambda ctx: None), connection
    app.close()


def test_making_an_app_and_its_jobs_does_no_io(tmp_path):
    bide.App("quiet", data_dir=tmp_path / "data").job(name="job", on=bide.Daily("2:30"))(lambda ctx: None)
    assert not (tmp_path / "data").exists()


def test_the_store_is_private_and_synced(tmp_path):
    (folder := tmp_path / "data").mkdir(0o755)
    app = bide.App("notes", data_dir=folder)
    with app.running():
        modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in (folder, *folder.rglob("*"))}
        with app.tables.read() as sql:
            pragmas = [
                sql.execute(f"PRAGMA {name}").fetchone()[0] for name in ("journal_mode", "synchronous", "fullfsync")
            ]
    assert {"bide.db-wal", "owner", "lock"} < modes.keys()
    assert not any(mode & 0o077 for mode in modes.values())
    assert pragmas == ["wal", 2, 1]


def test_a_run_is_accepted_at_the_callers_commit_even_in_a_new_store(shared):
    app, ship, connection = shared
    for end, count in ((connection.rollback, 0), (connection.commit, 1)):
        connection.execute("INSERT INTO orders VALUES (1)")
        ship.options(connection=connection).enqueue()
        end()
        assert len(app.runs()) == count


def test_the_owner_starts_a_run_once_the_callers_transaction_commits(shared):
    app, ship, connection = shared
    with app.running():
        run = ship.options(connection=connection).enqueue()
        assert app.runs() == []
        connection.commit()
        assert run.wait("30s").state == "succeeded"


def test_a_refusal_leaves_the_callers_transaction_as_it_was(shared):
    app, _, connection = shared
    narrow = app.job(name="narrow", max_pending=1)(lambda ctx: None)
    connection.execute("INSERT INTO orders VALUES (1)")
    with pytest.raises(bide.QueueFull):
        narrow.options(connection=connection).enqueue_many([{}] * 2)
    connection.commit()
    assert (len(connection.execute("SELECT * FROM orders").fetchall()), app.runs()) == (1, [])


def test_blocking_on_ones_own_transaction_fails_and_names_the_cause(shared, monkeypatch):
    monkeypatch.setattr(location, "_PATIENCE_SHARED", 0.05)
    app, ship, connection = shared
    with app.tables.write(), pytest.raises(bide.Conflict, match="would wait for itself"):
        ship.enqueue()
    connection.execute("INSERT INTO orders VALUES (1)")
    with pytest.raises(bide.StoreBusy, match=r"if it is your own, pass its connection with options\(connection"):
        ship.enqueue()


def test_an_enqueue_waits_for_the_hosts_own_transaction_and_is_stored_once(shared, tmp_path):
    app, ship, _ = shared
    first = ship.enqueue()
    with closing(sqlite3.connect(tmp_path / "shop.db", check_same_thread=False)) as host:
        host.execute("INSERT INTO orders VALUES (1)")
        (commit := threading.Timer(0.1, host.commit)).start()
        second = ship.enqueue()
        commit.join()
    assert [run.id for run in app.runs()] == [second.id, first.id]


def test_an_enqueue_notices_that_another_client_has_removed_or_remade_its_job(shared, tmp_path):
    app, ship, _ = shared
    copy = app.add("copy", ship)
    copy.enqueue()
    with closing(bide.App("shop", store=f"sqlite:///{tmp_path}/shop.db")) as other:
        other.remove("copy")
        with pytest.raises(bide.NotFound):
            copy.enqueue()
    app.add("copy", ship)
    run = copy.enqueue()
    app.drain()
    assert run.state == "succeeded"


def test_a_connection_to_another_database_is_refused(shared):
    with closing(sqlite3.connect(":memory:")) as other, pytest.raises(bide.InvalidInput, match="a memory database"):
        shared[1].options(connection=other).enqueue()


def test_the_lock_follows_the_files_real_path(shared, tmp_path):
    (tmp_path / "alias.db").symlink_to(tmp_path / "shop.db")
    with shared[0].running(), bide.App("shop", store=f"sqlite:///{tmp_path}/alias.db").running() as second:
        assert second.standing_by


def test_the_engine_waits_out_a_long_lock_and_no_job_fails_for_it(shared):
    app, _, connection = shared
    started, locked = threading.Event(), threading.Event()

    @app.job
    def job(ctx):
        started.set()
        locked.wait()
        ctx.commit()

    with app.running():
        run = job.enqueue()
        started.wait()
        connection.execute("BEGIN IMMEDIATE")
        locked.set()
        with pytest.raises(TimeoutError):
            run.wait("1s")
        connection.commit()
        assert (run.wait("30s").state, run.info().attempts) == ("succeeded", 1)


def test_a_newer_store_is_refused_untouched(app):
    app.migrate()
    path = app.status().store
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute("UPDATE bide_migrations SET version = 99")
    with pytest.raises(bide.StoreError, match=r"version 99, newer than.*upgrade Bide"):
        bide.App("test").status()


@pytest.mark.parametrize("offset", [0, 4096])
def test_a_damaged_store_is_named_and_left_alone(project, offset):
    project.options = ["--data-dir", "data"]
    project.bide("add", "job", "--", sys.executable)
    path = project.folder / "data" / "bide.db"
    damaged = path.read_bytes()[:offset] + b"\xff" * (path.stat().st_size - offset)
    path.write_bytes(damaged)
    for command in (["status"], ["run"], ["now", "job"]):
        (line,) = project.bide(*command, expect=1).splitlines()
        assert "is damaged" in line
        assert "restore it from a backup" in line
    assert ("is damaged" in project.bide("doctor", expect=1), path.read_bytes()) == (True, damaged)


@pytest.mark.skipif(sys.platform != "linux", reason="it lists open files")
def test_closing_lets_go_of_a_store_that_was_last_found_locked(app):
    app.migrate()
    path = app.status().store
    with closing(sqlite3.connect(path)) as other:
        other.execute("BEGIN IMMEDIATE")
        with pytest.raises(bide.StoreBusy) as kept:  # its traceback keeps the connection alive
            app._runtime.store.step().__enter__()
    app.close()
    assert [file.path for file in psutil.Process().open_files() if path in file.path] == [], kept


FULL_THEN_READ_ONLY = """
import os, subprocess, threading, bide
subprocess.run("mount -t tmpfs -o size=1m none disk".split(), check=True)
app, go = bide.App("small", data_dir="disk/data"), threading.Event()
job = app.job(name="job")(lambda ctx, text="": go.wait())
with app.running():
    accepted = [job.enqueue()]
    subprocess.run("head -c 1m /dev/zero > disk/filler", shell=True)
    try:
        while True:
            accepted.append(job.enqueue("x" * 5000))
    except bide.StoreError as error:
        print(error)
    go.set()
    os.unlink("disk/filler")
    subprocess.run("mount -o remount,size=20m disk".split(), check=True)
    accepted.append(job.enqueue())
    states = {str(run.wait("30s").state) for run in accepted}
    print(states, len(app.runs(limit=1000)) == len(accepted), app.check_store())
app.close()
subprocess.run("mount -o remount,ro disk".split(), check=True)
try:
    job.enqueue()
except bide.StoreError as error:
    print(error)
"""


def test_a_full_disk_and_a_read_only_one_are_named_and_lose_nothing(tmp_path):
    require("unshare")
    (tmp_path / "disk").mkdir()
    if subprocess.run(["unshare", "-Urm", "true"]).returncode:
        unavailable("needs user namespaces")
    argv = ["unshare", "-Urm", sys.executable, "-c", FULL_THEN_READ_ONLY]
    full, afterwards, read_only = subprocess.run(
        argv, cwd=tmp_path, stdout=subprocess.PIPE, text=True
    ).stdout.splitlines()
    assert "disk is full: free some space" in full
    assert afterwards == "{'succeeded'} True []"
    assert "write" in read_only


def test_a_data_directory_that_cannot_be_made_is_named(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(bide.StoreError, match="choose a data directory that you may write to"):
        bide.App("a", data_dir=tmp_path / "file" / "below").status()


def test_processes_that_create_a_store_together_agree(project):
    jobs = project.write("job = app.job(name='job')(lambda ctx: None)")
    clients = [project.start("-c", "import jobs; jobs.job.options(unique='a').enqueue()") for _ in range(6)]
    assert [client.wait() for client in clients] == [0] * 6
    assert len(eventually(jobs.app.runs)) == 1
