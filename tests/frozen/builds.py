"""Real PyInstaller builds: the notes app in one folder, and a plain app in one file. `make test-frozen` runs this."""

import json
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest
from support import systemd
from support.project import eventually, is_gone
from support.servers import Web
from usage import logs

from bide.extensions import signatures
from bide.extensions.packages import MANIFEST, Package

HERE = Path(__file__).parent
NOTES = HERE.parents[1] / "examples" / "notes"
# These are installed here for other tests. An app's own environment would not have them.
NOT_INSTALLED = "django gevent hypothesis mypy psycopg pygments pytest rich setuptools sqlalchemy trio"
EXTENSION = """
import importlib, os, sqlite3, sys, zoneinfo

def works(action):
    try:
        action()
    except (OSError, ImportError):
        return False
    return True

def main(ctx, program):
    usual = "asyncio bz2 csv decimal difflib email.mime.text hashlib html.parser importlib.metadata json.tool lzma "
    usual += "mailbox plistlib pyexpat ssl statistics tomllib unittest.mock uuid wave xml.dom.minidom zipfile"
    sqlite3.connect(ctx.folder / "index.db").execute("CREATE VIRTUAL TABLE notes USING fts5(text)")
    escapes = {
        "read the app": lambda: open(program, "rb"),
        "list the app's files": lambda: os.listdir(sys._MEIPASS),
        "import the app's packages": lambda: __import__("msgspec"),
        "fork": lambda: os.fork() or os._exit(0),
    }
    return {
        "missing": [name for name in usual.split() if not works(lambda: importlib.import_module(name))],
        "escapes": [name for name, escape in escapes.items() if works(escape)],
        "zone": zoneinfo.ZoneInfo("Asia/Tokyo").key,
        "text": "Zoë".encode("cp1252").decode("latin-1"),
        "encoding": open(__file__).encoding.lower(),
    }
"""


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("builds")
    command = [sys.executable, "-m", "PyInstaller", "--log-level=ERROR"]
    command += (f"--exclude-module={name}" for name in NOT_INSTALLED.split())
    no_extras = ["--exclude-module=apprise", "--exclude-module=pydantic"]
    builds = [
        subprocess.Popen([*command, *no_extras, f"--paths={NOTES}", HERE / "driven_notes.py"], cwd=folder),
        subprocess.Popen([*command, "--onefile", HERE / "with_extras.py"], cwd=folder),
    ]
    assert [build.wait() for build in builds] == [0, 0]
    return {"one folder": folder / "dist/driven_notes/driven_notes", "one file": folder / "dist/with_extras"}


@pytest.fixture(params=["one folder", "one file"])
def program(request, programs, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("LD_LIBRARY_PATH", raising=False)
    return programs[request.param]


def call(*argv):
    return json.loads(subprocess.run(argv, stdout=subprocess.PIPE, check=True, timeout=120).stdout or "null")


def test_threads_workers_commands_and_extensions_run_and_the_app_starts_once(program):
    Path("sample").mkdir()
    manifest = 'id = "sample"\nversion = "1"\n[jobs.main]\nhandler = "sample:main"\npermissions = ["folder"]'
    Path("sample", MANIFEST).write_text(manifest)
    Path("sample", "sample.py").write_text(EXTENSION, "utf-8")
    confined = {"missing": [], "escapes": [], "zone": "Asia/Tokyo", "text": "Zoë", "encoding": "utf-8"}
    assert call(program, "each_runner", "sample") == [True, True, "hello\n", confined]
    assert Path("starts").read_text() == "start\n"


def test_the_collector_and_apprise_work(programs, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    logs.write(logs.transcript(Path.home()), logs.response("a", 0, usage={"input_tokens": 1_000_000}))
    assert call(programs["one file"], "cost") == 1
    with Web() as web:
        call(programs["one file"], "alert", web.url.replace("http", "json"))
    assert [b"failing" in request.body for request in web.requests] == [True]


def test_without_the_call_it_says_so_and_never_starts_the_app_again(program, monkeypatch):
    monkeypatch.setenv("FORGET_THE_CALL", "1")
    assert "call bide.freeze_support() first" in call(program, "without_the_call")
    assert Path("starts").read_text() == "start\n"
    refused = subprocess.run([program, "install", "resident", "mark"], capture_output=True, text=True)
    assert "call bide.freeze_support() first" in refused.stderr


def test_the_guardian_ends_the_workers_of_an_owner_that_is_killed(program):
    with subprocess.Popen([program, "long_worker"]):
        worker = eventually(lambda: Path("worker").exists() and Path("worker").read_text())
        os.kill(int(Path("owner").read_text()), signal.SIGKILL)
    eventually(lambda: is_gone(worker))


def services(program):
    systemd.prepare()
    systemd.allow(*call(program, "service_names"))
    units = Path.home() / ".config/systemd/user"
    with systemd.logged_in():
        for form, states in (("on-demand", ["off", "on"]), ("resident", ["on", "on"])):
            assert call(program, "install", form, os.path.abspath(form)) == states
            eventually(Path(form).exists)
        call(program, "--bide-uninstall", "--upgrade")
        assert len(list(units.glob("*.service"))) == 2
        call(program, "--bide-uninstall")
        assert list(units.glob("bide-*")) == []
    assert Path("starts").read_text() == "start\n" * 3


def test_both_services_run_until_the_uninstaller_removes_them(program):
    systemd.run_with_systemd(services, program)


def pack_plugins():
    signatures.make_key("key.pem")
    for id in ("search", "sync", "export"):
        Path(f"{id}-1.0.0.bidex").write_bytes(Package.read(NOTES / "plugins" / id).signed_with("key.pem").archive)
    manifest = Path(shutil.copytree(NOTES / "plugins" / "search", "newer"), MANIFEST)
    manifest.write_text(manifest.read_text().replace("1.0.0", "1.1.0"))
    Path("search-1.1.0.bidex").write_bytes(Package.read("newer").signed_with("key.pem").archive)


def test_the_notes_app_from_its_first_plug_in_to_closing_its_window(programs, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pack_plugins()
    Path("exports").mkdir()
    Path("inbox").mkdir()
    for number in range(750):
        Path("inbox", f"note {number}.txt").write_text(f"This note has word{number} in it.")
    synced, changes, over = [], [], threading.Event()

    def answer(request):
        body = json.loads(request.body)
        if request.path == "/sync":
            synced.extend(note["title"] for note in body)
            if len(synced) == 750:
                Path("all synced").touch()
            return 200, {}, b""
        changes.append(body["text"])
        if body["text"] == "hang":
            Path("hanging").touch()
            over.wait()
        return 503 if changes == ["one"] else 200, {}, b""

    with Web() as web:
        web.answer = answer
        monkeypatch.setenv("NOTES_SERVER", web.url)
        monkeypatch.setenv("QT_QPA_PLATFORM", "offscreen")
        try:
            report, gone_at = call(programs["one folder"]), time.time()
        finally:
            over.set()
    print(f"The app was gone {gone_at - report['closed at']:.2f} s after its window closed.")
    assert "It may read your notes." in report["consent to search"]
    assert f"may now contact {web.url}" in report["consent to the server"]
    assert sorted(synced) == sorted(f"note {number}" for number in range(750))
    assert (report["found"], report["found after the update"]) == (["note 749"], ["note 7"])
    assert report["notice"] == "export: Exported 750 notes"
    assert len(json.loads(Path("exports/notes.json").read_text())) == 750
    assert ("online" in report["offline"], changes) == (True, ["one", "one", "two", "three", "hang"])
