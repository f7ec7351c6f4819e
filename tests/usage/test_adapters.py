"""How each agent's records are counted."""

import json
import sqlite3
from contextlib import closing
from datetime import date

import pytest
from usage import logs
from usage.logs import append, collected, opening, reply, response, rollout, token_count, transcript, write


def test_the_largest_snapshot_of_a_response_counts_once_across_collections(collector, home):
    path = write(transcript(home), response("m", 2, at="2029-12-20T23:59:59Z"), response("m", 5))
    assert collected(collector) == (1, 5)
    append(path, response("m", 300, at="2029-12-21T00:00:01Z"), response("m", 4))
    assert collected(collector) == (1, 300)
    assert [row.labels for row in collector.report(tz="UTC").rows] == [{"day": "2029-12-20"}]


def test_a_response_counts_once_whatever_its_request_id(collector, home):
    write(transcript(home, "a"), response("m"), response("m"))
    write(transcript(home, "b"), response("m", requestId="other", isSidechain=True, sessionId="aside"))
    assert collected(collector) == (1, 10)
    assert collector.report(None, by=["conversation"]).rows[0].labels == {"conversation": "s"}


@pytest.mark.parametrize(("original", "fork"), [("one", "two"), ("two", "one")])
def test_calls_that_a_claude_fork_copied_stay_with_the_original(collector, home, original, fork):
    def outputs():
        collector.collect()
        return {row.labels["conversation"]: row.output for row in collector.report(None, by=["conversation"]).rows}

    def copy(session, parent):
        return response("shared", sessionId=session, forkedFrom={"sessionId": parent, "messageUuid": "u"})

    write(transcript(home, fork), copy(fork, original), response("own", 1, sessionId=fork))
    assert outputs() == {original: 10, fork: 1}
    write(transcript(home, "third"), copy("third", fork))
    write(transcript(home, original), response("shared", sessionId=original))
    assert outputs() == {original: 10, fork: 1}


def test_claude_subagents_and_advisors_count_but_tool_results_and_synthetic_messages_do_not(collector, home):
    advice = {"type": "advisor_message", "model": "claude-opus-4-6", "input_tokens": 9, "output_tokens": 100}
    write(
        transcript(home),
        {"type": "progress", "data": {"type": "agent_progress", "message": response("sub", 1)}},
        {"type": "progress", "data": {"message": "working"}},
        response("m", 10, usage={"iterations": [{"type": "message", "output_tokens": 10}, advice]}),
        {"type": "user", "toolUseResult": {"usage": {"input_tokens": 5, "output_tokens": 1000}}},
        response("local", 1000, model="<synthetic>"),
        {"type": "a future kind", "message": 7, "data": []},
    )
    write(transcript(home, "s/subagents/agent-1"), response("sub", 1))
    assert collected(collector) == (3, 111)
    assert collector.sources()[0].skipped == []


def test_codex_repeats_estimates_and_resets(collector, home):
    events = [(1, 1), (1, 1), (3, 2), (3, 0), (0, 0), (4, 4)]
    write(rollout(home, "a"), opening("a"), *(token_count(*event) for event in events))
    assert collected(collector) == (3, 7)
    totals = collector.report().totals
    assert (totals.input, totals.cache_read) == (42, 28)


def test_replayed_history_counts_once_and_for_its_first_thread(collector, home):
    later = "2029-12-25T00:00:00Z"
    replay = [opening("child", parent_thread_id="parent"), opening("parent"), token_count(1, 1, later)]
    write(rollout(home, "child"), *replay, token_count(3, 2, later))
    assert collected(collector) == (2, 3)
    write(rollout(home, "parent"), opening("parent"), token_count(1, 1))
    assert collected(collector) == (2, 3)
    rows = collector.report(by=["conversation"], tz="UTC").rows
    assert [(*row.labels.values(), row.output) for row in rows] == [
        ("2029-12-20", "parent", 1),
        ("2029-12-25", "child", 2),
    ]


def test_unrelated_threads_with_equal_counters_both_count(collector, home):
    for name in "ab":
        write(rollout(home, name), opening(name), token_count(1, 1))
    assert collected(collector) == (2, 2)


def test_a_late_link_joins_families_even_after_their_files_are_gone(collector, home):
    first = write(rollout(home, "a"), opening("a"), token_count(1, 1))
    third = write(rollout(home, "c"), opening("c", forked_from_id="b"), token_count(1, 1), token_count(3, 2))
    collector.collect()
    first.unlink()
    third.unlink()
    write(rollout(home, "b"), opening("b", forked_from_id="a"), token_count(1, 1))
    assert collected(collector) == (2, 3)


def test_a_record_and_its_echo_count_once_though_a_collection_falls_between(collector, home):
    path = write(rollout(home, "a"), opening("a"), token_count(1, 1), logs.usage_record("r", "a", 2))
    assert collected(collector) == (2, 3)
    append(path, token_count(1, 1), token_count(3, 2))
    assert collected(collector) == (2, 3)


def test_a_fork_by_reference_that_opens_with_its_parents_counters_adds_nothing(collector, home):
    write(rollout(home, "a"), opening("a"), logs.usage_record("r", "a", 1), token_count(1, 1))
    meta = opening("b", forked_from_id="a", history_base={"thread_id": "a"}, cli_version="0.177.4")
    write(rollout(home, "b"), meta, token_count(1, 1), logs.usage_record("r", "b", 2), token_count(3, 2))
    assert collected(collector) == (2, 3)


def test_a_counter_that_grew_over_days_keeps_its_interval(collector, home):
    path = write(rollout(home, "a"), opening("a"), token_count(1, None), token_count(3, None, "2029-12-20T13:00:00Z"))
    collector.collect()
    append(path, token_count(10, None, "2029-12-23T08:00:00Z"))
    collector.collect()
    rows = [(row.labels["day"], row.output, row.uncertain) for row in collector.report(tz="UTC").rows]
    assert rows == [("2029-12-20", 3, False), ("2029-12-20/2029-12-23", 7, True)]
    assert [(row.output, row.uncertain) for row in collector.report("month").rows] == [(10, False)]
    assert collector.report(since=date(2029, 12, 23), tz="UTC").rows[0].uncertain


def test_gemini_keeps_the_last_copy_across_formats_and_folders(collector, home):
    old = {"sessionId": "s", "lastUpdated": logs.NOON, "messages": [reply("a", 9)]}
    write(logs.chat(home, "session-1.json", "0f3a"), json.dumps(old, indent=2).encode())
    header = {"sessionId": "s", "lastUpdated": "2029-12-21T00:00:00Z"}
    changes = [{"$set": {"messages": [reply("c", 100)]}}, {"$rewindTo": "a"}]
    path = write(logs.chat(home), header, reply("a", 9), reply("b", None), reply("b", 30), *changes, reply("b", 20))
    (path.parents[1] / ".project_root").write_text("/code/app\n")
    assert collected(collector) == (3, 129)
    (row,) = collector.report(None, by=["project", "conversation"]).rows
    assert (row.labels, row.input, row.cache_read) == ({"project": "/code/app", "conversation": "s"}, 180, 120)


def test_a_gemini_document_caught_half_written_is_read_when_it_is_whole(collector, home):
    whole = json.dumps({"sessionId": "s", "messages": [reply("a", 9)]}).encode()
    path = write(logs.chat(home, "session-1.json"), whole[:40])
    assert collector.collect()[0].skipped[0].malformed == 1
    write(path, whole)
    assert collected(collector) == (1, 9)
    assert collector.sources()[0].skipped == []


def test_an_opencode_fork_and_the_legacy_files_count_once(collector, home):
    db = logs.OpenCode(home)
    db.put(a=logs.message(1, 10), twin=logs.message(1, 3))
    db.put("fork", copy=logs.message(1, 10), b=logs.message(2, 100))
    legacy = db.path.parent / "storage" / "message" / "s"
    write(legacy / "a.json", logs.message(1, 10) | {"id": "a"})
    write(legacy / "unmigrated.json", logs.message(3, 1000) | {"id": "unmigrated"})
    assert collected(collector) == (4, 1113)


def test_an_opencode_row_that_changes_replaces_its_call(collector, home):
    db = logs.OpenCode(home)
    db.put(a=logs.message(1, 0, input=0, finished=False))
    assert collected(collector) == (0, 0)
    db.put(a=logs.message(1, 50, finished=False))
    assert collected(collector) == (1, 50)
    db.put("fork", copy=logs.message(1, 50, finished=False))
    for output in (20, 30, 20):
        db.put(a=logs.message(1, output))
        assert collected(collector) == (1, output)
    db.run("DELETE FROM message")
    db.put(new=logs.message(2, 1))
    assert collected(collector) == (2, 21)


@pytest.mark.parametrize(
    ("version", "total", "output"), [("1.3.15", None, 10), ("1.3.16", None, 14), ("1.19.0", 17, 10), ("1.2.0", 21, 14)]
)
def test_opencode_reasoning_counts_once_in_any_version(collector, home, version, total, output):
    logs.OpenCode(home, version).put(a=logs.message(1, 10, reasoning=4, total=total))
    assert collected(collector) == (1, output)


def test_the_steps_of_an_opencode_message_are_summed(collector, home):
    db = logs.OpenCode(home)
    db.put(a=logs.message(1, 2))
    steps = [{"type": "step-finish", "tokens": logs.message(1, output)["tokens"]} for output in (40, 2)]
    db.run("INSERT INTO part VALUES (?, 'a', ?)", *((str(n), json.dumps(step)) for n, step in enumerate(steps)))
    assert collected(collector) == (2, 42)


def test_the_tables_of_opencode_2(collector, home):
    db = logs.OpenCode(home)
    db.run("ALTER TABLE message RENAME TO session_message; ALTER TABLE session RENAME TO session_v2; DROP TABLE part")
    data = {key: logs.message(1, 5)[key] for key in ("time", "tokens")} | {"model": {"id": "m", "providerID": "p"}}
    db.run("INSERT INTO session_message VALUES ('a', 's', 1, 1, ?)", (json.dumps(data),))
    assert collected(collector) == (1, 5)
    assert collector.report(None, by=["model", "project"]).rows[0].labels == {"model": "m", "project": "/code"}


def test_a_live_database_is_read_through_its_log_and_left_as_it_was(collector, home):
    db = logs.OpenCode(home)
    with closing(sqlite3.connect(db.path)) as agent:
        agent.execute("SELECT * FROM message").fetchall()  # While it is open, commits stay in the -wal file.
        before = db.path.read_bytes()
        db.put(**{f"m{n}": logs.message(n, 1) for n in range(1200)})
        assert collected(collector) == (1200, 1200)
        db.put(m3=logs.message(3, 101))
        assert collected(collector) == (1200, 1300)
        assert db.path.read_bytes() == before


def test_an_unknown_schema_is_reported(collector, home):
    logs.OpenCode(home).run("ALTER TABLE message RENAME COLUMN data TO body")
    renamed = response("m")
    renamed["message"]["usage"] = {"tokens_in": 1, "tokens_out": 2}
    write(transcript(home), renamed)
    claude, opencode = collector.collect()
    assert claude.skipped[0].malformed == 1
    assert "table layout" in opencode.skipped[0].problem


def test_files_of_an_unknown_kind_are_reported_but_are_no_backlog(collector, home):
    for path in (transcript(home), rollout(home, "a"), logs.chat(home)):
        write(path, {"kind": "call", "spent": 5})
    write(transcript(home, "moved"), {"type": "assistant", "message": {"id": "m"}, "spent": 5})
    write(transcript(home, "unanswered"), logs.prompt(5))
    assert [len(source.skipped) for source in collector.collect()] == [2, 1, 1]
    assert {source.state for source in collector.collect(quick=True) + collector.sources()} == {"current"}
    assert len(collector.app.runs()) == 3


def test_a_malformed_row_is_counted_once(collector, home):
    db = logs.OpenCode(home)
    db.put(bad="not an object")
    for n in range(3):
        db.put(**{f"m{n}": logs.message(n, 1)})
        assert collector.collect()[0].skipped[0].malformed == 1


def test_a_document_with_more_calls_than_one_batch_holds(collector, home):
    write(logs.chat(home, "session-1.json"), {"messages": [reply(str(n), 2) for n in range(21_000)]})
    assert collected(collector) == (21_000, 42_000)
    assert collector.app.run(collector.app.runs()[0].id).receipts()[0].commits > 1
