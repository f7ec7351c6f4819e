"""What waiting costs: held runs, bursts of events, flexible timers and a busy neighbour. Linux only."""

import time

from harness import Trial, at_rest, interleaved, run_parts, show
from runtime import bide_drain

import bide
from bide.testing import Simulator


def idle():
    with Trial() as trial:
        (watched := trial.folder / "watched").mkdir()
        trial.do("fill_blocked", 1000)
        trial.run(trial.bide("add", "index", "--watch", str(watched), "--", "true"))
        trial.run(trial.bide("add", "often", "--every", "1s", "--when", "mains", "--", "true"))
        with trial.background(trial.bide("run", "-q")) as owner:
            switches, resident = at_rest(owner)
    figure = f"{switches}, at {resident:.1f} MiB"
    show("Runs held and a watch active: context switches in 30 s", figure, "0", switches == 0)


def blocked():
    for job, kind in (("idempotent", "idempotent"), ("plain", "not idempotent")):
        rates = interleaved(
            {held: lambda held=held, job=job: bide_drain(job, "threads", held) for held in (0, 100_000)}
        )
        slower = 100 * (1 - rates[100_000] / rates[0])
        show(f"100,000 held runs slow a drain ({kind}) by", f"{slower:.1f}%", "< 10%", slower < 10)


def burst():
    with Trial() as trial:
        app = bide.App("burst", data_dir=trial.folder)
        app.job(name="index", on=bide.Event("changed"))(lambda ctx: None)
        with app.running():
            began = time.monotonic()
            for _ in range(100_000):
                app.emit("changed")
            took = time.monotonic() - began
            app.drain()
        runs = app.runs()
    figure = f"{len(runs)}, for {sum(run.merged + 1 for run in runs):,} events in {took:.0f} s"
    show("Runs from a burst of events", figure, "<= 2", len(runs) <= 2)


def flex():
    for power in ("battery", "mains"):
        app = bide.App("flex")
        hourly = app.job(name="hourly", template=True)(lambda ctx: None)
        with Simulator(app) as sim:
            sim.set(power=power)
            for number in range(100):  # spread over the whole hour, which is the hardest case
                app.add(f"job {number}", hourly, on=bide.Every("1h", flex="15m"))
                sim.advance("36s")
            sim.wakeups = 0
            sim.advance("24h")
            each, runs = sim.wakeups / 24, len(app.runs(limit=10_000))
        figure = f"{each:.1f}, for {runs:,} runs in a day"
        show(f"Wakeups an hour, 100 hourly jobs with 15m flex, on {power}", figure, "<= 5", each <= 5)


def fairness():
    app, order = bide.App("fair"), []

    def work(ctx):
        order.append(ctx.job)
        ctx.sleep("1s")

    busy, quiet = (app.job(name=name, group=bide.Group(name))(work) for name in ("busy", "quiet"))
    with Simulator(app) as sim:
        busy.enqueue_many({} for _ in range(10_000))
        sim.advance("10.5s")
        started = len(order)
        quiet.enqueue()
        sim.advance("5s")
    ahead = order.index("quiet") - started
    show("Of another group's 10,000 runs, those that start first", str(ahead), "0", ahead == 0)


if __name__ == "__main__":
    run_parts([idle, blocked, burst, flex, fairness])
