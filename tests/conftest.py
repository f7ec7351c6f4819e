import logging

import pytest
from support.platforms import OTHER_SYSTEMS_FILES, lacking
from support.postgres import Postgres, find_programs
from support.programs import unavailable
from support.project import Project

import bide

collect_ignore_glob = OTHER_SYSTEMS_FILES


def pytest_runtest_setup(item):
    if need := lacking(item.originalname):
        pytest.skip(f"it needs POSIX {need}")


@pytest.fixture(autouse=True)
def _private_home(tmp_path, monkeypatch):
    """No test may touch the real user's data, bus or zone."""
    for name in ("BIDE_APP", "BIDE_STORE", "XDG_DATA_HOME", "XDG_CONFIG_HOME", "XDG_CACHE_HOME", "XDG_STATE_HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.delenv("XDG_RUNTIME_DIR", raising=False)
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path / "home"))
    monkeypatch.setenv("BIDE_HOME", str(tmp_path / "bide-home"))
    monkeypatch.setenv("DBUS_SYSTEM_BUS_ADDRESS", f"unix:path={tmp_path}/no-bus")
    monkeypatch.setenv("DBUS_SESSION_BUS_ADDRESS", f"unix:path={tmp_path}/no-bus")


@pytest.fixture(autouse=True)
def _usual_logging():
    """A command that a test runs in its own process sets up logging, which must not outlast the test."""
    log = logging.getLogger("bide")
    level, propagate, handlers = log.level, log.propagate, log.handlers.copy()
    yield
    log.setLevel(level)
    log.propagate, log.handlers = propagate, handlers
    logging.getLogger("bide.extensions.output").setLevel(logging.INFO)


@pytest.fixture
def app():
    app = bide.App("test")
    yield app
    app.close()


@pytest.fixture
def project(tmp_path):
    folder = tmp_path.resolve() / "project"
    folder.mkdir()
    project = Project(folder)
    yield project
    project.close()


@pytest.fixture(scope="session")
def postgres():
    if not find_programs():
        unavailable("PostgreSQL is not installed")
    with Postgres(fsync="off") as server:
        yield server


@pytest.fixture(scope="session")
def restartable_postgres():
    """Other tests share `postgres`, so that one must not be stopped. A test leaves this one running."""
    if not find_programs():
        unavailable("PostgreSQL is not installed")
    with Postgres(fsync="off") as server:
        yield server


@pytest.fixture(params=["sqlite", "postgres"])
def store_url(request, tmp_path):
    """An empty store of each kind in turn."""
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/store.db"
    return request.getfixturevalue("postgres").new_store()
