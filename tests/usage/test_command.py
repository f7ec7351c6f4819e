"""`bide usage`, run as a user runs it."""

import ast
import csv
import json
import subprocess
import sys
from datetime import date
from pathlib import Path

import pytest
from usage.logs import response, rollout, transcript, write

import bide
import bide.usage
from bide.cli.usage.shared import parse_day


def test_a_report_collects_first_and_its_json_has_the_fixed_shape(command, home):
    write(transcript(home), response("a", 200_000, usage={"cache_read_input_tokens": 9}))
    report = json.loads(command("usage", "daily", "--json", "--tz", "UTC").stdout)
    counts = {"calls": 1, "input": 1, "output": 200_000, "cache_read": 9, "cache_write": 0, "total": 200_010}
    assert report["rows"][0].items() >= {"day": "2029-12-20", **counts}.items()
    assert report["totals"].items() >= counts.items()
    assert report["totals"]["cost_usd"] == pytest.approx(1, abs=0.001)


def test_a_report_says_what_it_lacks(command, home):
    write(transcript(home), response("a", model="homemade"), b"torn\n")
    assert "claude is behind" in command("usage", "daily", "--no-collect").stderr
    write(rollout(home, "a").with_suffix(".jsonl.zst"), b"damaged")
    done = command("usage", "monthly", "--by", "Models, agent")
    assert done.stdout.splitlines()[1].split()[:3] == ["2029-12", "homemade", "claude"]
    assert "unpriced  100% █" in done.stdout
    for words in ("no known price (homemade)", "claude skipped 1 malformed record", "codex failed"):
        assert words in done.stderr
    assert str(transcript(home)) in command("usage", "sources").stdout
    command("usage", "collect", code=1)
    assert "source codex" in command("doctor").stdout


def test_labels_stay_text_in_a_terminal_and_in_a_spreadsheet(command, home):
    write(transcript(home), response("a", cwd='=cmd|"x",\x1b[2J\nrow'))
    assert len(command("usage", "projects").stdout.replace("\x1b", "\n").splitlines()) == 3
    (row,) = csv.DictReader(command("usage", "projects", "--csv").stdout.splitlines())
    assert (row["project"], row["output"]) == ('\'=cmd|"x",\ufffd[2J\ufffdrow', "10")


def test_enable_says_that_nothing_runs_it_and_an_owner_then_collects(command, home):
    write(transcript(home), response("a"))
    assert "usage" not in command("status").stdout
    assert "No owner is running" in command("usage", "enable", "--every", "30 min").stdout
    preview = command("usage", "schedule", "claude", "--weekly", "mon@9:00", "--tz", "Asia/Tokyo").stdout
    assert preview.count("09:00 JST") == 3
    with subprocess.Popen([sys.executable, "-m", "bide", "run"], stderr=subprocess.PIPE, text=True) as owner:
        try:
            assert any("usage/claude: run" in line and "succeeded" in line for line in owner.stderr)
            assert json.loads(command("usage", "total", "--json", "--no-collect").stdout)["totals"]["calls"] == 1
            write(transcript(home, "b"), response("b"))
            assert json.loads(command("usage", "total", "--json").stdout)["totals"]["calls"] == 2
        finally:
            owner.terminate()


def test_reports_at_the_same_moment_all_get_the_whole_answer(corpus):
    words = [sys.executable, "-m", "bide", "usage", "total", "--json"]
    processes = [subprocess.Popen(words, stdout=subprocess.PIPE) for _ in range(3)]
    answers = [json.loads(process.communicate()[0])["totals"]["calls"] for process in processes]
    truth = json.loads((corpus / "truth.json").read_text())["totals"]
    assert answers == [sum(source["calls"] for source in truth.values())] * 3


def test_settings_and_prices_are_taken_as_people_type_them(command):
    stored = json.loads(command("usage", "config", "Manual-Roots-Only=On", "retention=90 days", "--json").stdout)
    assert (stored["manual_roots_only"], stored["retention"]) == (True, "90d")
    assert "no setting 'colour'" in command("usage", "config", "colour=red", code=2).stderr
    command("usage", "prices", "set", "m", "--input", "$1.50", "--output", "2")
    assert json.loads(command("usage", "prices", "--json").stdout)[0]["input"] == 1.5
    assert "decimal point" in command("usage", "prices", "set", "m", "--input", "1,500", "--output", "2", code=2).stderr


@pytest.mark.parametrize("typed", ["2028-02-29", "20280229", " 2028/2/29 ", "2028-02", "Yesterday", "1d", "1 day ago"])
def test_ways_to_write_a_date(typed):
    assert parse_day(typed, "--until", date(2028, 3, 1), last=True) == date(2028, 2, 29)


@pytest.mark.parametrize("typed", ["01/02/2028", "2027-02-29", ""])
def test_a_date_that_is_ambiguous_or_impossible_is_refused(typed):
    with pytest.raises(bide.InvalidInput, match="the year first"):
        parse_day(typed, "--since", date(2028, 3, 1))


def test_loading_the_app_loads_none_of_the_machinery():
    code = "import sys, bide.cli.default_app; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "bide.usage.collector" in loaded
    assert not {"genai_prices", "bide.usage.reader.scan", "bide.usage.adapters.claude", "rich"} & set(loaded)


def test_the_collector_uses_only_the_public_names_of_bide():
    used = set()
    for path in Path(bide.usage.__file__).parent.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom):
                used |= {f"{node.module}.{alias.name}" for alias in node.names}
            elif isinstance(node, ast.Import):
                used |= {alias.name for alias in node.names}
            elif isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name):
                used.add(f"{node.value.id}.{node.attr}")
    ours = {name.split(".")[1] for name in used if name.startswith("bide.")}
    assert "Pool" in ours
    assert ours <= {*bide.__all__, "usage"}


def test_a_failed_source_is_announced_once(command, home):
    write(home / ".local" / "share" / "opencode" / "opencode.db", b"garbage" * 100)
    assert [line.partition(",")[0] for line in command("usage", "total").stderr.splitlines()] == ["opencode failed"]


@pytest.mark.parametrize(
    ("typed", "output"),
    [
        (["."], 11),
        (["{}/"], 11),
        (["src/"], 10),
        (["../home"], 11),
        ([".", "--no-subfolders"], 1),
        (["C:\\shop"], 1000),
        (["app"], 10_000),
    ],
)
def test_a_project_includes_its_subfolders_and_not_its_neighbours(invoke, sim, home, monkeypatch, typed, output):
    folders = [home, home / "src", f"{home}-old", "C:\\shop\\src", "app"]
    write(transcript(home), *(response(str(n), 10**n, cwd=str(folder)) for n, folder in enumerate(folders)))
    (home / "src").mkdir()
    monkeypatch.chdir(home)
    report = invoke("total", "--json", "--project", *(word.format(home) for word in typed))
    assert json.loads(report.stdout)["totals"]["output"] == output


def test_a_budget_covers_subfolders_and_says_when_nothing_matches_it(invoke, collector, sim, home):
    write(transcript(home), response("a", 200_000, at=collector.app.time().isoformat(), cwd="/code/shop/src"))
    setting = ("budgets", "set", "shop", "--cost", "5", "--per", "day", "--project")
    assert "No call so far matches it" in invoke(*setting, "shop").stderr
    done = invoke(*setting, "/code/shop")
    assert "$1.00 of $5.00" in done.stdout
    assert "No call so far" not in done.stderr


@pytest.mark.parametrize("file", ["usage.CSV", "usage.json", "-"])
def test_an_export_is_not_passed_off_as_figures(invoke, home, monkeypatch, file):
    monkeypatch.chdir(home)
    with pytest.raises(bide.InvalidInput, match="bide usage daily --csv"):
        invoke("export", file)
    assert list(home.iterdir()) == []
