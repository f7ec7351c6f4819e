import shutil
import sqlite3
import sys
import threading
from contextlib import closing
from pathlib import Path

import pytest

import bide


@pytest.fixture
def job(app):
    return app.job(name="job")(lambda ctx, text="": None)


def test_a_backup_under_load_is_one_instant_with_the_hosts_tables(app, tmp_path):
    app.tables.migrate("own", ["CREATE TABLE done (run INTEGER)"])
    midway = threading.Event()

    @app.job(on_commit=lambda sql, run: sql.execute("INSERT INTO done VALUES (?)", [run]).rowcount)
    def record(ctx):
        ctx.commit(ctx.run_id)
        if ctx.run_id == 20:
            midway.set()

    record.enqueue_many([{}] * 300)
    with app.running():
        midway.wait()
        app.backup(tmp_path / "backup.db")
    assert [path.name for path in tmp_path.glob("*backup*")] == ["backup.db"]
    with closing(sqlite3.connect(tmp_path / "backup.db")) as db:
        committed = db.execute("SELECT id FROM bide_runs WHERE commits = 1 ORDER BY id").fetchall()
        assert db.execute("SELECT run FROM done ORDER BY run").fetchall() == committed
        assert (len(committed) >= 20, db.execute("SELECT count(*) FROM bide_runs").fetchone()) == (True, (300,))
    assert sys.platform == "win32" or (tmp_path / "backup.db").stat().st_mode & 0o077 == 0


def test_restore_holds_pending_runs_and_keeps_what_it_replaces(app, job, tmp_path):
    job.enqueue()
    app.backup(tmp_path / "backup.db")
    before = (tmp_path / "backup.db").read_bytes()
    job.enqueue()
    with app.running(), pytest.raises(bide.Conflict, match="an owner is running"):
        app.restore(tmp_path / "backup.db")
    with closing(bide.App("test")) as onlooker:
        assert len(onlooker.runs()) == 2
        restored = app.restore(tmp_path / "backup.db")
        assert [run.state for run in onlooker.runs()] == ["ready"]
    app.drain()
    assert (restored.jobs, app.why("job").codes, app.run(1).state) == (["job"], ["no_owner", "needs_review"], "ready")
    app.approve("job")
    app.drain()
    assert (app.run(1).state, (tmp_path / "backup.db").read_bytes()) == ("succeeded", before)
    app.restore(restored.kept)
    assert len(app.runs()) == 2


@pytest.mark.parametrize("fate", ["damaged", "gone"])
def test_restore_replaces_a_store_that_cannot_be_opened(app, job, tmp_path, fate):
    job.enqueue()
    app.backup(tmp_path / "backup.db")
    path = Path(app.status().store)
    app.close()
    path.write_bytes(b"rubbish" * 1000) if fate == "damaged" else shutil.rmtree(path.parent)
    kept = app.restore(tmp_path / "backup.db").kept
    assert (kept and Path(kept).read_bytes()) == (b"rubbish" * 1000 if fate == "damaged" else None)
    assert (len(app.runs()), app.check_store()) == (1, [])


def test_neither_touches_a_file_that_is_not_a_backup_of_this_store(app, job, tmp_path):
    job.enqueue()
    (tmp_path / "letter").write_text("Dear Zoë", "utf-8")
    (tmp_path / "empty").touch()
    with closing(bide.App("other")) as other:
        other.migrate()
        other.backup(tmp_path / "other")
    app.backup(tmp_path / "cut")
    app.backup(tmp_path / "cut")  # an earlier backup of its own is replaced
    (tmp_path / "cut").write_bytes((tmp_path / "cut").read_bytes()[:20_000])
    refusals = [
        (app.backup, "letter", "not an earlier backup"),
        (app.backup, "other", "not an earlier backup"),
        (app.backup, "nowhere/file", "cannot be written"),
        (app.backup, app.status().store, "the store itself"),
        (app.restore, "letter", "not a backup"),
        (app.restore, "empty", "not a backup"),
        (app.restore, "cut", "is damaged"),
        (app.restore, "missing", "check its path"),
        (app.restore, "other", "a backup of the app 'other'"),
        (app.restore, app.status().store, "the store itself"),
    ]
    for act, name, words in refusals:
        with pytest.raises(bide.BideError, match=words):
            act(tmp_path / name)
    assert ((tmp_path / "letter").read_text("utf-8"), app.why("job").codes) == ("Dear Zoë", ["no_owner"])
    assert list(Path(app.status().store).parent.glob(".*")) == []


def test_a_copy_put_back_beside_a_later_log_is_noticed_and_restore_mends_it(project):
    project.settings = f"data_dir={str(project.folder / 'data')!r}"
    jobs = project.write("job = app.job(name='job')(lambda ctx, text: None)")
    jobs.job.enqueue("early")
    jobs.app.close()
    shutil.copy(project.folder / "data" / "bide.db", project.folder / "copy.db")
    crash = "import jobs, os; [jobs.job.enqueue('x' * 20_000) for _ in range(250)]; os._exit(0)"
    assert project.start("-c", crash).wait() == 0
    shutil.copy(project.folder / "copy.db", project.folder / "data" / "bide.db")
    assert "bide restore" in project.bide("recover", expect=1)
    assert "nothing was changed" in project.bide("restore", "copy.db", input="n\n", expect=1)
    output = project.bide("restore", "copy.db", "--yes")
    assert ("approve job" in output, "kept in" in output) == (True, True)
    assert (len(jobs.app.runs()), jobs.app.check_store()) == (1, [])
    assert project.bide("backup", "new.db") == "Wrote new.db.\n"


def test_on_postgresql_they_name_pg_dump(postgres, tmp_path):
    app = bide.App("shop", store=postgres.new_store())
    for act in (app.backup, app.restore):
        with pytest.raises(bide.Conflict, match="pg_dump"):
            act(tmp_path / "file")
