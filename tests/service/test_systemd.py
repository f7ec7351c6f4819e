"""Against a real systemd user manager. Each scenario runs in namespaces of its own."""

import json
import os
import shutil
import sys
import time
from datetime import datetime
from pathlib import Path

import psutil
import pytest
from support import systemd
from support.project import Project, eventually
from support.systemd import run_with_systemd, systemctl

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="systemd is Linux's")

AWKWARD = "数据 100%h $HOME ${X} \"q\" 'q' \\n;"
JOBS = """
@app.job(idempotent=True)
def mark(ctx, text: str = "tick"):
    note(text)
"""


def begin(folder):
    """A project, a Python and a store, all under awkward names."""
    systemd.prepare()
    (place := Path(folder, AWKWARD)).mkdir()
    (place / "python").symlink_to(sys.prefix)
    sys.executable = str(place / "python" / Path(sys.executable).relative_to(sys.prefix))
    os.environ["BIDE_HOME"] = str(place)
    project = Project(place)
    jobs = project.write(JOBS)
    names = [form.name for form in jobs.app.service.status().forms]
    systemd.allow(*names)
    return project, jobs, *names


def bide_processes():
    return [p for p in psutil.process_iter(["cmdline"]) if p.pid != os.getpid() and "-P" in (p.info["cmdline"] or ())]


def unit_files():
    return sorted(path.name for path in Path.home().glob(".config/systemd/user/**/*.*") if not path.is_dir())


def armed(name):
    """When the timer is next due, once the headless run has gone."""
    eventually(lambda: not bide_processes() and systemctl("is-active", f"{name}.service") == "inactive")
    shown = systemctl("show", "--value", "--property=TimersCalendar", f"{name}.timer")
    return datetime.fromisoformat(shown.partition("OnCalendar=")[2][:19] + "Z").timestamp()


def on_demand(folder):
    project, jobs, _, name = begin(folder)
    knocks = Path(jobs.app._runtime.service_folder, "knocks")
    with systemd.logged_in():
        later = jobs.mark.options(delay="1h").enqueue(text="later")
        assert "On demand: on" in project.bide("service", "install", "--on-demand")
        eventually(lambda: abs(armed(name) - later.info().due_at.timestamp()) <= 1)

        sooner = jobs.mark.options(delay="3s").enqueue(text="sooner")  # by a client, with no owner to tell
        due = sooner.info().due_at.timestamp()
        eventually(lambda: abs(armed(name) - due) <= 1 or project.notes())
        assert eventually(project.notes) == ["sooner"]
        assert sooner.info().started_at.timestamp() >= due
        eventually(lambda: abs(armed(name) - later.info().due_at.timestamp()) <= 1)

        (extra := Path.home() / f".config/systemd/user/{name}.service.d").mkdir()
        (extra / "broken.conf").write_text("[Service]\nWorkingDirectory=/gone\n")
        systemctl("daemon-reload")
        (knocks / "knock").touch()
        eventually(lambda: "failed (exit-code)" in (jobs.app.service.status().on_demand.problem or ""))
        shutil.rmtree(extra)
        assert "On demand: on" in project.bide("service", "install", "--on-demand")
        eventually(lambda: abs(armed(name) - later.info().due_at.timestamp()) <= 1)

        systemctl("disable", f"{name}.timer")
        shown = json.loads(project.bide("service", "status", "--json", expect=1))["on_demand"]
        assert (shown["state"], shown["problem"]) == ("needs repair", f"{name}.timer is disabled")
        assert systemctl("is-enabled", f"{name}.timer") == "disabled"

        assert jobs.app.service.uninstall().on_demand.state == "off"
        jobs.mark.enqueue(text="never")
        assert (unit_files(), systemctl("list-units", "--all", "--no-legend", "bide-*")) == ([], "")
        time.sleep(1)  # which a knock would need to start it
        assert (project.notes(), bide_processes(), knocks.parent.exists()) == (["sooner"], [], False)


def test_systemd_fires_a_job_with_no_process_resident_until_it_is_uninstalled(tmp_path):
    run_with_systemd(on_demand, tmp_path)


def resident(folder):
    project, jobs, name, _ = begin(folder)
    assert "no systemd manager that answers" in project.bide("service", "install", expect=1)
    assert unit_files() == []
    with systemd.logged_in():
        foreign = Path.home() / ".config/systemd/user" / f"{name}.service"
        foreign.parent.mkdir(parents=True)
        foreign.write_text("[Service]\nExecStart=true\n")
        assert "is not ours" in project.bide("service", "install", expect=1)
        jobs.app.service.uninstall()
        assert foreign.read_text() == "[Service]\nExecStart=true\n"
        foreign.unlink()
        assert "Resident from login: on" in project.bide("service", "install")
        jobs.mark.enqueue(text="first")
        eventually(project.notes)
    assert bide_processes() == []
    jobs.mark.enqueue(text="after login")
    with systemd.logged_in():
        eventually(lambda: project.notes() == ["first", "after login"])
        assert jobs.app.service.uninstall("resident").resident.actual == "absent"
        assert (bide_processes(), unit_files(), jobs.app.status().owners) == ([], [], [])


def test_the_resident_form_runs_from_login_and_a_foreign_unit_is_left_alone(tmp_path):
    run_with_systemd(resident, tmp_path)


def busy(folder):
    project, _, name, _ = begin(folder)
    source = f"""{JOBS}
@app.job
def backup(ctx):
    note(os.getpid(), "began")
    while not os.path.exists(os.path.join(os.path.dirname(__file__), f"done {{ctx.run_id}}")):
        ctx.sleep("50ms")
"""
    jobs = project.write(source)
    with systemd.logged_in():
        project.bide("service", "install")
        first = jobs.backup.enqueue()
        eventually(lambda: project.notes("began"))
        project.write(source.replace("note(text)", "note('new code')"))
        assert "finishing its attempts" in project.bide("service", "install")
        assert (first.state, systemctl("show", "--value", "-p", "TimeoutStopUSec", f"{name}.service")) == (
            "running",
            "1w",
        )
        (project.folder / f"done {first.id}").touch()
        jobs.mark.enqueue()
        assert eventually(project.notes) == ["new code"]
        assert (first.state, jobs.app.service.status().resident.problem) == ("succeeded", None)

        second = jobs.backup.enqueue()
        eventually(lambda: len(project.notes("began")) == 2)
        assert (jobs.app.service.uninstall().resident.state, unit_files()) == ("off", [])
        (project.folder / f"done {second.id}").touch()
        assert second.wait("30s").state == "succeeded"
        eventually(lambda: not bide_processes())


def test_installing_and_uninstalling_let_a_running_backup_finish(tmp_path):
    run_with_systemd(busy, tmp_path)
