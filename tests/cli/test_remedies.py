"""What `bide why` and `bide doctor` offer for a held run works as it is printed."""

import json
import re
import shlex

import pytest
from support.project import eventually

import bide


@pytest.fixture(autouse=True)
def _on_each_store(own, store_url):
    own.configure(store=store_url)
    own.migrate()


def paused(app, job):
    purge = job()
    app.pause("purge")
    return purge.enqueue(folder="tmp")


def all_paused(app, job):
    app.pause()
    return job().enqueue(folder="tmp")


def queue_paused(app, job):
    purge = job(queue="night")
    app.pause(queue="night")
    return purge.enqueue(folder="tmp")


def on_battery(app, job):
    app.device.set(power="battery")
    return job(when=bide.Mains()).enqueue(folder="tmp")


def not_due(app, job):
    return job().options(delay="1h").enqueue(folder="tmp")


def awaiting_an_event(app, job):
    flow = app.workflow("flow")
    flow.step(job(), event="paid", scope="order/7")
    return flow.start(folder="tmp")


@pytest.mark.parametrize("hold", [paused, all_paused, queue_paused, on_battery, not_due, awaiting_an_event])
def test_the_override_starts_the_run_that_is_held_and_no_other(cli, own, hold):
    purged = []
    run = hold(own, lambda **options: own.job(name="purge", **options)(lambda ctx, folder="ALL": purged.append(folder)))
    with own.running():
        override = eventually(lambda: re.search(r"Override +bide (?!cancel)(.*)", cli("why", run.info().job)))
        cli("", *shlex.split(override[1]))
        assert (run.wait("30s").state, purged) == ("succeeded", ["tmp"])


def test_a_job_whose_definition_cannot_be_read_is_shown_and_can_be_removed(cli, own):
    cli("add odd --every 1h -- true")
    with own.internals.runtime.store.write() as db:
        spec = json.loads(db.value("SELECT spec FROM bide_jobs WHERE name = 'odd'"))
        db.run("UPDATE bide_jobs SET spec = ? WHERE name = 'odd'", json.dumps(spec | {"colour": "blue"}))
    assert "odd" in cli("status")
    assert "its stored definition cannot be read" in cli("doctor", expect=(0, 1))
    cli("remove odd")
    assert "odd" not in cli("status")


def test_an_address_from_the_environment_is_not_overridden_by_what_is_offered(cli, store_url, monkeypatch):
    monkeypatch.setenv("BIDE_STORE", store_url)
    assert "Add one with: bide add NAME" in cli("status")
