"""What is the same on every system. The system is a stand-in here, and the processes that it would start are real."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import httpx
import pytest
from click.testing import CliRunner
from support.project import eventually

import bide
from bide import launch
from bide.cli.root import cli
from bide.runtime import service_intent as intents
from bide.service import schedulers
from bide.system.registration import Found, Registration
from bide.web import Server


class System:
    def __init__(self):
        self.has, self.refuses, self.forgets = {}, False, False
        self.name = "stand-in"

    def __call__(self, launch):
        system, name = self, self.name

        class StandIn(Registration):
            system, precision = name, "whenever"

            def look(self):
                return Found("active" if launch.name in system.has else "absent")

            def register(self):
                system.obey()
                if not system.forgets:
                    system.has[launch.name] = launch

            def remove(self):
                system.obey()
                del system.has[launch.name]

        return StandIn(launch)

    def obey(self):
        if self.refuses:
            raise bide.ServiceError("access is denied")

    def start(self):
        (launch,) = self.has.values()
        return subprocess.Popen(launch.argv)


@pytest.fixture
def system(monkeypatch):
    monkeypatch.setattr(schedulers, "registration", system := System())
    return system


def states(app):
    return [form.state for form in app.service.status().forms]


def test_both_forms_are_off_at_first_and_status_changes_nothing(jobs, system):
    assert states(jobs.app) == ["off", "off"]
    assert not os.path.exists(os.environ["BIDE_HOME"])


def test_the_forms_are_separate_and_each_store_has_its_own_names(jobs, system, tmp_path):
    service = jobs.app.service
    service.install("on-demand")
    assert states(jobs.app) == ["off", "on"]
    names = [form.name for form in service.install().forms]
    jobs.app.configure(data_dir=tmp_path / "other")
    assert states(jobs.app) == ["off", "off"]
    jobs.app.service.uninstall()
    assert set(system.has) == set(names)
    jobs.app.configure(data_dir=Path(os.environ["BIDE_HOME"], "project"))
    service.uninstall("resident")
    assert (states(jobs.app), list(system.has)) == (["off", "on"], names[1:])


def test_a_refusal_keeps_the_intent_and_its_reason_and_success_is_read_back(jobs, system):
    system.refuses = True
    with pytest.raises(bide.ServiceError, match="access is denied"):
        jobs.app.service.install("on-demand")
    form = jobs.app.service.status().on_demand
    assert (form.desired, form.actual, form.state, form.problem) == (True, "absent", "needs repair", "access is denied")
    assert "nothing starts" in jobs.app.why("mark").reasons[0].message
    system.refuses, system.forgets = False, True
    with pytest.raises(bide.ServiceError, match="as absent"):
        jobs.app.service.install("on-demand")
    system.forgets = False
    assert jobs.app.service.install("on-demand").on_demand.problem is None


@pytest.mark.parametrize("form", ["resident", "on-demand"])
def test_a_leftover_trigger_does_nothing(jobs, system, project, form):
    jobs.app.service.install(form)
    jobs.mark.enqueue(text="while on")
    process = system.start()
    eventually(project.notes)
    system.refuses = True
    with pytest.raises(bide.ServiceError):
        jobs.app.service.uninstall()
    process.wait(30)
    run = jobs.mark.enqueue()
    assert (system.start().wait(30), run.state, project.notes()) == (0, "ready", ["while on"])
    assert "leftover" in states(jobs.app)


def test_a_tenant_has_a_service_of_its_own(jobs, system, project):
    untenanted = jobs.mark.enqueue(text="nobody's").id
    jobs.app.configure(tenant="acme")
    assert jobs.mark.enqueue(text="acme's").id == untenanted
    jobs.app.service.install("on-demand")
    assert (system.start().wait(30), project.notes()) == (0, ["acme's"])


def test_a_start_with_nothing_due_does_not_even_import_the_app(jobs, system, project):
    with open(jobs.__file__, "a") as file:
        file.write("note('imported', 'imports')")
    run = jobs.mark.options(delay="1h").enqueue()
    jobs.app.service.install("on-demand")
    assert system.start().wait(30) == 0
    assert jobs.app.service.status().on_demand.next_start == run.info().due_at
    before = project.notes("imports")
    assert (system.start().wait(30), project.notes("imports")) == (0, before)
    with jobs.app.running():  # an owner that leaves may leave work
        pass
    assert (system.start().wait(30), len(project.notes("imports"))) == (0, len(before) + 1)


def test_an_app_or_interpreter_that_has_moved_needs_repair(jobs, system, project, monkeypatch, tmp_path):
    service = jobs.app.service
    service.install("on-demand")
    old, new = Path(jobs.__file__), tmp_path / "jobs.py"
    monkeypatch.setattr(jobs, "__file__", str(old.rename(new)))
    assert service.status().on_demand.problem == f"its app is no longer at {old}"
    assert "nothing starts" in jobs.app.why("mark").reasons[0].message
    assert (system.start().wait(30), states(jobs.app)[1]) == (1, "needs repair")
    assert service.install("on-demand").on_demand.state == "on"
    file = Path(jobs.app._runtime.service_folder, "intent.json")
    intent = json.loads(file.read_bytes())
    intent["source"]["python"] = gone = str(tmp_path / "old-python")
    file.write_text(json.dumps(intent))
    assert service.status().on_demand.problem == f"its interpreter is no longer at {gone}"


def test_a_start_that_fails_shows_in_status_without_a_password(jobs, system):
    jobs.app.service.install()
    with open(jobs.__file__, "a") as file:
        file.write("raise OSError('postgresql://me:hunter2@host/db is down')")
    assert system.start().wait(30) == 1
    form = jobs.app.service.status().resident
    assert form.problem == "its last start failed: OSError: postgresql://me@host/db is down"
    assert "hunter2" not in Path(form.log).read_text()


@pytest.mark.parametrize("how", [shutil.move, shutil.copytree])
def test_a_moved_store_takes_its_service_along_and_a_copied_one_does_not(jobs, system, tmp_path, how):
    old = jobs.app.service.install().resident.name
    jobs.app.close()
    how(Path(os.environ["BIDE_HOME"], "project"), tmp_path / "new")
    jobs.app.configure(data_dir=tmp_path / "new")
    assert "the store has moved" in jobs.app.service.status().resident.problem
    new = jobs.app.service.install().resident.name
    assert set(system.has) == ({new} if how is shutil.move else {old, new})


def test_a_stores_password_stays_in_the_private_intent(jobs, system, postgres, project):
    from support.postgres import PASSWORD

    jobs.app.configure(store=postgres.new_store())
    jobs.app.migrate()
    status = jobs.app.service.install("on-demand")
    jobs.mark.enqueue()
    assert (system.start().wait(30), project.notes()) == (0, ["tick"])
    folder = Path(jobs.app._runtime.service_folder)
    assert PASSWORD not in repr((system.has, status))
    assert [file.name for file in folder.iterdir() if file.is_file() and PASSWORD in file.read_text()] == [
        "intent.json"
    ]
    assert (folder / "intent.json").stat().st_mode & 0o077 == 0


@pytest.mark.parametrize(
    ("addition", "cause"),
    [("os.environ['TOKEN']", "KeyError: 'TOKEN'"), ("mark.enqueue()", "under `if __name__ == '__main__':`")],
)
def test_an_app_that_the_system_could_not_start_is_refused(jobs, system, monkeypatch, addition, cause):
    monkeypatch.setenv("TOKEN", "only in this shell")
    with open(jobs.__file__, "a") as file:
        file.write(addition)
    with pytest.raises(bide.InvalidInput, match=cause):
        jobs.app.service.install()
    assert (system.has, jobs.app.service.desired()) == ({}, set())


def test_bad_input_is_refused(jobs, system, app):
    for call, words in (
        (lambda: jobs.app.service.install("daily"), "must be 'resident' or 'on-demand'"),
        (lambda: jobs.app.service.install("on-demand", time_limit="1s"), "at least 10s"),
        (lambda: jobs.app.service.install(time_limit="1h"), "only the on-demand form"),
        (app.service.install, "make it a global"),
    ):
        with pytest.raises(bide.InvalidInput, match=words):
            call()


def test_a_script_is_found_by_its_file(project):
    project.write("if __name__ == '__main__': print(app.service._here().source.import_path)", name="script")
    assert project.start("script.py", stdout=subprocess.PIPE).communicate()[0] == "script:app\n"


def test_add_and_why_say_that_a_job_needs_the_resident_form(system, tmp_path):
    def run(*words):
        return CliRunner().invoke(cli, ["--data-dir", str(tmp_path), *words], catch_exceptions=False).output

    run("service", "install", "--on-demand")
    assert "will not start long" in run("add", "long", "--every", "1h", "--", sys.executable)
    assert "needs the resident form" in run("why", "long")
    (tmp_path / "jobs.toml").write_text(
        f"jobs.brief = {{ command = ['{sys.executable}'], every = '1h', timeout = '1m' }}"
    )
    assert "will not start long:" in run("apply", str(tmp_path / "jobs.toml"))
    assert "The system starts one" in run("add", "short", "--every", "1h", "--timeout", "4m", "--", sys.executable)
    assert "resident" not in run("why", "short")
    assert json.loads(run("service", "status", "--json"))["needs_resident"] == ["long"]
    assert "will not start" not in run("service", "install", "--time-limit", "25h")
    assert intents.load(str(tmp_path.resolve() / "bide.db-bide" / "service")).forms == {"on-demand"}


@pytest.mark.skipif(sys.platform != "linux", reason="lingering is systemd's")
@pytest.mark.parametrize(
    ("option", "code", "words"),
    [("--resident", 0, "while you are logged out"), ("--resident", 1, "sudo loginctl"), ("--no-linger", 0, "on")],
)
def test_the_commands_own_service_outlasts_a_login(system, tmp_path, monkeypatch, option, code, words):
    (loginctl := tmp_path / "loginctl").write_text(f'#!/bin/sh\necho "$1" > {tmp_path}/asked; exit {code}')
    loginctl.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr("bide.service.linger.is_enabled", lambda: False)
    system.name = "systemd"
    done = CliRunner().invoke(cli, ["--data-dir", str(tmp_path), "service", "install", option], catch_exceptions=False)
    assert (done.exit_code, words in done.output) == (code, True)
    assert "the service is starting one" in CliRunner().invoke(cli, ["--data-dir", str(tmp_path), "status"]).output
    assert [path.read_text() for path in tmp_path.glob("asked")] == ["enable-linger\n"] * (option != "--no-linger")


def test_the_dashboards_switches_show_what_is_desired_beside_what_is_so(jobs, system):
    def turn(name, value):
        return client.post("/do/set", data={"name": name, "value": value})

    with Server(jobs.app) as server, httpx.Client(trust_env=False, verify=False) as client:
        client.base_url, client.headers["Authorization"] = server.url.partition("?")[0], f"Bearer {server.token}"
        system.refuses = True
        assert "Start at login is saved as on, but is not in effect: access is denied" in turn("login", "on").text
        page = client.get("/settings").text
        assert 'aria-checked="true" aria-label="Start at login"' in page
        assert "Needs repair: access is denied" in page
        assert "Try again" in page
        assert "needs repair" in client.get("/").text
        system.refuses = False
        assert [turn(*change).status_code for change in (("login", "on"), ("exit", "on"), ("login", "off"))] == [
            200
        ] * 3
        assert states(jobs.app) == ["off", "on"]
        assert "Registered with stand-in; jobs start whenever" in client.get("/settings").text
        assert "No owner is running" not in client.get("/").text + client.get("/jobs").text


def test_an_app_that_exits_when_imported_needs_repair_and_why_promises_no_start(jobs, system):
    jobs.app.service.install("on-demand")
    jobs.mark.enqueue()
    assert "the system is to start one" in jobs.app.why("mark").reasons[0].message
    with open(jobs.__file__, "a") as file:
        file.write("sys.exit('no settings')")
    assert system.start().wait(30) == 1
    assert jobs.app.service.status().on_demand.problem == "its last start failed: SystemExit: no settings"
    assert jobs.app.why("mark").reasons[0].message == "no owner is running, so nothing starts"


def test_a_module_that_installs_the_service_when_imported_is_refused(jobs, system):
    with open(jobs.__file__, "a") as file:
        file.write("assert 'NESTED' not in os.environ; os.environ['NESTED'] = '1'; app.service.install()")
    with pytest.raises(bide.BideError, match="changes its jobs or service when it is imported"):
        jobs.app.service.install()


def test_clients_and_headless_runs_agree_on_what_fits(jobs, system, project):
    jobs.app.service.install("on-demand")
    run = jobs.app.add("snug", bide.Command([sys.executable, "-V"]), timeout="4m30s", stop_grace="5s").now()
    assert (jobs.app.why("snug").codes, system.start().wait(30), run.state) == (["no_owner"], 0, "succeeded")
    intents.load(jobs.app._runtime.service_folder).note_start(30_000)
    assert ("needs_resident" in jobs.app.why("snug").codes, jobs.app.service.status().needs_resident) == (
        True,
        ["snug"],
    )


def test_why_names_the_triggers_that_need_an_owner_all_the_time(jobs, system, tmp_path):
    jobs.app.service.install("on-demand")
    jobs.app.add("both", bide.Command("true"), on=[bide.Startup(), bide.Watch(tmp_path)], idempotent=True)
    assert {"needs_resident", "watch_failed"} <= set(jobs.app.why("both").codes)


@pytest.mark.skipif(sys.platform == "win32", reason="Task Scheduler ends it there")
def test_a_headless_run_that_hangs_in_an_import_does_not_outstay_its_limit(project, jobs, system):
    jobs.app.service.install("on-demand", time_limit="10s")
    with open(jobs.__file__, "a") as file:
        file.write("time.sleep(600)")
    assert project.start(launch.__file__, jobs.app._runtime.service_folder).wait(60) == -signal.SIGALRM


def test_the_service_looks_for_withdrawn_grants_where_its_user_does(jobs, system, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", "/elsewhere")
    jobs.app.service.install()
    assert intents.load(jobs.app._runtime.service_folder).variables["XDG_STATE_HOME"] == "/elsewhere"


def test_an_uninstaller_removes_its_own_services_and_not_those_of_another_installation(
    jobs, system, tmp_path, monkeypatch
):
    service = jobs.app.service
    service.install("on-demand")
    service.uninstall_own(upgrade=True)
    with monkeypatch.context() as elsewhere:
        elsewhere.setattr(sys, "prefix", str(tmp_path))
        service.uninstall_own()
    assert states(jobs.app) == ["off", "on"]
    system.refuses = True
    with pytest.raises(bide.ServiceError, match="access is denied"):
        service.uninstall_own()
    assert states(jobs.app) == ["off", "leftover"]
    system.refuses = False
    service.uninstall_own()
    assert (states(jobs.app), system.has) == (["off", "off"], {})
