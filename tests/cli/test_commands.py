import json
import os
import subprocess
import sys
import tarfile

import pytest
from support.bus import PrivateBus
from support.project import eventually


def codes(project, job):
    return [reason["code"] for reason in project.json("why", job)["reasons"]]


def test_a_folder_is_archived_on_a_schedule_and_the_commands_tell_the_truth(project):
    (project.folder / "notes").mkdir()
    (project.folder / "notes" / "a b.txt").write_text("hello")
    added = project.bide("add", "backup", "--every", "1s", "--", "tar", "cvf", "notes.tar", "notes")
    assert ("every 1s" in added, added.count(" UTC (") + added.count("(in ") >= 3, "24h" in added) == (True,) * 3
    assert "No owner is running, so nothing will run it" in added
    assert "no_owner" in codes(project, "backup")
    owner = project.start_owner()
    eventually(lambda: project.json("runs", "--state", "succeeded"))
    project.bide("pause", "backup")
    eventually(lambda: codes(project, "backup") == ["paused"])
    assert f"process {owner.pid}" in project.bide("status")
    assert "notes/a b.txt" in project.bide("logs", "backup")
    with tarfile.open(project.folder / "notes.tar") as archive:
        assert archive.extractfile("notes/a b.txt").read() == b"hello"


def test_a_nightly_backup_is_held_on_battery_and_starts_when_the_power_returns(project, monkeypatch):
    with PrivateBus() as bus:
        bus.start("upower", "networkmanager")
        bus.set_online(True)
        bus.set_metered(False)
        bus.set_on_battery(True)
        monkeypatch.setenv("DBUS_SYSTEM_BUS_ADDRESS", bus.environment["DBUS_SYSTEM_BUS_ADDRESS"])
        project.bide("add", "backup", "--daily", "2:30", "--when", "mains,unmetered", "--", "touch", "done")
        project.start_owner()
        assert "Waiting for mains power: the device is on battery (UPower" in project.bide("now", "backup", expect=75)
        assert codes(project, "backup") == ["mains"]
        bus.set_on_battery(False)
        eventually((project.folder / "done").exists)


def test_alerts_reach_a_command_and_the_desktop(project, monkeypatch):
    with PrivateBus() as bus:
        bus.start("notification_daemon")
        monkeypatch.setenv("DBUS_SESSION_BUS_ADDRESS", bus.environment["DBUS_SESSION_BUS_ADDRESS"])
        project.bide("notify", "on")
        project.bide(
            "add", "pager", "--on-alert", "--shell", "--", 'echo "$BIDE_ALERT_KIND $BIDE_ALERT_MESSAGE" > notes'
        )
        project.bide("add", "bad", "--at-start", "--", "false")
        project.bide("run", "--until-idle")
        assert project.notes() == ["failed bad: run 1 failed: exited with code 1"]
        assert "exited with code 1" in str(bus.notifications())


def test_watching_real_files_and_emitting_events(project):
    (project.folder / "inbox").mkdir()
    project.bide("add", "index", "--watch", "inbox", "--debounce", "200ms", "--shell", "--", "ls inbox >> notes")
    project.bide("add", "sync", "--on-event", "saved", "--", "touch", "synced")
    assert "No job listens" in project.bide("emit", "svaed")
    project.bide("emit", "saved")
    project.start_owner()
    eventually((project.folder / "synced").exists)
    (project.folder / "inbox" / "a").write_text("new")
    assert eventually(project.notes) == ["a"]


def test_overrides_hold_a_run_and_force_passes_them(project):
    project.bide("device", "set", "power=Battery", "network=metered", "--for", "90 minutes")
    project.bide("add", "job", "--when", "Mains, unmetered", "--", "echo", "done")
    readings = {reading["signal"]: reading for reading in project.json("device")["readings"]}
    assert (readings["power"]["value"], readings["network"]["overridden"]) == ("battery", True)
    assert "bide now job --force" in project.bide("now", "job", expect=75)
    assert project.bide("now", "job", "--force").startswith("done\n")
    project.bide("device", "reset")
    assert not any(reading["overridden"] for reading in project.json("device")["readings"])
    assert "low_battery=30" in project.bide("device", "policy", "low_battery=30%")


def test_now_retries_and_reports_and_runs_can_be_steered(project):
    project.bide("add", "job", "--attempts", "2", "--backoff", "10ms..1s", "--", "test", "-e", "ok")
    assert "Run 1 of job failed" in project.bide("now", "job", expect=1)
    assert [(run["id"], run["job"], run["state"], run["attempts"]) for run in project.json("runs")] == [
        (1, "job", "failed", 2)
    ]
    assert "is ready" in project.bide("retry", "1")
    assert "is cancelled" in project.bide("cancel", "1")
    (project.folder / "ok").touch()
    project.bide("now", "job")
    assert [run["state"] for run in project.json("runs", "job", "--limit", "1")] == ["succeeded"]
    assert "use --replace" in project.bide("add", "job", "--", "true", expect=1)
    project.bide("add", "job", "--replace", "--shell", "--", "kill -9 $$")
    assert "unknown outcome" in project.bide("now", "job", expect=1)
    assert "bide resolve 3 --as retry" in project.bide("doctor")
    assert "is succeeded" in project.bide("resolve", "3", "--as", "Succeeded")
    project.bide("remove", "job")
    assert project.json("status")["jobs"] == []


@pytest.mark.parametrize(
    ("words", "rule"),
    [
        (["--weekly", "MON@2:30"], "every Monday at 02:30 (Asia/Kolkata)"),
        (["--weekly", "Monday 2:30 pm", "--tz", "utc"], "every Monday at 14:30 (UTC)"),
        (["--every", "90 minutes", "--flex", "1h30m"], "every 1h30m, up to 1h30m later"),
        (["--at", "2099-01-31 9:00"], "once, at 2099-01-31 03:30:00 UTC"),
        (["--cron", "@daily", "--missed", "skip"], "at 00:00 every day (Asia/Kolkata), skipping missed times"),
    ],
    ids=str,
)
def test_add_prints_the_rule_in_words(project, words, rule):
    assert rule in project.bide("add", "job", *words, "--", "true", env={**os.environ, "TZ": "Asia/Kolkata"})


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("add a --cron 0~25~*~*~* -- true", "the hour must be from 0 to 23, not '25'"),
        ("add a --daily 2:30 --tz Mars/Olympus -- true", "unknown time zone"),
        ("add a --every 15 -- true", "give a number and a unit"),
        ("add a --timeout 1h --timeout 2h -- true", "--timeout is given 2 times"),
        ("add a --env A=1 --env A=2 -- true", "gives A two values"),
        ("device set power=mains --for 1h --for=2h", "--for is given 2 times"),
        ("add a --every 1h --tz UTC -- true", "--tz has no meaning without"),
        ("add a --at 2001-01-01 -- true", "has passed"),
        ("add a --when unmetered -- true", "choose --if-unknown run or wait"),
        ("add a --when mians -- true", "did you mean 'mains'"),
        ("add a --watch nowhere -- true", "no such folder"),
        ("add a --env-file nowhere -- true", "cannot be read"),
        ("add a -- no-such-program", "was not found on the job's PATH"),
        ("add a -- tar~cf~a.tar", "use --shell"),
        ("add a", "give the program"),
        ("add a --evry 1h -- true", "--every"),
        ("why nothing", "there is no job named 'nothing'"),
        ("cancel 99999999999999999999", "a run's id"),
        ("device set power=nuclear", "must be one of mains, battery"),
        ("--app nowhere:app status", "there is no module 'nowhere'"),
    ],
)
def test_bad_input_gets_one_line_and_changes_nothing(project, words, message):
    argv = [sys.executable, "-m", "bide", *(word.replace("~", " ") for word in words.split())]
    done = subprocess.run(argv, cwd=project.folder, capture_output=True, text=True)
    (line,) = done.stderr.splitlines()
    assert (done.returncode in (1, 2), done.stdout, message in line) == (True, "", True), line
    assert project.json("status")["jobs"] == []


def test_what_a_job_says_stays_text_and_its_variables_stay_private(project):
    jobs = project.write("""
        @app.job
        def job(ctx):
            raise bide.Fail("[red]\\x1b]0;title\\x07")
    """)
    project.bide("now", "job", expect=1)
    project.bide("add", "command", "--env", "TOKEN=hunter2", "--", "true")
    assert "[red]\ufffd]0;title\ufffd" in project.bide("runs")
    assert "hunter2" not in json.dumps(project.json("status"))
    assert len(jobs.app.status().jobs) == 2


def test_the_shell_completes_commands_and_job_names(project):
    project.bide("add", "backup", "--", "true")
    assert "_BIDE_COMPLETE" in project.bide("completion", "bash")
    for typed, expected in (("bide sta", "status"), ("bide why ba", "backup")):
        asking = {"_BIDE_COMPLETE": "bash_complete", "COMP_WORDS": typed, "COMP_CWORD": str(typed.count(" "))}
        assert project.bide(env=os.environ | asking).strip() == f"plain,{expected}"


def test_replacing_a_job_that_has_had_its_one_time_runs_the_new_one(project):
    for name in ("one", "two"):
        project.bide("add", "job", "--replace", "--when", "mains", "--", "touch", name)
        project.bide("device", "set", "power=mains")
        project.bide("run", "--until-idle")
        assert (project.folder / name).exists()
    project.bide("add", "job", "--replace", "--when", "mains", "--timeout", "5m", "--", "touch", "two")
    project.bide("run", "--until-idle")
    assert len(project.json("runs")) == 2


@pytest.mark.parametrize(("text", "remedy"), [("#!/bin/sh\r\ntrue\r\n", "ends in CRLF"), ("true\n", "#!/bin/sh")])
def test_a_script_that_cannot_start_is_explained_by_now_why_and_doctor(project, text, remedy):
    (project.folder / "script").write_bytes(text.encode())
    (project.folder / "script").chmod(0o700)
    project.bide("add", "job", "--", "./script")
    for said in (project.bide("now", "job", expect=1), project.bide("why", "job"), project.bide("doctor")):
        assert remedy in " ".join(said.split())


def test_a_command_is_told_the_scopes_of_its_events(project):
    project.bide("add", "job", "--on-event", "mail", "--shell", "--", 'echo "$BIDE_SCOPES" > notes')
    for scope in ("inbox/1", "inbox/2"):
        project.bide("emit", "mail", "--scope", scope)
    project.bide("run", "--until-idle")
    assert project.notes() == ["inbox/1", "inbox/2"]


def test_a_name_that_is_not_text_or_a_folder_that_is_gone_gets_one_line(project):
    assert "is not valid text" in project.bide("why", "\udcff", expect=2)
    code = "import os, bide.cli; os.mkdir('gone'); os.chdir('gone'); os.rmdir('../gone'); bide.cli.main()"
    said = project.start("-c", code, "add", "job", "--", "true", stderr=subprocess.PIPE).communicate()[1]
    assert said == "bide: the working folder or the output cannot be used: No such file or directory\n"


def test_both_of_two_daily_times_count(cli):
    cli("add job --daily 2:30 --daily 14:30 --tz UTC -- true")
    triggers = json.loads(cli("status --json"))["jobs"][0]["triggers"]
    assert triggers == ["every day at 02:30 (UTC)", "every day at 14:30 (UTC)"]


def test_every_trigger_that_is_given_counts(project):
    for name in "ab":
        (project.folder / name).mkdir()
    words = "--daily 2:30 --daily 14:30 --every 1h --tz UTC --watch a --watch b --on-alert failed --on-alert overdue"
    project.bide("add", "job", *words.split(), "--", "echo", "--tz", "x", "--tz", "y")
    assert project.json("status")["jobs"][0]["triggers"] == [
        "every 1h",
        "every day at 02:30 (UTC)",
        "every day at 14:30 (UTC)",
        f"when {project.folder}/a changes, after 2s of quiet",
        f"when {project.folder}/b changes, after 2s of quiet",
        "on an alert (failed, overdue)",
    ]
