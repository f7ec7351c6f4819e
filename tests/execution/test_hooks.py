"""Middleware and lifespans, wherever an attempt runs."""

import pytest

HOOKS = """
import asyncio, contextvars

request = contextvars.ContextVar("request", default=None)

@app.around_enqueue
def send_request_id(enqueue):
    enqueue.metadata["request"] = request.get()
    yield

@app.around_attempt
async def outer(ctx):
    token = request.set(ctx.metadata["request"])
    try:
        yield
    except KeyError:
        raise bide.Fail("changed") from None
    finally:
        request.reset(token)

@app.around_attempt
def inner(ctx):
    ctx.effect(f"saw {request.get()}")
    yield

@app.lifespan
async def pool():
    note("opened")
    yield {"loop": asyncio.get_running_loop()}
    await asyncio.sleep(0.05)
    note("closed")

@app.job
def plain(ctx):
    assert ctx.resources["loop"].is_running()
    ctx.enqueue(awaiting)
    return request.get()

@app.job(on_commit=lambda sql, batch: batch + 1)
async def awaiting(ctx):
    assert ctx.resources["loop"] is asyncio.get_running_loop()
    await ctx.sleep_async("1ms")
    return [request.get(), *await asyncio.gather(ctx.commit_async(1), ctx.commit_async(2))]

@app.job
def fails(ctx):
    raise KeyError
"""


@pytest.mark.parametrize(
    "how", ["concurrency=1", "workers=True, concurrency=1", "workers=bide.Workers(processes=1), concurrency=9"]
)
def test_metadata_and_resources_reach_handlers_of_both_kinds(project, store_url, how):
    project.settings = f"store={store_url!r}"
    jobs = project.write(HOOKS, ending=f"if __name__ == '__main__': app.drain({how})")
    jobs.app.migrate()
    jobs.request.set("r1")
    first, failing = jobs.plain.enqueue(), jobs.fails.enqueue()
    assert project.start("jobs.py").wait(60) == 0
    (child,) = jobs.app.runs("awaiting")
    assert (first.result(), jobs.app.run(child.id).result()) == ("r1", ["r1", 2, 3])
    assert (failing.info().error, failing.receipts()[0].effects) == ("changed", ["saw r1"])
    assert project.notes() == ["opened", "closed"]


def test_a_lifespan_that_fails_holds_runs_until_it_works(project):
    jobs = project.write("""
        @app.lifespan
        def pool():
            if not os.path.exists("notes"):
                note("refused")
                raise ConnectionError
            yield {"pool": 7}

        job = app.job(name="job")(lambda ctx: ctx.resources["pool"])
    """)
    project.start_owner()
    run = jobs.job.enqueue()
    assert (run.result("30s"), len(run.receipts()), project.notes()) == (7, 1, ["refused"])
