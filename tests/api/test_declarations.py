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


def release(name, done, **options):
    """An app as one release declares it: a scheduled job with arguments, and a workflow that uses it."""
    app = bide.App("test")
    job = app.job(name=name, on=bide.Daily("12:00", tz="UTC"), **options)(lambda ctx, n=0: done.append((ctx.job, n)))
    flow = app.workflow("flow")
    flow.step(job, name="first")
    flow.step(job, name="second", after=["first"], delay="1h")
    return app, job, flow


def test_a_job_renamed_in_code_keeps_all_that_was_under_its_old_name(simulate):
    done = []
    old, old_job, flow = release("old", done)
    with simulate(old) as sim:
        old_job.options(delay="1h").enqueue(1)
        flow.start(n=2)
        old.add("added", old_job, args={"n": 3}, on=bide.Every("20h"))
        sim.run()
        sim.stop()
    new, _, _ = release("new", done, renamed_from="old")
    with simulate(new) as sim:
        sim.advance("21h")
    assert sorted(done) == [("added", 3), ("new", 0), ("new", 1), ("new", 2), ("old", 2)]


def test_old_code_enqueues_to_the_new_name_and_takes_the_job_back_in_a_rollback(simulate):
    done = []
    new, _, _ = release("new", done, renamed_from="old")
    with simulate(new) as sim:
        sim.run()
        sim.stop()
    old, old_job, _ = release("old", done)
    sim = simulate(old)
    run = old_job.enqueue(1)
    assert ([spec.name for spec in old.definitions()], run.info().job) == (["flow", "new"], "new")
    sim.run()
    assert ([spec.name for spec in old.definitions()], done) == (["flow", "old"], [("old", 1)])


def test_an_old_name_cannot_also_be_a_job(app):
    app.job(name="old")(lambda ctx: None)
    with pytest.raises(bide.InvalidInput, match="still a job's name"):
        app.job(name="new", renamed_from="old")(lambda ctx: None)
