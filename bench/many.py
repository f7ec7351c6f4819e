"""What many jobs, partitions and steps cost: CPU time for one run or one add, against a hundredth as many."""

import json
import os
import sys
import threading
import time

from harness import Trial, interleaved, run_parts, show

import bide

FEW, MANY = 100, 10_000
MEASURED, ADDS = 5000, 300
SHAPES = {
    "all due": {},
    "all held": {"when": bide.Mains()},
    "all in one pool": {"pool": bide.Pool("feeds", concurrency=2)},
}


class Subject:
    """An app whose handler notes the process's CPU time at its first call and `MEASURED` calls later."""

    def __init__(self):
        self.app = bide.App("many", data_dir=os.environ["BENCH_DIR"])
        self.calls, self.marks, self.done = iter(range(10**9)), [], threading.Event()

    def work(self, ctx, customer: int = 0):
        if next(self.calls) in (0, MEASURED):
            self.marks.append(time.process_time())
            if len(self.marks) == 2:
                self.done.set()

    def cost_of_a_run(self):
        self.done.wait()
        return (self.marks[1] - self.marks[0]) / MEASURED


def cpu(action):
    began = time.process_time()
    action()
    return time.process_time() - began


def with_jobs(shape, count):
    subject, count, options = Subject(), int(count), SHAPES[shape]
    app, template = subject.app, subject.app.job(name="feed", template=True)(subject.work)
    app.device.set(power="battery", battery=90)
    for number in range(count):
        runs = 1 if shape == "all held" else max(2, 2 * MEASURED // count)
        app.add(f"feed {number}", template, **options).enqueue_many([{}] * runs)
    if shape == "all held":
        app.add("free", template).enqueue_many([{}] * 2 * MEASURED)
    figures, began = {"status": cpu(app.status) / count}, time.process_time()
    with app.running():
        figures["run"] = subject.cost_of_a_run()
        figures["start"] = (subject.marks[0] - began) / count
        app.pause()
        app.drain()
        figures["add"] = cpu(lambda: [app.add(f"new {number}", template, **options) for number in range(ADDS)]) / ADDS
    return figures


def with_partitions(count):
    subject = Subject()
    job = subject.app.job(name="send", partition=bide.Partition("customer", ordered=True))(subject.work)
    job.enqueue_many({"customer": number % int(count)} for number in range(100_000))
    with subject.app.running():
        return subject.cost_of_a_run()


def with_steps(count):
    app, count = Subject().app, int(count)
    job, chain, last = app.job(name="step")(lambda ctx: None), app.workflow("chain"), []
    for number in range(count):
        last = [chain.step(job, name=f"step {number}", after=last)]
    with app.running():
        return cpu(lambda: [chain.start().result() for _ in range(1000 // count)]) / 1000


def measure(role, *words):
    with Trial() as trial:
        return trial.run(trial.role("--subject", role.__name__, *words, script=__file__))


def compare(label, few, many, most=None):
    figure = f"{few * 1e6:,.0f} and {many * 1e6:,.0f} µs, {many / few:.2f} x"
    show(label, figure, f"<= {most} x" if most else "", many / few <= most if most else None)


def jobs():
    for shape in SHAPES:
        few, many = (measure(with_jobs, shape, count) for count in (FEW, MANY))
        compare(f"A run, with 100 and 10,000 jobs, {shape}", few["run"], many["run"], 1.5)
        compare("  An add", few["add"], many["add"], 1.5)
        compare("  Status, for each job", few["status"], many["status"])
        compare("  Start-up, for each job", few["start"], many["start"])


def partitions():
    costs = interleaved({count: lambda count=count: measure(with_partitions, count) for count in (100, 100_000)}, 3)
    compare("A run, with 100 and 100,000 ordered partitions", *costs.values(), 1.5)


def steps():
    costs = interleaved({count: lambda count=count: measure(with_steps, count) for count in (50, 500)}, 3)
    compare("A step, in a chain of 50 and of 500", *costs.values(), 1.3)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--subject"]:
        print(json.dumps(globals()[sys.argv[2]](*sys.argv[3:])))
    else:
        run_parts([jobs, partitions, steps])
