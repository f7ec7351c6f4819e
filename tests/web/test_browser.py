"""The main tasks, done in Chromium against a real engine."""

import re
import threading
from datetime import UTC, datetime, timedelta

import pytest
from playwright.sync_api import expect
from support.project import eventually
from usage.logs import response, transcript, write
from web.tasks import SETTINGS, press

import bide

HOSTILE = """</pre></title><img src=x onerror="document.title='run'"><script>document.title='run'</script>"""


def test_from_a_held_job_to_its_output(on_each_store, app, page):
    expect(page.get_by_text("No jobs yet")).to_be_visible()
    app.device.set(power="battery")
    app.add("nightly/../backup", bide.Command(["echo", "all saved"]), on=bide.Daily("02:30"), when=[bide.Mains()])
    expect(page.locator("#timeline")).to_contain_text("nightly/../backup")  # told by a client, with no owner
    expect(page.locator("#device")).to_contain_text("set by you")
    with app.running():
        expect(page.locator("#unowned")).to_have_count(0)
        page.get_by_role("link", name="nightly/../backup").click()
        expect(page.locator("#next li")).to_contain_text(["02:30"] * 3)
        press(page, "Pause")
        expect(page.locator("#why")).to_contain_text("The job is paused")
        press(page, "Run now")
        expect(page.locator("h1")).to_contain_text("1 held")
        expect(page.locator("#why")).to_contain_text("Waiting for mains power")
        press(page, "Force")
        expect(page.locator("#recent")).to_contain_text("succeeded")
        page.get_by_role("link", name="Follow it").click()
        expect(page.locator(".output")).to_have_text("all saved")
        page.goto(page.root)
        expect(page.locator("#live")).to_have_text("Live")
    expect(page.locator("#unowned")).to_be_visible()


def test_retrying_resolving_and_cancelling(app, page):
    go_on = threading.Event()

    @app.job
    def flaky(ctx):
        if ctx.attempt == 1:
            raise ValueError(HOSTILE)

    @app.job(timeout="20ms")
    def charge(ctx):
        ctx.sleep("1m")

    @app.job(idempotent=True)
    def index(ctx):
        ctx.progress(1, 4, HOSTILE)
        go_on.wait(30)
        ctx.progress(3, 4)
        ctx.sleep("1m")

    failed, unknown, slow = flaky.enqueue(), charge.enqueue(), index.enqueue()
    with app.running(grace="0s"):
        concerns = page.locator("#attention li")
        expect(concerns).to_contain_text(["may or may not", "failed: ValueError"])
        press(concerns.first, "It succeeded")
        expect(concerns).to_have_count(1)
        concerns.get_by_role("link", name="Details").click()
        expect(page.locator(".error")).to_contain_text(HOSTILE)
        press(page, "Retry")
        expect(page.locator("summary")).to_contain_text(["succeeded", "failed"])
        assert page.locator("main img, main script").count() == 0

        page.goto(f"{page.root}runs/{slow.id}")
        expect(page.locator("#progress")).to_contain_text(f"1 of 4 {HOSTILE}")
        page.get_by_role("button", name="Cancel").focus()
        go_on.set()
        expect(page.locator("#progress")).to_contain_text("3 of 4")
        page.keyboard.press("Enter")  # the update has left the focus where it was
        expect(page.locator("h1")).to_contain_text("cancelled")
    assert [run.state for run in (failed, unknown, slow)] == ["succeeded", "succeeded", "cancelled"]


@pytest.mark.parametrize(("label", "second_click"), [("Retry", 2), ("It succeeded", 2), ("Retry", 1)])
def test_a_double_click_spares_the_run_that_moves_under_the_pointer(app, page, label, second_click):
    """A finger's second tap may be counted as a first click."""

    @app.job(timeout="1m" if label == "Retry" else "10ms")
    def charge(ctx):
        if ctx.attempt == 1 and label == "Retry":
            raise ValueError
        ctx.sleep("1m" if ctx.attempt == 1 else "0s")

    older, newer = charge.enqueue(), charge.enqueue()
    app.drain()
    stuck = older.state
    page.clock.install()
    with app.running():
        page.reload()
        page.clock.pause_at(datetime.now(UTC) + timedelta(minutes=5))  # So that a slow machine's clicks are quick.
        press(page.locator("#attention"), label)
        expect(page.locator("#attention")).to_contain_text(f"Run {older.id} ")
        sent = []
        page.on("request", lambda request: sent.extend([request.url] * (request.method == "POST")))
        page.get_by_role("button", name=label).hover(force=True)
        if second_click == 2:
            page.clock.run_for(1000)  # A system's double click may be slower than the page's guess.
        page.mouse.down(click_count=second_click)
        page.mouse.up(click_count=second_click)
        page.evaluate("fetch(location.href)")
        assert (sent, older.state, newer.wait().state) == ([], stuck, "succeeded")
        page.clock.run_for(1000)
        press(page.locator("#attention"), label)
        expect(page.locator("#calm")).to_be_visible()


def test_filters_paging_and_a_workflows_graph(app, page):
    first, left, right, last = (app.job(name=name)(lambda ctx: None) for name in ("first", "left", "right", "last"))
    flow = app.workflow("trip")
    start = flow.step(first)
    flow.step(last, after=[flow.step(left, after=[start]), flow.step(right, after=[start], event="paid")])
    first.enqueue_many({} for _ in range(60))
    trip = flow.start()
    app.drain()

    page.goto(f"{page.root}runs?state=succeeded")
    page.get_by_label("Job", exact=True).select_option("first")
    press(page, "Filter")
    page.wait_for_url(re.compile("job=first"))
    seen = page.locator("td:first-child").all_inner_texts()
    page.get_by_role("link", name="Older").click()
    expect(page.locator("tbody tr")).to_have_count(11)
    assert seen + page.locator("td:first-child").all_inner_texts() == [f"#{r.id}" for r in app.runs("first", limit=99)]

    page.goto(f"{page.root}jobs")
    page.keyboard.press("/")
    page.keyboard.type("TRI")
    app.pause("left")
    expect(page.locator("#job-left")).to_contain_text("paused")
    page.keyboard.press("Enter")  # what was typed has outlasted the update
    expect(page.locator("tbody .name")).to_have_text(["trip"])

    page.goto(f"{page.root}runs/{trip.id}")
    expect(page.locator(".node .note")).to_have_text(["done", "done", "awaits paid", "ahead"])
    xs = [node.bounding_box()["x"] for node in page.locator(".node rect").all()]
    assert xs[0] < xs[1] == xs[2] < xs[3]
    assert page.locator(".edge").count() == 4


def test_reviewing_disabling_and_revoking_an_extension(app, page, extension):
    app.extensions.install(app.extensions.review(extension()))
    app.extensions.update(extension("2.0.0", ["network:https://example.org"]))
    page.locator("#attention").get_by_role("link", name="feeds").click()
    expect(page.locator(".review")).to_contain_text("may now contact https://example.org")
    press(page, "Allow version 2.0.0")
    expect(page.locator(".halves")).to_contain_text("It may contact https://example.org")

    waiting = app.get("feeds/refresh").options(delay="1h").enqueue()
    page.get_by_text("Disable or revoke").click()
    expect(page.locator(".ways p")).to_have_text(list(app.extensions.CONSEQUENCES.values()))
    press(page, "Pause all its jobs")
    expect(page.locator("#extension-feeds h2")).to_contain_text("disabled")
    assert waiting.state == "waiting"
    press(page, "Enable")
    expect(page.locator("#extension-feeds h2")).to_contain_text("enabled")
    press(page, "Cancel pending runs")
    expect(page.locator("tbody")).to_contain_text("cancelled recently")
    press(page, "Stop and revoke")
    expect(page.locator(".review")).to_contain_text("It runs only with your consent")
    assert [(each.version, each.standing) for each in app.extensions.list()] == [("2.0.0", "revoked")]


def test_an_extensions_first_consent_its_settings_and_its_schedule(app, page, extension):
    folder = extension(permissions=["network:{address}"], more=SETTINGS)
    page.goto(f"{page.root}extensions")
    page.get_by_label("folder or package").fill(f'"{folder}"')
    press(page, "Review")
    expect(page.locator("#offered")).to_contain_text("It is not signed")
    assert app.extensions.list() == []
    press(page, "Allow version 1.0.0")
    expect(page.locator("#extension-feeds h2")).to_contain_text("enabled")

    page.locator("#settings-feeds summary").click()
    page.get_by_label("Address", exact=True).fill("https://example.org/feed")
    page.get_by_label("Items").fill("7")
    page.get_by_label("Pictures").uncheck()
    press(page, "Save settings")
    expect(page.get_by_role("alert")).to_contain_text(re.compile("Nothing was saved.*example.org"))
    page.get_by_label("Let it contact the server").check()
    press(page, "Save settings")
    expect(page.get_by_role("alert")).to_contain_text("are saved")
    values = {setting.name: setting.value for setting in app.extensions.get("feeds").settings}
    assert values == {"address": "https://example.org/feed", "items": 7, "pictures": False}

    page.get_by_text("Change a schedule").click()
    page.get_by_label("Schedule").select_option("every")
    page.get_by_label("When").fill("1m")
    press(page, "Save schedule")
    expect(page.locator("#toast")).to_have_class("failed")
    page.get_by_label("When").fill("2h")
    press(page, "Save schedule")
    expect(page.locator("tbody")).to_contain_text(re.compile(r"every 2h.*set by you"))


def test_collecting_usage_and_changing_settings(app, collector, page, home):
    today = datetime.now(UTC).isoformat()
    write(transcript(home), response("a", 1000, at=today), response("b", 233, at=today, model=HOSTILE))
    page.goto(f"{page.root}usage")
    press(page, "Collect now")
    expect(page.locator("#report tbody")).to_contain_text("1,235")
    page.get_by_role("link", name="Model").click()
    expect(page.locator("#report tbody tr")).to_contain_text(["1,001", HOSTILE])
    taller, lower = (bar.bounding_box()["height"] for bar in page.locator("#report .chart rect").all())
    assert taller / lower == pytest.approx(1001 / 234, rel=0.01)

    page.get_by_role("link", name="Sources and machines").click()
    page.locator("#source-claude summary").click()
    page.get_by_label("Schedule").select_option("weekly")
    page.get_by_label("Zone").fill("Asia/Tokyo")
    press(page, "Save")
    expect(page.locator(".next")).to_have_text(re.compile(r"(.*\d\d:\d\d){3}"))
    assert collector.rule("claude") == bide.Weekly("mon", "09:00", tz="Asia/Tokyo")

    page.get_by_role("link", name="Settings").click()
    for name, becomes in (("Automation", False), ("Energy saving", False), ("Watching", True)):
        page.get_by_role("switch", name=name, exact=True).press("Space")
        expect(page.get_by_role("switch", name=name, exact=True)).to_be_checked(checked=becomes)
    assert (app.status().paused, app.device.read().policy.energy_saver, collector.settings().watch) == (
        True,
        False,
        True,
    )
    expect(page.locator("#setting-watching")).to_contain_text("Needs automatic collection")
    page.get_by_label("Interval").fill("2s")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("was not saved, and the old setting stands")
    expect(page.get_by_label("Interval")).to_have_value("2s")


def test_a_page_asks_for_nothing_while_nothing_changes(app, backup, page):
    def following():
        return sum(thread.name == "bide-listener" for thread in threading.enumerate())

    page.clock.install()
    with page.expect_response(lambda answer: answer.request.resource_type == "fetch" and answer.url.endswith("/runs")):
        page.goto(f"{page.root}runs")
    asked = []
    page.on("request", lambda sent: asked.append(sent.url.removeprefix(page.root)))
    page.clock.run_for("10:00")
    assert asked == []
    backup.now()
    expect(page.locator("tbody")).to_contain_text("backup")
    assert asked == ["runs"]
    before = following()
    page.close()
    eventually(lambda: following() < before)


def test_another_site_can_neither_post_nor_read_nor_get_the_cookie(app, backup, page, web_page):
    target = f"{page.root}do/pause"
    web_page.body = f'<form method="post" action="{target}"><button name="job" value="backup">Win</button></form>'
    page.goto(web_page.url)
    assert (
        page.evaluate("url => fetch(url, {credentials: 'include'}).then(() => 'read', () => 'no')", page.root) == "no"
    )
    press(page, "Win")
    expect(page.locator("body")).to_contain_text("came from another site")
    assert not backup.info().paused
    assert set(web_page.cookies) == {None}
