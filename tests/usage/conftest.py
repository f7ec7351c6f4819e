import gc
import logging
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner
from usage.logs import response, transcript, write

import bide
from bide.cli.target import Target
from bide.cli.usage import usage
from bide.usage import Collector

PREFIXES = (
    *("CLAUDE_", "CLINE_", "CODEX_", "COPILOT_", "GEMINI_", "GOOSE_", "HERMES_", "KILO_", "KIMI_", "OPENCLAW_"),
    *("OPENCODE_", "PI_", "QWEN_", "XDG_", "APPDATA", "LOCALAPPDATA", "BIDE_APP", "BIDE_STORE", "COLUMNS"),
)
CHECKOUT = Path(__file__).parents[2]


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """No test may see the logs of the person who runs it."""
    folder = tmp_path.resolve() / "home"
    folder.mkdir()
    for name in [name for name in os.environ if name.startswith(PREFIXES)]:
        monkeypatch.delenv(name)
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
    def run(*words, code=0, given=""):
        argv = [sys.executable, "-m", "bide", *map(str, words)]
        done = subprocess.run(argv, capture_output=True, encoding="utf-8", input=given)
        assert done.returncode == code, done.stderr
        return done

    return run


@pytest.fixture
def invoke(collector):
    """Runs a command of `bide usage` in this process, on the collector's app."""
    target = Target(None, None, None, None)
    target.app = collector.app
    on_sigterm, level, thresholds = (
        signal.getsignal(signal.SIGTERM),
        logging.getLogger("bide").level,
        gc.get_threshold(),
    )

    def run(*words):
        result = CliRunner().invoke(usage, words, obj=target, catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result

    yield run
    # The commands take the process for their own.
    signal.signal(signal.SIGTERM, on_sigterm)
    logging.getLogger("bide").setLevel(level)
    gc.set_threshold(*thresholds)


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


@pytest.fixture
def machine(tmp_path):
    """Makes collectors that each have a store, a name and a home of their own."""
    made = []

    def make(name):
        collector = Collector(bide.App("bide", data_dir=tmp_path / name / "store"))
        collector.home = tmp_path.resolve() / name
        collector.configure(machine=name, manual_roots_only=True)
        for agent in ("claude", "codex"):
            (collector.home / f".{agent}").mkdir()
            collector.add_source(agent, collector.home / f".{agent}")
        made.append(collector)
        return collector

    yield make
    for collector in made:
        collector.app.close()


@pytest.fixture
def alerts(collector):
    """The messages of the alerts that have been raised, once the simulator has run."""
    heard = []
    collector.app.job(name="listener", on=bide.OnAlert())(
        lambda ctx: heard.extend([ctx.alert.message] * ctx.alert.count)
    )
    return heard
