"""Testing an app: what was enqueued, one handler with a real context, and draining."""

import asyncio
import sqlite3
import threading
from contextlib import closing
from datetime import date

import pytest
from sqlalchemy import text
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine

import bide


@pytest.fixture
def remind(app):
    @app.job
    def remind(ctx, user: int, day: date | None = None, loud: bool = False) -> str:
        return threading.current_thread().name

    return remind


def test_arguments_are_matched_by_name_with_their_types_and_defaults(harness, app, remind):
    jobs = harness(app)
    jobs.assert_not_enqueued(remind)
    run = remind.options(delay="1h").enqueue(7, date(2030, 1, 2))
    assert jobs.assert_enqueued(remind, day=date(2030, 1, 2), loud=False).run == run
    with pytest.raises(AssertionError, match=r"no run of remind .* \{'user': 8\}(.|\n)*'user': 7"):
        jobs.assert_enqueued(remind, user=8)
    with pytest.raises(AssertionError, match="'user': 7"):
        jobs.assert_not_enqueued(remind, user=7)
    with pytest.raises(bide.InvalidInput, match="'usr'"):
        jobs.assert_not_enqueued(remind, usr=7)
    jobs.drain()
    assert run.state == "waiting"
    jobs.advance("1h")
    jobs.drain()
    assert (run.result(), jobs.enqueued()) == ("MainThread", [])


def test_one_handler_is_called_with_a_real_context_and_nothing_else_runs(harness, app, remind):
    @app.job
    def plan(ctx, users: list[int]) -> int:
        for user in users:
            ctx.enqueue(remind, user)
        ctx.commit()
        ctx.sleep("30m")
        return 12 // len(users)

    jobs = harness(app)
    assert jobs.call(plan, [1, 2]) == 6
    assert [each.arguments["user"] for each in jobs.enqueued(remind)] == [1, 2]
    with pytest.raises(ZeroDivisionError):
        jobs.call(plan, [])


def test_draining_raises_what_a_handler_raised_unless_told_not_to(harness, app):
    broken = app.job(name="broken", retry=bide.Fixed("1m"))(lambda ctx: {}["key"])
    jobs, run = harness(app), broken.enqueue()
    with pytest.raises(KeyError):
        jobs.drain()
    jobs.advance("1m")
    jobs.drain(check=False)
    assert run.info().attempts == 2


def test_a_plain_connection_that_rolls_back(harness, app, remind):
    with closing(sqlite3.connect(":memory:")) as db:
        jobs = harness(app, connection=db)
        remind.options(connection=db).enqueue(1)
        db.commit()
        undone = remind.options(connection=db).enqueue(2)
        db.rollback()
        assert [each.arguments["user"] for each in jobs.enqueued()] == [1]
        jobs.drain()
        assert undone.info().attempts == 0


def test_a_unique_run_does_not_merge_with_one_that_was_rolled_back(harness, app, remind):
    with closing(sqlite3.connect(":memory:")) as db:
        jobs, once = harness(app, connection=db), remind.options(connection=db, unique="reminder")
        once.enqueue(1)
        db.rollback()
        kept = once.enqueue(2)
        assert once.enqueue(3) == kept
        assert [each.arguments["user"] for each in jobs.enqueued()] == [2]
        jobs.drain()
        assert [info.id for info in app.runs(state="succeeded")] == [kept.id]


def test_an_async_session_is_shared_with_handlers(harness, app):
    async def main():
        engine = create_async_engine("sqlite+aiosqlite://")
        async with AsyncSession(engine) as session:

            @app.job
            async def count(ctx) -> int:
                await ctx.sleep_async("1m")
                return await session.scalar(text("SELECT count(*) FROM users"))

            jobs = harness(app, connection=session)
            await session.execute(text("CREATE TABLE users (id int)"))
            await session.execute(text("INSERT INTO users VALUES (1)"))
            run = await count.options(connection=session).enqueue_async()
            await app.drain_async()
            assert (await run.result_async(), await jobs.call_async(count)) == (1, 1)
            await count.options(connection=session).enqueue_async()
            await session.rollback()
            assert await jobs.enqueued_async() == []
        await engine.dispose()

    asyncio.run(main())
