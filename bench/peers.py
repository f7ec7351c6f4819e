"""The no-op job in pgqueuer and DBOS. Run as `python peers.py ROLE ARGS...`, like subjects.py."""

import asyncio
import sys
import time

from subjects import FOLDER, STORE, mark, names

CHAINS = 5


def pgqueuer_drain(count):
    import asyncpg
    from pgqueuer import Queries, QueueManager
    from pgqueuer.db import AsyncpgDriver
    from pgqueuer.types import QueueExecutionMode

    async def main():
        queries = Queries(AsyncpgDriver(await asyncpg.connect(STORE)))
        await queries.install()
        await queries.enqueue(["noop"] * count, [name.encode() for name in names(count)], [0] * count)
        manager = QueueManager(queries)

        @manager.entrypoint("noop")
        async def noop(job):
            mark(job.payload.decode())

        await manager.run(mode=QueueExecutionMode.drain)

    asyncio.run(main())


def start_dbos():
    from dbos import DBOS

    DBOS(config={"name": "bench", "system_database_url": STORE or f"sqlite:///{FOLDER}/dbos.db", "log_level": "ERROR"})
    return DBOS


def dbos_queue(count, listening):
    dbos = start_dbos()
    noop = dbos.workflow(name="noop")(lambda name: mark(name))
    dbos.listen_queues(["bench"] if listening else [])
    dbos.launch()
    queue = dbos.register_queue("bench")
    for name in [] if listening else names(count):
        queue.enqueue(noop, name)
    if listening:  # it runs many at once and in no order, so the last to be enqueued says little about the end
        while not (FOLDER / "last").exists() or dbos.list_workflows(status=["ENQUEUED", "PENDING"], limit=1):
            time.sleep(0.05)
        mark("last")
    dbos.destroy(workflow_completion_timeout_sec=10)


def dbos_fill(count):
    dbos_queue(count, listening=False)


def dbos_drain(count):
    dbos_queue(count, listening=True)


def dbos_chain(length):
    dbos = start_dbos()
    step = dbos.step(name="step")(lambda number: number)
    chain = dbos.workflow(name="chain")(lambda: [step(number) for number in range(length)][-1])
    dbos.launch()
    chain()
    began = time.perf_counter()
    for _ in range(CHAINS):
        chain()
    print((time.perf_counter() - began) / CHAINS)
    dbos.destroy()


if __name__ == "__main__":
    globals()[sys.argv[1]](int(sys.argv[2]))
