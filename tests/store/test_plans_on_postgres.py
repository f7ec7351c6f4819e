"""The plans that PostgreSQL really executes, as auto_explain reports them: none reads a run that is not its concern."""

import json
from urllib.parse import quote

import pytest

import bide

psycopg = pytest.importorskip("psycopg")

from bide.store.postgres.server import Server  # noqa: E402

EXPLAINING = (
    " -csession_preload_libraries=auto_explain -cauto_explain.log_min_duration=0 -cauto_explain.log_analyze=on"
    " -cauto_explain.log_timing=off -cauto_explain.log_level=notice -cauto_explain.log_format=json"
)
# Each of these has a row for each thing that is in hand.
SMALL = {"bide_store", "bide_owners", "bide_presence", "bide_requests", "bide_extensions"}
BYSTANDERS = 1000


@pytest.fixture
def plans(monkeypatch):
    found, connect = [], Server.connect

    def keep(notice):
        if "plan:" in notice.message_primary:
            found.append(json.loads(notice.message_primary.partition("plan:")[2]))

    def explaining(server, **settings):
        connection = connect(server, **settings)
        connection.add_notice_handler(keep)
        return connection

    monkeypatch.setattr(Server, "connect", explaining)
    return found


def scans(node):
    if "Relation Name" in node and node["Node Type"] != "ModifyTable":
        yield node
    for child in node.get("Plans", ()):
        yield from scans(child)


@pytest.mark.parametrize("statistics", ["none", "fresh"])
def test_the_hot_statements_read_only_what_they_act_on(postgres, plans, simulate, statistics):
    app, url = bide.App("shop"), postgres.new_store()
    plain, held = app.job(name="plain")(lambda ctx: None), app.job(name="held", when=[bide.Mains()])(lambda ctx: None)
    quick = app.job(name="quick", idempotent=True)(lambda ctx: None)
    pool, breaker = bide.Pool("p", concurrency=1, rate=bide.Rate(9, "1s")), bide.Breaker("b", failures=1)
    failing = app.job(name="failing", retry=bide.Fixed(), pool=pool, breaker=breaker, expires="15s")(lambda ctx: 1 / 0)
    app.job(name="parent", on=[bide.Every("1m"), bide.Event("e")])(lambda ctx: ctx.enqueue(plain.options(unique="u")))
    ordered = app.job(name="ordered", partition=bide.Partition("key", ordered=True))(lambda ctx, key: None)
    sim = simulate(app, store=url + quote(EXPLAINING))
    sim.set(power="battery")
    app.pause(queue="paused")
    for job in (held, plain.options(delay="9h"), plain.options(queue="paused"), quick):
        job.enqueue_many([{}] * BYSTANDERS)
    ordered.options(delay="9h").enqueue_many([{"key": number} for number in range(BYSTANDERS)])
    sim.run()
    if statistics == "fresh":
        with psycopg.connect(url) as connection:
            connection.execute("ANALYZE bide_runs, bide_attempts, bide_turns, bide_jobs, bide_triggers")
    plans.clear()

    plain.enqueue_many([{}] * 20)
    plain.options(unique="a", delay="1m").enqueue().cancel()
    failing.enqueue()
    ordered.enqueue_many([{"key": "a"}, {"key": "b"}] * 3)
    app.emit("e")
    sim.advance("3m")

    assert len({plan["Query Text"] for plan in plans}) > 30
    indexes = set()
    for plan in plans:
        for scan in scans(plan["Plan"]):
            rows = (scan["Actual Rows"] + scan.get("Rows Removed by Filter", 0)) * scan["Actual Loops"]
            where = plan["Query Text"], scan
            assert scan["Node Type"] != "Seq Scan" or scan["Relation Name"] in SMALL, where
            assert rows < BYSTANDERS / 10, where
            # The rows that an index passes over are not counted, so a scan of all of one must be cut short.
            assert "Index Cond" in scan or scan["Relation Name"] != "bide_runs" or rows <= 1, where
            indexes.add(scan.get("Index Name"))
    assert {"bide_runs_ready", "bide_runs_readied", "bide_runs_due", "bide_runs_open_name", "bide_turns_next"} < indexes


@pytest.mark.parametrize("backlog", ["of another job", "of another partition"])
def test_a_backlog_that_has_no_statistics_yet_is_not_read_at_each_step(postgres, plans, simulate, backlog):
    app = bide.App("shop")
    held = app.job(name="held", when=[bide.Mains()])(lambda ctx, key: None)
    job = app.job(name="job", partition=bide.Partition("key", ordered=True))(lambda ctx, key: key == "good" or 1 / 0)
    sim = simulate(app, store=postgres.new_store() + quote(EXPLAINING))
    sim.set(power="battery")
    (held if backlog == "of another job" else job).enqueue_many([{"key": "bad"}] * 5000)
    app.close()  # The owner's statements are then planned afresh, for a table of this size.
    sim.run()
    plans.clear()
    runs = job.enqueue_many([{"key": "good"}] * 8)
    sim.run()
    assert {run.state for run in runs} == {"succeeded"}
    for plan in plans:
        for scan in scans(plan["Plan"]):
            assert scan.get("Rows Removed by Filter", 0) < 100, (plan["Query Text"], scan)
