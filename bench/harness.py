"""Starting the measured processes, and printing figures."""

import json
import os
import platform
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import psutil

HERE = Path(__file__).parent
ROUNDS = int(os.environ.get("BENCH_ROUNDS", "5"))


class Trial:
    """A fresh folder, on the checkout's disk, since /tmp may be in memory where a sync costs nothing."""

    def __init__(self, **variables):
        (HERE.parent / ".bench").mkdir(exist_ok=True)
        self._temporary = tempfile.TemporaryDirectory(dir=HERE.parent / ".bench")
        self.folder = Path(self._temporary.name)
        self.env = {**os.environ, "BENCH_DIR": str(self.folder), **variables}

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self._temporary.cleanup()

    def role(self, *words, script="subjects.py"):
        return [sys.executable, script, *map(str, words)]

    def bide(self, *words):
        return [sys.executable, "-m", "bide", "--app", "subjects:app", *words]

    def run(self, argv):
        output = subprocess.run(argv, env=self.env, cwd=HERE, check=True, stdout=subprocess.PIPE).stdout
        return json.loads(output) if output.strip().startswith((b"[", b"{")) or output[:1].isdigit() else None

    def do(self, *words):
        return self.run(self.role(*words))

    @contextmanager
    def background(self, argv):
        process = subprocess.Popen(argv, env=self.env, cwd=HERE, stdout=subprocess.DEVNULL)
        try:
            yield psutil.Process(process.pid)
        finally:
            process.terminate()
            process.wait()

    def drain_rate(self, count):
        first, last = (float((self.folder / name).read_text()) for name in ("first", "last"))
        return count / (last - first)


def interleaved(measures, most=ROUNDS):
    """The median of each measure over the rounds, taken in turn so that all meet the same machine."""
    rounds = [{name: measure() for name, measure in measures.items()} for _ in range(min(most, ROUNDS))]
    return {name: statistics.median(figures[name] for figures in rounds) for name in measures}


def context_switches(process):
    """Of all its threads. The process's own counters cover only the first."""
    lines = (line for task in Path(f"/proc/{process.pid}/task").iterdir() for line in (task / "status").open())
    return sum(int(line.split()[1]) for line in lines if "ctxt_switches" in line)


def at_rest(process, seconds=30):
    """Context switches in that time, and resident MiB, once its workers have gone."""
    time.sleep(2)
    while process.children():
        time.sleep(0.5)
    time.sleep(1)
    before = context_switches(process)
    time.sleep(seconds)
    return context_switches(process) - before, process.memory_info().rss / 2**20


def show(measure, figure, target="", met=None):
    verdict = {None: "", True: "met", False: "MISSED"}[met]
    print(f"{measure:<58} {figure:<34} {target:<14} {verdict}".rstrip(), flush=True)


def show_ratio(measure, rate, peer_rate, peer, least=None):
    figure, ratio = f"{rate:,.0f}/s, {rate / peer_rate:.2f} x {peer}", rate / peer_rate
    show(measure, figure, f">= {least} x" if least else "", ratio >= least if least else None)


def run_parts(parts):
    """Run the parts named on the command line, or all."""
    versions = f"Python {platform.python_version()}, SQLite {sqlite3.sqlite_version}"
    print(f"{platform.machine()}, {os.cpu_count()} cores, {versions}")
    for part in parts:
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            part()
