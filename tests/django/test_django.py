"""bide.django, in a project's own processes."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import psycopg
import pytest
from support import systemd
from support.postgres import PASSWORD

SITE = Path(__file__).parent / "django_site"


class Site:
    def __init__(self, database, folder=SITE):
        self.folder = folder
        self.database, self.settings = database, {"DATABASES": {"default": database}}

    def python(self, *words, expect=0):
        env = os.environ | {"SITE_SETTINGS": json.dumps(self.settings)}
        done = subprocess.run(
            [sys.executable, *words], cwd=self.folder, env=env, capture_output=True, text=True, timeout=100
        )
        assert done.returncode == expect, done.stdout + done.stderr
        return done.stdout + done.stderr

    def manage(self, *words, expect=0):
        return self.python("manage.py", *words, expect=expect)

    def shell(self, code):
        imports = "from django.db import connection, transaction; from things.jobs import *\n"
        return self.manage("shell", "-v0", "-c", imports + code).strip()


@pytest.fixture
def site(request, tmp_path):
    kind = getattr(request, "param", "sqlite")
    if kind == "postgres":
        server = request.getfixturevalue("postgres")
        address = {"HOST": "127.0.0.1", "PORT": server.port, "USER": "bide", "PASSWORD": PASSWORD}
        name = server.new_database().rpartition("/")[2]
        return Site({"ENGINE": "django.db.backends.postgresql", "NAME": name, "CONN_MAX_AGE": None, **address})
    test = {} if kind == "memory" else {"NAME": str(tmp_path / "test.db")}
    return Site({"ENGINE": "django.db.backends.sqlite3", "NAME": str(tmp_path / "site.db"), "TEST": test})


@pytest.mark.parametrize("site", ["memory", "sqlite", "postgres"], indirect=True)
def test_the_projects_own_tests_pass_and_leave_its_database_alone(site, tmp_path):
    site.database["ATOMIC_REQUESTS"] = True
    cases = (SITE / "things" / "cases.py").read_text().count("def test_")
    assert f"Ran {cases} tests" in site.manage("test", "things.cases", "--noinput")
    assert not (tmp_path / "site.db").exists()


@pytest.mark.parametrize("site", ["postgres"], indirect=True)
def test_under_pytest_django(site):
    words = [
        "-m",
        "pytest",
        "-c",
        os.devnull,
        "-p",
        "no:cacheprovider",
        "--ds=settings",
        "-W",
        "error",
        "with_pytest.py",
    ]
    assert "2 passed" in site.python(*words, f"--confcutdir={SITE}")


def test_migrate_and_the_command_with_workers_on_one_sqlite_file(site):
    site.database["NAME"] = f"{Path(site.database['NAME']).as_uri()}?mode=rwc"
    site.settings["LOGGING"] = {"version": 1}
    assert "Bide's tables are up to date" in site.manage("migrate", "--run-syncdb")
    site.shell("with transaction.atomic(): Thing.objects.count(); count.enqueue(); Thing.objects.create(name='a')")
    assert "python manage.py bide run" in site.manage("bide", "why", "count")
    assert "count: run 1 succeeded" in site.manage("bide", "run", "--until-idle")
    assert site.shell("print(app.run(1).result(), app.find_jobs('tasks'))") == "1 ['tasks', 'tasks.retrying']"
    assert "no job named 'nothing'" in site.manage("bide", "why", "nothing", expect=1)


@pytest.mark.parametrize("site", ["postgres"], indirect=True)
def test_no_attempt_is_spent_on_a_connection_that_the_server_has_dropped(site, postgres):
    with psycopg.connect(postgres.url(site.database["NAME"])) as connection:
        connection.execute("CREATE TABLE things_thing (id int, name text)")
    code = """
app.migrate()
with app.running(concurrency=1):
    for _ in range(2):
        print(count.enqueue().result("30s"), count_async.enqueue().result("30s"))
        connection.cursor().execute(
            "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE query LIKE 'SELECT COUNT%'"
        )
"""
    assert site.shell(code).split() == ["0"] * 4


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"BIDE": {"CONCURENCY": 2}}, "(bide.E001) the setting BIDE is wrong: it has no key 'CONCURENCY': did you"),
        ({"BIDE": {"LEASE": "soon"}}, "(bide.E001) the setting BIDE is wrong: lease"),
        ({"BIDE": {"DATABASE": "jobs"}}, "(bide.E002) BIDE['DATABASE'] is 'jobs'"),
        ({"TASKS": {"default": {"BACKEND": "bide.django.Backend", "OPTIONS": {"TIMEOUT": 5}}}}, "(bide.E003)"),
    ],
)
def test_the_checks_name_a_bad_setting(site, settings, words):
    site.settings |= settings
    assert words in site.manage("check", expect=1)


def as_a_service(folder):
    """This runs in namespaces of its own."""
    systemd.prepare()
    project = Path(shutil.copytree(SITE, Path(folder, "project")))
    database = {"ENGINE": "django.db.backends.sqlite3", "NAME": f"{folder}/site.db"}
    site, settings = Site(database, project), (SITE / "settings.py").read_text()

    def name_by_default(name):
        default = json.dumps({"DATABASES": {"default": database | {"NAME": name}}})
        (project / "settings.py").write_text(
            settings.replace('["SITE_SETTINGS"]', f'.get("SITE_SETTINGS", {default!r})')
        )

    site.manage("migrate", "--run-syncdb")
    systemd.allow(
        site.shell("Thing.objects.create(name='a'); count.enqueue(); print(app.service.status().resident.name)")
    )
    with systemd.logged_in():
        name_by_default("another.db")
        assert "its settings name the database" in site.manage("bide", "service", "install", expect=2)
        name_by_default(database["NAME"])
        assert "Resident from login: on" in site.manage("bide", "service", "install")
        assert site.shell("print(app.run(1).result('60s'), app.service.uninstall().resident.state)") == "1 off"


@pytest.mark.skipif(sys.platform != "linux", reason="systemd is Linux's")
def test_systemd_runs_the_jobs_unless_it_would_give_them_another_database(tmp_path):
    systemd.run_with_systemd(as_a_service, tmp_path)
