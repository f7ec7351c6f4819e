"""An app for PyInstaller to freeze, whose first argument says which of Bide's processes to try."""

import json
import os
import sys
import time
from pathlib import Path

import bide

app = bide.App("roles")


@app.job
def in_thread(ctx):
    return os.getpid()


@app.job(isolation="process")
def in_worker(ctx, seconds: float = 0):
    Path("worker").write_text(str(os.getpid()))
    time.sleep(seconds)
    assert os.environ["LD_LIBRARY_PATH"] == sys._MEIPASS
    return os.getpid()


@app.job(idempotent=True)
def mark(ctx, path: str):
    Path(path).touch()


def each_runner(extension):
    # PyInstaller's manual suggests the first, and its hook for Qt does the second on Windows.
    os.environ.pop("LD_LIBRARY_PATH")
    os.environ["PATH"] = sys._MEIPASS + os.pathsep + os.environ["PATH"]
    assert sys._MEIPASS not in bide.Command(["true"]).inherited["PATH"]
    app.extensions.install(app.extensions.review(extension))
    command = app.add("command", bide.Command(["sh", "-c", "echo hello $LD_LIBRARY_PATH"])).now()
    runs = [in_thread.enqueue(), in_worker.enqueue(), app.get("sample/main").enqueue(program=sys.executable)]
    app.drain()
    thread, worker, confined = (run.result(timeout="1s") for run in runs)
    return [thread == os.getpid(), worker != os.getpid(), command.receipts()[0].output, confined]


def without_the_call():
    in_worker.enqueue()
    with app.running():
        while "freeze_support" not in (why := " ".join(hold.message for hold in app.why("in_worker").holds)):
            time.sleep(0.05)
    return why


def long_worker():
    in_worker.enqueue(seconds=600)
    Path("owner").write_text(str(os.getpid()))
    app.drain()


def service_names():
    return [form.name for form in app.service.status().forms]


def install(form, path):
    mark.enqueue(path=path)
    return [each.state for each in app.service.install(form).forms]


def main():
    with open("starts", "a") as starts:
        starts.write("start\n")
    print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))


if __name__ == "__main__":
    if not os.environ.get("FORGET_THE_CALL"):
        bide.freeze_support()
    main()
