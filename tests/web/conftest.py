import os
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import pytest
from support.programs import require, unavailable

import bide
from bide.extensions.sandbox.confinement import obstacle
from bide.usage import Collector
from bide.web import Server


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch, _private_home):
    """No test may see the agents' logs of the person who runs it."""
    for name in ("CLAUDE_CONFIG_DIR", "CODEX_HOME", "GEMINI_CLI_HOME", "OPENCODE_DB", "XDG_RUNTIME_DIR"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("USERPROFILE", os.environ["HOME"])
    (folder := tmp_path / "home").mkdir(exist_ok=True)
    return folder


@pytest.fixture
def on_each_store(app, store_url):
    app.configure(store=store_url)
    app.migrate()


@pytest.fixture
def collector(app):
    return Collector(app)


@pytest.fixture
def server(app):
    with Server(app) as server:
        yield server
    for errand in server.errands.values():
        errand.join()


@pytest.fixture
def stranger(server):
    with httpx.Client(base_url=f"http://127.0.0.1:{server.port}", trust_env=False, verify=False) as client:
        yield client


@pytest.fixture
def client(server):
    headers = {"Authorization": f"Bearer {server.token}"}
    with httpx.Client(
        base_url=f"http://127.0.0.1:{server.port}", headers=headers, trust_env=False, verify=False
    ) as client:
        yield client


@pytest.fixture
def extension(tmp_path):
    """Write a version of the extension `feeds`."""
    if obstacle():
        unavailable(f"extensions cannot be confined here: {obstacle()}")

    def write(version="1.0.0", permissions=(), body="pass", more=""):
        (folder := tmp_path / "feeds").mkdir(exist_ok=True)
        job = f'[jobs.refresh]\nhandler = "feeds:refresh"\npermissions = {list(permissions)}\n'
        (folder / "bide-extension.toml").write_text(f'id = "feeds"\nversion = "{version}"\n{job}{more}')
        (folder / "feeds.py").write_text(f"def refresh(ctx, **given):\n    {body}\n")
        return folder

    return write


@pytest.fixture
def backup(app):
    return app.add("backup", bide.Command(["echo", "all saved"]), on=bide.Daily("02:30", tz="UTC"))


@pytest.fixture
def web_page():
    """Someone else's page on another loopback port, which notes the cookies that it is sent."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            site.cookies.append(self.headers["Cookie"])
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.end_headers()
            self.wfile.write(site.body.encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as site:
        site.url, site.body, site.cookies = f"http://127.0.0.1:{site.server_port}/", "", []
        threading.Thread(target=site.serve_forever, args=(0.02,), daemon=True).start()
        yield site
        site.shutdown()


@pytest.fixture(scope="module")
def browser():
    chromium = require("chromium")
    from playwright.sync_api import expect, sync_playwright  # The quick set of tests runs without it.

    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu"])


@pytest.fixture
def page(browser, server):
    """Signed in. It must meet no error in a script, and load nothing from anywhere else."""
    faults = []
    with browser.new_context() as context:
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("console", lambda line: faults.extend([line.text] * ("Content Security Policy" in line.text)))
        page.on(
            "request", lambda sent: faults.extend([sent.url] * (not re.match(r"file:|http://127\.0\.0\.1:", sent.url)))
        )
        page.on("dialog", lambda dialog: dialog.accept())
        page.goto(server.token_file.with_suffix(".html").as_uri(), wait_until="commit")
        page.get_by_role("heading", name="Overview").wait_for()
        page.root = page.url
        yield page
    assert faults == []
