"""The same async job in Bide, pgqueuer and Oban, each in one process on uvloop.

Run as `python async_drains.py SYSTEM RUNS AT_ONCE WAIT_MS` with BENCH_STORE set to an empty database. It prints the
runs a second, and this process's CPU seconds for a run, from the first handler's start to the last one's end.
"""

import asyncio
import json
import os
import sys
import time

import uvloop

STORE = os.environ["BENCH_STORE"]


class Tally:
    def __init__(self, runs, wait):
        self.runs, self._left, self._wait = runs, runs, wait
        self._began = None
        self.done = asyncio.Event()

    async def work(self):
        if self._began is None:
            self._began = time.perf_counter(), time.process_time()
        if self._wait:
            await asyncio.sleep(self._wait)
        self._left -= 1
        if not self._left:
            wall, cpu = time.perf_counter() - self._began[0], time.process_time() - self._began[1]
            print(json.dumps([self.runs / wall, cpu / self.runs]))
            self.done.set()


async def bide(tally, at_once):
    """With a job's default settings, so no run is claimed before it has a slot."""
    import bide

    app = bide.App("bench", store=STORE)

    @app.job
    async def job(ctx):
        await tally.work()

    app.migrate()
    job.enqueue_many([{}] * tally.runs)
    async with app.running(concurrency=at_once):
        await tally.done.wait()


async def pgqueuer(tally, at_once):
    """Its batches are as large as it allows, which is half of its concurrency."""
    import asyncpg
    from pgqueuer import Queries, QueueManager
    from pgqueuer.db import AsyncpgDriver
    from pgqueuer.types import QueueExecutionMode

    queries = Queries(AsyncpgDriver(await asyncpg.connect(STORE)))
    await queries.install()
    await queries.enqueue(["job"] * tally.runs, [None] * tally.runs, [0] * tally.runs)
    manager = QueueManager(queries)

    @manager.entrypoint("job")
    async def job(job):
        await tally.work()

    await manager.run(mode=QueueExecutionMode.drain, batch_size=at_once // 2, max_concurrent_tasks=at_once)


async def oban(tally, at_once):
    import oban
    from oban import schema
    from psycopg_pool import AsyncConnectionPool

    @oban.worker(queue="default")
    class Job:
        async def process(self, job):
            await tally.work()

    async with AsyncConnectionPool(STORE, open=False) as pool:
        await schema.install(pool)
        instance = oban.Oban(pool=pool, queues={"default": at_once})
        await instance.enqueue_many([Job.new({}) for _ in range(tally.runs)])
        async with instance:
            await tally.done.wait()


if __name__ == "__main__":
    runs, at_once, wait = map(int, sys.argv[2:])
    uvloop.run(globals()[sys.argv[1]](Tally(runs, wait / 1000), at_once))
