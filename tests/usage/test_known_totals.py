"""Files that real agents wrote, and a generated corpus."""

import json
import shutil
from pathlib import Path

import pytest
from usage.logs import counts

REAL = Path(__file__).parents[3] / "shared" / "data"
CASES = [
    pytest.param(listing.parent / name, expected, id=name)
    for listing in sorted(REAL.glob("**/expected.json"))
    for name, expected in json.loads(listing.read_text()).items()
] or [pytest.param(None, None, marks=pytest.mark.skip(reason="the agents' own files are not beside this checkout"))]


@pytest.mark.parametrize(("folder", "expected"), CASES)
def test_files_of_real_agents(collector, home, folder, expected):
    shutil.copytree(folder, home, dirs_exist_ok=True)
    for _ in range(2):
        assert [(source.state, source.skipped) for source in collector.collect()] == [("current", [])]
        assert {row.labels["source"]: counts(row) for row in collector.report(None, by=["source"]).rows} == expected
        with collector.app.tables.write() as sql:
            sql.execute("DELETE FROM usage_files")  # The second round then reads everything again.


def test_a_generated_corpus_matches_its_truth_day_by_day(collector, corpus):
    names = ("calls", "input", "output", "cache_read", "cache_write", "cache_write_1h", "reasoning")
    truth = json.loads((corpus / "truth.json").read_text())["rows"]
    collector.collect()
    rows = collector.report("day", by=["source", "model"], tz="UTC").rows
    assert {tuple(row.labels.values()): [getattr(row, name) for name in names] for row in rows} == {
        (row["day"], row["source"], row["model"]): [row.get(name, 0) for name in names] for row in truth
    }


def test_every_report_has_the_same_totals(collector, corpus):
    collector.collect()
    reports = [
        collector.report("day", tz="Asia/Kathmandu"),
        collector.report("week", by=["model"]),
        collector.report("month", tz="America/St_Johns"),
        collector.report(None, by=["conversation", "project"]),
    ]
    totals = reports[0].totals
    assert totals.cost_usd > 0
    for report in reports:
        assert report.totals == totals
        assert sum(row.total for row in report.rows) == totals.total
        assert sum(row.cost_usd for row in report.rows) == pytest.approx(totals.cost_usd)
