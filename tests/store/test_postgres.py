"""PostgreSQL as people have it: with a role's timeouts, an old encoding, a pooler, or a link that freezes."""

import re
import threading
from contextlib import closing

import pytest
from support.postgres import PASSWORD
from support.programs import require
from support.project import eventually

import bide

psycopg = pytest.importorskip("psycopg")

from support.links import Link, pgbouncer  # noqa: E402

from bide.store.postgres import connection, listener  # noqa: E402


@pytest.fixture
def open_app():
    apps = []

    def open_app(store, **options):
        apps.append(app := bide.App("shop", store=store, **options))
        app.migrate()
        return app

    yield open_app
    for app in apps:
        app.close()


def execute(url, statement):
    with psycopg.connect(url, autocommit=True) as db:
        db.execute(statement)


@pytest.mark.parametrize(
    "form",
    [
        "postgresql+psycopg://bide:{password}@127.0.0.1:{port}/{database}",
        "postgresql+asyncpg://bide:{password}@127.0.0.1:{port}/{database}?ssl=disable",
        "postgresql+asyncpg://bide:{password}@127.0.0.1:{port}/{database}?prepared_statement_cache_size=0",
        "postgresql+psycopg://bide:{password}@/{database}?host=127.0.0.1:{port}&options=-c+statement_timeout%3D5s",
        "postgis://bide:{password}@127.0.0.1:{port}/{database}?client_encoding=latin1",
        "host=127.0.0.1 port={port} dbname={database} user=bide password='{password}'",
        " password = {password} user = bide\nhost = 127.0.0.1 port = {port} dbname = {database}\r\n",
    ],
)
def test_the_addresses_that_people_have_are_taken(postgres, open_app, form):
    database = postgres.new_database().rpartition("/")[2]
    app = open_app(form.format(password=PASSWORD, port=postgres.port, database=database))
    assert app.status().store == f"postgresql://bide@127.0.0.1:{postgres.port}/{database}"


def test_a_malformed_list_of_keys_does_not_show_its_password():
    with pytest.raises(bide.InvalidInput, match="host=HOST") as refusal:
        bide.App("shop", store="host=127.0.0.1 password=two marker").status()
    assert "marker" not in str(refusal.value)


def test_a_roles_timeouts_do_not_end_the_owner(postgres, open_app):
    app = open_app(url := postgres.new_database())
    execute(
        url,
        """CREATE FUNCTION slowly() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(0.4); RETURN NEW; END';
        CREATE TRIGGER slowly BEFORE INSERT ON bide_attempts FOR EACH ROW EXECUTE FUNCTION slowly();
        DO $$ DECLARE setting text; BEGIN
            FOR setting IN SELECT name FROM pg_settings WHERE name IN ('statement_timeout', 'transaction_timeout') LOOP
                EXECUTE format('ALTER ROLE bide IN DATABASE %I SET %I = 300', current_database(), setting);
            END LOOP;
        END $$""",
    )
    app.close()
    assert app.finish([app.job(name="job")(lambda ctx: None).enqueue()])[0].state == "succeeded"


def test_a_statement_that_an_administrator_cancels_is_tried_again(postgres, open_app):
    app = open_app(url := postgres.new_database())
    execute(
        url,
        """CREATE SEQUENCE tries;
        CREATE FUNCTION once() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN
            IF nextval(''tries'') = 1 THEN PERFORM pg_cancel_backend(pg_backend_pid()), pg_sleep(5); END IF;
            RETURN NEW;
        END';
        CREATE TRIGGER once BEFORE INSERT ON bide_attempts FOR EACH ROW EXECUTE FUNCTION once()""",
    )
    (info,) = app.finish([app.job(name="job")(lambda ctx: None).enqueue()])
    assert (info.state, info.attempts) == ("succeeded", 1)


def test_a_latin1_database_holds_any_text(postgres, open_app):
    execute(postgres.url(), "CREATE DATABASE latin ENCODING 'LATIN1' LOCALE 'C' TEMPLATE template0")
    app, text = open_app(postgres.url("latin")), "Zoë owes \\ 5 € 🙂"
    echo = app.job(name="echo")(lambda ctx, text: text)

    @app.job
    def refuse(ctx):
        raise bide.Fail("Zoë owes 5 €")

    runs = [echo.options(unique="€").enqueue(text), refuse.enqueue()]
    with psycopg.connect(postgres.url("latin")) as own:
        runs.append(echo.options(connection=own).enqueue(text))
    assert echo.options(unique="€").enqueue(text) == runs[0]
    app.drain()
    assert (runs[0].result(), runs[1].info().error, runs[2].result()) == (text, "Zoë owes 5 \\u20ac", text)


def test_an_old_server_is_refused(postgres):
    def as_13(answer):
        return re.sub(rb"(?<=server_version\0)\d\d", b"13", answer)

    with Link(postgres.port, rewrite=as_13) as link:
        app = bide.App("shop", store=link.reroute(postgres.new_store()))
        with pytest.raises(bide.StoreError, match="is PostgreSQL 13, and Bide needs 14 or later"):
            app.drain()


def test_connections_that_freeze_are_given_up_and_the_work_goes_on(postgres, open_app, monkeypatch):
    monkeypatch.setattr(connection, "_OPENING_PATIENCE", 1000)
    monkeypatch.setattr(listener, "_RECHECK", 0.5)
    monkeypatch.setattr(connection.BoundedConnection, "patience", 1000)
    with Link(postgres.port) as link:
        app = open_app(link.reroute(postgres.new_store()))
        job = app.job(name="job")(lambda ctx: 7)
        with app.running():
            assert job.enqueue().result("30s") == 7
            link.freeze()
            assert job.enqueue().result("30s") == 7


def test_a_connection_that_freezes_in_mid_transaction_is_an_error(postgres, open_app, monkeypatch):
    monkeypatch.setattr("bide.store.postgres.store._LONGEST_CLIENT_STATEMENT", 1000)
    monkeypatch.setattr(connection, "_MARGIN", 100)
    with Link(postgres.port) as link:
        app = open_app(link.reroute(postgres.new_store()))
        with pytest.raises(bide.StoreBusy, match=r"has not answered for .*may or may not be stored"):  # noqa: SIM117
            with app.tables.write():
                link.freeze()


@pytest.mark.parametrize("mode", ["transaction", "session"])
def test_behind_a_pooler_the_work_runs_and_deafness_is_reported(postgres, open_app, caplog, mode):
    with pgbouncer(require("pgbouncer"), postgres, mode) as port:
        url = postgres.new_database().replace(f":{postgres.port}/", f":{port}/")
        app, other, release = open_app(url), open_app(url), threading.Event()
        app.tables.migrate("own", ["CREATE TABLE seen (n integer)"])

        def record(sql, n):
            sql.execute("INSERT INTO seen VALUES (?)", [n])

        for each in (app, other):
            job = each.job(name="job", on_commit=record)(lambda ctx, n: release.wait() and ctx.commit(n))
        with app.running(), other.running(), closing(open_app(url)) as client:
            eventually(lambda: len(client.status().owners) == 2)
            release.set()
            runs = [job.enqueue(n) for n in range(20)]
            assert {run.wait("30s").state for run in runs} == {"succeeded"}
            assert len(client.status().owners) == 2
            deaf = [problem for problem in client.check_store() if "pooler in transaction mode" in problem]
        with app.tables.read() as sql:
            assert sorted(sql.execute("SELECT n FROM seen").fetchall()) == [(n,) for n in range(20)]
        assert app.status().owners == []
    warnings = [message for message in caplog.messages if "pooler in transaction mode" in message]
    assert (len(deaf), len(warnings)) == ((1, 2) if mode == "transaction" else (0, 0))


def test_an_owner_whose_listen_fails_says_so_and_polls(postgres, open_app, caplog, monkeypatch):
    def refuse(source, connection, channel):
        connection.execute("DO 'BEGIN RAISE feature_not_supported USING MESSAGE = ''no LISTEN here''; END'")

    monkeypatch.setattr(listener, "hears_echo", refuse)
    app = open_app(postgres.new_store())
    job = app.job(name="job")(lambda ctx: 7)
    with app.running():
        assert job.enqueue().result("30s") == 7
    assert ["LISTEN fails (no LISTEN here)" in message for message in caplog.messages] == [True]


def test_a_command_that_is_offered_leaves_out_the_password_of_a_list_of_keys(postgres, project):
    database = postgres.new_database().rpartition("/")[2]
    project.options = [
        "--store",
        f"host=127.0.0.1 password = '{PASSWORD}' port={postgres.port} user=bide dbname={database}",
    ]
    project.bide("migrate")
    assert f"--store 'host=127.0.0.1  port={postgres.port} user=bide dbname={database}' run" in project.bide("status")


@pytest.mark.parametrize("text", ["a\0b", "a\udcffb"], ids=["NUL", "lone surrogate"])
def test_text_that_no_database_holds_does_not_end_the_owner(store_url, open_app, text, caplog):
    caplog.set_level("CRITICAL", "bide")  # The failure's traceback has the text, which pytest-xdist cannot carry.
    app = open_app(store_url)

    @app.job
    def refuse(ctx):
        ctx.progress(1, 2, text)
        raise bide.Fail(text)

    (info,) = app.finish([refuse.enqueue()])
    assert (info.state, info.error[0], info.error[-1]) == ("failed", "a", "b")


def test_a_service_is_refused_if_only_the_shell_has_the_stores_password(postgres, project, monkeypatch):
    monkeypatch.setenv("PGPASSWORD", PASSWORD)
    project.settings = f"store={postgres.new_store().replace(f':{PASSWORD}', '')!r}"
    app = project.write("").app
    app.migrate()
    assert "no password supplied" in project.bide("service", "install", expect=2)
    assert app.service.desired() == frozenset()
