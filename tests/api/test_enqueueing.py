import asyncio
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from functools import partial
from pathlib import Path
from typing import Any

import pydantic
import pytest
from support.times import START, names, seconds

import bide


@dataclass
class Note:
    id: int
    written: datetime
    tags: set[str]


def test_typed_arguments_and_results_round_trip(app, sim):
    seen = []

    @app.job
    def save(ctx: bide.Context, note: Note, day: date, folder: Path, raw: bytes = b"") -> Note:
        seen.append((note, day, folder, raw))
        return note

    note = Note(7, datetime(2030, 1, 2, 3, 4, 5, 678, UTC), {"é"})
    assert save.enqueue(note, date(2030, 1, 1), folder=Path("/a b"), raw=b"\0").result() == note
    assert seen == [(note, date(2030, 1, 1), Path("/a b"), b"\0")]


def test_an_async_handler(app, sim):
    @app.job
    async def double(ctx: bide.Context, n: int) -> int:
        return 2 * n

    assert double.enqueue(21).result() == 42


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"n": "7"}, "Expected `int`, got `str`"),
        ({}, "missing required field `n`"),
        ({"n": 1, "m": 2}, "unknown field `m`"),
        ({"n": 1, "extra": object()}, "cannot be stored as JSON"),
        ({"n": 1, "extra": START}, "would not come back from JSON as it is"),
        ({"n": 1, "extra": {1: 2}}, "would not come back from JSON as it is"),
        ({"n": 1, "extra": "x" * 300_000}, "over the limit of 256 KiB"),
    ],
)
def test_wrong_arguments_are_refused_on_entry(app, sim, arguments, words):
    @app.job
    def job(ctx, n: int, extra=None):
        pass

    with pytest.raises(bide.InvalidInput, match=words):
        job.enqueue(**arguments)
    with pytest.raises(bide.InvalidInput, match=words):
        job.enqueue_many([{"n": 1}, arguments])
    assert app.runs() == []


def test_functions_that_cannot_be_jobs_are_refused(app):
    with pytest.raises(bide.InvalidInput, match="must take the context"):
        app.job(name="a")(lambda: None)
    with pytest.raises(bide.InvalidInput, match="stored by name"):
        app.job(name="a")(lambda ctx, *rest: None)
    with pytest.raises(bide.InvalidInput, match="trigger, which cannot supply 'n'"):
        app.job(name="a", on=bide.Every("1m"))(lambda ctx, n: None)
    app.job(name="a")(print_it)
    with pytest.raises(bide.InvalidInput, match="two functions claim"):
        app.job(name="a")(lambda ctx: None)


def print_it(ctx):
    pass


def test_runs_start_in_order_and_keys_differ(app, sim):
    seen = []
    job = app.job(name="job", idempotent=True)(lambda ctx, n: seen.append((n, ctx.key)))
    runs = job.enqueue_many({"n": n} for n in range(500))
    app.drain()
    assert [n for n, _ in seen] == list(range(500))
    assert len({key for _, key in seen}) == 500
    assert runs[-1].info().key == seen[-1][1]


def test_an_old_payload_is_migrated_and_one_not_understood_is_held(app, sim):
    seen = []

    def declare(**options):
        return app.job(name="greet", **options)(lambda ctx, name="", names=(): seen.append((name, names)))

    app.pause()
    old, newer = declare().enqueue(name="a"), declare(version=3).enqueue(name="c")
    current = declare(version=2).enqueue(names=["b"])
    app.resume()
    sim.run()
    assert [run.state for run in (old, newer, current)] == ["ready", "ready", "succeeded"]
    assert app.why("greet").codes == ["payload_version"] * 2
    declare(version=2, migrate={1: lambda old: {"names": [old["name"]]}})
    sim.run()
    assert (seen, newer.state) == ([("", ["b"]), ("", ["a"])], "ready")


def test_a_payload_that_no_longer_fits_is_held_until_the_code_takes_it(app, sim):
    run = app.job(name="job")(lambda ctx, n: None).enqueue(n=1)
    app.job(name="job", retry=bide.Fixed())(lambda ctx, m: None)
    sim.advance("1h")
    assert (run.state, "do not fit the function" in run.info().error) == ("waiting", True)
    app.job(name="job")(lambda ctx, n: None)
    sim.advance("9m")
    assert run.state == "succeeded"


def test_runs_of_a_renamed_function_are_held_and_shown(simulate, store_url):
    before = bide.App("notes")
    with simulate(before):
        before.job(name="send")(lambda ctx: None).enqueue()
    after = bide.App("notes")
    sim = simulate(after)
    sim.advance("30d")
    assert ([run.state for run in after.runs()], after.why("send").codes) == (["ready"], ["handler_missing"])
    after.job(name="send")(lambda ctx: None)
    sim.run()
    assert after.runs()[0].state == "succeeded"


def test_delay_and_at(sim, declare, ran):
    job = declare()
    runs = [job.options(delay="10m").enqueue(), job.options(at=START + timedelta(minutes=5)).enqueue(), job.enqueue()]
    assert [(run.admission, run.state) for run in runs] == [("delay", "waiting")] * 2 + [("admit", "ready")]
    sim.advance("1h")
    assert seconds(ran) == [0, 300, 600]


def test_unique_keeps_or_replaces_a_run_that_has_not_started(app, sim):
    seen = []
    job = app.job(name="job")(lambda ctx, n: seen.append((n, sim.now - START)))
    first = job.options(unique="a", delay="10m").enqueue(n=1)
    kept = job.options(unique="a").enqueue(n=2)
    other = job.options(unique="next", delay="10m").enqueue(n=3)
    sim.advance("5m")
    replaced = job.options(unique="next", delay="10m", if_exists="replace").enqueue(n=4)
    assert (kept, kept.admission, replaced, other.info().unique) == (first, "coalesce", other, "next")
    sim.advance("1h")
    assert seen == [(1, timedelta(minutes=10)), (4, timedelta(minutes=15))]


def test_a_unique_name_is_free_once_its_run_starts_or_is_cancelled(sim, declare):
    unique = declare(then=lambda ctx: ctx.sleep("1m")).options(unique="a")
    started = unique.enqueue()
    sim.run()
    cancelled = unique.enqueue()
    cancelled.cancel()
    assert len({started, cancelled, unique.enqueue()}) == 3


def test_priorities(app, simulate):
    app = bide.App("one", concurrency=1)
    sim, order = simulate(app), []
    low = app.job(name="low", priority="maintenance")(lambda ctx, n: order.append(n))
    normal = app.job(name="normal")(lambda ctx, n: order.append(n))
    low.enqueue(n=5)
    normal.enqueue(n=3)
    normal.enqueue(n=4)
    low.options(priority="interactive").enqueue(n=2)
    normal.options(priority="security").enqueue(n=1)
    sim.run()
    assert order == [1, 2, 3, 4, 5]


def test_a_full_queue_refuses_whole_and_has_room_again_later(simulate):
    app = bide.App("small", max_pending=5)
    sim = simulate(app)
    job = app.job(name="job")(lambda ctx: None)
    narrow = app.job(name="narrow", max_pending=1)(lambda ctx: 1 / 0)
    for _ in range(3):
        job.enqueue_many([{}] * 4)
        with pytest.raises(bide.QueueFull, match=r"the app has 4 runs.*limit of 5"):
            job.enqueue_many([{}] * 2)
        sim.run()
    failed = narrow.enqueue()
    sim.run()
    with pytest.raises(bide.QueueFull, match="job 'narrow' has 1 runs pending or awaiting a person"):
        narrow.enqueue()
    failed.resolve("failed")
    assert narrow.enqueue().admission == "admit"
    assert len(app.runs()) == 14


@pytest.mark.parametrize(
    ("on_expiry", "state", "alerts"),
    [("drop", "expired", []), ("fail", "failed", ["failed"]), ("notify", "expired", ["expired"])],
)
def test_an_expired_run_never_starts(app, sim, declare, ran, on_expiry, state, alerts):
    heard = []
    app.job(name="listener", on=bide.OnAlert())(lambda ctx: heard.append(ctx.alert.kind))
    sim.set(online=False)
    run = declare(when=[bide.Online()], expires="1h", on_expiry=on_expiry).enqueue()
    sim.advance("1h")
    assert (run.state, heard) == (state, alerts)
    sim.set(online=True)
    assert ran == []


def test_a_run_that_expires_during_sleep_does_not_start_on_waking(sim, declare, ran):
    run = declare().options(delay="1h", expires="1h").enqueue()
    sim.suspend("3h")
    assert (run.state, ran) == ("expired", [])


def test_start_by_binds_only_the_first_attempt_and_expires_binds_all(sim, declare, ran):
    job = declare(then=lambda ctx: 1 / 0, retry=bide.Fixed("10m", attempts=3))
    by_start = job.options(start_by=START + timedelta(minutes=5)).enqueue()
    by_expiry = job.options(expires="15m").enqueue()
    sim.advance("1h")
    assert [(run.state, run.info().attempts) for run in (by_start, by_expiry)] == [("failed", 3), ("expired", 2)]


@pytest.mark.parametrize(("idempotent", "state"), [(True, "expired"), (False, "unknown")])
def test_finish_by_stops_a_running_attempt(sim, declare, idempotent, state):
    job = declare(then=lambda ctx: ctx.sleep("30m"), idempotent=idempotent)
    run = job.options(finish_by=START + timedelta(minutes=5)).enqueue()
    assert (run.wait().state, sim.now - START) == (state, timedelta(minutes=5))


def test_a_deadline_before_the_start_is_refused(sim, declare):
    with pytest.raises(bide.InvalidInput, match="before it is due"):
        declare().options(delay="2h", start_by=START + timedelta(hours=1)).enqueue()


def test_jobs_are_added_changed_and_removed_at_run_time(app, sim):
    seen = []
    fetch = app.job(name="fetch", template=True)(lambda ctx, url: seen.append((ctx.job, url)))
    app.add("a", fetch, args={"url": "one"}, on=bide.Every("1h"))
    sim.advance("90m")
    with pytest.raises(bide.Conflict, match="use replace"):
        app.add("a", fetch, args={"url": "two"}, on=bide.Every("1h"))
    app.add("a", fetch, args={"url": "two"}, on=bide.Every("1h"), replace=True)
    sim.restart()
    sim.advance("30m")
    app.remove("a")
    sim.advance("5h")
    assert seen == [("a", "one"), ("a", "two")]
    assert (app.status().jobs, len(app.runs("a"))) == ([], 2)


@pytest.mark.parametrize(("running", "state"), [("finish", "succeeded"), ("cancel", "cancelled")])
def test_removal_says_what_becomes_of_a_running_attempt(app, sim, declare, ran, running, state):
    job = app.add("added", declare(then=lambda ctx: ctx.sleep("1m"), template=True), concurrency=1)
    started, queued = job.enqueue(), job.enqueue()
    sim.run()
    assert [run.id for run in app.remove("added", running=running)] == [started.id]
    sim.advance("5m")
    assert (started.state, queued.state, names(ran)) == (state, "cancelled", ["job"])
    with pytest.raises(bide.NotFound):
        job.enqueue()
    with pytest.raises(bide.Conflict, match="has been removed"):
        queued.retry()


def test_finish_runs_only_what_it_came_for(app, sim, declare, ran):
    wanted, other = declare("wanted"), declare("other", on=bide.Every("1m"))
    held = declare("held", when=[bide.Mains()])
    sim.set(power="battery")
    sim.run()
    sim.stop()
    sim.advance("1h")
    other.enqueue()
    wanted.enqueue()
    assert [info.state for info in app.finish([wanted.now(), held.now()])] == ["succeeded", "ready"]
    assert (names(ran), len(app.runs())) == (["wanted"], 4)


def test_waiting_for_a_result_times_out_or_raises_the_failure(sim, declare):
    with pytest.raises(TimeoutError, match="still waiting after 1m"):
        declare().options(delay="1h").enqueue().result("1m")
    with pytest.raises(bide.RunFailed, match="ended as failed: ZeroDivisionError"):
        declare("bad", lambda ctx: 1 / 0).enqueue().result()


def test_a_result_that_cannot_be_kept_does_not_fail_the_run(sim, declare, ran):
    run = declare(then=lambda ctx: object(), retry=bide.Fixed()).enqueue()
    with pytest.raises(bide.RunFailed, match="its result was not kept"):
        run.result()
    assert (run.state, len(ran)) == ("succeeded", 1)


@dataclass
class Loose:
    value: Any


@dataclass
class Looser(Loose):
    more: int = 0


class Model(pydantic.BaseModel, strict=True):
    number: int = pydantic.Field(0, alias="Number")
    shown: int = pydantic.Field(0, serialization_alias="Shown")
    day: date | None = None
    secret: pydantic.SecretStr | None = None


@pytest.mark.parametrize(
    ("kind", "kept", "changed"),
    [
        (Loose, type("Alike", (Loose,), {})(1), Looser(1, 2)),
        (Model, Model(Number=7, shown=3, day=date(2030, 1, 1)), Model(secret=pydantic.SecretStr("hunter2"))),
        (dict[str, object] | None, {"a": (1, "b")}, {"a": date(2030, 1, 1)}),
        (list[dict], [{"a": 1}], [{1: 1}]),
        (list[Loose], [Loose((1, 2))], [Loose(b"bytes")]),
        (float | None, 1, float("nan")),
    ],
)
def test_a_partly_annotated_argument_is_never_silently_changed(app, sim, kind, kept, changed):
    @app.job
    def job(ctx, given: kind):
        pass

    assert job.enqueue(kept).wait().state == "succeeded"
    with pytest.raises(bide.InvalidInput, match="would not come back from JSON"):
        job.enqueue(changed)


def test_a_job_added_from_an_older_template_takes_todays_arguments(app, sim):
    def declare(**options):
        return app.job(name="template", template=True, **options)(lambda ctx, number=0: number)

    with pytest.raises(bide.NotFound, match="only a template"):
        declare().enqueue()
    app.add("added", declare(), args={"number": 1})
    declare(version=2, migrate={1: lambda old: {"number": old["number"] * 100}})
    assert (app.get("added").enqueue().result(), app.get("added").enqueue(number=5).result()) == (100, 5)


def test_waiting_for_a_result_in_async_code_lets_simulated_time_pass(declare):
    run = declare(then=lambda ctx: "done").options(delay="1h").enqueue()
    with pytest.raises(TimeoutError, match="is still waiting after 1m"):
        asyncio.run(run.result_async("1m"))
    assert asyncio.run(run.result_async()) == "done"


def test_a_partial_is_a_handler_of_its_own(app, sim):
    def scale(ctx, note: "Note", by: int):
        return note.id * by

    job = app.job(name="scale")(partial(scale, by=2))
    assert job.enqueue(Note(4, START, set())).result() == 8
    with pytest.raises(bide.InvalidInput, match="two functions claim"):
        app.job(name="scale")(partial(scale, by=3))
