"""A program that stores some of everything. Run once for each new store format, this writes its dumps.

cd tests && python -m released.program
"""

import os
import re
import socket
import sqlite3
import subprocess
import tempfile
from contextlib import closing
from pathlib import Path

from support.postgres import Postgres, find_programs
from usage import logs

import bide
from bide.store.schema import VERSION
from bide.testing import Simulator
from bide.usage import Collector

HERE = Path(__file__).parent
MANIFEST = 'id = "counter"\nversion = "1.0.0"\n[jobs.main]\nhandler = "counter:main"\npermissions = ["tell"]\n'
CODE = "def main(ctx):\n    ctx.storage['n'] = n = ctx.storage.get('n', 0) + 1\n    ctx.call('tell', n=n)\n"


def declare(heard):
    app = bide.App("released")

    @app.job(idempotent=True, retry=bide.Exponential(base="1h", max_delay="1h", attempts=3))
    def greet(ctx, name: str, fail: bool = False) -> str:
        if fail and ctx.attempt == 1:
            raise bide.Retry("not yet", after="1h")
        return f"hello {name}"

    @app.job(on=bide.Daily("02:30", tz="Europe/Berlin"))
    def nightly(ctx):
        ctx.job_state["nights"] = ctx.job_state.get("nights", 0) + 1
        heard.append(("nights", ctx.job_state["nights"]))

    @app.job
    def pay(ctx, refuse: bool):
        if refuse:
            raise bide.Fail("refused")
        ctx.sleep("30s")

    @app.job(partition=bide.Partition("chat", ordered=True), queue="mail", tag_by=["chat"])
    def post(ctx, chat: int, text: str):
        if text == "bounces":
            raise bide.Fail("it bounced")
        heard.append(("post", text))

    app.job(name="held", when=[bide.Mains()])(lambda ctx, note: heard.append(("held", note)))
    order = app.workflow("order")
    greeted = order.step(greet, over="names", each="name")
    order.step(app.job(name="ship")(lambda ctx: ctx.results["greet"]), after=[greeted], event="paid")
    app.extensions.permission("tell", "tell the program")
    app.extensions.call("tell", needs="tell")(lambda extension, n: heard.append(("count", n)))
    return app, Collector(app)


def fill(folder, store):
    app, collector = declare([])
    (extension := folder / "counter").mkdir(exist_ok=True)
    (extension / "bide-extension.toml").write_text(MANIFEST)
    (extension / "counter.py").write_text(CODE)
    logs.write(logs.transcript(folder), logs.response("first", 42))
    with Simulator(app, store=store) as sim:
        sim.set(power="battery")
        app.get("greet").enqueue("Zoë")
        app.get("pay").enqueue(refuse=True)
        app.get("post").enqueue_many({"chat": 7, "text": text} for text in ("bounces", "second", "third"))
        app.get("held").enqueue(note={"kept": [1, 2.5]})
        app.get("order").enqueue(names=["a", "b"])
        app.add("backup", bide.Command(["tar", "czf", "notes.tgz", "notes"], cwd=folder), on=bide.Every("7d"))
        app.pause("backup")
        app.extensions.install(app.extensions.review(extension))
        app.get("counter/main").enqueue()
        sim.advance("1d")
        if store.startswith("sqlite"):
            collector.collect()
        app.get("greet").enqueue("late", fail=True)
        app.get("pay").enqueue(refuse=False)
        sim.advance("1s")
        sim.crash()


def main():
    with tempfile.TemporaryDirectory() as folder, Postgres() as server:
        os.environ.clear()  # The collector must see no real log.
        os.environ.update(HOME=folder, PATH=os.defpath)
        fill(Path(folder), f"sqlite:///{folder}/store.db")
        fill(Path(folder), url := server.new_database())
        with closing(sqlite3.connect(f"{folder}/store.db")) as db:
            dumps = {"sqlite": list(db.iterdump())}
        argv = [find_programs() / "pg_dump", "--inserts", "--no-owner", url]
        lines = subprocess.run(argv, check=True, capture_output=True, text=True).stdout.splitlines()
        dumps["postgres"] = [line for line in lines if line and not line.startswith(("--", "\\", "SET "))]
        for dialect, lines in dumps.items():
            dump = "\n".join(lines).replace(folder, "/home/user")
            dump = re.sub(rf"""(?<=['"]){re.escape(socket.gethostname())}(?=['"])""", "laptop", dump)
            (HERE / f"{dialect}_{VERSION}.sql").write_text(dump + "\n", "utf-8")


if __name__ == "__main__":
    main()
