"""Delivers an outbox to a server that is down at first, and kills both of them on the way."""

import os
import socket
import sqlite3
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack, closing

from outbox import app, send

MESSAGES = [f"message {number}" for number in range(1, 61)]
BIDE = ("-m", "bide", "--app", "outbox:app")


def until(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + 60
    while not condition():
        if time.monotonic() > deadline:
            sys.exit("The demo is stuck.")
        time.sleep(0.01)


def main(stack: ExitStack) -> None:
    os.environ["BIDE_HOME"] = folder = stack.enter_context(tempfile.TemporaryDirectory())
    with socket.create_server(("127.0.0.1", 0)) as probe:
        os.environ["INBOX_PORT"] = str(probe.getsockname()[1])
    inbox = stack.enter_context(closing(sqlite3.connect(f"{folder}/inbox.db")))
    inbox.execute("CREATE TABLE messages (key TEXT PRIMARY KEY, text TEXT, requests INTEGER)")

    def start(*arguments: str) -> subprocess.Popen[bytes]:
        process = stack.enter_context(subprocess.Popen([sys.executable, *arguments], cwd=os.path.dirname(__file__)))
        stack.callback(process.terminate)
        return process

    def arrived() -> list[str]:
        return [text for (text,) in inbox.execute("SELECT text FROM messages")]

    runs = send.enqueue_many({"text": text} for text in MESSAGES)
    print(f"1. Enqueued {len(runs)} messages. The server is down.\n\n$ bide why send")
    sender = start(*BIDE, "run", "--quiet")
    until(lambda: runs[-1].info().spent >= 2)
    start(*BIDE, "why", "send").wait()

    server = start("inbox.py", f"{folder}/inbox.db")
    print("\n2. The server is up.")
    until(lambda: len(arrived()) >= 20)
    sender.kill()
    print(f"3. Killed the sender with SIGKILL after {len(arrived())} messages, and restarted it.")
    start(*BIDE, "run", "--quiet")
    until(lambda: len(arrived()) >= 40)
    server.kill()
    server.wait()
    print(f"4. Killed the server with SIGKILL after {len(arrived())} messages, and restarted it.")
    start("inbox.py", f"{folder}/inbox.db")

    for run in runs:
        run.result(timeout="1m")
    app.close()
    (repeats,) = inbox.execute("SELECT sum(requests - 1) FROM messages").fetchone()
    if sorted(arrived()) != sorted(MESSAGES):
        sys.exit(f"Wrong: the server has {sorted(arrived())}")
    print(f"\nEach of the {len(MESSAGES)} messages arrived once.")
    print(f"{repeats} requests were cut short and sent again, and the server knew them by their key.")


if __name__ == "__main__":
    sys.stdout.reconfigure(line_buffering=True)
    with ExitStack() as stack:
        main(stack)
