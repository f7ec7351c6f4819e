"""The Usage page gives the command's figures, for any range and down to a conversation."""

import html
import json
import re
import shlex
from contextlib import closing
from pathlib import Path

import pytest
from playwright.sync_api import expect
from usage.logs import append, response, transcript, write
from web.tasks import press

import bide
from bide.usage import Collector

SONNET, HAIKU = "claude-sonnet-4-5", "claude-haiku-4-5"


@pytest.fixture
def app():
    """It shares its store with the command."""
    with closing(bide.App("bide")) as app:
        yield app


@pytest.fixture
def logs(app, home):
    collector = Collector(app)
    calls = [
        ("2026-03-31T20:00:00Z", 100, SONNET, "/code/shop", "one"),  # In Tokyo this is the first of April.
        ("2026-04-01T03:00:00Z", 2000, SONNET, "/code/shop", "two"),
        ("2026-04-01T04:00:00Z", 30_000, HAIKU, "=1+1", "three"),
        ("2026-04-20T03:00:00Z", 400_000, SONNET, "/code/blog", "four"),
    ]
    lines = (response(id, tokens, at=at, model=model, cwd=cwd, sessionId=id) for at, tokens, model, cwd, id in calls)
    write(transcript(home), *lines)
    collector.collect()
    return collector


@pytest.mark.parametrize(
    "query", ["month=2026-04&tz=Asia/Tokyo&by=project", f"since=2026-03-31&until=2026-04-01&tz=UTC&model={SONNET}"]
)
def test_the_command_that_the_page_names_gives_its_figures_and_its_csv(logs, client, project, query):
    page = html.unescape(client.get(f"/usage?{query}").text)
    _, *words = shlex.split(re.search(r"The same figures: <code>(.*?)</code>", page)[1])
    totals = json.loads(project.bide(*words, "--json"))["totals"]
    assert totals["total"] == (432_104 if "Tokyo" in query else 2102)
    assert f'<dt>Tokens</dt><dd title="{totals["total"]:,}">' in page
    assert f"<dt>Cost</dt><dd>{bide.formats.dollars(totals['cost_usd'])}</dd>" in page
    assert client.get(f"/usage.csv?{query}").text.splitlines() == project.bide(*words, "--csv").splitlines()


def test_the_command_for_a_project_leaves_out_its_subfolders_as_the_page_does(logs, client):
    assert "--project=/code/shop --no-subfolders" in client.get("/usage?project=/code/shop&month=2026-04").text


def test_drilling_down_and_the_other_views(logs, page, home, tmp_path):
    rows = page.locator("#report tbody tr")
    page.goto(f"{page.root}usage?month=2026-05&tz=Asia/Tokyo")
    page.get_by_role("link", name="Month before").click()
    expect(page.locator("#basis")).to_contain_text("From 2026-04-01 to 2026-04-30, by the days of Asia/Tokyo")
    page.get_by_role("link", name="2026-04-01").click()
    expect(rows).to_contain_text(["30,001", "2,102"])
    page.get_by_role("link", name="/code/shop").click()
    expect(rows.locator("td:first-child")).to_have_text(["two", "one"])
    page.get_by_role("link", name="Blocks").click()
    expect(page.locator("#blocks tbody tr")).to_contain_text(["32,002", "101"])

    page.get_by_role("link", name="Limits and budgets").click()
    page.get_by_text("Set a budget in dollars").click()
    form = page.locator("#cost-budget")
    form.get_by_label("Name").fill("team")
    form.get_by_label("Dollars").fill("$50")
    form.get_by_label("Only project").fill("/code/shop/")
    press(form, "Set")
    expect(page.locator("#budget-team")).to_contain_text("$50")
    assert logs.budgets()[0].budget.only == {"project": "/code/shop/**"}

    page.get_by_role("link", name="Sources and machines").click()
    expect(page.locator("#machines")).to_contain_text("4 calls")
    expect(page.locator("#source-claude .badge")).to_have_text("current")
    append(transcript(home), response("five", 1))
    page.reload()
    expect(page.locator("#source-claude .badge")).to_have_text("behind")
    page.get_by_label("Folder").fill("backup/.claude")
    press(page, "Add a source")
    expect(page.get_by_role("alert")).to_contain_text("give the whole path")
    expect(page.get_by_label("Folder")).to_have_value("backup/.claude")
    (home / "backup" / ".claude" / "projects").mkdir(parents=True)
    page.get_by_label("Folder").fill("~/backup/.claude")
    press(page, "Add a source")
    expect(page.locator("#sources summary", has_text="added by you")).to_contain_text(str(Path("backup", ".claude")))


def test_a_range_that_makes_no_sense_is_refused(logs, client):
    ranges = ("month=2026-13", "since=2026-05-01&until=2026-04-01", "since=2001-01-01&per=hour", "until=0001-01-01")
    for query in (*ranges, "tz=Mars/Base", "range=5y", "source=%00"):
        assert [client.get(f"{path}?{query}").status_code for path in ("/usage", "/usage.csv")] == [400, 400], query
