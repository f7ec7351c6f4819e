"""Every page, full of things to show, passes axe and fits a phone and a finger."""

import re
from datetime import UTC, datetime

from axe_playwright_python.sync_playwright import Axe
from usage.logs import response, transcript, write
from web.tasks import SETTINGS, fail_invoices

import bide
from bide.usage import Budget

PAGES = (
    *("", "jobs", "jobs/invoice", "runs", "runs/1?data=1", "runs/9", "failures", "bulk?verb=retry", "queues"),
    *("queues/default", "owners", "extensions", "settings", "usage", "usage?view=blocks", "usage?view=limits"),
    "usage?view=sources",
)
SMALL_CONTROLS = """[...document.querySelectorAll(
    "button, .button, select, input:not([type=checkbox]), summary, nav a, .pick"
)]
    .filter((each) => each.checkVisibility() && Math.min(each.offsetWidth, each.offsetHeight) < 44)
    .map((each) => each.outerHTML.slice(0, 90))"""


def test_every_page_in_the_light_and_on_a_phone_in_the_dark(app, collector, page, home, extension):
    fail_invoices(app)
    flow = app.workflow("flow")
    flow.step(app.get("invoice"), over="customers", each="customer")
    flow.start(customers=[1, 2])
    long = app.add("w" * 200, bide.Command(["echo", "x" * 500]), on=bide.Every("1m"))
    long_run = long.options(tags={"t" * 64: "v" * 200}).enqueue()
    app.extensions.install(app.extensions.review(extension(more=SETTINGS)))
    write(transcript(home), response("a", 1000, at=datetime.now(UTC).isoformat()))
    collector.collect()
    collector.set_budget(Budget("team", cost_usd=0.0001, per="day"))
    app.drain()
    findings, axe = [], Axe()
    with app.running(grace="0s"):
        for path in (*PAGES, f"jobs/{long.name}", f"runs/{long_run.id}"):
            assert page.goto(page.root + path).status == 200
            page.evaluate("document.querySelectorAll('details').forEach((each) => (each.open = true))")
            for scheme, width in (("light", 1280), ("dark", 360)):
                page.emulate_media(color_scheme=scheme)
                page.set_viewport_size({"width": width, "height": 700})
                # Only what depends on colour or size can differ the second time, and all the rules take seconds.
                rules = {} if scheme == "light" else {"runOnly": ["color-contrast", "scrollable-region-focusable"]}
                violations = axe.run(page, options={"resultTypes": ["violations"], **rules}).response["violations"]
                findings += [
                    (path[:20], scheme, each["id"], each["nodes"][0]["html"][:90])
                    for each in violations
                    if each["impact"] in ("serious", "critical")
                ]
                if page.evaluate("document.documentElement.scrollWidth") > width:
                    findings.append((path[:20], width, "it scrolls sideways"))
            findings += [(path[:20], "too small", control) for control in page.evaluate(SMALL_CONTROLS)]
    assert not findings, "\n".join(map(str, findings))
    background = page.evaluate("getComputedStyle(document.documentElement).backgroundColor")
    assert max(map(int, re.findall(r"\d+", background))) < 50
