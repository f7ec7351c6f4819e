"""The async forms, none of which touches the store on the event loop."""

import asyncio
import inspect
import threading

import pytest

import bide
from bide.store.postgres.server import Server

NO_STORE_IO = {
    "App": "around_attempt around_enqueue configure job lifespan running webhook workflow",
    "Enqueuer": "child_run",
    "Extensions": "call current_call event host_version permission",
    "Job": "child_run encode_arguments options",
    "Notifications": "send",  # It is a job's handler.
    "Policies": "make_key sign",
    "Selection": "as_of suited_to",
    "Workflow": "child_run encode_arguments options step",
}


def holders_of_the_store():
    """Each class that is exported or is a part of an app, and whose objects are made with a way to the store."""
    app = bide.App("test")
    parts = [type(getattr(app, name)) for name in dir(app) if not name.startswith("_") and name != "internals"]
    exported = [each for name in bide.__all__ if inspect.isclass(each := getattr(bide, name))]
    for kind in {*parts, *exported, *bide.Job.__bases__}:
        takes = inspect.getfullargspec(kind.__init__).args if inspect.isfunction(kind.__init__) else ()
        if kind is bide.App or ({"runtime", "control"} & set(takes) and not hasattr(kind, "__aenter__")):
            yield kind


def test_every_call_that_touches_the_store_has_an_async_form():
    lacking = {}
    for kind in holders_of_the_store():
        methods = {name for name, _ in inspect.getmembers(kind, inspect.isfunction) if not name.startswith("_")}
        plain = {name for name in methods if not name.endswith("_async")}
        assert all(inspect.iscoroutinefunction(getattr(kind, name)) for name in methods - plain)
        if names := sorted(name for name in plain if f"{name}_async" not in methods):
            lacking[kind.__name__] = " ".join(names)
    assert lacking == NO_STORE_IO


@pytest.fixture
def app(store_url, monkeypatch):
    """Its store fails the test if it is used on the main thread while a loop runs there."""
    app = bide.App("test", store=store_url)
    app.migrate()
    store = app.internals.runtime.store

    def off_the_loop(method):
        def checked(*arguments):
            with pytest.raises(RuntimeError, match="no running event loop"):
                asyncio.get_running_loop()
            return method(*arguments)

        return checked

    for name in ("read", "write", "follow"):
        monkeypatch.setattr(store, name, off_the_loop(getattr(store, name)))
    yield app
    app.close()


def test_a_job_is_used_and_steered_from_a_loop(app):
    @app.job
    async def double(ctx, n: int = 1) -> int:
        assert threading.current_thread() is threading.main_thread()
        return 2 * n

    async def main():
        run, later = await double.enqueue_async(2), await double.options(delay="1h").enqueue_async(3)
        with pytest.raises(TimeoutError, match="is still ready after"):
            await run.result_async("50ms")
        await app.pause_async("double")
        assert "paused" in (await app.why_async("double")).codes
        await app.resume_async("double")
        await app.drain_async()
        assert (await run.result_async(), len(await run.receipts_async())) == (4, 1)
        assert await later.cancel_async()
        with pytest.raises(bide.RunFailed, match="cancelled"):
            await later.result_async()
        (info,) = await app.finish_async([await double.now_async()])
        assert (info.state, (await double.info_async()).last.id) == ("succeeded", info.id)
        assert await app.select("double", state="cancelled").count_async() == 1
        await app.tables.migrate_async("notes", ["CREATE TABLE notes (n integer)"])
        await app.tables.write_async(lambda sql: sql.execute("INSERT INTO notes VALUES (5)"))
        assert await app.tables.read_async(lambda sql: sql.execute("SELECT n FROM notes").fetchall()) == [(5,)]
        assert (await app.extensions.list_async(), (await app.privacy.read_async()).anonymous) == ([], False)
        with pytest.raises(bide.NotFound):
            await app.run_async(99)

    asyncio.run(main())


def test_the_service_is_asked_and_changes_are_followed_from_a_loop(app):
    job = app.job(name="job")(lambda ctx: None)

    async def main():
        assert (await app.service.desired_async(), await app.notifications.targets_async()) == (frozenset(), {})
        threads = asyncio.Queue()
        stop = await app.follow_async(lambda: threads.put_nowait(threading.current_thread()))
        await job.enqueue_async()
        assert await asyncio.wait_for(threads.get(), 30) is threading.main_thread()
        await stop()
        assert await (await app.select_async("job", since="1h")).count_async() == 1
        await app.close_async()

    asyncio.run(main())


def test_a_cancelled_drain_stops_its_owner(app):
    began = threading.Event()

    @app.job(idempotent=True)
    def slow(ctx):
        began.set()
        ctx.sleep("1h")

    async def main():
        run = await slow.enqueue_async()
        draining = asyncio.create_task(app.drain_async(grace="0s"))
        await asyncio.to_thread(began.wait)
        draining.cancel()
        with pytest.raises(asyncio.CancelledError):
            await draining
        assert ((await run.info_async()).state, (await app.status_async()).owners) == ("ready", [])

    asyncio.run(main())


def test_300_waiters_share_one_listener_and_a_few_connections(app, store_url, monkeypatch):
    echo = app.job(name="echo", idempotent=True)(lambda ctx, n: n)
    owner = bide.App("test", store=store_url)
    owner.job(name="echo", idempotent=True)(lambda ctx, n: n)
    store, listeners, connections = app.internals.runtime.store, [], []
    follow, connect = store.follow, Server.connect
    monkeypatch.setattr(store, "follow", lambda changed: listeners.append(changed) or follow(changed))
    monkeypatch.setattr(Server, "connect", lambda *args, **given: connections.append(1) or connect(*args, **given))

    async def main():
        runs = await asyncio.gather(*(echo.enqueue_async(n) for n in range(300)))
        waiting = asyncio.gather(*(run.result_async("60s") for run in runs))
        await asyncio.sleep(0.1)
        await owner.drain_async()
        return await waiting

    assert asyncio.run(main()) == list(range(300))
    owner.close()
    assert len(listeners) == 1
    assert len(connections) in (range(1, 13) if store.shared else [0])  # The owner's are among them.


def test_a_waiter_outlasts_a_restart_of_the_database(restartable_postgres):
    app = bide.App("test", store=restartable_postgres.new_store())
    app.migrate()
    job = app.job(name="job")(lambda ctx: "done")

    async def main():
        waiting = asyncio.create_task((await job.enqueue_async()).result_async("60s"))
        await asyncio.to_thread(restartable_postgres.stop)
        try:
            await asyncio.sleep(0.2)
        finally:
            await asyncio.to_thread(restartable_postgres.start)
        await app.drain_async()
        return await waiting

    assert asyncio.run(main()) == "done"
    app.close()
