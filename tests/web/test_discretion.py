"""Marked strings go in wherever something private can, and must come out nowhere."""

import html
import json
import logging
import re
from datetime import UTC, datetime

import keyring
import pytest
from support.project import eventually
from usage.logs import append, response, transcript, write

import bide
from bide.cli.support import write_bundle


def crawl(client):
    """Every page that links lead to, by its address."""
    pages, queue = {}, ["/", "/metrics"]
    while queue:
        if (path := queue.pop()) not in pages:
            answer = client.get(path, follow_redirects=True)
            assert answer.status_code == 200, path
            pages[path] = answer.text
            links = (
                answer.url.join(html.unescape(link)) for link in re.findall(r'<a [^>]*href="([^"#]+)', answer.text)
            )
            queue += (
                link.raw_path.decode()
                for link in links
                if len([*filter(None, link.params.values())]) <= 1 and "month" not in link.params
            )
    return pages


def markers(text):
    """The second kind is in the password of the PostgreSQL store."""
    return set(re.findall(r"MARKER_\w+|word-marker", text))


def test_no_marker_reaches_a_page_a_metric_a_log_or_the_bundle(
    on_each_store, store_url, app, collector, client, extension, home, tmp_path, caplog, monkeypatch
):
    caplog.set_level(logging.DEBUG)
    for name in ("httpx", "httpcore"):  # the test's own client
        logging.getLogger(name).setLevel(logging.WARNING)
    held = {}
    monkeypatch.setattr(keyring, "set_password", lambda service, name, value: held.update({name: value}))
    monkeypatch.setattr(keyring, "get_password", lambda service, name: held.get(name))

    @app.job
    def keeps(ctx, text: str):
        ctx.state["text"] = text
        return text

    @app.job(retry=bide.Fixed("1h", attempts=2))
    def raises(ctx, text: str):
        raise ValueError(text)

    @app.job
    def refuses(ctx, text: str):
        raise bide.Fail(text)

    @app.job(idempotent=True)
    def narrates(ctx, text: str):
        ctx.progress(1, 2, text)
        ctx.sleep("1m")

    flow = app.workflow("flow")
    flow.step(refuses, after=[flow.step(keeps)])
    keeps.options(unique="MARKER_unique").enqueue("MARKER_payload")
    keeps.options(delay="1h").enqueue("MARKER_pending")
    speaking = [raises.enqueue("MARKER_own"), refuses.enqueue("MARKER_own"), flow.start(text="MARKER_own")]
    speaking.append(narrating := narrates.enqueue("MARKER_own"))
    (secrets := home / "secrets.env").write_text("KEY=MARKER_file\n")
    for name, command in {
        "program": bide.Command(["false", "MARKER_argument"], env={"KEY": "MARKER_env"}, env_file=secrets, cwd=home),
        "script": bide.Command("true MARKER_script", shell=True),
        "speaks": bide.Command(["echo", "MARKER_own"]),
    }.items():
        last = app.add(name, command, on=bide.Watch(home, debounce="1h")).now()  # so that it adds no run meanwhile
    speaking.append(last)
    body = "print(given); ctx.storage['a'] = given; raise ValueError(given)"
    app.extensions.install(app.extensions.review(extension(permissions=["secret:token"], body=body)))
    app.extensions.set_secret("feeds", "token", "MARKER_secret")
    theirs = app.get("feeds/refresh").enqueue(text="MARKER_extension")
    if on_sqlite := store_url.startswith("sqlite"):
        said = response("a", at=datetime.now(UTC).isoformat(), sessionId="MARKER_conversation")
        said["message"]["content"][0]["text"] = "MARKER_said"
        append(write(transcript(home), said), b'{"type":"assistant","usage": MARKER_malformed\n')
        assert collector.collect()[0].state == "current"

    with app.running(grace="0s"):
        eventually(lambda: [run.id for run in app.runs() if run.state in ("ready", "running")] == [narrating.id])
        eventually(lambda: narrating.info().progress)
        pages = crawl(client)
        write_bundle(app, bundle := tmp_path / "bundle.json")

    def where(marker):
        return {path for path, text in pages.items() if marker in markers(text)}

    assert set().union(*map(markers, pages.values())) - {"MARKER_conversation"} == {
        "MARKER_own",
        "MARKER_payload",
        "MARKER_pending",
    }
    assert where("MARKER_payload") == {"/runs/1?data=1"}  # A run's data is shown only on request.
    assert where("MARKER_pending") == {"/runs/2?data=1"}
    assert where("MARKER_own") >= {"/runs", *(f"/runs/{run.id}" for run in speaking)}
    assert all("by=conversation" in path for path in where("MARKER_conversation"))
    assert markers(pages["/metrics"]) == set()
    assert "raises: run 3 will be retried" in caplog.text
    assert (markers(caplog.text), markers(bundle.read_text())) == ({"MARKER_own"}, set())
    assert str(tmp_path) not in bundle.read_text()
    assert not re.search(r"feeds|refresh", pages["/metrics"])
    facts = json.loads(bundle.read_text())
    assert (
        next(job for job in facts["jobs"] if job["name"] == "raises")["runs"][0]["receipts"][0]["error"] == "ValueError"
    )
    assert ("sources" in facts["usage"]) == on_sqlite

    assert "failed recently" in pages["/extensions"]
    assert [path for path, text in pages.items() if "feeds/refresh" in text] == ["/extensions"]
    assert "<time" not in pages["/extensions"]
    for path in (f"/runs/{theirs.id}", "/jobs/feeds/refresh"):
        assert client.get(path).headers["location"] == "/extensions#extension-feeds"
    for path in ("/runs", "/failures", "/bulk"):
        assert client.get(f"{path}?job=feeds/refresh").headers["location"] == "/extensions#extension-feeds"
    assert "<time" not in client.get(f"/runs?id={theirs.id}").text
    assert client.get(f"/runs/{theirs.id}/output").status_code == 409
    with pytest.raises(bide.Denied):
        theirs.details()


def test_doctor_bundles_even_a_damaged_store_and_overwrites_nothing(project, tmp_path):
    (tmp_path / "bide-home" / "bide").mkdir(parents=True)
    (tmp_path / "bide-home" / "bide" / "bide.db").write_text("not a database" * 100)
    project.bide("doctor", "--bundle", expect=1)
    text = (project.folder / "bide-support.json").read_text()
    assert json.loads(text)["store"] == {"unavailable": "StoreError"}
    assert str(tmp_path) not in text
    assert "choose a new file" in project.bide("doctor", "--bundle", expect=1)


@pytest.mark.parametrize(
    ("error", "expected"),
    [(KeyError("private"), "KeyError"), (bide.Fail("private: ValueError: x"), "permanent error")],
)
def test_why_can_be_discreet(app, simulate, error, expected):
    @app.job
    def job(ctx):
        raise error

    simulate(app)
    job.enqueue().wait()
    assert "private" in app.why("job").reasons[-1].message
    assert app.why("job", discreet=True).reasons[-1].message == f"run 1 failed: {expected}"


@pytest.mark.parametrize("redact", [True, ["card"]])
def test_what_a_job_redacts_is_on_no_page(app, client, redact):
    @app.job(redact=redact, tag_by="card", partition=bide.Partition("card"))
    def pay(ctx, card: str):
        raise ValueError(card)

    run = pay.enqueue("MARKER_card")
    app.drain()
    pages = crawl(client)
    assert "ValueError" in pages[f"/runs/{run.id}"]
    assert {path for path, text in pages.items() if markers(text)} == set()
    assert "MARKER_card" in run.output().text
    refusal = client.get(f"/runs/{run.id}/output")
    assert (refusal.status_code, markers(refusal.text)) == (409, set())
