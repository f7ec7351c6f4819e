"""The same no-op job in Bide and in huey, and the processes that the benchmark times.

Run as `python subjects.py ROLE ARGS...` with BENCH_DIR set to an empty folder.
"""

import json
import os
import sys
import time
from pathlib import Path

import bide

FOLDER = Path(os.environ["BENCH_DIR"])
STORE = os.environ.get("BENCH_STORE")
app = bide.App("bench", store=STORE) if STORE else bide.App("bench", data_dir=FOLDER / "bide")


def mark(name):
    """Only a drain's first and last runs leave a time, so start-up is not counted for anyone."""
    if name:
        (FOLDER / name).write_text(repr(time.monotonic()))


@app.job(idempotent=True)
def idempotent(ctx: bide.Context, name: str = "") -> None:
    mark(name)


@app.job
def plain(ctx: bide.Context, name: str = "") -> None:
    mark(name)


@app.job
def stopwatch(ctx: bide.Context, sent: float) -> float:
    return time.monotonic() - sent


@app.job(idempotent=True)
async def waiting(ctx: bide.Context, name: str = "") -> None:
    with (FOLDER / "began").open("a") as file:
        file.write(".")
    await ctx.sleep_async("10m")


@app.job(when=[bide.Mains()])
def blocked(ctx: bide.Context) -> None:
    raise AssertionError("the benchmark sets the device to battery")


@app.job(template=True)
def daily(ctx: bide.Context) -> None:
    pass


def names(count):
    return ["first", *[""] * (count - 2), "last"]


def huey_task():
    from huey import SqliteHuey

    huey = SqliteHuey(filename=str(FOLDER / "huey.db"), fsync=True, results=False)
    return huey, huey.task(name="noop")(lambda name: mark(name))


def timed(call, count):
    began = time.perf_counter()
    for name in names(count):
        call(name)
    return count / (time.perf_counter() - began)


def enqueue(count):
    app.migrate()
    return timed(lambda name: plain.enqueue(name=name), int(count))


def enqueue_many(count):
    app.migrate()
    began = time.perf_counter()
    plain.enqueue_many({"name": name} for name in names(int(count)))
    return int(count) / (time.perf_counter() - began)


def huey_enqueue(count):
    return timed(huey_task()[1], int(count))


def migrate():
    app.migrate()


def fill(job, count):
    globals()[job].enqueue_many({"name": name} for name in names(int(count)))


def fill_blocked(count):
    app.device.set(power="battery")
    blocked.enqueue_many({} for _ in range(int(count)))


def add_schedules(count):
    for number in range(int(count)):
        app.add(f"daily {number}", daily, on=bide.Every("24h"))


def fill_and_wait(count):
    idempotent.enqueue_many({} for _ in range(int(count)))[-1].wait()


def drain_some(count):
    """The time for each of the first runs of a longer queue."""
    with app.running():
        app.run(1).wait()
        began = time.monotonic()
        while app.run(int(count)).state != "succeeded":
            time.sleep(0.02)
        return (time.monotonic() - began) / int(count)


def drain():
    app.drain()


def huey_drain(workers):
    consumer = huey_task()[0].create_consumer(workers=int(workers), periodic=False)
    consumer.start()
    while not (FOLDER / "last").exists():
        time.sleep(0.2)
    consumer.stop(graceful=True)


def serve():
    with app.running() as owner:
        owner.wait()


def start_delays(count):
    delays = []
    for _ in range(int(count)):
        delays.append(stopwatch.enqueue(time.monotonic()))
        time.sleep(0.02)
    return [run.result("30s") for run in delays]


def enqueue_times_during_drain():
    app.migrate()
    times = []
    while not (FOLDER / "first").exists():
        time.sleep(0.01)
    while not (FOLDER / "last").exists():
        began = time.perf_counter()
        stopwatch.options(delay="1h").enqueue(0.0)
        times.append(time.perf_counter() - began)
        time.sleep(0.002)
    return times


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
