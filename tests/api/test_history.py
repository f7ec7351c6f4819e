import bide


def test_old_history_goes_but_the_last_result_and_what_awaits_a_person_stay(app, sim, declare):
    good = declare("good").enqueue_many([{}] * 3)
    failed = declare("bad", lambda ctx: 1 / 0).enqueue_many([{}] * 3)
    unknown = declare("cut", lambda ctx: ctx.sleep("1h"), timeout="1s").enqueue()
    declare("ticking", lambda ctx: 1 / 0, on=bide.Every("4h"))
    sim.advance("6d")
    failed[0].resolve("failed")
    assert len(app.runs("good")) == 3
    sim.advance("4d")
    kept = {run.id for run in app.runs() if run.job != "ticking"}
    assert kept == {good[-1].id, failed[1].id, failed[2].id, unknown.id}
    assert 42 <= len(app.runs("ticking", limit=100)) <= 45
    assert good[0].receipts() == []


def test_a_scheduled_job_keeps_its_last_twenty_runs_whatever_their_age(app, sim, declare):
    declare("weekly", on=bide.Every("7d"))
    sim.advance("211d")
    assert len(app.runs("weekly")) == 21  # The newest has ended since the last sweep.


def test_history_has_a_row_cap_for_each_job(simulate):
    app = bide.App("capped", history_rows=100)
    sim = simulate(app)
    rare = app.job(name="rare")(lambda ctx: None).enqueue_many([{}] * 2)
    app.job(name="busy", idempotent=True)(lambda ctx: None).enqueue_many([{}] * 3000)
    sim.run()
    assert 100 <= len(app.runs("busy", limit=5000)) <= 110
    assert [run.state for run in rare] == ["succeeded"] * 2


def test_a_runs_id_is_never_used_again(app, sim, declare):
    template = declare(template=True)
    old = app.add("brief", template).enqueue()
    sim.run()
    app.remove("brief")
    for _ in range(10):
        sim.advance("1d")
    assert app.add("brief", template).enqueue().id > old.id


def test_runs_are_listed_newest_first_in_pages(app, sim, declare):
    job, other = declare(), declare("other")
    ids = [run.id for run in job.enqueue_many([{}] * 3)]
    sim.run()
    other.enqueue()
    ids += [job.options(delay="1h").enqueue().id, job.options(priority="core").enqueue().id, job.enqueue().id]
    first = app.runs("job", limit=4)
    assert [run.id for run in first + app.runs("job", before=first[-1].id)] == ids[::-1]
    assert [run.job for run in app.runs(state="ready")] == ["job", "job", "other"]


def test_idle_is_silent(sim, declare):
    declare().enqueue()
    sim.advance("365d")
    assert sim.wakeups == 0
