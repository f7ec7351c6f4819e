"""A plain install, in an environment of its own. `make test-plain` runs this, since it needs a package index."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import bide

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plain")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    python = folder / "bin" / "python"
    install = ["install", "--quiet", "--no-compile", "-c", ROOT / "constraints.txt", ROOT]
    subprocess.run([sys.executable, "-m", "pip", "--python", python, *install], check=True)
    return python


@pytest.fixture
def run(python, tmp_path):
    def run(*arguments):
        env = {name: os.environ[name] for name in ("HOME", "BIDE_HOME", "PATH", "DBUS_SYSTEM_BUS_ADDRESS")}
        return subprocess.run([python, *arguments], cwd=tmp_path, env=env, capture_output=True, text=True, timeout=60)

    return run


def test_it_is_at_most_21_packages_and_caps_none(run):
    listed = run("-c", "import importlib.metadata as m; print(*(d.name for d in m.distributions()))").stdout.split()
    assert "bide" in listed
    assert len(listed) <= 21, listed
    required = run("-c", "import importlib.metadata as m; print(*m.requires('bide'), sep='\\n')").stdout.splitlines()
    assert [line for line in required if {"<", "~"} & set(line.partition(";")[0])] == []


def test_functions_run_in_threads_and_workers_and_can_use_http(run, tmp_path):
    program = """
        import http.server, threading, bide
        app = bide.App("plain")

        @app.job
        def fetch(ctx, url: str):
            return ctx.http.get(url).status

        @app.job(budget=bide.Budget(memory="1GiB"))
        def double(ctx, number: int):
            return 2 * number

        if __name__ == "__main__":
            server = http.server.HTTPServer(("127.0.0.1", 0), http.server.SimpleHTTPRequestHandler)
            threading.Thread(target=server.serve_forever, daemon=True).start()
            with app.running():
                print(fetch.enqueue(f"http://127.0.0.1:{server.server_port}").result(), double.enqueue(21).result())
    """
    (tmp_path / "program.py").write_text(textwrap.dedent(program))
    done = run("program.py")
    assert done.stdout == "200 42\n", done.stderr


def test_the_command_adds_runs_and_explains_a_job(run):
    assert run("-m", "bide", "add", "hello", "--daily", "3:00", "--", "echo", "hello there").returncode == 0
    assert "hello there" in run("-m", "bide", "now", "hello").stdout
    for command in ("--help", "status", "why hello", "runs", "doctor", "ext list"):
        done = run("-m", "bide", *command.split())
        assert done.stdout, (command, done.stderr)
        assert "Traceback" not in done.stderr


@pytest.mark.parametrize(
    ("command", "extra"),
    [
        ("ui --no-open", "ui"),
        ("tray", "tray"),
        ("policy keygen key.pem", "extensions"),
        (f"ext install {ROOT}/examples/feeds --yes --trust", "extensions"),
        ("--store postgresql:///none?host=/nowhere status", "postgres"),
    ],
)
def test_a_feature_names_its_missing_extra_in_one_line(run, command, extra):
    done = run("-m", "bide", *command.split())
    assert (done.returncode, done.stderr.count("\n")) == (1, 1), done.stderr
    assert f"pip install '.[{extra}]'" in done.stderr


def test_a_stored_extension_is_held_and_nothing_is_lost(run, tmp_path):
    folder = tmp_path / "extension"
    folder.mkdir()
    (folder / "bide-extension.toml").write_text('id = "one"\nversion = "1"\n[jobs.work]\nhandler = "one:work"\n')
    (folder / "one.py").write_text("def work(ctx): pass")
    app = bide.App("shared")
    app.extensions.install(app.extensions.review(folder), trusted=True)
    waiting = app.get("one/work").enqueue()
    program = """
        import time, bide
        app = bide.App("shared")
        with app.running():
            while "extra" not in (why := str(app.why("one/work"))):
                time.sleep(0.05)
        print(why)
    """
    assert "pip install '.[extensions]'" in run("-c", textwrap.dedent(program)).stdout.replace("\\", "")
    with app.running():
        waiting.result(timeout="30s")
    assert (waiting.info().state, waiting.info().attempts) == ("succeeded", 1)
    app.close()
