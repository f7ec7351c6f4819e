"""An upgrade is all or nothing, and waits until the owners of the earlier release have stopped."""

import os
import sqlite3
import subprocess
import sys
from contextlib import ExitStack, closing
from itertools import count
from pathlib import Path

import psycopg
import pytest
from support.programs import python_command

import bide
from bide.store.sqlite import listeners

HERE = Path(__file__).parent
CONTENTS = """SELECT (SELECT string_agg(table_name || column_name || data_type, ' ' ORDER BY table_name, column_name)
        FROM information_schema.columns WHERE table_schema = 'public'),
    (SELECT string_agg(indexdef, ' ' ORDER BY indexname) FROM pg_indexes WHERE schemaname = 'public'),
    (SELECT string_agg(run::text, ' ' ORDER BY id) FROM bide_runs AS run),
    (SELECT string_agg(job::text, ' ' ORDER BY id) FROM bide_jobs AS job),
    (SELECT version FROM bide_migrations WHERE name = 'bide')"""


@pytest.fixture
def old_file(tmp_path):
    with closing(sqlite3.connect(path := tmp_path.resolve() / "store.db")) as db:
        db.executescript((HERE / "sqlite_1.sql").read_text("utf-8"))
    return path


@pytest.fixture
def old_database(postgres):
    with psycopg.connect(url := postgres.new_database()) as db:
        db.execute((HERE / "postgres_1.sql").read_text("utf-8"))
        db.execute("UPDATE public.bide_owners SET lease_until = NULL")  # The dump's clock was set to a later year.
    return url


def dump(path):
    with closing(sqlite3.connect(path)) as db:
        return list(db.iterdump())


def kill_each_statement_in_turn(path):
    """Prints how many were killed. A fork for each is much quicker than an interpreter."""
    old, connect = dump(path), sqlite3.connect
    for fatal in count():
        if (child := os.fork()) == 0:
            numbers = count()

            def traced(*arguments, fatal=fatal, numbers=numbers, **options):
                db = connect(*arguments, **options)
                db.execute("PRAGMA cache_size = 1")  # Uncommitted pages then reach the log, as in a large store.
                db.set_trace_callback(lambda statement: next(numbers) == fatal and os.kill(os.getpid(), 9))
                return db

            sqlite3.connect = traced
            bide.App("released", store=f"sqlite:///{path}").migrate()
            os._exit(0)
        assert os.waitpid(child, 0)[1] in (0, 9)
        if dump(path) != old:
            print(fatal)
            return


@pytest.mark.skipif(sys.platform == "win32", reason="it forks")
def test_a_sqlite_migration_that_is_killed_at_any_statement_leaves_the_old_store(old_file, tmp_path):
    (untroubled := tmp_path / "untroubled.db").write_bytes(old_file.read_bytes())
    with closing(bide.App("released", store=f"sqlite:///{untroubled}")) as app:
        app.migrate()
    killed = subprocess.run(python_command(kill_each_statement_in_turn, old_file), check=True, stdout=subprocess.PIPE)
    assert int(killed.stdout) > 40
    assert dump(old_file) == dump(untroubled)


def test_a_postgresql_migration_that_is_killed_at_any_statement_leaves_the_old_store(old_database):
    with psycopg.connect(old_database, autocommit=True) as db, closing(bide.App("released", store=old_database)) as app:
        db.execute("""CREATE SCHEMA test; CREATE SEQUENCE test.left MINVALUE -1000 MAXVALUE 1000 INCREMENT -1;
            CREATE FUNCTION test.kill() RETURNS event_trigger LANGUAGE plpgsql AS 'BEGIN
                IF nextval(''test.left'') = 0 THEN PERFORM pg_terminate_backend(pg_backend_pid()), pg_sleep(9); END IF;
            END';
            CREATE EVENT TRIGGER kill ON ddl_command_end EXECUTE FUNCTION test.kill()""")
        old = db.execute(CONTENTS).fetchone()
        for fatal in count():
            db.execute("SELECT setval('test.left', %s, false)", [fatal])
            try:
                app.migrate()
                break
            except bide.StoreBusy:
                assert db.execute(CONTENTS).fetchone() == old
        assert (fatal > 20, db.execute(CONTENTS).fetchone()[-1], app.run(1).result()) == (True, 2, "hello Zoë")


@pytest.mark.parametrize("dialect", ["sqlite", "postgres"])
def test_a_store_is_not_upgraded_under_an_owner_of_the_earlier_release(request, dialect):
    with ExitStack() as owner:
        if dialect == "sqlite":
            path = request.getfixturevalue("old_file")
            os.mkdir(f"{path}-bide")
            owner.callback(listeners.Listener(os.path.join(f"{path}-bide", "owner"), lambda messages: None).close)
            url = f"sqlite:///{path}"
        else:
            url = request.getfixturevalue("old_database")
            db = owner.enter_context(psycopg.connect(url, autocommit=True, application_name="bide owner 1"))
            db.execute("""UPDATE bide_owners SET info = (info::jsonb || '{"presence": "bide owner 1"}')::text""")
            owner.callback(db.execute, "SET application_name = ''")
        app = bide.App("released", store=url)
        with pytest.raises(bide.StoreError, match=r"earlier release of Bide is running \(process \d+ on laptop\)"):
            app.migrate()
    with closing(app):
        app.migrate()
        assert app.run(1).result() == "hello Zoë"


def test_a_look_or_a_backup_leaves_the_store_to_the_earlier_release(old_file, tmp_path):
    old, app = dump(old_file), bide.App("released", store=f"sqlite:///{old_file}")
    names = [job.name for job in app.status().jobs]
    assert app.runs()
    app.backup(tmp_path / "backup.db")
    assert dump(old_file) == dump(tmp_path / "backup.db") == old

    with closing(sqlite3.connect(old_file)) as db, db:  # The earlier release goes on using it.
        db.execute("UPDATE bide_jobs SET paused_at = 1")
    assert all(job.paused for job in app.status().jobs)
    app.resume(names[0])
    assert dump(old_file) != old
    assert not app.get(names[0]).info().paused
    app.close()
