"""Bide beside SqliteHuey and DBOS, all fully synced. Linux only; counting or slowing syncs needs strace."""

import shutil
import statistics
import time

from harness import Trial, at_rest, interleaved, run_parts, show, show_ratio

ENQUEUES, RUNS, DBOS_RUNS = 5000, 20_000, 5000


def once(*words):
    with Trial() as trial:
        return trial.do(*words)


def owner_command(trial, where):
    return trial.role("drain") if where == "threads" else trial.bide("run", "--until-idle", "--quiet")


def bide_drain(job, where, blocked=0):
    with Trial() as trial:
        trial.do("fill_blocked", blocked)
        trial.do("fill", job, RUNS)
        trial.run(owner_command(trial, where))
        return trial.drain_rate(RUNS)


def huey_drain(workers):
    with Trial() as trial:
        trial.do("huey_enqueue", RUNS)
        trial.do("huey_drain", workers)
        return trial.drain_rate(RUNS)


def enqueue():
    roles = ("huey_enqueue", "enqueue", "enqueue_many")
    rates = interleaved({role: lambda role=role: once(role, ENQUEUES) for role in roles})
    show("huey: enqueue", f"{rates['huey_enqueue']:,.0f}/s")
    show_ratio("Single enqueue", rates["enqueue"], rates["huey_enqueue"], "huey", 1.1)
    show_ratio("enqueue_many", rates["enqueue_many"], rates["huey_enqueue"], "huey", 6)


def dbos_drain():
    with Trial() as trial:
        for role in ("dbos_fill", "dbos_drain"):
            trial.run(trial.role(role, DBOS_RUNS, script="peers.py"))
        return trial.drain_rate(DBOS_RUNS)


def drain():
    cases = [(job, where) for job in ("idempotent", "plain") for where in ("threads", "workers")]
    measures = {workers: lambda workers=workers: huey_drain(workers) for workers in (1, 4)}
    rates = interleaved(measures | {case: lambda case=case: bide_drain(*case) for case in cases})
    show("huey: drain with 1 and with 4 threads (the better counts)", f"{rates[1]:,.0f}/s, {rates[4]:,.0f}/s")
    for job, kind, least in (("idempotent", "idempotent", 8), ("plain", "not idempotent", 1)):
        show_ratio(f"Drain, {kind}, in threads", rates[job, "threads"], max(rates[1], rates[4]), "huey", least)
        show_ratio(f"Drain, {kind}, in workers", rates[job, "workers"], max(rates[1], rates[4]), "huey", least)


def dbos():
    rates = interleaved({"DBOS": dbos_drain, "Bide": lambda: bide_drain("plain", "threads")}, 3)
    show_ratio("Drain, not idempotent, in threads", rates["Bide"], rates["DBOS"], "DBOS", 20)


def slowed_drain(count, fill, drain):
    with Trial() as trial:
        trial.do(*fill, count)
        syncs = "fsync,fdatasync"
        slowly = ["-e", f"trace={syncs}", "-e", f"inject={syncs}:delay_exit=2000", "-o", str(trial.folder / "syncs")]
        trial.run(["strace", "-f", "--seccomp-bpf", *slowly, *trial.role(*drain)])
        return trial.drain_rate(count)


def slow_disk():
    if not shutil.which("strace"):
        show("A slow disk", "not measured: strace is missing")
        return
    rates = interleaved(
        {
            "huey": lambda: slowed_drain(1000, ["huey_enqueue"], ["huey_drain", 1]),
            "idempotent": lambda: slowed_drain(RUNS, ["fill", "idempotent"], ["drain"]),
            "plain": lambda: slowed_drain(2000, ["fill", "plain"], ["drain"]),
        }
    )
    show_ratio("With 2 ms added to each sync: drain, idempotent", rates["idempotent"], rates["huey"], "huey", 10)
    show_ratio("With 2 ms added to each sync: drain, not idempotent", rates["plain"], rates["huey"], "huey")


def count_syncs(trial, argv):
    log = trial.folder / "syncs"
    trial.run(["strace", "-f", "-y", "--seccomp-bpf", "-e", "trace=fsync,fdatasync", "-o", str(log), *argv])
    lines = [line for line in log.read_text().splitlines() if "sync(" in line]
    # A checkpoint syncs the log, then the database, then the log's new header. Closing and creating are as one.
    return len(lines) - 3 * sum(".db>" in line for line in lines)


def syncs():
    if not shutil.which("strace"):
        show("Syncs", "not counted: strace is missing")
        return
    with Trial() as trial:
        trial.do("enqueue", 2)
        each = count_syncs(trial, trial.role("enqueue", ENQUEUES)) / ENQUEUES
    show("Syncs per enqueue, checkpoints aside", f"{each:.2f}", "<= 1", round(each, 2) <= 1)
    for job, kind in (("idempotent", "idempotent"), ("plain", "not idempotent")):
        with Trial() as trial:
            trial.do("fill", job, ENQUEUES)
            each = count_syncs(trial, trial.role("drain")) / ENQUEUES
        show(f"Syncs per run, {kind}", f"{each:.2f}", "<= 1", round(each, 2) <= 1)


def latency():
    for where in ("threads", "workers"):
        with Trial() as trial, trial.background(trial.role("serve") if where == "threads" else trial.bide("run", "-q")):
            time.sleep(1)
            delay = 1000 * statistics.median(trial.do("start_delays", 200))
        show(f"Start after another process's enqueue, median, in {where}", f"{delay:.1f} ms", "< 3 ms", delay < 3)
    for job, kind, count in (("idempotent", "idempotent", 200_000), ("plain", "not idempotent", 30_000)):
        with Trial() as trial:
            trial.do("fill", job, count)
            with trial.background(trial.role("drain")):
                slow = 1000 * statistics.quantiles(trial.do("enqueue_times_during_drain"), n=100)[98]
        show(f"Enqueue during a drain ({kind}), 99th percentile", f"{slow:.1f} ms", "<= 20 ms", slow <= 20)


def idle():
    with Trial() as trial:
        trial.do("fill", "plain", 100)
        trial.run(trial.bide("add", "nightly", "--every", "24h", "--", "true"))
        with trial.background(trial.bide("run", "-q")) as owner:
            switches, resident = at_rest(owner)
    show("An idle owner: context switches in 30 s", str(switches), "0", switches == 0)
    show("An idle owner: resident", f"{resident:.1f} MiB", "<= 30 MiB", resident <= 30)


if __name__ == "__main__":
    run_parts([enqueue, drain, dbos, slow_disk, syncs, latency, idle])
