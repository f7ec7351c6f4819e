"""Every generation of the other ten agents' files."""

import json
import subprocess
import sys

import pytest
from usage import logs
from usage import more_logs as more
from usage.logs import append, change, collected, database, write

import bide
from bide.usage.reader import file_visit


@pytest.fixture
def counted(collector):
    """Calls and output, once it is sure that the other counters fit the calls and that a rereading changes nothing."""

    def count():
        found = collected(collector)
        rows = logs.everything(collector)
        logs.forget_cursors(collector)
        assert [(source.state, source.skipped) for source in collector.collect() if source.state != "current"] == []
        assert [source.skipped for source in collector.sources() if source.skipped] == []
        assert logs.everything(collector) == rows
        totals = collector.report().totals
        assert (totals.input, totals.cache_read) == (200 * totals.calls, 600 * totals.calls)
        return found

    return count


def by(collector, label):
    return {row.labels[label]: row.output for row in collector.report(None, by=[label]).rows}


@pytest.mark.parametrize(
    "runs",
    [
        pytest.param([(1, 1, 10), (2, 2, 200), (2, 2, 3000)], id="each run alone"),
        pytest.param([(1, 1, 10), (2, 3, 210), (0, 3, 210), (2, 5, 3210)], id="cumulative"),
        pytest.param([(3, 3, 210), (2, 2, 3000)], id="reset by a compaction"),
    ],
)
def test_copilots_shutdowns_count_when_nothing_else_does(collector, counted, home, runs):
    path = more.copilot_events(home)
    for number, run in enumerate(runs):
        append(path, more.copilot_run(10 * number, *run))
        collector.collect()
    assert counted() == (5, 3210)
    assert by(collector, "project") == {"/code": 3210}


def test_a_copilot_session_that_three_generations_wrote_counts_each_call_once(collector, counted, home):
    events = more.copilot_run(0, 1, 1, 1), more.copilot_run(10, 1, 2, 11), more.copilot_record(20, 100)
    more.copilot_rows(home, more.copilot_row(10, 10))
    path = more.copilot_events(home, *events)
    assert collected(collector) == (3, 111)
    more.copilot_rows(home, more.copilot_row(20, 100), more.copilot_row(21, 1000))
    append(path, more.copilot_record(22, 1000), more.copilot_run(23, 2, 4, 1111))
    assert counted() == (4, 1111)


@pytest.mark.parametrize("rows_come_late", [False, True])
def test_a_copilot_run_counts_once_whether_or_not_its_rows_are_beside_it(collector, home, rows_come_late):
    more.copilot_events(home, more.copilot_run(0, 2, 2, 11))
    if rows_come_late:
        assert collected(collector) == (2, 11)
    rows = more.copilot_rows(home, more.copilot_row(0, 1), more.copilot_row(0, 10))
    assert collected(collector) == (2, 11)
    rows.unlink()
    logs.forget_cursors(collector)
    assert collected(collector) == (2, 11)


def test_rows_that_take_the_place_of_deleted_ones_are_read(collector, home):
    path = more.copilot_rows(home, *(more.copilot_row(1, output) for output in range(1, 1201)))
    assert collected(collector) == (1200, 720_600)
    change(path, "DELETE FROM assistant_usage_events")
    more.copilot_rows(home, more.copilot_row(2, 1))
    assert collected(collector) == (1201, 720_601)


def test_cline_counts_teammates_forks_and_its_older_tasks(collector, counted, home):
    sessions, first = home / ".cline" / "data" / "sessions", more.cline_message("a", 1)
    original, fork = f"{more.MILLIS - 1}_a", f"{more.MILLIS + 1}_b"
    more.cline_session(sessions, original, first, {"id": "error", "role": "assistant", "ts": more.MILLIS})
    more.cline_session(sessions, original, more.cline_message("b", 10), member="teammate")
    more.cline_session(sessions, fork, first)
    more.task(sessions.parent, more.request(0, 100, prompt=200))
    old = more.task(more.root(home, "cline", "claude-dev"), more.request(1, 1000, prompt=200))
    write(old.with_name("task_metadata.json"), {"model_usage": [{"ts": more.MILLIS, "model_id": "old"}]})
    assert counted() == (4, 1111)
    assert by(collector, "conversation") == {original: 11, "t": 1100}
    assert by(collector, "model") == {"m": 11, None: 100, "old": 1000}


def test_an_old_cline_prompt_never_holds_the_cache(collector, home):
    more.task(home / ".cline" / "data", more.request(0, 1))
    collector.collect()
    assert collector.report().totals.input == 900


@pytest.mark.parametrize("held_whole", [0, 2**20])
@pytest.mark.parametrize(("agent", "folder"), [("roo", "roo-cline"), ("kilo", "kilo-code")])
def test_a_task_is_filled_in_later_and_cut_back_by_a_restore(
    collector, counted, home, monkeypatch, agent, folder, held_whole
):
    monkeypatch.setattr(file_visit, "_HELD_WHOLE", held_whole)
    root, old_style = more.root(home, agent, folder), more.request(0, 1, prompt=200)
    path = more.task(root, {"ts": 1, "say": "text", "text": "]}"}, old_style, more.request(9000, None))
    said = "<model>not-this</model> <environment_details><model>{}</model></environment_details>"
    messages = [{"content": said.format(model), "ts": more.MILLIS + ts} for model, ts in (("a", 5), ("b", 9005))]
    write(path.with_name("api_conversation_history.json"), messages)
    write(path.with_name("history_item.json"), {"workspace": "/code"})
    assert collected(collector) == (1, 1)
    more.task(root, old_style, more.request(9000, 10))
    assert collected(collector) == (2, 11)
    more.task(root, old_style, more.request(9500, 10, say="api_req_deleted"))
    assert counted() == (2, 11)
    assert [by(collector, label) for label in ("source", "model", "project")] == [
        {agent: 11},
        {"a": 1, "b": 10},
        {"/code": 11},
    ]


def test_roos_storage_is_followed_to_where_a_setting_moves_it(counted, home):
    usual = more.root(home, "roo")
    usual.mkdir(parents=True)
    setting = f'"roo-cline.customStoragePath": {json.dumps(str(home / "moved"))},'
    write(
        usual.parents[1] / "settings.json",
        f'\ufeff{{\r\n// "roo-cline.customStoragePath": "/old"\r\n{setting}}}'.encode(),
    )
    more.task(home / "moved", more.request(0, 1))
    more.task(home / ".vscode-server" / "data" / "User" / "globalStorage" / usual.name, more.request(1, 10))
    assert counted() == (2, 11)


def test_kilos_versions_are_not_taken_for_those_of_an_old_opencode(collector, home):
    db = logs.OpenCode(home, version="1.0.9")
    db.put(a=logs.message(1, 10, reasoning=4))
    db.path.rename(db.path.with_name("kilo-beta.db")).parent.rename(db.path.parents[1] / "kilo")
    assert (collected(collector), by(collector, "source")) == ((1, 14), {"kilo": 14})


def test_qwen_counts_telemetry_and_answers_only_where_there_is_none(collector, counted, home):
    first, copied = more.qwen_telemetry("a", 1), {"sessionId": "fork", "forkedFrom": {"sessionId": "s"}}
    write(more.qwen_chat(home), first, more.qwen_answer("echo", 1), more.qwen_telemetry("subagent", 10))
    write(more.qwen_chat(home, "fork", "projects/p/chats/archive"), first | copied)
    old = write(more.qwen_chat(home, "old", "tmp/p/chats"), more.qwen_answer("b", 60, thoughts=40))
    assert collected(collector) == (3, 111)
    append(old, more.qwen_answer("c", 1000), more.qwen_telemetry("its echo", 1000))
    assert counted() == (4, 1111)
    assert by(collector, "conversation") == {"s": 1111}


def test_kimi_counts_both_generations_and_their_forks_once(collector, counted, home):
    asking = {"type": "llm.request", "model": "real", "modelAlias": "alias"}
    history = [asking, more.kimi_record(0, 1), {"type": "step.end", "usage": more.kimi_record(0, 1)["usage"]}]
    path = write(more.kimi_wire(home), *history, more.kimi_record(1, 10, usageScope="session"))
    write(path.parents[2] / "state.json", {"workDir": "/code"})
    fork = write(more.kimi_wire(home, "fork"), *history, {"type": "forked"})
    write(fork.parents[2] / "state.json", {"cwd": "/code", "forkedFrom": "s", "createdAt": more.MILLIS + 5})
    write(more.kimi_wire(home, agent="helper"), asking, more.kimi_record(0, 1, agentId="helper"))
    nested = {"type": "SubagentEvent", "payload": {"event": more.kimi_status("y", 1000)["message"]}}
    for name in ("old", "old fork"):
        lines = more.kimi_status("x", 100), {"timestamp": more.SECONDS, "message": nested}
        write(home / ".kimi" / "sessions" / "hash" / name / "wire.jsonl", {"type": "metadata"}, *lines)
    assert counted() == (5, 1112)
    assert (by(collector, "model"), by(collector, "conversation")["s"]) == ({"real": 12, None: 1100}, 12)


def test_the_old_kimi_through_a_relay(collector, home):
    write(
        home / ".kimi" / "sessions" / "h" / "s" / "wire.jsonl", *(more.kimi_status("1", 10, fresh) for fresh in (1, 2))
    )
    assert collected(collector) == (2, 20)


def test_pi_counts_summaries_tools_and_abandoned_branches_but_no_copies(collector, counted, home):
    first = more.pi_message("a", 1)
    summaries = [
        {"type": kind, "id": kind, "timestamp": more.at(2), "usage": more.pi_usage(10)}
        for kind in ("compaction", "branch_summary", "usage")
    ]
    tool = more.pi_message("t", 100, role="toolResult", model=None)
    write(more.pi_session(home), more.pi_header(), first, *summaries, tool, more.pi_message("a", 1000, minute=3))
    write(more.pi_session(home, "fork"), more.pi_header("fork", more.at(5), parentSession="s.jsonl"), first)
    assert counted() == (6, 1131)
    assert (by(collector, "model"), by(collector, "conversation")) == ({"m": 1031, None: 100}, {"s": 1131})


def test_openclaw_counts_an_entry_once_wherever_it_has_been_moved(collector, counted, home):
    header, first, event = more.pi_header(), more.pi_message("a", 1), more.openclaw_event
    write(home / ".clawdbot" / "agents" / "main" / "sessions" / "s.jsonl", header, first)
    path = more.openclaw(
        home,
        transcript_events=[
            *(event(0, header), event(1, first), event(2, more.pi_message("b", 10), packed=True)),
            event(3, more.pi_message("mirror", 7, model="delivery-mirror")),
            event(0, more.pi_message("of another agent", 7), session="acp"),
        ],
        session_windows=[{"session_id": "acp", "acp_owned": 1}],
    )
    assert collected(collector) == (2, 11)
    change(path, "DELETE FROM transcript_events")
    archive = more.compress(logs.text(header, first, more.pi_message("c", 100)))
    more.openclaw(home, session_transcript_archives=[{"session_id": "s", "archive_blob": archive}])
    cold = [{"kind": "event", "row": {"event_json": json.dumps(one)}} for one in (header, more.pi_message("d", 1000))]
    write(path.parents[1] / "sessions" / "cold" / "s.jsonl.zst", more.compress(logs.text({"kind": "header"}, *cold)))
    assert counted() == (4, 1111)
    assert by(collector, "project") == {"/code": 1111}


def test_hermes_counts_growth_with_its_interval_and_side_calls(collector, counted, home):
    rows = [more.hermes_row(2, 10), more.hermes_row(1, 1, task="title")]
    path = database(
        more.root(home, "hermes") / "state.db", sessions=[more.hermes_session(2, 10)], session_model_usage=rows
    )
    assert collected(collector) == (3, 11)
    change(path, "DELETE FROM sessions; DELETE FROM session_model_usage")
    later = more.hermes_row(3, 110) | {"last_seen": more.SECONDS + 2 * 86400}
    database(path, sessions=[more.hermes_session(3, 110)], session_model_usage=[later])
    assert counted() == (4, 111)
    days = [(row.labels["day"], row.output) for row in collector.report(tz="UTC").rows]
    assert days == [("2029-12-20", 11), ("2029-12-20/2029-12-22", 100)]


def test_hermes_counts_what_only_a_session_holds_and_its_migration_is_no_growth(collector, counted, home):
    path = database(more.root(home, "hermes") / "profiles" / "work" / "state.db", sessions=[more.hermes_session(2, 10)])
    backup = path.read_bytes()
    assert collected(collector) == (2, 10)
    database(path, session_model_usage=[more.hermes_row(2, 10)])
    assert counted() == (2, 10)
    change(path, "DELETE FROM sessions")
    database(path, sessions=[more.hermes_session(3, 110)])
    write(home / ".hermes" / "state.db", backup)
    assert counted() == (3, 110)


def test_goose_counts_an_old_sessions_sums_once_though_it_is_resumed_and_imported(collector, counted, home):
    path = more.goose(home, sessions=[more.goose_session(1, 10)])
    assert collected(collector) == (1, 10)
    change(path, "DELETE FROM sessions")
    sessions = [more.goose_session(2, 110) | {"updated_at": "2029-12-25 13:00:00"}]
    sessions.append(more.goose_session(2, 110, "imported", "2029-12-26"))
    rows = [more.goose_row(1, 10, 5, "carried_forward"), more.goose_row(2, 100, 5)]
    more.goose(home, sessions=sessions, usage_ledger=rows)
    assert counted() == (2, 110)
    days = [(row.labels["day"], row.output) for row in collector.report(tz="UTC").rows]
    assert (days, by(collector, "model")) == ([("2029-12-20", 10), ("2029-12-25", 100)], {"m": 110})


@pytest.mark.parametrize(
    ("id", "answers", "rows", "expected"),
    [
        ("20291220_1", [-9], 0, (0, 0)),
        ("20291220_1", [-9, 2], 1, (1, 100)),
        ("20291220_1", [-9, 1], 0, (1, 110)),
        ("20291220_1", [-9, 1, 2], 1, (2, 110)),
        ("20291211_120000", [-9], 0, (1, 110)),
    ],
    ids=["imported", "imported and resumed", "a copy that went on", "a copy resumed with rows", "from a file"],
)
def test_a_goose_session_is_told_to_be_imported_without_its_original(collector, home, id, answers, rows, expected):
    messages = [{"session_id": id, "role": "assistant", "created_timestamp": more.SECONDS + 86400 * n} for n in answers]
    ledger = {"usage_ledger": [more.goose_row(1, 100, 2) | {"session_id": id}]} if rows else {}
    more.goose(home, sessions=[more.goose_session(2, 110, id)], messages=messages, **ledger)
    assert collected(collector) == expected


def test_an_imported_goose_session_counts_nothing_though_its_original_grows_or_goes(collector, home):
    sessions = [more.goose_session(3, 111), more.goose_session(2, 11, "imported", "2029-12-26")]
    path = more.goose(home, sessions=sessions, usage_ledger=[more.goose_row(1, 10), more.goose_row(2, 100, 7)])
    assert collected(collector) == (3, 111)
    change(path, "DELETE FROM sessions WHERE id = 's'; DELETE FROM usage_ledger")
    assert collected(collector) == (3, 111)


@pytest.mark.parametrize(
    ("variable", "fill"),
    [
        ("COPILOT_HOME", lambda at: write(at / "session-state" / "s" / "events.jsonl", more.copilot_record(0, 1))),
        ("CLINE_DIR", lambda at: more.cline_session(at / "data" / "sessions", "s", more.cline_message("a", 1))),
        ("CLINE_DATA_DIR", lambda at: more.cline_session(at / "sessions", "s", more.cline_message("a", 1))),
        ("CLINE_SESSION_DATA_DIR", lambda at: more.cline_session(at, "s", more.cline_message("a", 1))),
        ("QWEN_HOME", lambda at: write(at / "projects" / "p" / "chats" / "s.jsonl", more.qwen_telemetry("a", 1))),
        ("KIMI_SHARE_DIR", lambda at: write(at / "sessions" / "h" / "s" / "wire.jsonl", more.kimi_status("a", 1))),
        ("PI_CODING_AGENT_SESSION_DIR", lambda at: write(at / "s.jsonl", more.pi_message("a", 1))),
        ("OPENCLAW_HOME", lambda at: write(at / ".openclaw-work/agents/a/sessions/s.jsonl", more.pi_message("a", 1))),
        ("HERMES_HOME", lambda at: database(at / "state.db", sessions=[more.hermes_session(1, 1)])),
        ("GOOSE_PATH_ROOT", lambda at: database(at / "data/sessions/sessions.db", sessions=[more.goose_session(1, 1)])),
    ],
)
def test_an_agents_variable_moves_its_root(counted, tmp_path, monkeypatch, variable, fill):
    fill(tmp_path / "elsewhere")
    monkeypatch.setenv(variable, str(tmp_path / "elsewhere"))
    assert counted() == (1, 1)


def test_agents_that_are_not_installed_get_no_source_no_job_and_no_import(collector, sim, log):
    collector.enable()
    assert [source.name for source in collector.sources()] == ["claude"]
    assert [job.name for job in collector.app.status().jobs] == ["usage-discovery", "usage/claude"]
    code = "import bide, bide.usage, sys; bide.usage.Collector(bide.App('a')).sources(); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert {name.split(".")[-1] for name in loaded if ".adapters." in name} == {"locations", "claude"}


def test_an_agent_with_no_usable_counts_is_named_as_such(collector, command, home):
    (home / ".cursor").mkdir()
    assert "cursor is installed, but cannot be counted: it keeps no usable counts" in command("usage", "sources").stdout
    with pytest.raises(bide.NotFound, match="only on its server"):
        collector.add_source("cursor", home)
