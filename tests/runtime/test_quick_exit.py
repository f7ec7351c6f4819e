"""An app whose window has closed does not wait for work that can be repeated."""

import subprocess
import sys

import bide

PROGRAM = """
import sys, threading, time, bide
from pathlib import Path

app, closed = bide.App("desktop"), threading.Event()
STUBBORN = {"idempotent": True, "stop_grace": "1h"}
DEAF = "import signal, time; signal.signal(signal.SIGTERM, signal.SIG_IGN); open('command', 'w'); time.sleep(600)"

@app.job(**STUBBORN)
def thread(ctx):
    Path("thread").touch()
    time.sleep(600)

@app.job(isolation="process", **STUBBORN)
def worker(ctx):
    Path("worker").touch()
    time.sleep(600)

@app.job
def payment(ctx):
    Path("payment").touch()
    closed.wait()
    ctx.sleep("500ms")

if __name__ == "__main__":
    for job in (thread, worker, payment, app.add("command", bide.Command([sys.executable, "-c", DEAF]), **STUBBORN)):
        job.enqueue()
    with app.running(grace="1h") as running:
        while not all(Path(name).exists() for name in ("thread", "worker", "payment", "command")):
            time.sleep(0.01)
        running.stop(quickly=True)
        closed.set()
"""


def test_idempotent_attempts_are_left_for_the_next_start_and_others_finish(tmp_path):
    (tmp_path / "desktop.py").write_text(PROGRAM)
    subprocess.run([sys.executable, "desktop.py"], cwd=tmp_path, check=True, timeout=60)
    app = bide.App("desktop")
    states = {run.job: run.state for run in app.runs()}
    app.close()
    assert states == {"thread": "ready", "worker": "ready", "command": "ready", "payment": "succeeded"}
