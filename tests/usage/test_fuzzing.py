"""A damaged record costs only itself: its source is read to the end, and reports still add up."""

import json

import pytest
from support.mutating import mutations
from usage import logs
from usage import more_logs as more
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


def damaged_rows(row):
    """The row with each of its values in turn replaced by one that has no place there."""
    odd = (None, -1, 10**15, 1e300, 0.5, "", "text", "0001-01-01 00:00:00", "9999-12-31T23:59:59-23:00", b"\xff\x00")
    return [row | {name: value} for name in row for value in odd]


def codex_limits(home):
    damage = *damaged(logs.rate_limits(5, logs.NOON, more.SECONDS)), *damaged(logs.tier("priority")), logs.tier(None)
    good = logs.codex("token_usage_record", response_id="good", thread_id="t", model="good", usage=logs.used(10))
    write(logs.rollout(home, "a"), logs.opening("t"), *damage, good)


def copilot(home):
    shutdown = json.loads(more.copilot_run(1, 0, 1, 5))
    more.copilot_events(home, *damaged(more.copilot_record(1, 5)), *damaged(shutdown))
    more.copilot_rows(home, *damaged_rows(more.copilot_row(1, 5)), more.copilot_row(2, 10) | {"model": "good"})


def cline(home):
    sessions = home / ".cline" / "data" / "sessions"
    for number, document in enumerate(damaged({"messages": [more.cline_message("ID", 5)]})[:150]):
        write(sessions / str(number) / "s.messages.json", document)
        write(sessions / str(number) / f"{number}.json", document)
    more.cline_session(sessions, "s", more.cline_message("good", 10) | {"modelInfo": {"id": "good"}})


def roo(home):
    root = more.root(home, "roo")
    for number, document in enumerate(damaged([more.request(0, 5) | {"content": "<model>m</model>"}])[:150]):
        for name in ("ui_messages", "api_conversation_history", "task_metadata", "history_item"):
            write(root / "tasks" / str(number) / f"{name}.json", document)
    more.task(root, {"ts": "soon"}, more.request(0, 10) | {"modelInfo": {"modelId": "good"}})


def qwen(home):
    good = json.loads(json.dumps(more.qwen_telemetry("good", 10)).replace('"m"', '"good"'))
    write(more.qwen_chat(home, "old"), *damaged(more.qwen_answer("ID", 5)))
    write(more.qwen_chat(home), *damaged(more.qwen_telemetry("ID", 5)), good)


def kimi(home):
    records = (
        more.kimi_record(0, 5),
        more.kimi_status("ID", 5),
        {"type": "llm.request", "model": "m", "modelAlias": "ID"},
    )
    asking = {"type": "llm.request", "model": "good", "modelAlias": "alias"}
    write(more.kimi_wire(home), *(line for one in records for line in damaged(one)), asking, more.kimi_record(7, 10))


def pi(home):
    header, good = more.pi_header(parentSession="p"), more.pi_message("good", 10, model="good")
    write(more.pi_session(home), *damaged(header), *damaged(more.pi_message("ID", 5)), good)


def openclaw(home):
    lines = enumerate(damaged(more.pi_message("ID", 5)))
    events = [more.openclaw_event(number, line, packed=number % 2) for number, line in lines]
    packed = more.openclaw_event(0, more.pi_message("a", 5), packed=True)
    events += [packed | {"event_zstd": data} for data in mutations(packed["event_zstd"], 100)] + damaged_rows(packed)
    more.openclaw(home, transcript_events=[*events, more.openclaw_event(1, more.pi_message("good", 10, model="good"))])


def hermes(home):
    sessions = [*damaged_rows(more.hermes_session(2, 5)), more.hermes_session(1, 10, "good") | {"model": "good"}]
    rows = damaged_rows(more.hermes_row(1, 5))
    logs.database(more.root(home, "hermes") / "state.db", sessions=sessions, session_model_usage=rows)


def goose(home):
    rows = [*damaged_rows(more.goose_row(1, 5)), more.goose_row(2, 10) | {"model": "good"}]
    sessions = [row | {"id": f"{row['id']} {n}"} for n, row in enumerate(damaged_rows(more.goose_session(2, 5)))]
    more.goose(home, sessions=sessions, usage_ledger=rows)


@pytest.mark.parametrize(
    "damage",
    [claude, codex, codex_limits, gemini, opencode, copilot, cline, roo, qwen, kimi, pi, openclaw, hermes, goose],
)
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
    assert all(limit.used_percent >= 0 for limit in collector.limits())
    collector.export_calls(home / "export")
    assert collector.import_calls(home / "export").new_calls == 0
