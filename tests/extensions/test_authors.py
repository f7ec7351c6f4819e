"""The author's way: new, check, try, test, pack, and then the user's commands."""

import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

import bide
from bide.cli import default_app
from bide.cli.root import cli


@pytest.fixture
def ext(tmp_path, monkeypatch):
    """Run `bide ext ...`, and return what it printed, with the error that it ended in."""
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    monkeypatch.setattr(default_app, "app", bide.App("bide"))

    def ext(*arguments, answer=None):
        done = CliRunner().invoke(cli, ["ext", *map(str, arguments)], input=answer)
        assert done.exception is None or isinstance(done.exception, bide.BideError | SystemExit), done.exception
        return done.output + (f"FAILED {done.exception}" if done.exit_code else "")

    return ext


def test_from_a_new_folder_to_an_installed_package(ext, tmp_path):
    ext("new", "hello-there")
    assert "It may keep files in a folder of its own.\n" in ext("check", "hello-there")
    assert ext("try", "hello-there", "greet", "--set", "name=Zoë") == (
        'Hello, Zoë!\ngreet succeeded, and returned "Hello, Zoë!".\n'
    )
    tested = subprocess.run([sys.executable, "-m", "pytest", "-q", "hello-there"], capture_output=True, text=True)
    assert "1 passed" in tested.stdout, tested.stdout
    key = ext("keygen", "key.pem").strip()
    ext("pack", "hello-there", "--key", "key.pem")
    assert f"It is signed by the key {key}." in ext("install", "hello-there-0.1.0.bidex", "--yes")
    assert ext("set", "hello-there", "name=a=b") == "name = a=b  (Whom to greet: text)\n"
    assert "runs every day at 03:00 (UTC)" in ext("schedule", "hello-there", "greet", "--daily", "3:00", "--tz", "UTC")
    (tmp_path / "work" / "list.toml").write_text(f'\ufeffserial = 1\r\nkeys = ["{key.upper()}"]', "utf-8")
    (tmp_path / "work" / "list.json").write_text(ext("sign-list", "list.toml", "--key", "key.pem"))
    assert ext("apply-list", "list.json", "--key", key) == "The list is in force. It revoked hello-there.\n"


def test_packing_never_publishes_the_key(ext, write):
    folder = write()
    ext("keygen", folder / "key.pem")
    assert "key.pem is your private key" in ext("pack", folder, "--key", folder / "key.pem")


def test_a_new_server_is_asked_about(ext, write):
    folder = write(settings='permissions = ["network:{server}"]\n[settings.server]\ntype = "url"')
    assert "its setting 'server' has not been chosen" in ext("install", folder, "--yes")
    assert "nothing was changed" in ext("set", "sample", "server=https://example.org/a", answer="n")
    said = ext("set", "sample", "server=https://example.org/a", answer="y")
    assert "may now contact https://example.org." in said
    assert "server = https://example.org/a " in said


def test_check_finds_what_will_not_load(ext, write):
    more = "import requests, helper, subprocess\nfrom bide import App\ntry: import ujson\nexcept ImportError: pass"
    folder = write(settings='[jobs.other]\nhandler = "code_:missing"', more=more)
    (folder / "helper.py").write_text("\ndef broken(:")
    (folder / "unused.py").write_text("import numpy")
    problems = ext("check", folder).splitlines()[-7:-2]
    assert [problem.split(" ")[:2] for problem in problems] == [
        ["code_.py:2:", "requests"],
        ["code_.py:2:", "subprocess"],
        ["code_.py:3:", "an"],
        ["helper.py:2:", "invalid"],
        ["the", "handler"],
    ]


def test_try_shows_output_the_traceback_and_each_refusal(ext, write, web):
    body = f"""
    print("\\x1b[2Jbefore", given)
    try: ctx.folder
    except bide.Denied: pass
    ctx.http.get({web.url!r})
    """
    said = ext("try", write(body), "main", "count=3", "word=hi")
    assert "\ufffd[2Jbefore {'count': 3, 'word': 'hi'}\nTraceback (most recent call last):\n  File \"code_.py\"" in said
    assert "\nbide.Denied: the job has no permission network:" in said
    assert f"Refused: the job has no permission folder\nRefused: the job has no permission network:{web.url}\n" in said
    assert ("FAILED" in said, web.requests, "no extensions" in ext("list")) == (True, [], True)


def test_the_fixture_fakes_the_host_the_server_settings_and_events(try_extension, write, secrets):
    body = """
    notes = [ctx.read(handle) for handle in ctx.handles] + ctx.call("notes.all", limit=1)
    answer = ctx.http.post(ctx.settings["server"], json=notes, headers={"x-token": ctx.settings["token"]})
    ctx.storage["cursor"] = answer.json()["cursor"]
    ctx.notify("synced")
    """
    settings = """
    event = "saved"
    permissions = ["notes.read", "notices", "network:{server}"]
    [settings.server]
    type = "url"
    [settings.token]
    type = "secret"
    """
    extension = try_extension(write(body, settings))
    assert extension.run("main").error == "its setting 'server' has not been chosen"
    extension.configure({"server": "https://notes.example/sync", "token": "hunter2"})
    extension.offer("notes.all", lambda limit: ["old"] * limit, needs="notes.read")
    extension.emit("saved", "7", data="new", needs="notes.read")
    assert "no answer has been set for POST https://notes.example/sync" in extension.run("main").output
    extension.answer("https://notes.example/sync", json={"cursor": 9})
    run = extension.run("main")
    assert (run.state, run.notices, extension.storage) == ("succeeded", ["synced"], {"cursor": 9})
    assert (run.requests[0].json(), run.requests[0].headers["x-token"], secrets) == (["new", "old"], "hunter2", {})


def test_a_type_checker_knows_the_context(tmp_path):
    root = Path(__file__).parents[2]
    (tmp_path / "wrong.py").write_text("import bide\ndef job(ctx: bide.ExtensionContext) -> int: return ctx.folder")
    files = ["wrong.py", *root.glob("examples/notes/plugins/*/*.py")]
    argv = [sys.executable, "-m", "mypy", "--strict", "--cache-dir", root / ".mypy_cache", *files]
    report = subprocess.run(argv, cwd=tmp_path, capture_output=True, text=True).stdout.splitlines()
    assert report[0].startswith('wrong.py:2: error: Incompatible return value type (got "Path"'), report
    assert report[1].startswith("Found 1 error"), report
