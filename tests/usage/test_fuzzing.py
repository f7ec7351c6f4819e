"""A damaged record costs only itself: its source is read to the end, and reports still add up."""

import json

import pytest
from support.mutating import mutations
from usage import logs
from usage.logs import response, write

COUNT = 400
ADVICE = {"type": "advisor_message", "model": "claude-opus-4-6", "input_tokens": 9, "output_tokens": 100}
HEADER = {"sessionId": "s", "lastUpdated": logs.NOON}


def damaged(record):
    """Each with an id of its own, so that none hides behind another."""
    sample = json.dumps(record, separators=(",", ":")).encode()
    return [line.replace(b"ID", b"%d" % number) + b"\n" for number, line in enumerate(mutations(sample, COUNT))]


def claude(home):
    cache = {"cache_creation": {"ephemeral_1h_input_tokens": 3}, "cache_read_input_tokens": 2, "iterations": [ADVICE]}
    write(logs.transcript(home), *damaged(response("ID", usage=cache)), response("good", model="good"))


def codex(home):
    records = (
        logs.codex("session_meta", id="ID", cwd="/code"),
        logs.token_count(9, 3),
        logs.usage_record("ID", "t", 5),
    )
    good = logs.codex("token_usage_record", response_id="good", thread_id="t", model="good", usage=logs.used(10))
    for number, record in enumerate(records):
        write(logs.rollout(home, number), logs.opening(f"thread {number}"), *damaged(record), good)


def gemini(home):
    write(logs.chat(home), HEADER, *damaged(logs.reply("ID", 9)), logs.reply("good", 10) | {"model": "good"})
    for number, document in enumerate(damaged(HEADER | {"messages": [logs.reply("ID", 9)]})[:100]):
        write(logs.chat(home, f"session-{number}.json"), document)


def opencode(home):
    db = logs.OpenCode(home)
    rows = [(str(number), row) for number, row in enumerate(damaged(logs.message(1, 5)))]
    db.run("INSERT INTO message VALUES (?, 's', 0, 1, CAST(? AS TEXT))", *rows)
    db.put(good=logs.message(2, 10) | {"modelID": "good"})


@pytest.mark.parametrize("damage", [claude, codex, gemini, opencode])
def test_damaged_records(collector, sim, home, damage):
    damage(home)
    (source,) = collector.collect()
    assert {run.state for run in collector.app.runs()} == {"succeeded"}
    assert sum(file.malformed for file in source.skipped) > 0
    by_model = {row.labels["model"]: row for row in collector.report(None, by=["model"]).rows}
    assert (by_model["good"].calls, by_model["good"].output) == (1, 10)
    report = collector.report(by=["project", "conversation"], tz="Asia/Tokyo")
    assert all(count >= 0 for row in report.rows for count in logs.counts(row).values())
    assert report.totals.total == sum(row.total for row in by_model.values())
