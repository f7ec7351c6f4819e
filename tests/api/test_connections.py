"""`connection=` with each driver: a run is accepted at the caller's commit, or never."""

import asyncio
import sqlite3
from contextlib import asynccontextmanager, closing, suppress
from uuid import uuid4

import aiosqlite
import asyncpg
import psycopg
import psycopg2
import psycopg2.extras
import pytest
import sqlalchemy
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import Session, scoped_session, sessionmaker
from support.links import pgbouncer
from support.programs import require

import bide


async def done(value):
    return await value if asyncio.iscoroutine(value) or hasattr(value, "__await__") else value


class Caller:
    """One driver's connection. Its methods are async, whether or not the driver is."""

    def __init__(self, connection, execute, is_async):
        self.connection, self._execute, self._is_async = connection, execute, is_async

    async def sql(self, text):
        await done(self._execute(text))

    async def end(self, verb):
        if isinstance(self.connection, asyncpg.Connection):
            await self.sql(f"{verb}; BEGIN")
        else:
            await done(getattr(self.connection, verb)())

    async def enqueue(self, job, *args, **options):
        enqueuer = job.options(connection=self.connection, **options)
        return await enqueuer.enqueue_async(*args) if self._is_async else enqueuer.enqueue(*args)

    async def emit(self, app, event):
        return await done((app.emit_async if self._is_async else app.emit)(event, connection=self.connection))


@asynccontextmanager
async def connect(kind, url, **settings):
    library, _, driver = kind.partition("+")
    is_async, path = "async" in kind or "aio" in kind, url.removeprefix("sqlite:///")
    if driver:
        address = url.replace("://", f"+{driver}://", 1)
        engine = (create_async_engine if is_async else sqlalchemy.create_engine)(address, connect_args=settings)
        session = AsyncSession if is_async else Session
        connection = session(engine) if library.endswith("session") else await done(engine.connect())
        caller = Caller(connection, lambda text: connection.execute(sqlalchemy.text(text)), is_async)
    elif kind == "psycopg2":
        connection = psycopg2.connect(url, cursor_factory=psycopg2.extras.RealDictCursor)
        caller = Caller(connection, connection.cursor().execute, False)
    else:
        connection = await done(
            {
                "sqlite3": lambda: sqlite3.connect(path),
                "aiosqlite": lambda: aiosqlite.connect(path),
                "psycopg": lambda: psycopg.connect(url, row_factory=psycopg.rows.dict_row, **settings),
                "async psycopg": lambda: psycopg.AsyncConnection.connect(url),
                "asyncpg": lambda: asyncpg.connect(url, **settings),
            }[kind]()
        )
        caller = Caller(connection, connection.execute, is_async)
        if kind == "asyncpg":
            await caller.sql("BEGIN")
        if "sqlite" in kind:
            connection.row_factory = lambda cursor, row: {"row": row}
    try:
        yield caller
    finally:
        await done(connection.close())
        if driver:
            await done(engine.dispose())


KINDS = [
    *("sqlite3", "aiosqlite", "session+pysqlite", "connection+pysqlite", "session+aiosqlite", "connection+aiosqlite"),
    *("psycopg", "async psycopg", "psycopg2", "asyncpg", "session+psycopg", "session+psycopg2", "connection+psycopg"),
    *("session+asyncpg", "connection+asyncpg", "async session+psycopg"),
]
POOLED = {
    "psycopg": {"prepare_threshold": None},
    "asyncpg": {"statement_cache_size": 0},
    "session+asyncpg": {
        "statement_cache_size": 0,
        "prepared_statement_cache_size": 0,
        "prepared_statement_name_func": lambda: f"__asyncpg_{uuid4()}__",
    },
}


@pytest.fixture(scope="module")
def databases(postgres):
    return postgres.new_database(), postgres.new_database()


@pytest.fixture
def declare(request, tmp_path):
    """An app with an empty store that suits the kind, one job, and the address of another database."""
    apps = []

    def declare(kind, **settings):
        url, other = f"sqlite:///{tmp_path}/ours.db", f"sqlite:///{tmp_path}/other.db"
        if "sqlite" not in kind:
            url, other = request.getfixturevalue("databases")
            with psycopg.connect(url) as connection:
                connection.execute("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
        apps.append(app := bide.App("test", store=url, **settings))
        app.migrate()

        @app.job
        def echo(ctx, text: str) -> str:
            return text

        return app, echo, url, other

    yield declare
    for app in apps:
        app.close()


def results(app):
    app.drain()
    return [app.run(info.id).result(timeout="1s") for info in reversed(app.runs("echo"))]


@pytest.mark.parametrize("kind", KINDS)
def test_a_run_is_accepted_at_the_commit_or_never(declare, kind):
    app, echo, url, other = declare(kind)
    flow = app.workflow("flow")
    flow.step(echo)
    app.drain()

    async def main():
        async with connect(kind, url) as caller:
            await caller.enqueue(echo, "rolled back")
            await caller.end("rollback")
            await caller.enqueue(echo, "100% é $1 ?")
            await caller.sql("SAVEPOINT inner_part")
            await caller.enqueue(echo, "undone")
            await caller.sql("ROLLBACK TO inner_part")
            first = await caller.enqueue(echo, "replaced", unique="one", delay="1h")
            second = await caller.enqueue(echo, "unique", unique="one", if_exists="replace")
            assert (second.id, second.admission) == (first.id, "coalesce")
            assert app.runs() == []
            await caller.end("commit")
        async with connect(kind, other) as stranger:
            with pytest.raises(bide.InvalidInput, match=r"another database|but the store is"):
                await stranger.enqueue(echo, "astray")
            await stranger.sql("SELECT 1")  # Its transaction is unharmed.

    asyncio.run(main())
    assert results(app) == ["100% é $1 ?", "unique"]


@pytest.mark.parametrize("kind", ["sqlite3", "session+aiosqlite", "psycopg", "session+asyncpg"])
def test_an_event_counts_at_the_commit_or_never(declare, kind):
    app, _, url, _ = declare(kind)
    app.job(name="listener", on=bide.Event("saved"))(lambda ctx: ctx.cause.count)

    async def main():
        async with connect(kind, url) as caller:
            for ending in ("rollback", "commit"):
                assert (await caller.emit(app, "saved"), await caller.emit(app, "unheard of")) == (1, 0)
                await caller.end(ending)

    asyncio.run(main())
    with suppress(ZeroDivisionError), app.tables.write() as sql:
        assert app.emit("saved", connection=sql) == 1
        raise ZeroDivisionError
    app.drain()
    assert [app.run(info.id).result() for info in app.runs("listener")] == [1]


@pytest.mark.parametrize("kind", ["aiosqlite", "asyncpg", "session+asyncpg"])
def test_many_runs_and_a_workflow_join_an_async_transaction(declare, kind):
    app, echo, url, _ = declare(kind)
    flow = app.workflow("flow")
    flow.step(echo)

    async def main():
        async with connect(kind, url) as caller:
            await echo.options(connection=caller.connection).enqueue_many_async({"text": text} for text in "ab")
            await flow.options(connection=caller.connection).enqueue_async(text="c")
            with pytest.raises(bide.InvalidInput, match="enqueue_async"):
                echo.options(connection=caller.connection).enqueue("refused")
            await caller.end("commit")

    asyncio.run(main())
    assert sorted(results(app)) == ["a", "b", "c"]


def test_the_commit_wakes_an_owner_and_a_connection_with_no_transaction_commits_at_once(declare):
    app, echo, url, _ = declare("asyncpg")

    async def main():
        async with app.running(), asyncpg.create_pool(url, min_size=1) as pool, pool.acquire() as connection:
            async with connection.transaction():
                joined = await echo.options(connection=connection).enqueue_async("joined")
            assert await joined.result_async("20s") == "joined"
            alone = await echo.options(connection=connection).enqueue_async("alone")
            assert (connection.is_in_transaction(), await alone.result_async("20s")) == (False, "alone")
            with pytest.raises(bide.InvalidInput, match=r"not a asyncpg\.pool\.Pool"):
                await echo.options(connection=pool).enqueue_async("refused")

    asyncio.run(main())


def test_a_scoped_session_joins_a_plain_enqueue_and_is_refused_by_an_async_one(declare):
    app, echo, url, _ = declare("sqlite3")
    session = scoped_session(sessionmaker(sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool)))
    with pytest.raises(bide.InvalidInput, match="use `enqueue`"):
        asyncio.run(echo.options(connection=session).enqueue_async("in a session that nobody commits"))
    echo.options(connection=session).enqueue("joined")
    session.commit()
    session.remove()
    assert results(app) == ["joined"]


def test_an_address_whose_password_sqlalchemy_has_hidden_is_refused():
    url = sqlalchemy.make_url("postgresql+psycopg://bide:secret@127.0.0.1/shop")
    for given in (url, str(url)):
        with pytest.raises(bide.InvalidInput, match="hide_password=False"):
            bide.App("shop", store=given)


def test_an_enqueue_that_waits_for_a_lock_can_be_cancelled_and_stores_nothing(declare):
    app, echo, url, _ = declare("asyncpg")

    async def main():
        async with connect("asyncpg", url) as holder, connect("asyncpg", url) as waiter:
            await waiter.sql("COMMIT")
            await holder.enqueue(echo, "holder", unique="one")
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(waiter.enqueue(echo, "waiter", unique="one"), 0.3)
            await holder.end("rollback")
            assert not waiter.connection.is_in_transaction()

    asyncio.run(main())
    assert app.runs() == []


def test_a_connection_in_pipeline_mode_is_refused_before_anything_is_stored(declare):
    app, echo, url, _ = declare("psycopg")
    with psycopg.connect(url) as connection:
        echo.options(connection=connection).enqueue("before")
        with connection.pipeline(), pytest.raises(bide.InvalidInput, match="pipeline mode"):
            echo.options(connection=connection).enqueue("within")
    assert results(app) == ["before"]


@pytest.mark.parametrize("kind", ["psycopg", "asyncpg", "session+asyncpg"])
def test_an_enqueue_joins_through_a_pooler_that_changes_the_server_for_each_transaction(postgres, kind):
    """Each driver is set as its manual says for such a pooler, and so keeps no prepared statement."""
    with pgbouncer(require("pgbouncer"), postgres, "transaction") as port:
        url = postgres.new_database().replace(f":{postgres.port}/", f":{port}/")
        app = bide.App("test", store=url)
        app.migrate()
        echo = app.job(name="echo")(lambda ctx, text: text)

        async def main():
            async with connect(kind, url, **POOLED[kind]) as caller, connect(kind, url, **POOLED[kind]) as other:
                for n in range(16):  # By default, psycopg prepares a statement at its sixth use.
                    each = other if n % 3 else caller
                    await each.enqueue(echo, str(n), **({"unique": str(n)} if n % 4 == 3 else {}))
                    await each.end("rollback" if n == 0 else "commit")

        with closing(app):
            asyncio.run(main())
            assert results(app) == [str(n) for n in range(1, 16)]


def test_the_options_in_sqlalchemys_address_of_a_file_are_no_part_of_its_name(declare):
    _, echo, url, _ = declare("sqlite3")
    run = echo.enqueue("here")
    with closing(bide.App("test", store=f"{url}?timeout=30&check_same_thread=false")) as other:
        assert [info.id for info in other.runs()] == [run.id]


def test_a_tenant_is_reached_and_the_callers_search_path_is_kept(declare):
    app, echo, url, _ = declare("psycopg", tenant="joined")
    with psycopg.connect(url) as connection:
        echo.options(connection=connection).enqueue("in its schema")
        assert connection.execute("SHOW search_path").fetchone() == ('"$user", public',)
    assert results(app) == ["in its schema"]


def test_a_copy_of_the_database_and_the_other_kind_of_database_are_refused(declare, postgres, tmp_path):
    app, echo, url, _ = declare("psycopg")
    app.drain()
    app.close()
    with psycopg.connect(postgres.url(), autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE a_copy TEMPLATE {url.rpartition('/')[2]}")
    with psycopg.connect(postgres.url("a_copy")) as copy, closing(sqlite3.connect(tmp_path / "a.db")) as lite:
        for job, connection in ((echo, copy), (echo, lite), (declare("sqlite3")[1], copy)):
            with pytest.raises(bide.InvalidInput, match="another database"):
                job.options(connection=connection).enqueue("astray")


@pytest.mark.parametrize("kind", [kind for kind in KINDS if "sqlite" not in kind and "connection" not in kind])
def test_later_plain_enqueues_take_one_statement_and_store_the_same(declare, kind):
    app, echo, url, _ = declare(kind)

    async def main():
        async with connect(kind, url) as caller:
            for options in ({}, {}, {"queue": "mail", "priority": "core"}):
                await caller.enqueue(echo, "100% é", **options)
            with psycopg.connect(url) as onlooker:
                query = "SELECT query FROM pg_stat_activity WHERE state = 'idle in transaction'"
                query += " AND datname = current_database()"
                assert onlooker.execute(query).fetchone()[0].startswith("INSERT INTO public.bide_runs")
            await caller.end("commit")

    asyncio.run(main())
    third, second, first = app.runs()
    assert [(run.queue, run.priority) for run in (second, third)] == [("default", "normal"), ("mail", "core")]
    assert first.created_at <= second.created_at <= third.created_at <= app.time()
    assert results(app) == ["100% é"] * 3


def test_the_one_statement_wakes_an_owner_and_heeds_the_limit_and_a_removal(declare):
    app, echo, url, _ = declare("psycopg", max_pending=3)
    added = app.add("added", echo, args={"text": "added"})
    with psycopg.connect(url, autocommit=True) as connection:
        with app.running():
            assert [added.options(connection=connection).enqueue().result("20s") for _ in range(2)] == ["added"] * 2
        app.remove("added")
        with pytest.raises(bide.NotFound):
            added.options(connection=connection).enqueue()
        for _ in range(3):
            echo.options(connection=connection).enqueue("fits")
        with pytest.raises(bide.QueueFull):
            echo.options(connection=connection).enqueue("does not")
