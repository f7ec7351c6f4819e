"""How soon a confined extension starts, and how soon it is gone once revoked. Linux only."""

import os
import statistics
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import psutil
from harness import Trial, run_parts, show

import bide

MANIFEST = """
id = "sample"
version = "1.0.0"
[jobs.main]
handler = "sample:main"
permissions = ["mark"]
"""
CODE = """
import time

def main(ctx, sleep=0):
    ctx.call("mark", at=time.monotonic())
    time.sleep(sleep)
"""

app = bide.App("host")
app.extensions.permission("mark", "say when it began")


@app.extensions.call("mark", needs="mark")
def mark(extension, at):
    Path(os.environ["BENCH_DIR"], "began").write_text(repr(at))


@contextmanager
def host():
    """The app with the extension installed, owned by another process."""
    with Trial() as trial:
        trial.env["XDG_STATE_HOME"] = os.environ["XDG_STATE_HOME"] = str(trial.folder)
        (folder := trial.folder / "sample").mkdir()
        (folder / "bide-extension.toml").write_text(MANIFEST)
        (folder / "sample.py").write_text(CODE)
        app.configure(data_dir=trial.folder / "bide")
        app.extensions.install(app.extensions.review(folder))
        argv = [sys.executable, "-m", "bide", "--app", "extensions:app", "--data-dir", str(trial.folder / "bide")]
        with trial.background([*argv, "run", "-q"]) as owner:
            yield trial.folder / "began", app.get("sample/main"), owner
        app.close()


def start_delay(began, job):
    sent = time.monotonic()
    job.enqueue().result("30s")
    time.sleep(0.2)
    return 1000 * (float(began.read_text()) - sent)


def start():
    with host() as (began, job, _):
        start_delay(began, job)
        warm = statistics.median(start_delay(began, job) for _ in range(15))
        time.sleep(6)  # the spare interpreter goes
        cold = start_delay(began, job)
    show("From enqueue to an extension's first line, median", f"{warm:.1f} ms", "<= 25 ms", warm <= 25)
    show("The same with no spare interpreter", f"{cold:.1f} ms")


def revocation_delay():
    with host() as (began, job, owner):
        job.enqueue(sleep=60)
        while not began.exists():
            time.sleep(0.2)
        sandboxes = [child for child in owner.children() if any("guest.py" in word for word in child.cmdline())]
        running = min(sandboxes, key=psutil.Process.create_time)
        asked = time.monotonic()
        app.extensions.revoke("sample")
        took = time.monotonic() - asked
        assert not running.is_running()
        return 1000 * took


def revocation():
    took = statistics.median(revocation_delay() for _ in range(5))
    show("From revoking to the process being gone, median", f"{took:.1f} ms", "<= 100 ms", took <= 100)


if __name__ == "__main__":
    run_parts([start, revocation])
