"""An id that a server repeats, and the tier of a call."""

import pytest
from usage import logs
from usage.logs import append, collected, opening, prompt, response, rollout, token_count, transcript, write

LATER = "2029-12-21T12:00:00Z"


def relayed(request, output, prompt=1, **line):
    return response("msg_1", output, usage={"input_tokens": prompt}, requestId=request, **line)


@pytest.mark.parametrize("prompts", [(1, 1, 1), (100, 200, 300)])
def test_calls_with_one_id_count_apart_and_their_parts_and_copies_once(collector, home, prompts):
    calls = [relayed(f"r{n}", output, prompts[n]) for n, output in enumerate((10, 200, 3000))]
    path = write(transcript(home), relayed("r0", 2, prompts[0]), calls[0], relayed("r1", 1, prompts[1]))
    assert collected(collector) == (2, 11)
    append(path, *calls[1:])
    write(transcript(home, "fork"), *({**call, "sessionId": "fork"} for call in calls))
    write(transcript(home, "parent"), {"type": "progress", "data": {"message": calls[1]}})
    write(transcript(home, "question"), relayed("aside", 3000, prompts[2], isSidechain=True, at=LATER))
    assert collected(collector) == (3, 3210)
    assert [row.labels["day"] for row in collector.report(tz="UTC").rows] == ["2029-12-20"]


def test_a_repeated_request_counts_again_though_its_counters_are_the_same(collector, home):
    write(transcript(home), relayed("a", 10), relayed("b", 10, at=LATER))
    assert collected(collector) == (2, 20)


def test_a_subagents_calls_through_a_relay_count_apart(collector, home):
    write(transcript(home), *(relayed(f"r{n}", 10, 100 + n, isSidechain=True) for n in range(3)))
    assert collected(collector) == (3, 30)


def test_without_request_ids_a_prompt_ends_a_response_and_a_corrected_count_does_not(collector, home):
    first = [relayed(None, 1, 5000), relayed(None, 10, 4100)]
    blank = [relayed(None, 0, 0), prompt(5), relayed(None, 200, 6000)]
    path = write(transcript(home), *first, prompt(5), *blank[:1])
    collector.collect()
    append(path, *blank[1:], prompt(5), relayed(None, 3000, 7000))
    write(transcript(home, "copy"), path.read_bytes())
    assert collected(collector)[0] == 3


def test_new_calls_through_a_relay_count_after_the_old_ones_are_folded(collector, sim, home):
    collector.configure(retention="1d")
    path = write(transcript(home), relayed("a", 1, 100), relayed("b", 10, 200))
    collector.collect()
    append(path, relayed("c", 100, 300, at=LATER), relayed("aside", 10, 200, isSidechain=True))
    write(transcript(home, "copy"), path.read_bytes())
    assert collected(collector) == (3, 111)


def test_a_call_counts_once_though_its_replay_was_folded_first(collector, sim, home):
    collector.configure(retention="1d")
    write(transcript(home, "question"), relayed("aside", 10, isSidechain=True))
    collector.collect()
    write(transcript(home), relayed("a", 10), relayed("another aside", 10, isSidechain=True))
    assert collected(collector) == (1, 10)


def test_codex_records_with_one_response_id_count_apart(collector, home):
    records = [logs.usage_record("resp_1", "a", output) for output in (1, 10, 100)]
    write(rollout(home, "a"), opening("a"), *records)
    write(rollout(home, "b"), opening("b", forked_from_id="a"), *({**one, "timestamp": LATER} for one in records))
    assert collected(collector) == (3, 111)


def test_gemini_messages_of_two_sessions_with_one_id_count_apart(collector, home):
    write(logs.chat(home, "session-1.jsonl"), {"sessionId": "a"}, logs.reply(1, 10))
    write(logs.chat(home, "session-2.jsonl"), {"sessionId": "b"}, logs.reply(1, 100))
    assert collected(collector) == (2, 110)


def test_codex_prices_each_call_by_the_tier_then_in_force(collector, home):
    calls = [token_count(10_000 * n, 10_000) for n in range(1, 6)]
    tiers = [logs.tier("priority"), logs.tier("default"), logs.tier("turbo"), logs.tier(None)]
    path = write(rollout(home, "a"), opening("a"), calls[0], tiers[0])
    collector.collect()
    standard = collector.report().totals.cost_usd
    append(path, calls[1], tiers[1], calls[2], tiers[2], calls[3], tiers[3], calls[4])
    collector.collect()
    report = collector.report()
    assert (report.totals.cost_usd, report.unpriced_models) == (pytest.approx(5 * standard), ["gpt-5.4@turbo"])


def test_claudes_batch_tier_has_its_own_price(collector, home):
    write(transcript(home), response("a", 0, usage={"input_tokens": 100_000, "service_tier": "batch"}))
    collector.collect()
    assert collector.report().totals.cost_usd == pytest.approx(0.05)
