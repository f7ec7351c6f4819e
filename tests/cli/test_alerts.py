import base64
import io
import re
from pathlib import Path

import pytest
from support.project import eventually
from support.receiver import receiving


@pytest.fixture
def receiver():
    with receiving() as receiver:
        yield receiver


def test_an_alert_is_kept_until_its_target_takes_it(cli, own, receiver, simulate):
    sim = simulate(own)
    cli(f"notify add json://{receiver.address}/hunter2")
    cli("add backup --shell -- 'echo disk full; exit 3'")
    receiver.status = 503
    own.get("backup").now()
    sim.advance("1m")
    assert "error=503" in own.runs("notify-json")[0].error
    receiver.status = 200
    sim.restart()
    sim.advance("1h")
    (sent,) = receiver.bodies
    assert sent["title"].startswith("backup: failed on ")
    assert ("exited with code 3" in sent["message"], "disk full" in sent["message"]) == (True, True)


def test_a_target_can_be_tried_and_its_address_stays_secret(cli, own, receiver, tmp_path, monkeypatch, caplog):
    caplog.set_level("DEBUG")
    monkeypatch.setattr("sys.stdin", io.StringIO(f"json://{receiver.address}/hunter2\r\n"))
    said = cli("notify add")
    assert (cli("notify test"), receiver.paths) == ("notify-json: sent\n", ["/hunter2"])
    receiver.status = 401
    said += cli("notify test", expect=1) + cli("notify list") + cli("status --json") + cli("export bundle")
    said += cli("notify add nowhere://hunter2", expect=2)
    assert ("not sent" in said, re.findall(".*hunter2.*", said + caplog.text)) == (True, [])
    (secret,) = [path for path in Path(tmp_path).rglob("*") if path.is_file() and b"hunter2" in path.read_bytes()]
    assert (secret.suffix, secret.stat().st_mode & 0o077) == (".url", 0)
    cli("notify remove notify-json")
    cli(f"notify add json://{receiver.address}/hunter2 --name phone")
    cli("remove phone")
    assert (list(secret.parent.iterdir()), own.definitions()) == ([], [])


def test_an_alert_that_is_too_long_for_its_service_keeps_its_error_and_its_end(cli, own, receiver, monkeypatch):
    monkeypatch.setattr("apprise.plugins.custom_json.NotifyJSON.body_maxlen", 400)
    cli(f"notify add json://{receiver.address}/")
    cli("add backup --shell -- 'printf %03000d 1; echo; echo disk full; exit 3'")
    own.get("backup").now()
    own.drain()
    (text,) = [body["message"] for body in receiver.bodies]
    assert len(text) <= 400
    assert re.fullmatch(r"backup: run 1 failed: exited with code 3\s.*disk full.*--run 1 --all", text, re.DOTALL)


def test_a_target_is_one_whole_address(cli, receiver):
    assert "does not understand" in cli("notify add", "tgram://123456789:#/12345", expect=2)
    assert "several" in cli("notify add", f"json://{receiver.address}/a, json://{receiver.address}/b", expect=2)


def test_a_redirect_is_no_delivery(cli, receiver):
    with receiving() as moved:
        moved.status, moved.location = 301, f"http://{receiver.address}/"
        cli(f"notify add ntfy://{moved.address}/topic")
        assert "not sent" in cli("notify test", expect=1)
    assert receiver.paths == []


def test_a_service_whose_package_is_missing_is_not_called_a_wrong_address(cli, receiver, monkeypatch):
    monkeypatch.setattr("apprise.plugins.custom_json.NotifyJSON.enabled", False)
    assert "needs a further package" in cli(f"notify add json://{receiver.address}/", expect=2)


def test_a_restore_names_the_targets_whose_addresses_were_left_behind(cli, receiver, tmp_path):
    cli(f"notify add json://{receiver.address}/ --name phone")
    assert "lacks" not in cli("notify list")
    cli("backup copy.db")
    next(tmp_path.rglob("*.url")).unlink()
    for said in (cli("restore copy.db --yes"), cli("notify list")):
        assert "notify add --name phone" in said
    cli(f"notify add json://{receiver.address}/ --name phone")
    assert cli("notify test") == "phone: sent\n"


def test_nothing_is_sent_in_anonymous_mode(cli, own, receiver):
    cli(f"notify add json://{receiver.address}/")
    cli(f"add job --at-start --ping http://{receiver.address}/check -- false")
    own.privacy.anonymous()
    own.drain()
    assert ([run.state for run in own.runs()], receiver.paths) == (["waiting", "failed"], [])


@pytest.mark.parametrize(
    ("options", "paths"),
    [
        ("--ok-exit 1 -- false", ["/id/start", "/id"]),
        ("--attempts 2 --backoff 1s -- false", ["/id/start", "/id/start", "/id/fail"]),
        ("--timeout 200ms -- sleep 600", ["/id/start", "/id/fail"]),
    ],
)
def test_a_ping_reports_each_start_and_how_the_run_ended(cli, receiver, options, paths):
    cli(f"add job --ping http://{receiver.address}/id/?create=1 {options}")
    cli("now job", expect=(0, 1))
    eventually(lambda: len(receiver.paths) == len(paths))
    assert [path.partition("?")[0] for path in receiver.paths] == paths
    assert re.fullmatch(r".*\?create=1&rid=[0-9a-f-]{36}", receiver.paths[0])


def test_a_ping_that_fails_fails_no_job(cli, own, receiver, caplog):
    receiver.status = 500
    cli(f"add job --ping http://{receiver.address}/hunter2 -- true")
    assert own.finish([own.get("job").now()])[0].state == "succeeded"
    eventually(lambda: "its ping was not delivered (HTTP 500)" in caplog.text)
    assert "hunter2" not in caplog.text


def test_a_ping_gives_the_name_and_password_in_its_address(cli, receiver):
    cli(f"add job --ping http://me:p%40ss@{receiver.address}/id -- true")
    cli("now job")
    eventually(lambda: len(receiver.paths) == 2)
    assert receiver.credentials == {f"Basic {base64.b64encode(b'me:p@ss').decode()}"}


@pytest.mark.parametrize("redact", [True, ["card"]])
def test_a_target_gets_neither_the_error_nor_the_output_of_a_redacted_job(cli, own, receiver, redact):
    cli(f"notify add json://{receiver.address}/")
    own.job(name="pay", redact=redact)(lambda ctx, card: int(card)).enqueue(card="hunter2")
    own.drain()
    (alert,) = receiver.bodies
    assert "pay: run 1: failed" in alert["message"]
    assert "hunter2" not in str(alert)


def test_a_listener_about_a_job_that_does_not_exist_is_pointed_out(cli, project):
    cli("add backup -- true")
    warning = "pager hears alerts about 'bakup', but no job has that name (did you mean 'backup'?)"
    assert warning in cli("add pager --on-alert --about bakup -- true")
    assert "no job has" not in cli("set pager --about backup")
    (project.folder / "jobs.toml").write_text('jobs.pager = { command = "true", on-alert = true, about = "bakup" }')
    assert warning in cli("apply jobs.toml --replace")
    (project.folder / "jobs.toml").write_text(
        'jobs.new.command = "true"\njobs.mail = { command = "true", on-alert = true, about = "new" }'
    )
    assert "no job has" not in cli("apply jobs.toml --dry-run")
