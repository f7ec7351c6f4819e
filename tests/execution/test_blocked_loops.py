import asyncio
import threading

from support.project import eventually
from support.times import endings

from bide.execution.runners import threads


def test_attempts_beside_a_handler_that_blocks_the_loop_go_on_elsewhere_if_they_may(app):
    began, blocked, freed = [], threading.Event(), threading.Event()

    async def healthy(ctx):
        began.append(ctx.job)
        while not blocked.is_set():
            await asyncio.sleep(0.01)

    @app.job(timeout="200ms", stop_grace="10ms")
    async def blocker(ctx):
        blocked.set()
        freed.wait()

    repeatable, once = app.job(name="repeatable", idempotent=True)(healthy), app.job(name="once")(healthy)
    with app.running():
        try:
            moved, kept = repeatable.enqueue(), once.enqueue()
            eventually(lambda: len(began) == 2)
            blocker.enqueue()
            assert (moved.wait("30s").state, endings(moved)) == ("succeeded", ["stopped", "succeeded"])
            assert moved.receipts()[0].error == "blocker blocked its event loop"
        finally:
            freed.set()
        assert (kept.wait("30s").state, endings(kept)) == ("succeeded", ["succeeded"])


def test_later_attempts_do_not_wait_for_the_timeout_of_a_handler_that_blocks_the_loop(app, monkeypatch, caplog):
    monkeypatch.setattr(threads, "BEGIN_PATIENCE", 0.2)
    blocked, freed = threading.Event(), threading.Event()

    @app.job
    async def blocker(ctx):
        blocked.set()
        freed.wait()

    @app.job
    async def healthy(ctx):
        pass

    with app.running():
        try:
            slow = blocker.enqueue()
            assert blocked.wait(30)
            run = healthy.enqueue()
            assert (run.wait("30s").state, endings(run)) == ("succeeded", ["succeeded"])
        finally:
            freed.set()
        assert slow.wait("30s").state == "succeeded"
    assert "blocker blocks the event loop" in caplog.text
