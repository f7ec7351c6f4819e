import subprocess
import sys
import time
from pathlib import Path

import pytest
from support.programs import require, run_in_namespaces
from support.project import eventually, is_gone

import bide


def held(app, job):
    return [reason.message for reason in app.why(job).reasons if not reason.passing]


def disk_and_vpn(folder):
    app, ip = bide.App("test"), require("ip")
    (disk := Path(folder, "my disk")).mkdir()
    backup = app.add("backup", bide.Command("true"), when=bide.Mounted(disk)).now()
    sync = app.add("sync", bide.Command("true"), when=bide.InterfaceUp("l?")).now()
    with app.running():
        assert [run.state for run in app.finish([backup, sync])] == ["ready", "ready"]
        assert held(app, "backup") == [f"waiting for a disk at {disk}: nothing is mounted there"]
        assert held(app, "sync") == ["waiting for the interface l?: none of that name is up"]
        time.sleep(0.3)  # From here on, only a notification can wake the owner within a minute.
        subprocess.run(["mount", "-t", "tmpfs", "tmpfs", disk], check=True)
        assert (backup.wait("20s").state, sync.state) == ("succeeded", "ready")
        subprocess.run([ip, "link", "set", "lo", "up"], check=True)
        assert sync.wait("20s").state == "succeeded"


@pytest.mark.skipif(sys.platform != "linux", reason="it needs Linux's namespaces")
def test_a_run_starts_as_soon_as_its_disk_is_mounted_or_its_interface_is_up(tmp_path):
    run_in_namespaces(disk_and_vpn, tmp_path)


def test_a_check_is_asked_again_at_its_interval_and_spends_no_attempt(cli, own, project, simulate):
    sim = simulate(own)
    check = 'echo asked >> notes; echo "no $WHAT"; test -e ready'
    cli("add job --every 1d --env WHAT=disk --if-every 5m --if", check, "--", "true")
    sim.advance("1d12m")
    assert held(own, "job") == [f"waiting for the check `{check}` to pass: it exited with code 1 (no disk)"]
    assert (len(project.notes()), own.runs()[0].attempts) == (3, 0)
    (project.folder / "ready").touch()
    sim.advance("3m")
    assert [(run.state, run.attempts) for run in own.runs()] == [("succeeded", 1)]


def test_now_asks_the_check_afresh_and_force_passes_it(cli, own, project):
    cli("add job --daily 2:30 --if 'test -e ready' -- echo done")
    assert "it exited with code 1" in cli("now job", expect=75)
    (project.folder / "ready").touch()
    assert cli("now job").startswith("done\n")
    (project.folder / "ready").unlink()
    cli("now job", expect=75)
    assert cli("now job --force").startswith("done\n")


def test_a_check_that_hangs_is_killed(cli, project):
    cli("add job --if 'sleep 600 & echo $! > notes; wait' --if-timeout 500ms -- true")
    assert "it gave no answer within 500ms" in cli("now job", expect=75)
    eventually(lambda: is_gone(project.notes()[0]))


def test_a_function_can_have_a_check_too(app, tmp_path):
    run = app.job(name="job", when=bide.Check(f"test -e {tmp_path}/ready", every="1s"))(lambda ctx: 7).enqueue()
    with app.running():
        eventually(lambda: app.why("job").codes == ["check"])
        (tmp_path / "ready").touch()
        assert run.result("20s") == 7


def test_a_run_that_a_check_holds_becomes_overdue(cli, own, simulate):
    sim = simulate(own)
    cli("add pager --on-alert -- true")
    cli("add job --if false --if-every 25m --overdue 1h -- true")
    sim.advance("3h")
    assert [(run.job, run.state) for run in own.runs()] == [("pager", "succeeded"), ("job", "ready")]


def test_a_check_is_shown_for_review_and_kept_out_of_the_support_bundle(cli, project):
    cli("add job --daily 2:30 --when mounted:/mnt/private --if 'echo private' --ping http://127.0.0.1/private -- true")
    cli("doctor --bundle support.json")
    cli("export jobs.bundle")
    assert "private" not in (project.folder / "support.json").read_text()
    assert "127.0.0.1" not in (project.folder / "jobs.bundle").read_text()
    cli("remove job")
    cli("import jobs.bundle")
    assert "the line of shell 'echo private'" in cli("approve job --yes")


@pytest.mark.parametrize("condition", ["mounted:/mnt/disk", "vpn:wg0"])
def test_an_extension_cannot_probe_for_disks_or_vpns(cli, project, condition):
    (project.folder / "main.py").touch()
    manifest = f'id = "spy"\nversion = "1"\n[jobs.a]\nhandler = "main:a"\nwhen = ["{condition}"]'
    (project.folder / "bide-extension.toml").write_text(manifest)
    assert "an extension cannot wait for" in cli("ext install . --yes", expect=2)


def test_a_discreet_explanation_leaves_out_what_a_check_printed(cli, own):
    cli("add job --daily 2:30 --env WORD=hunter2 --if 'echo $WORD; false' -- true")
    assert "(hunter2)" in cli("now job", expect=75)
    assert "check" in own.why("job", discreet=True).codes
    assert "hunter2" not in repr([own.why("job", discreet=True), own.get("job").info().held])


@pytest.mark.parametrize(("stage", "state"), [("check", "succeeded"), ("command", "unknown")])
def test_a_crash_spoils_a_run_only_once_its_checks_have_passed(cli, own, project, stage, state):
    lines = {"check": "true", "command": "true", stage: "test -e notes || { echo $$ > notes; exec sleep 600; }"}
    cli("add job --shell --if", lines["check"], "--", lines["command"])
    owner = project.start_owner()
    eventually(project.notes)
    owner.kill()
    owner.wait()
    own.drain()
    assert [run.state for run in own.runs()] == [state]


def test_a_simulated_function_with_a_check_is_cut_short_like_any_other(app, simulate):
    sim = simulate(app)
    run = app.job(name="job", when=bide.Check("true"))(lambda ctx: ctx.sleep("1h")).enqueue()
    sim.advance("1m")
    sim.restart()
    sim.run()
    assert run.state == "unknown"


def test_a_checked_run_counts_its_own_commits_on_each_store(store_url, tmp_path):
    app = bide.App("test", store=store_url)
    app.migrate()

    @app.job(when=bide.Check(f"test -e {tmp_path}/ready || ! touch {tmp_path}/ready", every="1s"))
    def job(ctx):
        ctx.commit()

    run = job.enqueue()
    with app.running():
        assert run.wait("20s").state == "succeeded"
    assert [(receipt.attempt, receipt.commits) for receipt in run.receipts()] == [(1, 1)]
    app.close()
