"""Nothing that the host does with the store's files loses a run that was accepted."""

import os
import shutil
import sqlite3
import sys
from contextlib import closing

import pytest

import bide
from bide.store.sqlite.connection import LOG_LIMIT

posix = pytest.mark.skipif(sys.platform == "win32", reason="Windows's locks belong to a handle")

COPY_THEN_CRASH = """
    import shutil, sqlite3
    job = app.job(name="job")(lambda ctx: None)

    def copy_then_crash(own_connection):
        connection = sqlite3.connect("data/bide.db", isolation_level=None) if own_connection else None
        enqueue = job.options(connection=connection).enqueue
        for number in range(25):
            if number == 5:
                shutil.copytree("data", "copy")
                subprocess.run([sys.executable, "-c", "import sqlite3; db = sqlite3.connect('data/bide.db'); "
                    "db.execute('SELECT * FROM bide_runs'); db.close()"], check=True)
            try:
                note(enqueue().id)
            except bide.StoreError as error:
                note(error, "refusals")
        os._exit(0)
"""


@pytest.fixture
def jobs(project):
    project.settings = f"data_dir={str(project.folder / 'data')!r}"
    jobs = project.write(COPY_THEN_CRASH)
    jobs.app.migrate()
    jobs.app.close()
    return jobs


@posix
@pytest.mark.parametrize("own_connection", [False, True])
def test_a_copy_of_the_folder_and_then_a_crash_lose_nothing(project, jobs, own_connection):
    assert project.start("-c", f"import jobs; jobs.copy_then_crash({own_connection})").wait() == 0
    assert len(project.notes()) == len(jobs.app.runs(limit=100)) == 25


@posix
def test_a_system_without_such_locks_stops_accepting_at_once(project, jobs):
    unknown_command = "from bide.store.sqlite import pins; pins._SET_LOCK = 9999"
    assert project.start("-c", f"{unknown_command}; import jobs; jobs.copy_then_crash(False)").wait() == 0
    assert len(project.notes()) == len(jobs.app.runs(limit=100)) == 5
    assert ["removed or replaced while it was open" in line for line in project.notes("refusals")] == [True] * 20


@posix
def test_a_copy_in_mid_transaction_lets_no_second_writer_in(project, jobs):
    impatient = "from bide.runtime import location; location._PATIENCE_OWN = 0.1; import jobs, bide\n"
    enqueue = "try: jobs.job.enqueue()\nexcept bide.StoreBusy: raise SystemExit(7)"
    jobs.job.enqueue()
    with jobs.app.tables.write() as sql:
        sql.execute("CREATE TABLE own (id)")
        shutil.copytree(project.folder / "data", project.folder / "copy")
        assert project.start("-c", impatient + enqueue).wait() == 7


@posix
def test_a_store_whose_folder_is_removed_accepts_nothing_more(project, jobs):
    jobs.job.enqueue()
    shutil.rmtree(project.folder / "data")
    for _ in range(2):
        with pytest.raises(bide.StoreError, match="removed or replaced while it was open"):
            jobs.job.enqueue()


@posix
def test_closing_the_app_leaves_the_hosts_own_connection_its_locks(project, jobs):
    jobs.job.enqueue()
    with closing(sqlite3.connect(project.folder / "data" / "bide.db")) as own:
        own.execute("SELECT * FROM bide_runs").fetchall()
        jobs.app.close()
        project.bide("status")
        assert (project.folder / "data" / "bide.db-wal").exists()


def test_the_last_process_to_end_leaves_one_whole_file(project, jobs):
    assert project.start("-c", "import jobs; jobs.job.enqueue()").wait() == 0
    assert [name for name in os.listdir(project.folder / "data") if name.endswith(("-wal", "-shm"))] == []


def test_checkpoints_keep_the_log_short_and_run_only_under_the_write_lock(app, monkeypatch):
    """SQLite's WAL-reset bug needs a checkpoint and another connection's write at the same time."""
    app.migrate()
    path, connect, locked, automatic = app.status().store, sqlite3.connect, [], []
    app.close()

    def try_to_write(statement):
        if "wal_checkpoint" in statement:
            with closing(connect(path, timeout=0)) as other:
                try:
                    other.execute("BEGIN IMMEDIATE")
                    locked.append(False)
                except sqlite3.OperationalError:
                    locked.append(True)

    def traced(*arguments, **options):
        automatic.append(connection := connect(*arguments, **options))
        connection.set_trace_callback(try_to_write)
        return connection

    monkeypatch.setattr(sqlite3, "connect", traced)
    job, sizes = app.job(name="job")(lambda ctx, text: None), []
    for _ in range(300):
        job.enqueue("x" * 50_000)
        sizes.append(os.path.getsize(f"{path}-wal"))
    assert max(sizes) < LOG_LIMIT * 1.05
    assert (3 <= len(locked) <= 8, set(locked)) == (True, {True})
    assert {connection.execute("PRAGMA wal_autocheckpoint").fetchone() for connection in automatic} == {(0,)}
