"""The views that stay open in a terminal: tables, `--live` and the status line."""

import json
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from datetime import UTC, datetime, timedelta

import click
import pytest
from support.mutating import mutations
from usage import logs
from usage.logs import append, response, transcript, write

from bide.cli.usage import shared, statusline, tables
from bide.usage import Limit


def just_now(id, dollars, session="s", minutes=0):
    at = (datetime.now(UTC) - timedelta(minutes=minutes)).isoformat()
    return response(id, 0, at=at, usage={"input_tokens": dollars * 1_000_000}, sessionId=session)


def status(**more):
    resets_at = int(datetime.now(UTC).timestamp()) + 7290
    limits = {"five_hour": {"used_percentage": 23.4, "resets_at": resets_at}, "seven_day": {"used_percentage": 41}}
    context = {"total_input_tokens": 50_000, "context_window_size": 200_000}
    about = {"session_id": "s", "model": {"id": "claude-haiku-4-5", "display_name": "Haiku"}}
    return json.dumps(about | {"rate_limits": limits, "context_window": context} | more)


@pytest.mark.parametrize("columns", [50, 80, 200])
def test_every_table_fits(collector, corpus, monkeypatch, columns):
    monkeypatch.setenv("COLUMNS", str(columns))
    collector.collect()
    for period, by in [
        ("day", []),
        ("hour", ["model"]),
        (None, ["conversation"]),
        (None, []),
        ("week", ["project", "model"]),
    ]:
        report = collector.report(period, by=by)
        lines = click.unstyle(tables.table(report)).splitlines()
        assert max(map(len, lines)) <= columns
        assert lines[-1].endswith(f"${report.totals.cost_usd:,.2f}")
        if columns >= 80 and by == ["conversation"]:
            assert lines[1].startswith(report.rows[0].labels["conversation"])


def test_shares_are_of_what_the_rows_are_sorted_by(command, home):
    write(transcript(home), just_now("a", 1, "small"), just_now("b", 3, "large"))
    done = command("usage", "conversations", "--sort", "Cost", "--limit", "1")
    assert [line.split()[0] for line in done.stdout.splitlines()] == ["CONVERSATION", "large", "Total"]
    assert ("$3.00  75% ████" in done.stdout, "$4.00" in done.stdout, "1 more row" in done.stderr) == (True, True, True)


def test_a_note_is_broken_between_words_only_in_a_terminal(monkeypatch):
    note = "The cost leaves out gpt-5.4-mini, which has no known price."
    monkeypatch.setenv("COLUMNS", "28")
    assert shared.lines_of(note) == [note]
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert shared.lines_of(note) == ["The cost leaves out", "  gpt-5.4-mini, which has no", "  known price."]


def test_a_report_says_once_that_nothing_collects(command, log):
    notes = [command("usage", "daily", *options).stderr for options in (["--json"], [], [])]
    assert ["bide usage enable --service" in note for note in notes] == [False, True, False]


def test_blocks_limits_and_budgets(command, home):
    write(transcript(home), just_now("a", 1, minutes=10), just_now("b", 2))
    text = command("usage", "blocks", "--active").stdout
    assert ("$18.00 an hour" in text, "Projected" in text, max(map(len, text.splitlines())) <= 80) == (True, True, True)
    (block,) = json.loads(command("usage", "blocks", "--json").stdout)["blocks"]
    assert (block["active"], block["cost_usd"], block["calls"]) == (True, 3, 2)
    command("usage", "statusline", given=status())
    assert "claude  5h      23.4%  ██▍·······" in command("usage", "limits").stdout
    assert "41% of claude/week" in command("usage", "budgets", "set", "w", "--limit", "claude", "--share", "40%").stdout
    assert "The budget w has been crossed" in command("usage", "hourly").stderr


def test_the_status_line_reads_what_is_new_and_starts_no_run(collector, command, home):
    path = write(transcript(home, "s"), just_now("a", 1))
    collector.collect()
    collector.report()  # Loading the price list could outlast the line's patience on a busy machine.
    append(path, just_now("b", 2))
    write(transcript(home, "other"), just_now("c", 4, "other"))
    parts = command("usage", "statusline", given="\ufeff" + status()).stdout.rstrip("\n").split(" | ")
    assert parts[:3] == ["Haiku", "$3.00 conversation", "$7.00 today"]
    assert parts[3].startswith("$7.00 block (4h ")
    assert parts[4:] == ["5h 23% (2h 01m)", "week 41%", "context 25%"]
    assert (len(collector.app.runs()), logs.collected(collector)[0]) == (1, 3)


def test_the_status_line_gives_no_cost_for_a_conversation_that_it_was_not_told(collector, command, home):
    write(transcript(home, "s"), just_now("a", 1))
    collector.collect()
    collector.report()  # Loading the price list could outlast the line's patience on a busy machine.
    assert "unknown conversation | $1.00 today" in command("usage", "statusline", given="{").stdout


def test_the_status_line_gives_what_is_stored_while_the_store_is_locked(collector, home, tmp_path):
    path = write(transcript(home, "s"), just_now("a", 1))
    collector.collect()
    append(path, just_now("b", 2))
    with closing(sqlite3.connect(tmp_path / "store" / "bide" / "bide.db")) as other:
        other.execute("BEGIN IMMEDIATE")
        found = collector.status_line("s", [Limit("claude", "5h", 5, datetime.now(UTC))])
    assert (found.conversation.cost_usd, found.behind, len(found.limits)) == (1, True, 1)
    assert collector.status_line("s").conversation.cost_usd == 3


def test_the_status_line_leaves_a_long_backlog_for_later(collector, home, monkeypatch):
    write(transcript(home, "s"), just_now("a", 1))
    monkeypatch.setattr("bide.usage.status_line._READING_SECONDS", 0)
    found = collector.status_line("s")
    assert (found.conversation.calls, found.behind) == (0, True)


def test_the_status_line_is_one_line_whatever_goes_wrong(command, tmp_path):
    write(tmp_path / "store" / "bide" / "bide.db", b"garbage" * 1000)
    done = command("usage", "statusline", given=status(model={"display_name": "a\nb\x1b[2J"}))
    assert (done.stdout.count("\n"), "\x1b" in done.stdout, "5h 23%" in done.stdout, done.stderr) == (
        1,
        False,
        True,
        "",
    )


def test_odd_input_costs_the_status_line_only_its_own_part():
    now = datetime.now(UTC)
    for damaged in (b"", b"[]", b"\xff", *mutations(status().encode(), 500)):
        given = statusline._Input(damaged)
        assert " | costs" in statusline._line(given, ["costs"], given.limits(now), now)


def test_a_live_report_follows_a_log_and_an_agent_that_is_installed_later(home, log):
    words = [sys.executable, "-m", "bide", "usage", "total", "--live", "--csv"]
    with subprocess.Popen(words, stdout=subprocess.PIPE, text=True) as live:
        try:
            frames = (line.split(",")[0] for line in live.stdout if not line.startswith("calls"))
            assert next(frames) == "1"
            append(log, response("second"))
            assert next(frames) == "2"
            write(logs.chat(home), logs.reply("a", 5))
            assert next(frames) == "3"
        finally:
            live.send_signal(signal.SIGTERM)
    assert live.returncode == (0 if sys.platform != "win32" else 1)


def test_a_collection_does_not_wake_the_watcher_that_asked_for_it(collector, home):
    logs.OpenCode(home).put(a=logs.message(1, 5))
    with collector.watch() as watcher:
        collector.collect()
        assert watcher.wait(0.2) in ("store", None)


@pytest.mark.skipif(sys.platform != "linux", reason="only on Linux is a backlog read outside a job")
@pytest.mark.parametrize("name", ["collect", "daily", "statusline"])
def test_reading_and_reporting_load_neither_the_engine_nor_openssl(command, home, name):
    """A first collection of a large backlog is the case for `collect`."""
    write(transcript(home), just_now("a", 1), *[logs.prompt(2**20)] * 17)
    if name != "collect":
        command("usage", "total", "--json")
    code = "import atexit, sys, bide.cli; atexit.register(lambda: print(*sys.modules)); bide.cli.main()"
    done = subprocess.run([sys.executable, "-c", code, "usage", name], input="", capture_output=True, text=True)
    loaded = set(done.stdout.split())
    assert (done.returncode, "bide.usage" in loaded) == (0, True)
    assert loaded & {"bide.runtime.policies", "rich", "genai_prices", "_hashlib"} == set()
