"""Against Task Scheduler and the registry. Wine keeps tasks but starts none, so their command is started by hand."""

import os
import subprocess
import sys

import pytest

if sys.platform != "win32":
    pytest.skip("these need Windows: make test-windows", allow_module_level=True)

import winreg

from support.project import eventually

import bide
from bide.service import login, task_xml
from bide.service.task_scheduler import ScheduledTask

JOBS = """
@app.job(idempotent=True)
def mark(ctx):
    print("with no console")
    note("tick")
"""


@pytest.fixture
def jobs(project, monkeypatch, tmp_path):
    monkeypatch.setenv("BIDE_HOME", str(tmp_path / "数据 %TEMP% $(Arg0) '&"))
    module = project.write(JOBS)
    monkeypatch.setitem(sys.modules, "jobs", module)
    yield module
    module.app.service.uninstall()


def run_key():
    return winreg.CreateKeyEx(winreg.HKEY_CURRENT_USER, login.RUN, 0, winreg.KEY_ALL_ACCESS)


def test_the_task_is_registered_runs_what_is_due_and_is_removed(jobs, project):
    service = jobs.app.service
    assert service.install("on-demand").on_demand.actual == "active"
    assert service.install("on-demand").on_demand.state == "on"
    line = '"{}" {}'.format(*task_xml.command(service._here().launch("on-demand")))
    run = jobs.mark.enqueue()
    subprocess.run(line, check=True)
    eventually(lambda: run.state == "succeeded" and not jobs.app.status().owners)
    assert service.uninstall().on_demand.actual == "absent"
    run = jobs.mark.enqueue()
    subprocess.run(line, check=True)
    assert (run.state, project.notes()) == ("ready", ["tick"])


def test_a_task_that_is_not_ours_is_left_alone(jobs):
    service = jobs.app.service
    theirs = ScheduledTask(service._here().launch("on-demand")._replace(marker="another's"))
    theirs.register()
    try:
        with pytest.raises(bide.ServiceError, match="is not ours"):
            service.install("on-demand")
        assert service.uninstall().on_demand.actual == "foreign"
        assert theirs.look().actual == "active"
    finally:
        theirs.remove()


def test_the_resident_form_starts_now_and_at_login_and_stops_when_removed(jobs, project):
    service = jobs.app.service
    name = service.install("resident").resident.name
    jobs.mark.enqueue()
    eventually(project.notes, 90)
    with run_key() as key:
        line, kind = winreg.QueryValueEx(key, name)
        assert (kind, "pythonw.exe" in line, "%" in line) == (winreg.REG_SZ, True, False)
        winreg.SetValueEx(key, name, 0, winreg.REG_EXPAND_SZ, line)
    assert (service.status().resident.actual, service.status().resident.state) == ("outdated", "needs repair")
    assert service.uninstall().resident.actual == "absent"
    eventually(lambda: not jobs.app.status().owners)


def test_a_run_value_that_is_not_ours_is_left_alone(jobs):
    name = jobs.app.service.status().resident.name
    with run_key() as key:
        winreg.SetValueEx(key, name, 0, winreg.REG_SZ, "theirs.exe")
        try:
            with pytest.raises(bide.ServiceError, match="is not ours"):
                jobs.app.service.install()
            jobs.app.service.uninstall()
            assert winreg.QueryValueEx(key, name)[0] == "theirs.exe"
        finally:
            winreg.DeleteValue(key, name)
    assert not os.path.exists(jobs.app._runtime.service_folder)
