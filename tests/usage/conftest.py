import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from usage.logs import response, transcript, write

import bide
from bide.usage import Collector

VARIABLES = ("CLAUDE_CONFIG_DIR", "CODEX_HOME", "GEMINI_CLI_HOME", "OPENCODE_DB", "BIDE_APP", "BIDE_STORE")
CHECKOUT = Path(__file__).parents[2]


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """No test may see the logs of the person who runs it."""
    folder = tmp_path.resolve() / "home"
    folder.mkdir()
    for name in (*VARIABLES, *(name for name in os.environ if name.startswith("XDG_"))):
        monkeypatch.delenv(name, raising=False)
    for name, value in {"HOME": folder, "USERPROFILE": folder, "BIDE_HOME": tmp_path / "store", "TZ": "UTC"}.items():
        monkeypatch.setenv(name, str(value))
    return folder


@pytest.fixture
def collector():
    app = bide.App("bide")
    yield Collector(app)
    app.close()


@pytest.fixture
def sim(simulate, collector):
    return simulate(collector.app)


@pytest.fixture
def command():
    def run(*words, code=0):
        done = subprocess.run([sys.executable, "-m", "bide", *map(str, words)], capture_output=True, encoding="utf-8")
        assert done.returncode == code, done.stderr
        return done

    return run


@pytest.fixture(scope="session")
def generated(tmp_path_factory):
    folder = tmp_path_factory.mktemp("corpus")
    script = CHECKOUT / "bench" / "usage_corpus.py"
    subprocess.run(
        [sys.executable, script, folder, "--megabytes", "25", "--seed", "3"], check=True, capture_output=True
    )
    yield folder
    shutil.rmtree(folder)


@pytest.fixture
def corpus(generated, home):
    shutil.copytree(generated, home, dirs_exist_ok=True, copy_function=os.link)
    yield home
    shutil.rmtree(home)


@pytest.fixture
def log(home):
    return write(transcript(home), response("first"))
