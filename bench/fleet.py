"""Bide beside pgqueuer, Oban and DBOS, each in one process, on one PostgreSQL that syncs.

Oban needs Python 3.12 or later: set OBAN_PYTHON to an interpreter that has it installed.
"""

import os
import statistics
import sys
import time
from contextlib import ExitStack

from harness import HERE, ROUNDS, Trial, at_rest, interleaved, run_parts, show, show_ratio

sys.path.append(str(HERE.parent / "tests"))
from support.links import Link
from support.postgres import Postgres

RUNS, SLOW_RUNS, DBOS_RUNS = 20_000, 5000, 1000
SHAPES = {"no-ops, 200 at once": (200, 0), "20 ms waits, 1,000 at once": (1000, 20)}
PYTHONS = {"bide": sys.executable, "pgqueuer": sys.executable, "oban": os.environ.get("OBAN_PYTHON")}


def fresh():
    return Trial(BENCH_STORE=server.new_database())


def bide_drain(job, runs, owners=1):
    with fresh() as trial, ExitStack() as others:
        trial.do("migrate")
        trial.do("fill", job, runs)
        for _ in range(owners - 1):
            others.enter_context(trial.background(trial.role("serve")))
        trial.do("drain")
        return trial.drain_rate(runs)


def peer_drain(count, *roles):
    with fresh() as trial:
        for role in roles:
            trial.run(trial.role(role, count, script="peers.py"))
        return trial.drain_rate(count)


def bide_enqueue(role, runs):
    with fresh() as trial:
        trial.do("migrate")
        return trial.do(role, runs)


def drain():
    rates = interleaved(
        {
            "pgqueuer": lambda: peer_drain(SLOW_RUNS, "pgqueuer_drain"),
            "DBOS": lambda: peer_drain(DBOS_RUNS, "dbos_fill", "dbos_drain"),
            "idempotent": lambda: bide_drain("idempotent", RUNS),
            "plain": lambda: bide_drain("plain", SLOW_RUNS),
            "four": lambda: bide_drain("plain", SLOW_RUNS, owners=4),
            "enqueue": lambda: bide_enqueue("enqueue", 2000),
            "enqueue_many": lambda: bide_enqueue("enqueue_many", 5000),
        },
        3,
    )
    show("pgqueuer and DBOS: drain", f"{rates['pgqueuer']:,.0f}/s, {rates['DBOS']:,.0f}/s")
    show_ratio("Drain, idempotent", rates["idempotent"], rates["pgqueuer"], "pgqueuer", 1.5)
    show_ratio("Drain, idempotent", rates["idempotent"], rates["DBOS"], "DBOS", 3)
    show_ratio("Drain, not idempotent", rates["plain"], rates["DBOS"], "DBOS", 3)
    show("Drain, not idempotent, four owners", f"{rates['four']:,.0f}/s")
    show("Single enqueue; enqueue_many", f"{rates['enqueue']:,.0f}/s; {rates['enqueue_many']:,.0f}/s")


def async_drain(system, shape, delay):
    """Runs a second, and CPU seconds for a run. `delay` seconds are added to each round trip."""
    with Link(server.port, delay) as link:
        url = server.new_database()
        with Trial(BENCH_STORE=link.reroute(url) if delay else url) as trial:
            runs = SLOW_RUNS if system == "oban" else RUNS  # It is slow to enqueue.
            return trial.run([PYTHONS[system], "async_drains.py", system, *map(str, (runs, *shape))])


def tuned():
    for delay, suffix, rounds in ((0, "", 3), (0.001, ", 1 ms away", 1)):
        for name, shape in SHAPES.items():
            figures = {system: [] for system, python in PYTHONS.items() if python}
            for _ in range(min(rounds, ROUNDS)):
                for system, its in figures.items():
                    its.append(async_drain(system, shape, delay))
            rates, costs = (
                {system: statistics.median(figure[column] for figure in its) for system, its in figures.items()}
                for column in (0, 1)
            )
            for peer in list(figures)[1:]:
                least = 1.2 if peer == "pgqueuer" and not delay else None
                show_ratio(f"Async {name}{suffix}", rates["bide"], rates[peer], peer, least)
            show("  CPU for a run, in µs", ", ".join(f"{system} {cost * 1e6:.0f}" for system, cost in costs.items()))


def latency():
    with fresh() as trial:
        trial.do("migrate")
        with trial.background(trial.role("serve")) as owner:
            time.sleep(1)
            delay = 1000 * statistics.median(trial.do("start_delays", 100))
            switches, resident = at_rest(owner, 10)
    show("Start after another process's enqueue, median", f"{delay:.1f} ms", "<= 10 ms", delay <= 10)
    show("An idle owner: context switches in 10 s", f"{switches}, at {resident:.1f} MiB", "0", switches == 0)


def claim_cost(pending):
    with fresh() as trial:
        trial.do("migrate")
        trial.do("fill", "plain", pending)
        return trial.do("drain_some", 5000)


def scale():
    costs = interleaved({pending: lambda pending=pending: claim_cost(pending) for pending in (10_000, 1_000_000)}, 1)
    ratio = costs[1_000_000] / costs[10_000]
    show("A claim with 1,000,000 pending, against 10,000", f"{ratio:.2f} x", "<= 1.3 x", ratio <= 1.3)


if __name__ == "__main__":
    with Postgres() as server:
        run_parts([tuned, drain, latency, scale])
