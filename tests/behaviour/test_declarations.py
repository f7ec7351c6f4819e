import pytest

import bide


def test_defaults_apply_unless_a_job_says_otherwise(simulate):
    app = bide.App("test", defaults={"retry": bide.Fixed("1m", attempts=3), "idempotent": True})
    simulate(app)
    usual = app.job(name="usual")(lambda ctx: 1 / 0)
    once = app.job(name="once", retry=None)(lambda ctx: 1 / 0)
    assert [job.enqueue().wait().attempts for job in (usual, once)] == [3, 1]
    assert [spec.idempotent for spec in app.definitions()] == [True, True]


@pytest.mark.parametrize(
    ("defaults", "words"),
    [({"retries": 3}, "no setting 'retries'"), ({"timeout": "soon"}, "timeout"), ({"on": bide.Every("1h")}, "one job")],
)
def test_a_bad_default_is_refused_at_once(defaults, words):
    with pytest.raises(bide.InvalidInput, match=words):
        bide.App("test", defaults=defaults)


def test_an_added_job_keeps_its_runs_and_deadline_when_it_is_renamed(app, sim, declare, ran):
    job = app.add("old", declare("template", template=True), on=bide.Every("1h"))
    sim.advance("30m")
    run, times = job.options(delay="10m").enqueue(), job.info().next_times
    app.rename("old", "new")
    assert [(info.name, info.next_times) for info in app.status().jobs] == [("new", times)]
    assert (run.wait().job, run.state) == ("new", "succeeded")


def test_renaming_refuses_a_taken_name_and_a_declared_job(app, sim, declare):
    app.add("added", declare("declared"))
    with pytest.raises(bide.Conflict, match="already a job named 'declared'"):
        app.rename("added", "declared")
    with pytest.raises(bide.Conflict, match="renamed_from='declared'"):
        app.rename("declared", "other")
