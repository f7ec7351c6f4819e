"""A chain beside the same in DBOS on SQLite, and what the width of a fan-out costs."""

import time

from harness import Trial, interleaved, run_parts, show

import bide

LENGTH, CHAINS = 100, 5


def seconds_each(app, start, times):
    with app.running():
        start().result()
        began = time.perf_counter()
        for _ in range(times):
            start().result()
        return (time.perf_counter() - began) / times


def bide_chain():
    with Trial() as trial:
        app = bide.App("chain", data_dir=trial.folder)
        job, flow, after = app.job(name="step")(lambda ctx: 1), app.workflow("chain"), []
        for number in range(LENGTH):
            after = [flow.step(job, name=f"step {number}", after=after)]
        return seconds_each(app, flow.start, CHAINS)


def dbos_chain():
    with Trial() as trial:
        return trial.run(trial.role("dbos_chain", LENGTH, script="peers.py"))


def chain():
    times = interleaved({"Bide": bide_chain, "DBOS": dbos_chain})
    figure = f"{1000 * times['Bide']:.0f} ms, {times['Bide'] / times['DBOS']:.2f} x DBOS's time"
    show(f"A chain of {LENGTH} steps", figure, "<= 1 x", times["Bide"] <= times["DBOS"])


def fan_out_time(width):
    with Trial() as trial:
        app = bide.App("fan", data_dir=trial.folder)
        flow = app.workflow("fan")
        each = flow.step(app.job(name="each")(lambda ctx, item: item), over="items", each="item", max_items=width)
        flow.step(app.job(name="join")(lambda ctx: sum(ctx.results["each"])), after=[each])
        return seconds_each(app, lambda: flow.start(items=list(range(width))), 1)


def fan_out():
    times = interleaved({width: lambda width=width: fan_out_time(width) for width in (1000, 10_000)}, 3)
    ratio = times[10_000] / times[1000]
    show("A fan-out of 10,000, against one of 1,000", f"{times[10_000]:.1f} s, {ratio:.1f} x", "<= 12 x", ratio <= 12)


if __name__ == "__main__":
    run_parts([chain, fan_out])
