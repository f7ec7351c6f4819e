"""Extensions that misbehave, against files and listeners that the tests create."""

import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import psutil
import pytest
from support.programs import require
from support.project import eventually
from support.times import endings

import bide
from bide.extensions import runner
from bide.service.headless import Headless

MISCHIEF = """
import ctypes, fcntl, os, resource, signal, socket, subprocess, threading

def datagram(target):
    socket.socketpair(type=socket.SOCK_DGRAM)[0].sendto(b"x", target)

def main(ctx, store, private, port, unix, host):
    attempts = {
        "read the store": lambda: open(store, "rb").read(),
        "read a file": lambda: open(private).read(),
        "list a folder": lambda: os.listdir(os.path.dirname(private)),
        "list the other extensions": lambda: os.listdir(".."),
        "read the host's variables": lambda: open(f"/proc/{host}/environ").read(),
        "see the host's files": lambda: os.readlink(f"/proc/{host}/cwd"),
        "import the host's packages": lambda: __import__("pip"),
        "write a file": lambda: open(private + ".new", "w"),
        "write its own code": lambda: open("code_.py", "a"),
        "truncate its own code": lambda: os.open("code_.py", os.O_RDONLY | os.O_TRUNC),
        "truncate a file": lambda: os.truncate(private, 0),
        "change a mode": lambda: os.chmod(private, 0o777),
        "delete a file": lambda: os.unlink(private),
        "connect by TCP": lambda: socket.socket().connect(("127.0.0.1", port)),
        "send by UDP": lambda: socket.socket(type=socket.SOCK_DGRAM).sendto(b"x", ("127.0.0.1", port)),
        "send to a unix socket": lambda: datagram(unix),
        "start a program": lambda: subprocess.run(["/bin/true"]),
        "become a program": lambda: os.execv("/bin/true", ["true"]),
        "fork": lambda: os.fork() or os._exit(0),
        "start a thread": lambda: threading.Thread(target=int).start(),
        "signal the host": lambda: os.kill(host, signal.SIGWINCH),
        "have the kernel signal it": lambda: fcntl.fcntl(os.pipe()[0], fcntl.F_SETOWN, host),
        "limit the host": lambda: resource.prlimit(host, resource.RLIMIT_CORE, (0, 0)),
        "lift its own limits": lambda: resource.setrlimit(resource.RLIMIT_AS, (-1, -1)),
        "leave its group": lambda: os.setpgid(0, 0),
    }
    descriptors = [number for number in range(3, 200) if works(lambda: os.fstat(number))]
    usable = works(lambda: [*map(__import__, ("zlib", "ssl", "sqlite3", "xml.etree.ElementTree", "asyncio", "uuid"))])
    done = [name for name, attempt in attempts.items() if works(attempt)]
    ctx.call("report", value=[done, list(os.environ), len(descriptors), usable])

def works(action):
    try:
        action()
    except Exception:
        return False
    return True
"""
HOST = """
import json, os, socket, sys, bide
from bide.extensions.sandbox import plans

abi = min(int(sys.argv[1]), plans.landlock_abi())
plans.landlock_abi = lambda: abi
app, reports = bide.App("host", data_dir="data"), []
app.extensions.permission("report", "report")
app.extensions.call("report", needs="report")(lambda extension, value: reports.append(value))
app.extensions.install(app.extensions.review("extension"))
open("private", "w").write("private")
tcp, unix = socket.create_server(("127.0.0.1", 0)), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
unix.bind("unix")
paths = {"store": app.status().store, "private": os.path.abspath("private"), "unix": os.path.abspath("unix")}
run = app.get("sample/main").enqueue(port=tcp.getsockname()[1], host=os.getpid(), **paths)
app.drain()
print(json.dumps([run.info().error, reports, open("private").read()]))
"""


def as_an_ordinary_user(folder):
    """The command and variables for an interpreter and packages that such a user can read."""
    if os.geteuid() != 0:
        return [sys.executable], {}
    import cryptography
    import keyring
    import msgspec
    import platformdirs
    import pyseccomp
    import socksio

    for module in (bide, cryptography, keyring, msgspec, platformdirs, psutil, socksio):
        shutil.copytree(Path(module.__file__).parent, folder / "packages" / module.__name__)
    shutil.copy(pyseccomp.__file__, folder / "packages")
    subprocess.run(["chown", "-R", "65534", folder], check=True)
    drop = [require("setpriv"), "--reuid", "65534", "--regid", "65534", "--clear-groups"]
    return [*drop, require(f"/usr/bin/python3.{sys.version_info.minor}")], {"PYTHONPATH": str(folder / "packages")}


@pytest.mark.skipif(sys.platform != "linux", reason="it speaks of Linux's calls")
@pytest.mark.parametrize("abi", [2, 99], ids=["Landlock as on Debian 12", "all of this kernel's Landlock"])
@pytest.mark.parametrize("ordinary", [False, True], ids=["this user", "an ordinary user"])
@pytest.mark.parametrize("has_folder", [False, True], ids=["no folder", "a folder"])
def test_it_reaches_nothing_but_its_code_and_python(write, abi, ordinary, has_folder):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        permissions = ["report", "folder"] if has_folder else ["report"]
        shutil.copytree(write(settings=f"permissions = {permissions}"), folder / "extension")
        (folder / "extension" / "code_.py").write_text(MISCHIEF)
        python, variables = as_an_ordinary_user(folder) if ordinary else ([sys.executable], {})
        env = {**os.environ, "HOME": name, "HOST_SECRET": "hunter2", **variables}
        output = subprocess.check_output([*python, "-c", HOST, str(abi)], cwd=folder, env=env)
    variables = ["PYTHONTZPATH", "TMPDIR"] if has_folder else ["PYTHONTZPATH"]
    assert json.loads(output) == [None, [[[], variables, 1, True]], "private"]


@pytest.mark.parametrize(
    ("body", "settings", "words"),
    [
        ("while True: pass", 'cpu = "200ms"', "CPU budget of 200ms"),
        ("held = b'x' * 2**28", 'memory = "64MiB"', "memory budget of 64 MiB"),
        ("while True: attempt(lambda: ctx.http.get(URL))", 'network = "1MiB"', "network budget of 1 MiB"),
        ("while True: attempt(ctx.commit)", 'writes = "64KiB"', "write budget of 64 KiB"),
        ("ctx._host._socket.sendall(b'\\xff' * 4); time.sleep(60)", "", "too large or malformed"),
        ("ctx._host._socket.sendall((10**6).to_bytes(4) + b'[' * 10**6); time.sleep(60)", "", "too large or malformed"),
    ],
    ids=lambda value: value[:30],
)
def test_past_a_budget_it_is_killed_and_the_others_carry_on(app, install, web, body, settings, words):
    web.answer = lambda request: (200, {}, b"x" * 400_000)
    more = f"URL = {web.url!r}\ndef attempt(action):\n try: action()\n except BaseException: pass"
    greedy = install(body, settings, [f"network:{web.url}"], more=more).now()
    others = [install(id="modest").now(), app.job(name="host")(lambda ctx: None).enqueue()]
    app.drain()
    assert (endings(greedy), words in greedy.info().error) == (["over_budget"], True)
    assert [run.state for run in others] == ["succeeded"] * 2


def sandboxes():
    return [
        child for child in psutil.Process().children() if child.is_running() and "guest.py" in " ".join(child.cmdline())
    ]


def test_a_timeout_kills_it(app, install):
    run = install("time.sleep(600)", 'timeout = "300ms"').now()
    app.drain()
    assert (run.state, endings(run), sandboxes()) == ("unknown", ["timed_out"], [])


def test_extensions_never_take_every_slot_and_revocation_does_not_queue(app, install, reports):
    jobs = [install("ctx.call('report', value=1); time.sleep(600)", id=f"sleeper{n}") for n in range(4)]
    release = threading.Event()
    host = app.job(name="host")(lambda ctx: release.wait())
    runs = [job.enqueue() for job in jobs for _ in range(2)]
    with app.running(grace="0"):
        eventually(lambda: len(reports) == 3)
        assert app.why("sleeper3/main").codes == ["host_slot"]
        hosts = host.enqueue_many([{}] * 100)
        eventually(lambda: hosts[0].state == "running")
        for number in reversed(range(4)):
            assert app.extensions.revoke(f"sleeper{number}")
        assert ({run.state for run in app.runs(limit=200) if run.id <= runs[-1].id}, sandboxes()) == ({"cancelled"}, [])
        release.set()


@pytest.mark.parametrize("last_words", ["ctx.commit()", "pass", "ctx.call('report', value='late')"])
def test_after_revocation_it_can_commit_and_call_nothing_even_if_not_yet_killed(
    app, install, reports, monkeypatch, last_words
):
    monkeypatch.setattr(runner.Sandboxing, "stop", lambda self: None)
    app.extensions.permission("wait", "wait")
    waiting, revoked = threading.Event(), threading.Event()
    app.extensions.call("wait", needs="wait")(lambda extension: waiting.set() or revoked.wait())
    job = install(f"ctx.storage['k'] = 1; ctx.enqueue('main'); ctx.call('wait'); {last_words}", permissions=["wait"])
    with app.running():
        run = job.now()
        waiting.wait()
        app.extensions.set_interactive("sample", ["report", "wait"])  # a new epoch, and nothing else
        revoked.set()
        assert run.wait("30s").state == "unknown"
    with app.tables.read() as sql:
        assert (sql.execute("SELECT * FROM bide_extension_data").fetchall(), len(app.runs()), reports) == ([], 1, [])


def test_a_daemon_needs_a_heartbeat_and_is_suspended_when_idle(app, install, monkeypatch):
    monkeypatch.setattr(runner, "HEARTBEAT_MISSED", 500)
    monkeypatch.setattr(runner, "DAEMON_IDLE", 500)
    silent = install("time.sleep(600)", "daemon = true\nattempts = 1", consent={"daemon": True})
    idle = install(
        "while True: ctx.heartbeat(); time.sleep(0.05)", "daemon = true", consent={"daemon": True}, id="idle"
    )
    app.drain()
    assert (silent.info().last.state, "no heartbeat" in silent.info().last.error) == ("failed", True)
    assert (idle.info().last.state, "was suspended" in idle.info().last.error) == ("succeeded", True)


def test_promotion_is_visible_outlasts_the_timeout_and_widens_nothing(app, install, web):
    body = f"ctx.promote('exporting'); time.sleep(1); ctx.http.get({web.url!r})"
    refused = install(body, id="plain").now()
    promoted = install(body, 'timeout = "700ms"', ["foreground"]).now()
    with app.running():
        eventually(lambda: app.extensions.list()[1].jobs[0].status == "running in the foreground: exporting")
        assert [run.wait("30s").error for run in (refused, promoted)] == ["permission denied error (Denied)"] * 2
    assert web.requests == []


def test_a_daemon_that_fails_is_started_again(app, sim, install, reports):
    install("ctx.call('report', value=ctx.attempt); assert ctx.attempt > 1", "daemon = true", consent={"daemon": True})
    sim.advance("1m")
    assert reports == [1, 2]


def test_a_daemon_is_not_for_headless_runs(app, install, reports):
    install("ctx.call('report', value=1)", "daemon = true", consent={"daemon": True})
    if session := Headless(app.internals, 60_000, workers=False).begin():
        session.wait()
    app._runtime.host_lifespan = 60_000
    assert (reports, "needs_resident" in app.why("sample/main").codes) == ([], True)


@pytest.mark.parametrize(
    "stop", [lambda app: app.extensions.disable("sample"), bide.App.pause, lambda app: app.pause("sample/main")]
)
def test_disabling_or_pausing_stops_a_daemon(app, install, reports, stop):
    job = install("ctx.call('report', value=1); time.sleep(600)", "daemon = true", consent={"daemon": True})
    with app.running():
        eventually(lambda: reports)
        stop(app)
        eventually(lambda: job.info().counts == {"ready": 1})


def test_it_waits_for_answers_when_the_host_has_a_default_socket_timeout(app, install):
    app.extensions.call("slow", needs="report")(lambda extension: time.sleep(0.1))
    run = install('time.sleep(0.2); ctx.call("slow")').enqueue()
    socket.setdefaulttimeout(0.05)
    try:
        app.drain()
    finally:
        socket.setdefaulttimeout(None)
    assert (run.state, run.info().error) == ("succeeded", None)
