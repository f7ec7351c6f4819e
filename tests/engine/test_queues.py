"""Owners choose what they serve by the names of queues."""

from datetime import timedelta

import pytest

import bide


def test_an_owner_serves_only_the_queues_that_it_names(app, sim, declare):
    mail, other = declare("mail", queue="mail"), declare("other")
    runs = [
        mail.enqueue(),
        other.options(queue="mail").enqueue(),
        other.enqueue(),
        mail.options(queue="default").enqueue(),
    ]
    with app.running(queues=["mail"]):
        sim.run()
        assert [run.state for run in runs] == ["succeeded", "succeeded", "ready", "ready"]
        reason = app.why("other").reasons[0]
        assert reason.code == "queue_unserved"
        if app.status().store.startswith("postgresql"):
            assert reason.override == "bide run --queue default"
        else:
            assert (reason.override, "restarting the owner with --queue default" in reason.release) == (None, True)
    sim.restart()
    assert [(run.state, run.info().queue) for run in runs[1:3]] == [("succeeded", "mail"), ("succeeded", "default")]


def test_a_queues_limit_holds_within_the_owner_and_may_be_above_the_usual_concurrency(app, sim, declare):
    for queue in ("mail", "video"):
        declare(queue, lambda ctx: ctx.sleep("1s"), queue=queue).enqueue_many([{}] * 20)
    with app.running(queues={"mail": 10, "video": 1}):
        sim.run()
        assert [(queue.name, queue.running, queue.depth, queue.served) for queue in app.queues()] == [
            ("default", 0, 0, False),
            ("mail", 10, 10, True),
            ("video", 1, 19, True),
        ]
        assert "queue_full" in app.why("video").codes


def test_a_drain_ends_when_its_own_queues_are_idle(app, sim, declare):
    mail, other = declare("mail", queue="mail").enqueue(), declare("other").enqueue()
    sim.crash()
    app.drain(queues="mail")
    assert (mail.state, other.state) == ("succeeded", "ready")


def test_a_paused_queue_holds_its_runs_and_shows_their_wait(app, sim, declare):
    app.pause(queue="mail")
    job, began = declare(), sim.now
    held, free = job.options(queue="mail").enqueue(), job.enqueue()
    sim.advance("1h")
    queue = app.status().queues[1]
    assert (held.state, free.state, app.why("job").codes) == ("ready", "succeeded", ["queue_paused"])
    assert (queue.name, queue.paused, queue.depth, queue.waiting_since) == ("mail", True, 1, began)
    app.resume(queue="mail")
    sim.run()
    assert held.info().started_at == began + timedelta(hours=1)


def test_pending_runs_follow_their_job_to_another_queue(app, sim, declare):
    app.pause(queue="old")
    run = declare(queue="old").enqueue()
    sim.run()
    declare(queue="new")
    sim.run()
    assert run.state == "succeeded"


@pytest.mark.parametrize("queues", [[], {"mail": 0}, ["no\nname"]], ids=str)
def test_queues_that_make_no_sense_are_refused(app, queues):
    with pytest.raises(bide.InvalidInput, match="queue"):
        app.running(queues=queues)


def test_precedence_orders_a_jobs_runs_within_their_priority(app, sim):
    order = []
    job = app.job(name="job", concurrency=1)(lambda ctx, name: order.append(name))
    for precedence in (0, -100, 20, -1, 100, 10):
        job.options(precedence=precedence, queue=f"q{precedence % 3}").enqueue(precedence)
    job.options(precedence=20).enqueue("second of 20")
    job.options(precedence=-100, priority="interactive").enqueue("urgent")
    job.options(precedence=-50, unique="one").enqueue("replaced")
    job.options(precedence=50, unique="one", if_exists="replace").enqueue(50)
    sim.run()
    assert order == ["urgent", 100, 50, 20, "second of 20", 10, 0, -1, -100]
    with pytest.raises(bide.InvalidInput, match="from -100 to 100"):
        job.options(precedence=101)
