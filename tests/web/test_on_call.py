"""What someone on call does, in real browsers against real owners."""

import re
import signal

import httpx
import pytest
from playwright.sync_api import expect
from support.project import eventually
from web.firefox import Firefox
from web.tasks import fail_invoices, find_and_retry, press

import bide
from bide.web import Server


def test_finding_an_invoice_and_retrying_those_like_it(on_each_store, app, page):
    runs = fail_invoices(app)
    with app.running(grace="0s"):
        find_and_retry(page)
    assert [run.state for run in runs] == ["succeeded"] * 6 + ["failed", "unknown"]


def test_the_same_in_firefox(app, server, tmp_path):
    runs = fail_invoices(app)
    (profile := tmp_path / "profile").mkdir()
    with app.running(grace="0s"), Firefox(profile) as firefox:
        firefox.goto(server.url)
        firefox.click("//button[.='It failed']")
        assert "resolved as failed" in firefox.text("//*[@id='toast']/p")
        firefox.click("//nav//a[.='Runs']")
        firefox.type("//input[@name='tag']", "customer=3")
        firefox.click("//button[.='Filter']")
        assert "ConnectionError: no route for 3" in firefox.text("//tbody[count(tr)=1]")
        firefox.click("//tbody//a[@class='id']")
        firefox.click("//a[starts-with(., 'Show arguments')]")
        assert '"customer": 3' in firefox.text("//pre[@aria-label='Arguments']")
        firefox.click("//a[.='ConnectionError']")
        firefox.click("//button[.='Retry…']")
        firefox.click("//button[.='Retry 6 runs']")
        assert firefox.text("//*[@id='toast']/p") == "Queued 6 runs again."
        firefox.text("//h3[.='No run matches']")  # It comes by a live update, at the latest.
        firefox.click("//nav//a[.='Overview']")
        assert firefox.text("//*[@id='activity']//h3").startswith("Throughput")
        assert firefox.evaluate("return document.querySelector('#activity rect').getBBox().height") > 0
        assert [run.wait("30s").state for run in runs] == ["succeeded"] * 6 + ["failed", "failed"]


def test_a_selection_outlasts_a_live_update_and_only_it_is_cancelled(app, page):
    later = app.job(name="later")(lambda ctx: None).options(delay="1h")
    runs = [later.enqueue() for _ in range(3)]
    page.goto(f"{page.root}runs")
    page.get_by_label(f"Select run {runs[0].id}").check()
    page.get_by_label("Error").fill("half a wor")
    runs.append(later.enqueue())
    expect(page.locator("tbody tr")).to_have_count(4)
    expect(page.get_by_label("Error")).to_have_value("half a wor")
    expect(page.get_by_label("Error")).to_be_focused()
    press(page, "Cancel…")
    press(page, "Cancel 1 run")
    expect(page.get_by_role("alert")).to_contain_text("Cancelled 1 run.")
    assert [run.state for run in runs] == ["cancelled", "waiting", "waiting", "waiting"]

    press(page, "Cancel…")
    expect(page.locator("h1")).to_have_text("Cancel 3 runs?")
    runs.append(later.enqueue())
    press(page, "Cancel 3 runs")
    expect(page.get_by_role("alert")).to_contain_text("Cancelled 3 runs.")
    page.goto(f"{page.root}runs/{runs[-1].id}")
    with app.running():
        page.get_by_role("button", name="Start now").press("Enter")
        expect(page.locator("h1")).to_contain_text("succeeded")
    assert page.evaluate("document.querySelector('main').contains(document.activeElement)")

    page.goto(f"{page.root}runs?since=soon&tag=a=1")
    expect(page.locator("#refusal")).to_contain_text("Since is a time such as")
    expect(page.get_by_label("Tag", exact=True)).to_have_value("a=1")


def test_a_verdict_ends_the_need_for_attention(app, page):
    job = app.job(name="charge", timeout="10ms", on=bide.Daily("02:30"))(lambda ctx: ctx.sleep("1m"))
    app.finish([job.now()])
    page.reload()
    press(page, "It failed")
    expect(page.locator("#calm")).to_be_visible()
    expect(page.locator("#timeline")).to_contain_text("will not start")
    with app.running():
        expect(page.locator("#timeline")).not_to_contain_text("will not start")
        page.goto(f"{page.root}queues")
        press(page, "Pause")
        expect(page.locator("#queue-default")).to_contain_text("paused")
        page.goto(f"{page.root}jobs/charge")
        expect(page.locator("#next")).to_contain_text(re.compile("will not start then.*paused", re.DOTALL))


def test_a_failed_fan_out_says_how_many_and_links_to_them(app, page):
    @app.job(concurrency=1)
    def item(ctx, n: int):
        assert n < 39

    flow = app.workflow("flow")
    flow.step(item, over="numbers", each="n")
    run = flow.start(numbers=list(range(40)))
    app.drain()
    page.goto(f"{page.root}runs/{run.id}")
    expect(page.locator(".node .note")).to_have_text("1 of 40 failed")
    page.get_by_role("link", name="1 of 40 failed in item").click()
    expect(page.locator("tbody tr")).to_contain_text(["AssertionError"])


@pytest.mark.skipif(not hasattr(signal, "SIGSTOP"), reason="it needs POSIX signals")
def test_following_a_command_until_its_owner_is_killed(project, browser):
    app = project.write("").app
    script = r"printf '\033[1mfirst\033[0m\n'; until [ -e go ]; do sleep 0.05; done; echo second; sleep 100"
    run = app.add("talks", bide.Command(script, shell=True, cwd=project.folder)).enqueue()
    owner = project.start_owner()
    with Server(app) as server, browser.new_context() as context:
        page = context.new_page()
        page.goto(server.url)
        root = page.url
        page.goto(f"{root}owners")
        expect(page.locator("#owners tbody")).to_contain_text(str(owner.pid))
        page.get_by_role("link", name=f"Run {run.id}").click()
        expect(page.locator(".output")).to_have_text("first")
        (project.folder / "go").touch()
        expect(page.locator(".output")).to_have_text("first second")
        assert context.request.get(f"{root}runs/{run.id}/output").text().split() == ["first", "second"]
        owner.kill()
        owner.wait()
        expect(page.locator("h1")).to_contain_text("interrupted")  # Nothing notifies of it, so the page looks again.
        stranger = bide.App("other", store=f"sqlite:///{app.status(only=()).store}")  # It cannot stand in as owner.
        assert not stranger.run(run.id).cancel(wait=False)
        stranger.close()
        expect(page.locator("#requested")).to_contain_text("A cancel is stored")
        page.goto(f"{root}runs")
        expect(page.locator("tbody")).to_contain_text("interrupted cancel requested")


def test_a_large_action_goes_on_after_its_answer(app, client, server):
    later = app.job(name="later")(lambda ctx: None)
    later.options(delay="1h").enqueue_many({} for _ in range(2100))
    question = client.get("/bulk?verb=cancel&job=later").text
    assert "Cancel 2,000 runs or more?" in question
    form = {"deed": "cancel", "job": "later", "asked_at": re.search(r'name="asked_at" value="(.*?)"', question)[1]}
    assert "Working through 2,100 runs" in client.post("/do/bulk", data=form).text
    eventually(lambda: not server.errands, 90)
    assert app.select(state="cancelled").count() == 2100


def test_a_search_that_makes_no_sense_is_refused_and_changes_nothing(app, client):
    fail_invoices(app)
    for query in (
        "tag=x",
        "state=gone",
        "id=x",
        "id=0",
        "workflow=9" + "9" * 30,
        "since=1h&until=2h",
        "error=a%00",
        "job=%00",
    ):
        for path in ("/runs", "/failures", "/bulk"):
            assert client.get(f"{path}?{query}").status_code == 400, (path, query)
    for form in (
        {},
        {"deed": "retry"},
        {"deed": "retry", "asked_at": "now"},
        {"deed": "retry", "asked_at": "2030-01-01"},
    ):
        assert client.post("/do/bulk", data=form).status_code == httpx.codes.BAD_REQUEST, form
    assert app.select(state="failed").count() == 7
