import asyncio
import logging
import threading
import time
from contextlib import suppress
from contextvars import ContextVar
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import pairwise

import pytest

import bide
from bide.testing import Simulator


def test_middleware_cannot_hide_that_nothing_was_stored_or_send_more_than_a_little(app):
    job, metadata = app.job(name="job", max_pending=1)(lambda ctx: None), {}

    @app.around_enqueue
    def swallow(enqueue):
        enqueue.metadata.update(metadata)
        with suppress(bide.QueueFull):
            yield

    job.enqueue()
    with pytest.raises(bide.QueueFull):
        job.enqueue()
    for bad, words in (({"id": 7}, "text to text"), ({"id": "x" * 5000}, "may be 4 KiB")):
        metadata.update(bad)
        with pytest.raises(bide.InvalidInput, match=words):
            job.enqueue()
    assert len(app.runs()) == 1


def test_a_hook_that_could_not_work_is_refused_when_it_is_added(app):
    async def no_yield(ctx):
        pass

    with pytest.raises(bide.InvalidInput, match="add a `yield`"):
        app.around_attempt(no_yield)


def test_async_middleware_surrounds_every_kind_of_enqueue_and_leaves_nothing_behind(app):
    sender, loops = ContextVar("sender", default="nobody"), []

    @app.around_enqueue
    async def outer(enqueue):
        await asyncio.sleep(0)
        loops.append(asyncio.get_running_loop())
        token = sender.set(f"sender {len(loops)}")
        yield
        sender.reset(token)

    @app.around_enqueue
    def inner(enqueue):
        enqueue.metadata["sender"] = sender.get()
        yield

    @app.job
    def echo(ctx) -> str:
        return ctx.metadata["sender"]

    @app.job
    async def parent(ctx):
        await ctx.enqueue_async(echo)
        ctx.enqueue(echo)

    flow = app.workflow("flow")
    flow.step(echo)

    async def main():
        await echo.enqueue_async()
        await echo.enqueue_many_async([{}])
        await echo.now_async()
        await flow.start_async()
        assert (loops, sender.get()) == ([asyncio.get_running_loop()] * 4, "nobody")

    asyncio.run(main())
    echo.enqueue()
    assert sender.get() == "nobody"
    parent.enqueue()
    app.drain()
    results = sorted(app.run(info.id).result() for info in app.runs("echo"))
    assert results == [f"sender {number}" for number in (1, 2, 3, 4, 5, 7, 8)]


@pytest.mark.parametrize("enqueue", [lambda job: job.enqueue(), lambda job: asyncio.run(job.enqueue_async())])
def test_middleware_cannot_hide_that_other_middleware_has_refused(app, enqueue):
    @app.around_enqueue
    async def swallow(enqueue):
        with suppress(PermissionError):
            yield

    @app.around_enqueue
    def refuse(enqueue):
        raise PermissionError

    with pytest.raises(PermissionError):
        enqueue(app.job(name="job")(lambda ctx: None))
    assert app.runs() == []


def test_the_simulator_runs_hooks_and_leaps_over_an_async_sleep(app):
    events = []

    @app.lifespan
    def pool():
        events.append("opened")
        yield {"pool": 7}
        events.append("closed")

    @app.job(timeout="1d")
    async def job(ctx) -> int:
        await ctx.sleep_async("2h")
        await ctx.commit_async()
        return ctx.resources["pool"]

    with Simulator(app) as sim:
        runs = job.enqueue_many([{}] * 2)
        sim.advance("1h")
        assert runs[0].state == "running"
        sim.advance("2h")
        assert [run.result() for run in runs] == [7, 7]
    assert events == ["opened", "closed"]


def test_a_commit_that_is_cancelled_stores_its_children_once(app):
    child = app.job(name="child")(lambda ctx: None)

    @app.job(on_commit=lambda sql, batch: time.sleep(0.1))
    async def parent(ctx):
        ctx.enqueue(child)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(ctx.commit_async(1), 0.01)

    run = parent.enqueue()
    app.drain()
    assert (run.state, len(app.runs("child"))) == ("succeeded", 1)


def test_the_next_delay_can_depend_on_the_exception(app, caplog):
    def delay(error, attempt):
        return {KeyError: f"{attempt}s", OSError: None}[type(error)]

    @app.job(retry=bide.Fixed("1h", attempts=5), retry_delay=delay)
    def job(ctx):
        raise [KeyError, KeyError, OSError, ValueError, KeyError][ctx.attempt - 1]

    with Simulator(app) as sim:
        run = job.enqueue()
        sim.advance("3h")
        starts = [receipt.started_at for receipt in run.receipts()]
    assert [(later - earlier).total_seconds() for earlier, later in pairwise(starts)] == [1, 2, 3600, 3600]
    assert [record.getMessage() for record in caplog.records if record.levelno == logging.ERROR] == [
        "job: its retry_delay function failed, so its retry policy decides",
        "job: run 1 failed: KeyError",
    ]


def test_an_attempts_span_links_to_the_request_that_enqueued_it(app):
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import SimpleSpanProcessor
    from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

    from bide import otel

    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    otel.instrument(app, tracer_provider=provider)

    @app.job
    async def mail(ctx):
        raise bide.Continue if ctx.attempt == 1 else KeyError("address")

    with provider.get_tracer("web").start_as_current_span("request"):
        run = mail.enqueue()
    app.drain()
    send, request, deferred, failed = exporter.get_finished_spans()
    assert (send.name, send.kind.name, send.parent) == ("send mail", "PRODUCER", request.context)
    assert (failed.name, failed.kind.name, failed.parent) == ("process mail", "CONSUMER", None)
    assert [link.context.span_id for link in (*deferred.links, *failed.links)] == [send.context.span_id] * 2
    assert (deferred.status.is_ok, failed.status.is_ok) == (True, False)
    assert dict(failed.attributes) == {
        "messaging.system": "bide",
        "messaging.operation.name": "process",
        "messaging.operation.type": "process",
        "messaging.destination.name": "mail",
        "messaging.message.id": str(run.id),
        "bide.attempt": 2,
        "error.type": "KeyError",
    }

    app.job(name="slow", timeout="1m")(lambda ctx: ctx.sleep("1h"))
    with Simulator(app) as sim:
        app.get("slow").enqueue()
        sim.advance("2m")
    timed_out = exporter.get_finished_spans()[-1]
    assert (timed_out.name, timed_out.status.is_ok) == ("process slow", False)


def test_async_requests_wait_side_by_side(app):
    together = threading.Barrier(12, timeout=30)

    class Receiver(BaseHTTPRequestHandler):
        def do_GET(self):
            together.wait()
            self.send_response(204)
            self.end_headers()

    class Server(ThreadingHTTPServer):
        request_queue_size = together.parties

    @app.job
    async def job(ctx, url: str) -> list[int]:
        return [each.status for each in await asyncio.gather(*(ctx.http_async.get(url) for _ in range(12)))]

    with Server(("127.0.0.1", 0), Receiver) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        run = job.enqueue(f"http://127.0.0.1:{server.server_port}/")
        app.drain()
        server.shutdown()
    assert run.result() == [204] * 12


def test_no_propagator_puts_a_callers_baggage_in_the_metadata(app, monkeypatch):
    from opentelemetry import baggage, context, propagate

    from bide import otel

    class OwnHeaders:
        """Like those of Jaeger and OpenTracing, it gives each item a key of its own."""

        def inject(self, carrier, context=None, **_):
            carrier.update(baggage.get_all(context))

    monkeypatch.setattr(propagate, "get_global_textmap", OwnHeaders)
    otel.instrument(app)
    token = context.attach(baggage.set_baggage("large", "x" * 5000))
    try:
        assert app.job(name="mail")(lambda ctx: None).enqueue().state == "ready"
    finally:
        context.detach(token)
