"""Hours, blocks, limits, budgets, and the order of rows."""

import json
from datetime import UTC, date, datetime, timedelta

import pytest
from usage import logs
from usage.logs import append, opening, rate_limits, response, rollout, transcript, write

import bide
from bide.usage import Budget, Limit, Price

START = datetime(2030, 1, 1, tzinfo=UTC)
"""The simulator starts here, on a Tuesday."""


def dollars(id, amount, minutes=0, **line):
    at = (START + timedelta(minutes=minutes)).isoformat()
    return response(id, 0, at=at, usage={"input_tokens": amount * 1_000_000}, **line)


def test_hours_follow_the_zone(collector, home):
    write(transcript(home), dollars("a", 1, 29), dollars("b", 2, 30))
    collector.collect()
    rows = collector.report("hour", tz="Asia/Kolkata").rows
    assert [(row.labels["hour"], row.cost_usd) for row in rows] == [("2030-01-01 05:00", 1), ("2030-01-01 06:00", 2)]


def test_rows_are_sorted_and_limited_but_the_totals_stay_whole(collector, home):
    write(transcript(home), *(dollars(str(day), amount, day * 1440) for day, amount in enumerate((2, 5, 1, 3))))
    collector.collect()

    def costs(**order):
        report = collector.report(tz="UTC", **order)
        assert (report.totals.cost_usd, report.left_out) == (11, 4 - len(report.rows))
        return [row.cost_usd for row in report.rows]

    assert costs(sort="cost", limit=2) == [5, 3]
    assert costs(limit=2) == [1, 3]
    assert costs(reverse=True, limit=3) == [3, 1, 5]
    assert costs(sort="day", limit=1) == [2]
    with pytest.raises(bide.InvalidInput, match="cache_write, day, not by 'colour'"):
        costs(sort="colour")


def test_a_limit_on_rows_in_time_keeps_whole_periods(collector, home):
    calls = (dollars(f"{day}{cwd}", 1 + day, day * 1440, cwd=cwd) for day in range(3) for cwd in ("/a", "/b"))
    write(transcript(home), *calls)
    collector.collect()
    assert [row.cost_usd for row in collector.report(by=["project"], limit=1).rows] == [3, 3]
    assert [row.cost_usd for row in collector.report(by=["project"], limit=2, reverse=True).rows] == [3, 3, 2, 2]
    assert [row.cost_usd for row in collector.report(by=["project"], limit=1, sort="cost").rows] == [3]


def test_an_idle_conversations_reading_of_a_past_window_hides_no_current_one(collector, sim):
    current = Limit("claude", "5h", 20, sim.now, sim.now + timedelta(hours=4), 300)
    collector.status_line("busy", [current])
    sim.advance("1m")
    past = Limit("claude", "5h", 95, sim.now, sim.now - timedelta(hours=1), 300)
    assert collector.status_line("idle", [past]).limits == collector.limits() == [current]


def test_a_block_lasts_five_hours_from_its_first_calls_hour(collector, sim, home):
    minutes = (-24 * 60 - 50, -20 * 60 - 1, -20 * 60, -100, -40)
    write(transcript(home), *(dollars(str(at), 1 + number, at) for number, at in enumerate(minutes)))
    write(rollout(home, "a"), opening("a"), logs.token_count(1, 1, "2029-12-31T18:30:00Z"))
    collector.collect()
    *ended, active = collector.blocks()
    hours = [(block.start - START) / timedelta(hours=1) for block in (*ended, active)]
    assert (hours, [block.usage.cost_usd for block in (*ended, active)]) == ([-25, -20, -2], [3, 3, 9])
    assert [(block.active, block.pace) for block in ended] == [(False, None)] * 2
    assert (active.seconds_left, active.models) == (3 * 3600, ["claude-haiku-4-5"])
    assert (active.pace.cost_usd_per_hour, active.pace.tokens_per_minute) == (9, 150_000)
    assert (active.pace.projected_cost_usd, active.pace.projected_tokens) == (36, 36_000_000)
    assert [block.usage.cost_usd for block in collector.blocks(until=date(2029, 12, 30), tz="UTC")] == [3]
    sim.advance("3h")
    assert not collector.blocks()[-1].active


def readings(collector):
    return [(one.agent, one.name, one.used_percent, one.resets_at - START) for one in collector.limits()]


def test_codexs_newest_limits_are_shown_until_their_reset_and_add_no_tokens(collector, sim, home):
    soon = START.timestamp() + 3600
    weekly = {"used_percent": 40, "window_minutes": 10079, "resets_in_seconds": 86400}
    old, new = (
        rate_limits(10, "2029-12-31T22:00:00Z", soon),
        rate_limits(20, "2029-12-31T23:00:00Z", soon, secondary=weekly),
    )
    other = rate_limits(1, "2029-12-31T23:10:00Z", soon, limit_id="spark")
    write(rollout(home, "a"), opening("a"), old, new, other, rate_limits("full", "2029-12-31T23:20:00Z", soon))
    forked_at = "2029-12-31T23:30:00Z"
    write(
        rollout(home, "b"),
        logs.codex("session_meta", forked_at, id="b", forked_from_id="a"),
        old | {"timestamp": forked_at},
    )
    assert logs.collected(collector) == (0, 0)
    hour, week = timedelta(hours=1), ("codex", "week", 40, timedelta(hours=23))
    assert readings(collector) == [("codex", "5h", 20, hour), ("codex", "spark/5h", 1, hour), week]
    sim.advance("1h")
    assert readings(collector) == [week]


def test_copilots_limit_is_read_from_its_cache(collector, sim, tmp_path, monkeypatch):
    monkeypatch.setenv("COPILOT_CACHE_HOME", str(tmp_path))
    quota = {"entitlement": 300, "quota_remaining": 224.25, "unlimited": False, "timestamp_utc": START.isoformat()}
    cache = {"copilotUserCache": {"me": {"response": {"quota_snapshots": {"premium_interactions": quota}}}}}
    path = write(tmp_path / "copilot-user-cache.json", b"\xef\xbb\xbf// Do not edit.\r\n", cache)
    assert readings(collector) == [("copilot", "month", 25.25, timedelta(days=31))]
    collector.configure(manual_roots_only=True)
    assert readings(collector) == []
    collector.configure(manual_roots_only=False)
    write(path, path.read_bytes()[:-20])
    assert readings(collector) == []


@pytest.mark.parametrize(("per", "days"), [("day", 1), ("week", 6), ("month", 31)])
def test_a_cost_budget_alerts_once_in_each_period(collector, alerts, sim, home, per, days):
    collector.configure(tz="UTC")
    collector.set_budget(Budget("Mine", 10, per, {"project": "/code"}))
    path = write(
        transcript(home), dollars("before", 50, -2 * 1440), dollars("a", 9), dollars("other", 50, cwd="/other")
    )

    def alerts_after(*calls):
        append(path, *calls)
        collector.collect(quick=True)
        sim.run()
        return len(alerts)

    assert [alerts_after(), alerts_after(dollars("b", 1)), alerts_after(dollars("c", 5))] == [0, 1, 1]
    assert "the budget mine has been crossed: $10.00 of $10.00" in alerts[0]
    assert [run.state for run in collector.app.runs("usage-budget/mine")] == ["succeeded"]
    sim.suspend(f"{days * 24 - 1}h")
    assert alerts_after() == 1
    sim.advance("1h")
    assert [alerts_after(), alerts_after(dollars("d", 11, days * 1440)), alerts_after()] == [1, 2, 2]


def test_a_budget_alerts_for_a_period_whose_calls_are_collected_after_its_end(collector, alerts, sim, home):
    collector.configure(tz="UTC")
    collector.set_budget(Budget("daily", 10, "day"))
    write(transcript(home), dollars("before", 50, -1), dollars("a", 11, 1439), dollars("b", 9, 1440))
    sim.suspend("3d")
    for _ in range(2):
        collector.collect(quick=True)
        sim.run()
    assert [alert.partition("crossed: ")[2] for alert in alerts] == [f"$11.00 of $10.00 on {START.date()}"]
    assert [status.summary for status in collector.budgets()] == ["$0.00 of $10.00 today"]


def test_an_automatic_collection_checks_a_budget_on_a_limit(collector, alerts, sim, home):
    collector.set_budget(Budget("session", limit="Claude/5h", percent=80))
    (home / ".claude").mkdir()
    collector.enable(interval="1m")
    for percent, expected in ((79, 0), (80, 1), (95, 1)):
        collector.status_line("s", [Limit("claude", "5h", percent, sim.now, START + timedelta(hours=1), 300)])
        sim.advance("2m")
        assert len(alerts) == expected
    collector.remove_budget("session")
    assert (collector.budgets(), [job.name for job in collector.app.status().jobs if "budget" in job.name]) == ([], [])


@pytest.mark.parametrize(
    ("budget", "words"),
    [
        (Budget("a b", 1, "day"), "a word"),
        (Budget("a", 1), "which period"),
        (Budget("a", float("nan"), "day"), "above 0"),
        (Budget("a", 1, "day", limit="codex"), "give one"),
        (Budget("a", 1, "day", {"source": "clod"}), "'clod' is none"),
        (Budget("a", limit="gemini", percent=5), "has none"),
        (Budget("a", limit="codex/fortnight", percent=5), "5h, week or month"),
        (Budget("a", limit="codex", percent=101), "up to 100"),
    ],
)
def test_a_budget_that_could_never_alert_is_refused(collector, budget, words):
    with pytest.raises(bide.InvalidInput, match=words):
        collector.set_budget(budget)


@pytest.mark.parametrize(
    ("model", "price"),
    [
        ("claude-opus-4-6", 5),
        ("claude-opus-4-6-fast", None),
        ("claude-opus-4-6-abliterated", None),
        ("claude-opus-4-10", None),
        ("gpt-5-nano-turbo", None),
        ("claude-opus-4-6-20260205", 5),
        ("claude-opus-4-6[1m]", 5),
        ("anthropic/claude-opus-4.6", 5),
        ("claude-haiku-4-5@20251001", 1),
        ("claude-haiku-4-5-preview-05-06", 1),
        ("eu.anthropic.claude-opus-4-6-v1", 5.5),
        ("gpt-5.4@fast", 5),
    ],
)
def test_a_price_is_the_right_one_or_none(collector, sim, model, price):
    (quote,) = collector.quotes(model)
    assert (quote.price and quote.price.input) == price


def test_a_fast_model_has_the_fast_price_where_the_list_gives_one(collector, sim):
    standard, by_tier, by_name = (collector.quotes(f"claude-opus-4-8{end}")[0].price for end in ("", "@fast", "-fast"))
    assert standard.input < by_tier.input == by_name.input


def test_a_quote_says_where_its_price_is_from(collector, command):
    assert (
        "claude-haiku-4-5 of Anthropic, in the list that came with genai-prices"
        in command("usage", "prices", "show", "Claude-Haiku-4-5-20251001").stdout
    )
    assert "is claude-opus-4-6, which is another model" in collector.quotes("claude-opus-4-6-turbo")[0].origin
    collector.set_price(Price("claude-haiku-4-5", 7, 9, since=date(2026, 1, 1)))
    (quote,) = json.loads(command("usage", "prices", "show", "claude-haiku-4-5", "--json").stdout)
    assert (quote["origin"], quote["price"]["cache_read"]) == ("your own price, since 2026-01-01", 7)
    assert collector.quotes("claude-haiku-4-5", date(2025, 12, 31))[0].price.input == 1
