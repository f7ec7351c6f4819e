"""The shop and the service under real servers, through a rollback, a database restart and a rolling deploy."""

import gzip
import json
import os
import shutil
import signal
import socket
import socketserver
import subprocess
import sys
import threading
from contextlib import ExitStack
from pathlib import Path

import httpx
import psycopg
import pytest
from support.postgres import PASSWORD
from support.project import eventually
from support.servers import Web

import bide

EXAMPLES = Path(__file__).parents[2] / "examples"
pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="it deploys with signals")


class Post:
    """The mail provider, by SMTP and by HTTP. It refuses "bad", and keeps each "slow" sender waiting."""

    def __init__(self):
        self.sent, self.waiting, self.let = [], threading.Event(), threading.Semaphore(0)

    def accepts(self, address):
        name = address.partition("@")[0]
        if name.startswith("slow"):
            self.waiting.set()
            self.let.acquire(timeout=60)
            self.waiting.clear()
        if name != "bad":
            self.sent.append(name)
        return name != "bad"

    def answer_http(self, request):
        return 200 if self.accepts(json.loads(request.body)["to"]) else 422, {}, b""

    def answer_smtp(self, connection, *_):
        with connection.makefile("rwb", 0) as stream:
            stream.write(b"220 ready\r\n")
            while (line := stream.readline().decode().lower()) and not line.startswith("quit"):
                if line.startswith("data"):
                    stream.write(b"354 go on\r\n")
                    while stream.readline() not in (b".\r\n", b""):
                        pass
                refused = line.startswith("rcpt") and not self.accepts(line.partition("<")[2])
                stream.write(b"550 no such user\r\n" if refused else b"250 ok\r\n")
            stream.write(b"221 bye\r\n")


def events_of(sentry):
    bodies = (gzip.decompress(request.body) for request in sentry.requests)
    items = (json.loads(line) for body in bodies for line in body.splitlines())
    return [item for item in items if "level" in item and "event_id" in item]


class Deployment:
    def __init__(self, name, folder, database, stack):
        self.name, self.folder, self._stack, self.post = name, folder, stack, Post()
        self.database, self.url, self.sentry = database, database.new_database(), stack.enter_context(Web())
        mail_api = stack.enter_context(Web())
        mail_api.answer = self.post.answer_http
        smtp = stack.enter_context(socketserver.ThreadingTCPServer(("127.0.0.1", 0), self.post.answer_smtp))
        smtp.daemon_threads = True
        threading.Thread(target=smtp.serve_forever, args=(0.01,), daemon=True).start()
        stack.callback(smtp.shutdown)
        self.env = os.environ | {
            "DATABASE_URL": self.url.replace("://", "+asyncpg://"),
            "MAIL_API": mail_api.url,
            "PGHOST": "127.0.0.1",
            "PGPORT": str(self.database.port),
            "PGUSER": "bide",
            "PGPASSWORD": PASSWORD,
            "PGDATABASE": self.url.rpartition("/")[2],
            "SMTP_PORT": str(smtp.server_address[1]),
            "SENTRY_DSN": f"http://key@127.0.0.1:{self.sentry.port}/1",
        }
        self.command = ["manage.py", "bide"] if name == "shop" else ["-m", "bide", "--app", "jobs:app"]
        self.app = bide.App("django" if name == "shop" else "service", store=self.url)
        stack.callback(self.app.close)
        for release in ("old", "new"):
            shutil.copytree(EXAMPLES / name, folder / release)
        jobs, web = ("orders/jobs.py", "orders/views.py") if name == "shop" else ("jobs.py", "web.py")
        self._change(jobs, "order_id: int)", "order_id: int, gift: bool = False)")
        self._change(web, "(order.id)", "(order.id, gift=True)")

    def _change(self, file, old, new):
        path = self.folder / "new" / file
        assert old in path.read_text()
        path.write_text(path.read_text().replace(old, new))

    def start(self, release, *words, **options):
        argv = [sys.executable, *words]
        process = subprocess.Popen(argv, cwd=self.folder / release, env=self.env, start_new_session=True, **options)
        self._stack.callback(
            lambda: process.poll() is None and (os.killpg(process.pid, signal.SIGKILL), process.wait())
        )
        return process

    def run(self, *commands):
        """Side by side, since most of their time is Python's start."""
        processes = [self.start("old", *words) for words in commands]
        assert [process.wait(100) for process in processes] == [0] * len(commands)

    def start_web(self, release):
        """Returns how to place an order there."""
        with socket.create_server(("127.0.0.1", 0)) as listener:
            number, port = listener.fileno(), listener.getsockname()[1]
            gunicorn = ["gunicorn", "shop.wsgi", "--bind", f"fd://{number}"]
            uvicorn = ["uvicorn", "web:api", "--fd", str(number)]
            self.start(release, "-m", *(gunicorn if self.name == "shop" else uvicorn), pass_fds=[number])

        def order(name, card="good"):
            fields = {"data" if self.name == "shop" else "json": {"email": f"{name}@example.org", "card": card}}
            return httpx.post(f"http://127.0.0.1:{port}/orders", **fields, timeout=60, trust_env=False).status_code

        return order

    def states(self):
        return [str(run.state) for run in reversed(self.app.runs("confirm"))]


@pytest.fixture(params=["shop", "service"])
def deployment(request, tmp_path, restartable_postgres):
    with ExitStack() as stack:
        yield Deployment(request.param, tmp_path, restartable_postgres, stack)


def test_each_order_gets_one_mail_and_one_failure_makes_one_event(deployment):
    here, post = deployment, deployment.post
    if here.name == "shop":
        here.run(["manage.py", "migrate"], ["manage.py", "test", "--noinput"])
    else:
        here.run(["-m", "alembic", "upgrade", "head"], [*here.command, "migrate"])
        here.run(["-m", "alembic", "check"], ["-m", "pytest", "-q"])
    order, old_owner = here.start_web("old"), here.start("old", *here.command, "run")
    assert (order("first"), order("rolled-back", card="declined"), order("bad")) == (201, 402, 201)
    eventually(lambda: here.states() == ["succeeded", "failed"], 60)

    # The database restarts while a mail is on its way.
    new_order = here.start_web("new")  # It gets ready meanwhile.
    assert order("slow-restart") == 201
    assert post.waiting.wait(60)
    here.database.stop()
    post.let.release()
    here.database.start()
    assert order("restarted") == 201
    eventually(lambda: here.states()[2:] == ["succeeded"] * 2, 60)

    # The new release passes an argument that the old owner does not know, and that owner is stopped in mid-mail.
    assert order("slow-deploy") == 201
    assert post.waiting.wait(60)
    assert new_order("gift") == 201
    eventually(lambda: "gift" in str(here.app.why("confirm")), 60)
    os.killpg(old_owner.pid, signal.SIGTERM)
    new_owner = here.start("new", *here.command, "run")
    eventually(lambda: "gift" in post.sent, 60)
    post.let.release()
    assert (old_owner.wait(60), order("from-old-code")) == (0, 201)
    eventually(lambda: here.states()[4:] == ["succeeded"] * 3, 60)
    new_owner.terminate()
    assert new_owner.wait(60) == 0

    assert sorted(post.sent) == ["first", "from-old-code", "gift", "restarted", "slow-deploy", "slow-restart"]
    assert [run.spent for run in here.app.runs("confirm")] == [1] * 7
    with psycopg.connect(here.url) as connection:
        table = "orders_order" if here.name == "shop" else "orders"
        assert connection.execute(f"SELECT count(*) FROM {table}").fetchone() == (7,)
    (event,) = events_of(here.sentry)
    assert event["exception"]["values"][-1]["type"] == ("SMTPRecipientsRefused" if here.name == "shop" else "Fail")
