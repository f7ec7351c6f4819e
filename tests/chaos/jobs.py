"""The app under test. Each handler writes what it does to a ledger outside the store."""

import asyncio
import os
import shutil
import tempfile
import time

import bide
from bide.rules import outcomes

FOLDER = os.environ["CHAOS_FOLDER"]
app = bide.App("chaos", store=os.environ["CHAOS_STORE"], lease="2s")
TABLES = ["CREATE TABLE stored (kind TEXT, number INTEGER, place INTEGER)"]
PATIENT = {"idempotent": True, "retry": bide.Fixed("50ms", attempts=50)}


def note(*words):
    descriptor = os.open(os.path.join(FOLDER, "ledger"), os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    os.write(descriptor, f"{' '.join(map(str, words))}\n".encode())
    os.close(descriptor)


def store(sql, batch):
    kind, number = batch
    sql.execute("INSERT INTO stored SELECT ?, ?, count(*) FROM stored WHERE kind = ?", [kind, number, kind])


@app.job
def pay(ctx, number: int):
    note("began", "pay", number)
    time.sleep(0.15)
    note("ended", "pay", number)


@app.job(**PATIENT, on_commit=store)
async def count(ctx, number: int):
    await asyncio.sleep(0.02)
    if not ctx.state:
        ctx.state["counted"] = True
        ctx.enqueue(child.options(unique=str(number)), number)
        await ctx.commit_async(["count", number])
    await asyncio.sleep(0.02)


@app.job(**PATIENT, on_commit=store)
def child(ctx, number: int, poison: bool = False):
    if poison:
        os._exit(70)
    if not ctx.state:
        ctx.state["done"] = True
        ctx.commit(["child", number])


@app.job(**PATIENT, on_commit=store, partition=bide.Partition("talk", ordered=True))
def send(ctx, talk: str, number: int):
    note("began", talk, number)
    time.sleep(0.01)
    if number % 7 == 0 and ctx.attempt == 1:
        raise bide.Retry("not yet")
    if not ctx.state:
        ctx.state["sent"] = True
        ctx.commit([talk, number])
    note("ended", talk, number)


@app.job(**PATIENT)
def square(ctx, n: int) -> int:
    time.sleep(0.01)
    return n * n


@app.job(**PATIENT)
def add_up(ctx) -> int:
    return sum(ctx.results["square"])


squares = app.workflow("squares")
squares.step(add_up, after=[squares.step(square, over="numbers", each="n")])

app.extensions.permission("tell", "write to the ledger")
app.extensions.call("tell", needs="tell")(lambda extension, number: note("ended", "extension", number))
MANIFEST = """id = "teller"
version = "1.0.0"
[jobs.main]
handler = "teller:main"
idempotent = true
attempts = 10
permissions = ["tell"]
"""
CODE = "def main(ctx, number):\n    ctx.call('tell', number=number)\n"


def copy_folder(path):
    """As a backup tool would, in the process that has the store open."""
    with tempfile.TemporaryDirectory() as copy:
        for name in os.listdir(path):
            if os.path.isfile(os.path.join(path, name)):
                shutil.copy(os.path.join(path, name), copy)


def _repeat_blindly():
    by_ending = outcomes._by_ending
    outcomes._by_ending = lambda spec, *rest: by_ending(spec.replace(idempotent=True), *rest)


if os.environ.get("CHAOS_WITHOUT") == "idempotency-check":
    _repeat_blindly()
