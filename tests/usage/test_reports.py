"""Periods, zones and prices."""

import http.server
import json
import threading
from datetime import date, datetime

import genai_prices
import pytest
from usage.logs import response, transcript, write

import bide
from bide.usage import Price

MILLION = {"input_tokens": 1_000_000}


def periods(report):
    return [(*row.labels.values(), row.output) for row in report.rows]


def test_days_weeks_months_and_ranges_follow_the_zone(collector, home):
    times = {1: "2029-09-30T18:29:59Z", 10: "2029-09-30T18:30:00Z", 100: "2029-10-07T12:00:00+05:30"}
    write(transcript(home), *(response(str(output), output, at=at) for output, at in times.items()))
    collector.collect()
    assert periods(collector.report(tz="UTC")) == [("2029-09-30", 11), ("2029-10-07", 100)]
    collector.configure(tz="asia/kolkata")
    assert periods(collector.report()) == [("2029-09-30", 1), ("2029-10-01", 10), ("2029-10-07", 100)]
    assert periods(collector.report("week")) == [("2029-09-24", 1), ("2029-10-01", 110)]
    assert periods(collector.report("month")) == [("2029-09", 1), ("2029-10", 110)]
    assert collector.report(since=date(2029, 10, 1), until=date(2029, 10, 1)).totals.output == 10
    assert collector.report(since=date.min, until=date.max).totals.output == 111
    assert collector.report(only={"model": "' OR 1 --"}).rows == []
    with pytest.raises(bide.InvalidInput, match="swap"):
        collector.report(since=date(2029, 2, 1), until=date(2029, 1, 1))


@pytest.mark.parametrize(
    "model", ["claude-opus-4-6", "claude-sonnet-4-5", "gemini-2.5-pro", "gpt-5.4", "deepseek-chat"]
)
def test_costs_are_those_of_genai_prices_call_by_call(collector, home, model):
    """Over a change of price, on both sides of a long prompt's threshold, and at peak and off-peak hours."""
    times = ("2026-03-12T23:59:00Z", "2026-03-13T00:00:00Z", "2026-03-13T08:00:00Z", "2026-03-13T20:00:00Z")
    records, expected = [], 0
    for at in times:
        for prompt in (5000, 200_000, 200_001, 300_000):
            usage = {
                "input_tokens": prompt - 3000,
                "cache_read_input_tokens": 2000,
                "cache_creation_input_tokens": 1000,
                "cache_creation": {"ephemeral_1h_input_tokens": 400},
                "server_tool_use": {"web_search_requests": 2},
            }
            records.append(response(f"{at} {prompt}", 700, at=at, model=model, usage=usage))
            theirs = genai_prices.Usage(
                input_tokens=prompt,
                output_tokens=700,
                cache_read_tokens=2000,
                cache_write_tokens=1000,
                cache_write_1h_tokens=400,
                web_searches=2,
            )
            price = genai_prices.calc_price(theirs, model, genai_request_timestamp=datetime.fromisoformat(at))
            expected += price.total_price
    write(transcript(home), *records)
    collector.collect()
    for _ in ("from the list", "from the store"):
        assert collector.report().totals.cost_usd == pytest.approx(float(expected), rel=1e-9)


def test_an_unknown_model_or_speed_is_unpriced_and_never_free(collector, home):
    fast = response("c", usage={"speed": "fast"})
    write(transcript(home), response("a", 0, usage=MILLION), response("b", model="homemade"), fast)
    collector.collect()
    report = collector.report(None, by=["model"])
    assert [(row.cost_usd, row.unpriced_calls) for row in report.rows] == [(1, 1), (None, 1)]
    assert report.unpriced_models == ["claude-haiku-4-5@fast", "homemade"]


def test_a_model_that_is_not_sold_by_the_token_is_unpriced(collector, home):
    write(transcript(home), response("a", model="whisper-1"))
    collector.collect()
    assert collector.report().unpriced_models == ["whisper-1"]


def test_overrides_apply_from_their_dates(collector, home):
    write(transcript(home), *(response(day, 0, at=f"2029-12-{day}T00:00:00Z", usage=MILLION) for day in ("10", "20")))
    collector.collect()

    def costs():
        return [row.cost_usd for row in collector.report(tz="UTC").rows]

    collector.set_price(Price("Claude-Haiku-4-5", 7, 9, since=date(2029, 12, 20)))
    assert costs() == [1, 7]
    collector.set_price(Price("claude-haiku-4-5", 0, 0))
    assert costs() == [0, 7]
    collector.unset_price("claude-haiku-4-5")
    assert costs() == [1, 1]
    with pytest.raises(bide.InvalidInput, match="from 0"):
        collector.set_price(Price("m", float("nan"), 1))


@pytest.fixture
def price_server(monkeypatch):
    model = {"id": "homemade", "match": {"equals": "homemade"}, "prices": {"input_mtok": 3, "output_mtok": 4}}
    provider = {"id": "p", "name": "P", "api_pattern": "p", "model_match": model["match"], "models": [model]}

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            server.asked += 1
            self.send_response(200 if self.path == "/prices" else 404)
            self.end_headers()
            self.wfile.write(json.dumps([provider]).encode())

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.asked, server.url = 0, f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_prices_are_downloaded_only_when_asked_and_then_once_a_day(collector, sim, home, price_server):
    write(transcript(home), response("a", 0, model="homemade", usage=MILLION))
    collector.enable(prices_url=f"{price_server.url}/prices")
    sim.advance("2h")
    assert (collector.report().totals.cost_usd, price_server.asked) == (None, 0)
    collector.configure(refresh_prices=True)
    sim.advance("20h")
    assert (collector.report().totals.cost_usd, price_server.asked) == (3, 1)
    collector.configure(prices_url=f"{price_server.url}/gone")
    with pytest.raises(bide.BideError, match="stay as they were"):
        collector.refresh_prices()
    assert collector.report().totals.cost_usd == 3


def test_a_filter_takes_the_labels_that_a_table_shows_and_refuses_what_is_no_agent(collector, home):
    write(transcript(home), response("a", 1, model=None), response("b", 10))
    collector.collect()
    assert collector.report(only={"model": "unknown", "source": "claude"}).totals.output == 1
    assert collector.report(only={"source": "codex"}).rows == []
    with pytest.raises(bide.InvalidInput, match="use claude, cline, codex"):
        collector.report(only={"source": "claude-2"})


def test_a_price_for_no_model_is_refused(collector):
    with pytest.raises(bide.InvalidInput, match="name of a model"):
        collector.set_price(Price(" ", 1, 1))


def test_claude_through_bedrock_has_bedrocks_price(collector, home):
    write(transcript(home), response("a", 0, usage=MILLION, model="us.anthropic.claude-haiku-4-5-20251001-v1:0"))
    collector.collect()
    assert collector.report().totals.cost_usd == pytest.approx(1.1)
