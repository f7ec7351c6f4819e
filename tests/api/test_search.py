"""Tags, searches, a run's data, groups of failures and actions on many runs, on both stores."""

import json
import random
from contextlib import closing
from datetime import timedelta

import pytest

import bide
from bide.store import search, search_indexes, spans


class PaymentDeclined(Exception):
    pass


@pytest.fixture
def invoice(app):
    errors = {"down": ConnectionError("no route to 10.0.0.7"), "declined": PaymentDeclined("card 4242")}

    @app.job(tag_by=["customer", "region"], timeout="1m", permanent=(PaymentDeclined,))
    def invoice(ctx, customer: int, fate: str = "paid", region: str = "eu") -> str:
        if ctx.attempt == 1 and fate in errors:
            raise errors[fate]
        if ctx.attempt == 1 and fate == "hangs":
            ctx.sleep("1h")
        return fate

    return invoice


def ids(runs):
    return sorted(run.id for run in runs)


def test_tags_come_from_options_and_arguments_and_outlast_the_arguments(app, invoice, sim):
    first = invoice.options(tags={"batch": "may", "paid": True}).enqueue(1237)
    second = invoice.enqueue(1238, region="us")
    sim.run()
    assert first.details().arguments is None
    assert first.info().tags == {"batch": "may", "customer": "1237", "paid": "true", "region": "eu"}
    assert (
        ids(app.runs(tags={"customer": 1237})) == ids(app.runs(tags={"customer": "1237", "paid": True})) == [first.id]
    )
    assert ids(app.runs(tags={"region": "us"})) == [second.id]
    assert app.runs(tags={"customer": 1237, "region": "us"}) == []


def test_tags_follow_a_replaced_run_a_step_and_a_child_and_go_with_the_history(app, invoice, sim):
    @app.job
    def parent(ctx):
        ctx.enqueue(invoice.options(tags={"by": "parent"}), 3)

    flow = app.workflow("flow")
    flow.step(invoice)
    kept = invoice.options(unique="a", tags={"try": 1}).enqueue(1)
    invoice.options(unique="a", tags={"try": 2}).enqueue(2)
    assert kept.info().tags == {"customer": "1", "region": "eu", "try": "1"}
    invoice.options(unique="a", if_exists="replace").enqueue(2)
    assert kept.info().tags == {"customer": "2", "region": "eu"}
    flow.options(tags={"order": 9}).enqueue(customer=5)
    parent.enqueue()
    sim.run()
    assert [(run.job, run.tags.get("customer")) for run in app.runs(tags={"order": 9})] == [
        ("invoice", "5"),
        ("flow", None),
    ]
    assert [run.tags["customer"] for run in app.runs(tags={"by": "parent"})] == ["3"]
    sim.advance("8d")
    invoice.enqueue(4)
    sim.advance("2h")
    app.resume()
    sim.run()
    with app.tables.read() as sql:
        orphans = sql.execute("SELECT tag FROM bide_tags WHERE run_id NOT IN (SELECT id FROM bide_runs)").fetchall()
    assert (app.runs(tags={"customer": 2}), orphans) == ([], [])


@pytest.mark.parametrize(
    "tags",
    [{"a=b": 1}, {"": 1}, {"a": "x" * 201}, {"a": "two\nlines"}, {"a": None}, {str(n): n for n in range(17)}, ["a"]],
)
def test_a_tag_out_of_bounds_is_refused(invoice, tags):
    with pytest.raises(bide.InvalidInput, match="tag"):
        invoice.options(tags=tags)


def test_tag_by_is_checked_and_a_long_argument_is_still_found(app, sim):
    with pytest.raises(bide.InvalidInput, match="'costumer', which it does not take"):
        app.job(name="typo", tag_by=["costumer"])(lambda ctx, customer: None)
    fetch, url = app.job(name="fetch", tag_by="url")(lambda ctx, url: None), "https://example.org/\0" + "x" * 500
    run = fetch.enqueue(url=url)
    assert (ids(app.runs(tags={"url": url})), fetch.enqueue(url=None).info().tags) == ([run.id], {})


def test_every_search_finds_what_looking_at_each_run_would(app, sim, monkeypatch):
    """The thresholds and the blocks are made small, so that a few hundred runs take every path that millions do."""
    monkeypatch.setattr(search, "_SMALL", 20)
    monkeypatch.setattr(search, "_RECENT", 10)
    monkeypatch.setattr(search_indexes, "_FEW_JOBS", 1)
    monkeypatch.setattr(spans, "BLOCK", 8)
    chance, start = random.Random(7), sim.now

    def work(ctx, customer: int, fate: int):
        if fate < 2:
            raise (KeyError, OSError)[fate]

    options = [{}, {"queue": "mail"}, {"partition": bide.Partition("customer")}, {"retry": bide.Fixed("9d")}]
    jobs = [app.job(name=f"job{n}", tag_by=["customer"], **options[n % 4])(work) for n in range(6)]
    app.pause("job1")
    for turn in range(40):
        for _ in range(8):
            how = chance.choice([{}, {}, {}, {"delay": "9d"}, {"queue": "slow"}, {"tags": {"vip": True}}])
            chance.choice(jobs[: 2 + turn // 5]).options(**how).enqueue(chance.randrange(4), chance.randrange(6))
        sim.advance("1m")
        if turn == 25:
            sim.set_clock(start + timedelta(minutes=5))
    everything = app.runs(limit=1000)
    assert len(everything) == 320
    tests = {
        "job": (["job0", "job1", "job2", "job5"], lambda run, job: run.job == job),
        "state": (
            [["ready"], ["failed"], ["succeeded"], ["waiting", "retry_scheduled"]],
            lambda run, states: run.state in states,
        ),
        "tags": (
            [{"customer": "1"}, {"vip": "true", "customer": "2"}],
            lambda run, tags: tags.items() <= run.tags.items(),
        ),
        "queue": (["default", "mail", "slow", "none"], lambda run, queue: run.queue == queue),
        "partition": (["1"], lambda run, value: run.partition == value),
        "error": (["KeyError", "OSError"], lambda run, kind: run.error_kind == kind),
        "since": ([start + timedelta(minutes=n) for n in (7, 22)], lambda run, time: run.created_at >= time),
        "until": ([start + timedelta(minutes=n) for n in (23, 25)], lambda run, time: run.created_at < time),
    }
    for _ in range(150):
        filters = {name: chance.choice(tests[name][0]) for name in chance.sample(sorted(tests), chance.randint(1, 3))}
        expected = [run.id for run in everything if all(tests[name][1](run, value) for name, value in filters.items())]
        limit, before = chance.choice([2, 30, 400]), chance.choice([None, 60, 250])
        page = [id for id in expected if before is None or id < before][:limit]
        assert [run.id for run in app.runs(limit=limit, before=before, **filters)] == page, (filters, limit, before)
        chosen = app.select(**filters)
        assert (chosen.count(), chosen.count(15)) == (len(expected), min(len(expected), 15)), filters
    with app.tables.read() as sql:
        assert sql.execute("SELECT count(*) FROM bide_spans").fetchone()[0] > 30


def test_times_are_taken_as_people_type_them(app, invoice, sim):
    old = invoice.enqueue(1)
    sim.advance("3d")
    new = invoice.enqueue(2)
    day = old.info().created_at.astimezone().date().isoformat()
    for since in ("2h", "2 hours ago", timedelta(hours=2), "2030-01-03 9:00", "2030-01-03T09:00Z"):
        assert ids(app.runs(since=since)) == [new.id], since
    assert ids(app.runs(since=day, until=day)) == [old.id]
    for filters in ({"since": "soon"}, {"until": "2030-13-01"}, {"since": "1h", "until": "2h"}, {"tag": "a"}):
        with pytest.raises(bide.InvalidInput):
            app.runs(**filters)


def test_failures_are_grouped_by_the_type_of_the_handlers_own_exception(app, invoice, sim):
    start = sim.now
    for fate in ("down", "declined", "down", "paid"):
        invoice.enqueue(1, fate)
        sim.advance("1h")
    groups = [
        (each.error, each.count, each.open, each.first_at - start, each.last_at - start)
        for each in app.select().failures()
    ]
    hour = timedelta(hours=1)
    assert groups == [("ConnectionError", 2, 2, 0 * hour, 2 * hour), ("PaymentDeclined", 1, 1, hour, hour)]
    assert [each.count for each in app.select("invoice", since="150m").failures()] == [1]
    (declined,) = app.runs(error="shop.errors.PaymentDeclined")
    assert (declined.gist, declined.summary.endswith("PaymentDeclined: card 4242")) == ("PaymentDeclined", True)


def test_a_runs_data_is_shown_less_what_is_redacted(app, sim):
    @app.job(redact=["card"])
    def pay(ctx, card: str, headers: dict[str, str], max_tokens: int):
        ctx.state["seen"] = [{"Card": card}]
        ctx.commit()
        raise ValueError(card)

    @app.job(redact=True)
    def private(ctx, text: str): ...

    flow = app.workflow("flow")
    flow.step(pay)
    arguments = {"card": "4242", "headers": {"X-API-Key": "k", "Accept": "é"}, "max_tokens": 5}
    run, whole, hidden = pay.enqueue(**arguments), flow.start(**arguments), private.enqueue("a")
    sim.run()
    shown = {"card": "[redacted]", "headers": {"X-API-Key": "[redacted]", "Accept": "é"}, "max_tokens": 5}
    assert json.loads(run.details().arguments) == json.loads(whole.details().arguments) == shown
    assert json.loads(run.details().checkpoint) == {"seen": [{"Card": "[redacted]"}]}
    assert {each.summary for each in app.runs("pay")} == {"ValueError"}
    assert "4242" not in whole.info().summary
    with pytest.raises(bide.Denied, match="redact=True"):
        hidden.details()


@pytest.mark.parametrize(
    ("redact", "shown"), [(None, {"card", "shop"}), (["card"], {"shop"}), (True, set())], ids=["none", "a name", "all"]
)
@pytest.mark.parametrize("by", ["card", "token"])
def test_a_redacted_tag_or_partition_is_hidden_and_still_finds_its_run(app, sim, redact, shown, by):
    given = {"card": "4242", "token": "t0ken", "shop": "corner"}
    job = app.job(name="pay", redact=redact, tag_by=list(given), partition=bide.Partition(by))
    run = job(lambda ctx, card, token, shop: None).enqueue(**given)
    expected = {name: value if name in shown else "[redacted]" for name, value in given.items()}
    (found,) = app.runs(tags=given, partition=given[by])
    assert (found.id, found.tags, found.partition) == (run.id, expected, expected[by])


@pytest.mark.parametrize("where", ["job", "app"])
def test_new_code_redacts_the_runs_of_a_job_that_was_added_before_it(app, sim, store_url, where):
    def fetch(ctx, url: str): ...

    run = app.add("news", app.job(template=True)(fetch), args={"url": "private"}).options(delay="1h").enqueue()
    assert "private" in run.details().arguments
    with closing(bide.App(app.name, store=store_url, defaults={"redact": where == "app"})) as newer:
        if where == "job":
            newer.job(template=True, redact=True)(fetch)
        with pytest.raises(bide.Denied):
            newer.run(run.id).details()


@pytest.mark.parametrize("owned", [True, False])
def test_a_bulk_retry_takes_the_failed_runs_that_match_and_no_others(app, invoice, sim, owned, monkeypatch):
    monkeypatch.setattr("bide.api.selection._BATCH", 2)
    down = invoice.enqueue_many({"customer": n, "fate": "down"} for n in range(5))
    declined, unknown = invoice.enqueue(1, "declined"), invoice.enqueue(1, "hangs")
    later, cancelled = (invoice.options(delay="9d").enqueue(1) for _ in range(2))
    cancelled.cancel()
    sim.advance("2m")
    if not owned:
        sim.stop()
    assert app.select("invoice", error="ConnectionError").retry() == bide.BulkResult(done=5, stored=0, moved_on=0)
    assert app.select(tags={"customer": 1}).retry().done == 1
    if not owned:
        assert {run.state for run in down} == {"ready"}
        sim.restart()
    sim.run()
    assert {run.state for run in (*down, declined)} == {"succeeded"}
    assert [run.state for run in (unknown, later, cancelled)] == ["unknown", "waiting", "cancelled"]
    assert app.select(state="waiting").retry().done == 1
    sim.run()
    assert later.state == "succeeded"


def test_unknown_runs_are_taken_only_when_they_are_named(app, invoice, sim):
    first, second, third = invoice.enqueue_many({"customer": 1, "fate": "hangs"} for _ in range(3))
    sim.advance("2m")
    everything = app.select("invoice")
    results = [everything.retry(), everything.cancel(), everything.resolve("failed"), everything.resolve("retry")]
    assert [result.done for result in results] == [0] * 4
    assert app.select(ids=[first.id]).cancel().done == app.select(ids=[second.id]).resolve("succeeded").done == 1
    assert app.select(state="unknown").resolve("failed").done == 1
    assert [run.state for run in (first, second, third)] == ["cancelled", "succeeded", "failed"]
    assert everything.resolve("failed").done == 0
    with pytest.raises(bide.InvalidInput, match="not succeeded"):
        app.select(state="succeeded").retry()


@pytest.mark.parametrize("how", ["frozen", "as_of"])
def test_an_action_spares_what_came_to_match_after_the_question(app, sim, how):
    @app.job
    def fails(ctx):
        raise OSError

    meant, again, late = fails.enqueue(), fails.enqueue(), fails.options(delay="1h").enqueue()
    sim.advance("1m")
    asked = app.select("fails").suited_to("retry")
    asked = asked.frozen() if how == "frozen" else asked.as_of(sim.now)
    sim.advance("1m")
    again.retry()
    newer = fails.enqueue()
    sim.advance("2h")
    assert asked.retry().done == 1
    sim.run()
    assert [run.info().attempts for run in (meant, again, late, newer)] == [2, 2, 1, 1]


def test_a_bulk_cancel_stops_what_is_running_and_a_bulk_retry_respects_the_limit(app, sim):
    @app.job(max_pending=6, concurrency=2)
    def slow(ctx):
        ctx.sleep("30m")

    runs = slow.enqueue_many({} for _ in range(6))
    sim.run()
    app.select("slow").cancel()
    sim.run()
    assert [(run.state, run.info().attempts) for run in runs] == [("cancelled", 1)] * 2 + [("cancelled", 0)] * 4
    slow.enqueue()
    with pytest.raises(bide.QueueFull):
        app.select(state="cancelled").retry()


def test_a_run_says_that_its_owner_is_gone_and_a_step_how_many_items_failed(app, sim):
    @app.job
    def item(ctx, n: int):
        ctx.sleep("1m")
        assert n > 1

    flow = app.workflow("flow")
    flow.step(item, over="numbers", each="n")
    whole = flow.start(numbers=[0, 1, 2, 3, 4, 5, 6, 7, 8])
    sim.advance("5m")
    assert [(step.failed, step.total) for step in whole.steps()] == [(2, 9)]
    assert app.select(workflow=whole.id, step="item", state="failed").count() == 2
    run = item.enqueue(5)
    sim.run()
    assert not run.info().interrupted
    sim.crash()
    sim.suspend("1m")
    assert [(each.state, each.interrupted) for each in (run.info(), app.runs()[0])] == [("running", True)] * 2


def test_jobs_are_found_by_name_and_standing(app, invoice, sim):
    app.job(name="night_100", on=bide.Every("1h"))(lambda ctx: 1 / 0)
    app.job(name="Nightly", queue="slow")(lambda ctx: None)
    app.pause("Nightly")
    app.get("Nightly").enqueue()
    sim.restart()
    sim.advance("61m")
    assert sorted(app.find_jobs("NIGHT")) == ["Nightly", "night_100"]
    assert app.find_jobs("t_") == app.find_jobs(that="scheduled") == ["night_100"]
    assert app.find_jobs(that="due") == app.find_jobs(that="paused") == app.find_jobs(queue="slow") == ["Nightly"]
    assert app.find_jobs(that="troubled") == ["night_100"]
    assert app.find_jobs(after=app.find_jobs(limit=1)[0]) == app.find_jobs()[1:]
    app.select("night_100").resolve("failed")
    assert app.find_jobs(that="troubled") == []


def test_a_next_time_comes_with_what_would_stop_it(app, sim):
    job = app.job(name="sync", on=bide.Every("1h"), when=[bide.Mains()], queue="net")(lambda ctx: None)
    sim.restart()
    sim.set(power="battery")
    assert job.info().stopped_by == []
    app.pause(queue="net")
    assert ["paused" in reason for reason in job.info().stopped_by] == [True]
    app.resume(queue="net")
    sim.stop()
    assert ["no owner" in reason for reason in job.info().stopped_by] == [True]
