"""`bide now` with no owner runs its own run, and keeps no other owner from the rest."""

import pytest
from support.project import eventually, is_gone

JOBS = """
@app.job(concurrency=1)
def long(ctx):
    note(os.getpid(), "started")
    while not os.path.exists("go"):
        time.sleep(0.02)

@app.job
def other(ctx):
    note("other")
"""


@pytest.fixture
def jobs(project):
    return project.write(JOBS)


@pytest.fixture
def temporary(project, jobs):
    process = project.start_bide("now", "long")
    eventually(lambda: project.notes("started"))
    return process


def test_an_owner_that_starts_meanwhile_runs_everything_else(project, jobs, temporary):
    project.start_owner()
    second = jobs.long.enqueue()
    assert jobs.other.enqueue().wait("30s").state == "succeeded"
    assert (second.state, [owner.temporary for owner in jobs.app.status().owners]) == ("ready", [False, True])
    (project.folder / "go").touch()
    assert (temporary.wait(30), second.wait("30s").state) == (0, "succeeded")
    assert [run.attempts for run in jobs.app.runs("long")] == [1, 1]


def test_so_does_another_temporary_one(project, temporary):
    project.bide("now", "other")
    assert (project.notes(), temporary.poll()) == (["other"], None)


def test_its_death_is_noticed_once_its_worker_is_gone(project, jobs, temporary):
    project.start_owner()
    temporary.kill()
    (run,) = jobs.app.runs("long")
    assert jobs.app.run(run.id).wait("30s").state == "unknown"
    assert is_gone(project.notes("started")[0])


def test_it_can_be_told_to_cancel_and_keeps_a_restore_off(project, jobs, temporary):
    project.bide("backup", "copy.db")
    assert "an owner is running" in project.bide("restore", "copy.db", "--yes", expect=1)
    project.bide("cancel", jobs.app.runs("long")[0].id)
    assert (temporary.wait(30), jobs.app.runs("long")[0].state) == (1, "cancelled")
