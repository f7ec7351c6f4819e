"""A service that release 0.1.0 installed for the command's default app goes on working."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from support.project import eventually

import bide
from bide import launch


@pytest.fixture
def installed():
    """The app, and its service's folder with the record as that release wrote it."""
    app = bide.App("bide")
    app.migrate()
    folder, package = Path(app.internals.runtime.service_folder), Path(bide.__file__).parent
    (folder / "knocks").mkdir(parents=True)
    source = {
        "import_path": "bide.own_app:app",
        "file": str(package / "own_app.py"),
        "search": [str(package.parent)],
        "python": sys.executable,
        "prefix": sys.prefix,
        "launcher": str(package / "launch.py"),
    }
    record = {
        "app": "bide",
        "store": app.internals.runtime.url,
        "tenant": None,
        "folder": str(folder),
        "source": source,
        "working_folder": str(folder),
        "variables": {},
        "forms": ["resident", "on-demand"],
        "time_limit": 300000,
        "refusals": {},
    }
    (folder / "intent.json").write_text(json.dumps(record))
    yield app, folder
    app.close()


@pytest.mark.skipif(sys.platform == "win32", reason="it is stopped with a signal")
def test_its_resident_form_runs_jobs(installed):
    app, folder = installed
    run = app.add("hello", bide.Command([sys.executable, "-V"])).now()
    with subprocess.Popen([sys.executable, "-P", "-m", "bide.serving", folder]) as service:
        try:
            eventually(lambda: service.poll() is not None or run.state == "succeeded")
        finally:
            service.send_signal(signal.SIGTERM)
    assert (run.state, service.returncode) == ("succeeded", 0)


def test_its_on_demand_form_is_still_counted_on(installed):
    app, folder = installed
    assert app.internals.runtime.headless_lifespan() == 280_000
    assert os.path.samefile(json.loads((folder / "intent.json").read_text())["source"]["launcher"], launch.__file__)


def test_importing_the_default_app_loads_nothing_of_the_command():
    code = "import sys, bide.cli.default_app; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert {"click", "rich", "bide.cli.root"} & set(loaded) == set()
