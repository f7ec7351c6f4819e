"""Devices that share only an election, and tenants that share only a database."""

import os
import signal

import psycopg
import pytest
from support.project import eventually
from support.servers import Web

import bide

DEVICE = """
def record(sql, key):
    note(f"{os.environ['NAME']} {key}", "commits")

@app.job(scope="any_device", idempotent=IDEMPOTENT, on_commit=record, stop_grace="1m")
def job(ctx):
    note(f"{os.environ['NAME']} {ctx.key}", "starts")
    while os.environ["NAME"] == "first" and not os.path.exists("go on"):
        time.sleep(0.01)
    ctx.commit(ctx.key)

@app.job(scope="any_device", on=bide.Every("1s"))
def tick(ctx):
    note(ctx.key, "ticks")

if __name__ == "__main__":
    app.migrate()
    run = job.options(unique="the export").enqueue()
    with app.running() as owner:
        note(f"{os.environ['NAME']} {run.wait().state}", "ends")
        owner.wait()
"""


@pytest.fixture
def devices(project, postgres):
    def start(name):
        return project.start("jobs.py", env=os.environ | {"NAME": name, "BIDE_HOME": str(project.folder / name)})

    def devices(idempotent):
        project.settings = f"coordinator={devices.url!r}, lease='2s'"
        project.write(DEVICE.replace("IDEMPOTENT", str(idempotent)))
        first = start("first")
        eventually(lambda: project.notes("starts"))
        start("second")
        return first

    devices.url = postgres.new_store()
    return devices


def test_one_device_does_the_run_and_the_other_hears_of_it(project, devices):
    devices(idempotent=False)
    eventually(lambda: len(project.notes("ticks")) >= 4)
    (project.folder / "go on").touch()
    eventually(lambda: len(project.notes("ends")) == 2)
    assert (sorted(project.notes("ends")), len(project.notes("starts"))) == (["first succeeded", "second succeeded"], 1)
    assert len(set(ticks := project.notes("ticks"))) == len(ticks)
    with psycopg.connect(devices.url) as connection:
        shared = str(connection.execute("SELECT * FROM bide_elections").fetchall())
        tables = connection.execute("SELECT tablename FROM pg_tables WHERE schemaname = current_schema()").fetchall()
    assert ("export" in shared, "tick" in shared, sorted(tables)) == (
        False,
        False,
        [("bide_elections",), ("bide_migrations",)],
    )


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGSTOP])
def test_the_effect_happens_once_though_the_elected_device_is_killed_or_frozen(project, devices, how):
    first = devices(idempotent=True)
    first.send_signal(how)
    assert eventually(lambda: project.notes("ends")) == ["second succeeded"]
    (project.folder / "go on").touch()
    if how == signal.SIGSTOP:
        first.send_signal(signal.SIGCONT)
        eventually(lambda: "first succeeded" in project.notes("ends"))
    key = project.notes("starts")[0].split()[1]
    assert (project.notes("starts"), project.notes("commits")) == ([f"first {key}", f"second {key}"], [f"second {key}"])


def test_a_run_that_is_not_idempotent_is_not_taken_over(project, devices):
    devices(idempotent=False).kill()
    assert (eventually(lambda: project.notes("ends")), len(project.notes("starts"))) == (["second unknown"], 1)


def test_tenants_of_one_store_cannot_see_or_run_each_others_work(store_url, postgres, tmp_path):
    url = postgres.new_database() if store_url.startswith("postgres") else store_url
    acme, zeta = (bide.App("shop", store=url, tenant=name) for name in ("Acme", "zeta"))
    with Web() as web:
        jobs = {app: app.webhook("ship", secret="whsec_c2VjcmV0", local_addresses=True) for app in (acme, zeta)}
        for app in jobs:
            app.migrate()
        acme.add("private", bide.Command(["true"]))
        runs = jobs[acme].enqueue_many([{"url": web.url, "body": 1}] * 2)
        zeta.drain()
        assert (web.requests, zeta.runs(), [job.name for job in zeta.status().jobs]) == ([], [], ["ship"])
        with pytest.raises(bide.NotFound):
            zeta.run(runs[0].id)
        acme.drain()
        assert len(web.requests) == 2

    (tmp_path / "policy.toml").write_text('layer = "tenant"\ntenant = "acme"\nepoch = 1\nextensions = []')
    key = acme.policy.make_key(tmp_path / "key")
    (tmp_path / "signed").write_bytes(acme.policy.sign(tmp_path / "policy.toml", tmp_path / "key"))
    for app in jobs:
        app.policy.pin(key, "tenant")
    acme.policy.apply(tmp_path / "signed")
    with pytest.raises(bide.Denied, match="is for the tenant 'acme'"):
        zeta.policy.apply(tmp_path / "signed")
    assert [app.policy.list()[1].state for app in jobs] == ["in force", "missing"]
    if url.startswith("postgres"):
        with psycopg.connect(url) as connection:
            jobs[zeta].options(connection=connection).enqueue("http://127.0.0.1", 1)
            assert connection.execute("SELECT current_schema()").fetchone() == ("public",)
        assert (len(acme.runs()), len(zeta.runs())) == (2, 1)
    for app in jobs:
        app.close()
