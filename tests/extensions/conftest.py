"""Extensions always run in the real sandbox, in the simulator too."""

import textwrap

import keyring
import pytest
from keyring.backend import KeyringBackend
from support.programs import unavailable
from support.servers import Web

from bide.extensions.sandbox.confinement import obstacle


@pytest.fixture(autouse=True)
def _sandbox():
    if obstacle():
        unavailable(f"extensions cannot be confined here: {obstacle()}")


class MemoryKeyring(KeyringBackend):
    priority = 0

    def __init__(self):
        self.held = {}

    def get_password(self, service, name):
        return self.held.get((service, name))

    def set_password(self, service, name, value):
        self.held[service, name] = value

    def delete_password(self, service, name):
        self.held.pop((service, name), None)


@pytest.fixture(autouse=True)
def secrets(monkeypatch):
    monkeypatch.setattr(keyring.core, "_keyring_backend", backend := MemoryKeyring())
    return backend.held


@pytest.fixture
def web():
    with Web() as server:
        yield server


@pytest.fixture
def sim(simulate, app, store_url):
    return simulate(app, store=store_url)


@pytest.fixture
def write(tmp_path):
    """Write an extension whose job `main` has `settings`, and the body of whose function is `body`."""

    def write(body="pass", settings="", id="sample", more="", version="1.0.0"):
        (folder := tmp_path / "extensions" / id).mkdir(parents=True, exist_ok=True)
        manifest = (
            f'id = "{id}"\nversion = "{version}"\n[jobs.main]\nhandler = "code_:main"\n{textwrap.dedent(settings)}\n'
        )
        (folder / "bide-extension.toml").write_text(manifest)
        function = textwrap.indent(textwrap.dedent(body), "    ")
        (folder / "code_.py").write_text(
            f"import bide, os, time\n{textwrap.dedent(more)}\ndef main(ctx, **given):\n{function}\n"
        )
        return folder

    return write


@pytest.fixture
def reports(app):
    """What extensions with the permission `report` have passed to `ctx.call("report", value=...)`."""
    found = []
    app.extensions.permission("report", "report to the test")
    app.extensions.call("report", needs="report")(lambda extension, value: found.append(value))
    return found


@pytest.fixture
def install(app, write, reports):
    def install(body="pass", settings="", permissions=(), consent=None, **options):
        folder = write(body, f"permissions = {['report', *permissions]}\n{textwrap.dedent(settings)}", **options)
        review = app.extensions.review(folder)
        app.extensions.install(review, **consent or {})
        return app.get(f"{review.id}/main")

    return install
