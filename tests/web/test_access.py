"""Who gets in, and what bad requests are told."""

import asyncio
import os
import socket
import subprocess
import sys
import threading
import time
from contextlib import closing

import httpx
import psutil
import pytest
from starlette.applications import Starlette
from starlette.routing import Mount
from support.project import eventually

import bide
from bide.web import Dashboard, Server

PATHS = ("/", "/jobs", "/jobs/backup", "/runs", "/runs/1", "/extensions", "/usage", "/settings", "/metrics", "/changes")


def test_without_the_token_or_from_elsewhere_nothing_is_changed_or_revealed(backup, server, stranger):
    backup.now()
    bearer = {"Authorization": f"Bearer {server.token}"}
    for status, headers in (
        (401, {}),
        (401, {"Authorization": "Bearer"}),
        (401, {"Authorization": f"Bearer {server.token[:-1]}", "Cookie": "bide=caf\xe9".encode()}),
        (403, bearer | {"Host": f"example.org:{server.port}"}),
        (403, bearer | {"Host": "localhost.example.org"}),
        (403, bearer | {"Origin": "https://example.org"}),
        (403, bearer | {"Origin": "http://127.0.0.1:1"}),
        (403, bearer | {"Origin": "null"}),
        (403, bearer | {"Sec-Fetch-Site": "same-site", "Sec-Fetch-Dest": "iframe"}),
    ):
        answers = [stranger.get(path, headers=headers) for path in PATHS]
        answers.append(stranger.post("/do/pause", data={"job": "backup"}, headers=headers))
        assert {answer.status_code for answer in answers} == {status}, headers
        assert len({answer.text for answer in answers}) == 1
        assert not any("backup" in answer.text or "set-cookie" in answer.headers for answer in answers)
    assert stranger.get("/do/pause?job=backup", headers=bearer).status_code == 405
    assert not backup.info().paused
    own = bearer | {"Origin": f"http://127.0.0.1:{server.port}"}
    assert stranger.post("/do/pause", data={"job": "backup"}, headers=own).status_code == 200
    assert backup.info().paused


def test_a_host_mounts_it_behind_its_own_login(app, backup):
    async def is_staff(request):
        return request.cookies.get("role") == "staff"

    async def visit(role):
        host = Starlette(routes=[Mount("/admin/bide", Dashboard(app, allow=is_staff))])
        async with httpx.AsyncClient(transport=httpx.ASGITransport(host), cookies={"role": role}) as client:
            root = "http://localhost/admin/bide"
            pages = [await client.get(f"{root}{path}") for path in ("/jobs", "/static/frame.css")]
            return [*pages, await client.post(f"{root}/do/now", data={"job": "backup"})]

    assert [answer.status_code for answer in asyncio.run(visit("guest"))] == [403] * 3
    assert app.runs() == []
    answers = asyncio.run(visit("staff"))
    assert [answer.status_code for answer in answers] == [200] * 3
    assert 'href="/admin/bide/jobs/backup"' in answers[0].text
    assert [run.state for run in app.runs()] == ["ready"]  # a host's web process runs no job


def test_bad_requests_are_told_the_cause(app, backup, collector, client):
    for path, status, words in (
        ("/jobs/bakup", 404, "backup"),
        ("/jobs/%00", 400, "one line of text"),
        ("/runs/7", 404, "no run 7"),
        ("/runs/" + "9" * 30, 400, "number"),
        ("/runs?state=<b>", 400, "&lt;b&gt;"),
        ("/runs?before=x", 400, "number"),
        ("/usage?by=colour", 400, "source, model, project"),
        ("/nowhere", 404, "no such page"),
    ):
        answer = client.get(path)
        assert (answer.status_code, words in answer.text) == (status, True), path
    for action, form, status, words in (
        ("add", {"job": "x"}, 404, "no such page"),
        ("now", {}, 400, "is missing"),
        ("now", {"job": "x" * 20_000}, 400, "too long"),
        ("resolve", {"run": backup.now().id, "verdict": "failed"}, 409, "only an unknown or failed run"),
        ("set", {"name": "automation", "value": "maybe"}, 400, "on, off"),
        ("set", {"name": "tz", "value": "Mars/Base"}, 400, "the old setting stands"),
    ):
        answer = client.post(f"/do/{action}", data=form)
        assert (answer.status_code, words in answer.text) == (status, True), action


def test_a_switch_that_cannot_be_saved_stays_as_it_was(app, client, tmp_path):
    app.configure(store=f"sqlite:///{tmp_path}/shared.db")
    app._runtime.store._patience = 0.05
    with app.tables.write():
        answer = client.post("/do/set", data={"name": "automation", "value": "off"})
    assert (answer.status_code, "was not saved, and the old setting stands" in answer.text) == (503, True)
    assert not app.status().paused


def test_consent_is_only_to_what_was_shown(app, client, extension):
    app.extensions.install(app.extensions.review(extension()))
    shown = app.extensions.update(extension("2.0.0", ["network:https://example.org"]))
    app.extensions.update(extension("2.0.0", ["network:https://example.net"]))
    assert client.post("/do/consent", data={"id": "feeds", "digest": shown.digest}).status_code == 409
    assert app.extensions.list()[0].version == "1.0.0"


def test_the_command_serves_only_this_user_and_runs_what_is_asked(project, tmp_path):
    project.bide("add", "hello", "--", "echo", "hi")
    browser = tmp_path / "browser"
    browser.write_text(f'#!/bin/sh\necho "$@" > {project.folder}/notes\n')
    browser.chmod(0o700)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    process = project.start_bide("ui", env={**os.environ, "BROWSER": str(browser)}, **pipes)
    url = httpx.URL(process.stdout.readline().split()[-1])
    files = list((tmp_path / "bide-home" / ".ui").iterdir())
    assert [file.stat().st_mode & 0o777 for file in files] == [0o600, 0o600]
    assert eventually(project.notes) == [files[0].with_suffix(".html").as_uri()]  # no token among its arguments
    listening = [each.laddr for each in psutil.Process(process.pid).net_connections() if each.status == "LISTEN"]
    assert listening == [("127.0.0.1", url.port)]

    with httpx.Client(follow_redirects=True, trust_env=False, verify=False) as client, closing(bide.App("bide")) as app:
        root = client.get(url).url
        assert client.post(root.join("do/now"), data={"job": "hello"}).status_code == 200
        assert app.run(1).wait("30s").state == "succeeded"
        with client.stream("GET", root.join("changes")):
            process.terminate()
            log = process.communicate(timeout=30)[1]
    assert (process.returncode, "Traceback" in log, url.params["token"] in log) == (0, False, False)
    assert not any(file.exists() for file in files)


def test_a_port_that_is_taken(app):
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(bide.Conflict, match="choose another"):
        Server(app, port=taken.getsockname()[1]).__enter__()


def test_pages_do_not_offer_or_claim_what_will_not_happen(app, collector, client, home):
    (home / ".claude" / "projects").mkdir(parents=True)
    collector.enable()
    for job in app.status().jobs:
        app.pause(job.name)
    assert "paused or quarantined" in client.get("/settings").text
    assert "as things stand it will not start" in client.get("/usage?view=sources").text
    run = app.add("gone", bide.Command("false")).now()
    app.drain()
    assert ">Retry<" in client.get(f"/runs/{run.id}").text
    app.remove("gone")
    assert ">Retry<" not in client.get(f"/runs/{run.id}").text


@pytest.mark.skipif(sys.platform != "linux", reason="it reads a thread's counters")
def test_a_server_with_no_page_open_does_not_wake(app):
    with Server(app):
        (thread,) = (thread for thread in threading.enumerate() if thread.name == "bide-web")
        counters = psutil.Process(thread.native_id).num_ctx_switches

        def sleeps_through_several_of_uvicorns_ticks():
            before = counters()
            time.sleep(0.35)
            return counters() == before

        eventually(sleeps_through_several_of_uvicorns_ticks, 10)


def test_the_overview_does_not_deny_that_extensions_have_work(app, client, extension):
    app.extensions.install(app.extensions.review(extension()))
    page = client.get("/").text
    assert ("No jobs yet" in page, "extensions aside" in page, "1 extension is shown" in page) == (False, True, True)
