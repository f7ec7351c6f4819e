"""A billing job that has gone wrong, and the clicks that put it right, wherever the dashboard is served."""

import re

from playwright.sync_api import expect

SETTINGS = """
[settings]
address = { type = "url", label = "Address" }
items = { type = "number", label = "Items", default = 20 }
pictures = { type = "switch", label = "Pictures", default = true }
"""


class PaymentDeclined(Exception):
    pass


def press(scope, name):
    scope.get_by_role("button", name=name, exact=True).click()


def invoice(ctx, customer: int, password: str = "") -> None:
    if ctx.attempt == 1 and customer == 7:
        ctx.sleep("1m")
    if ctx.attempt == 1:
        raise PaymentDeclined("the card was refused") if customer == 6 else ConnectionError(f"no route for {customer}")


def fail_invoices(app):
    """Six fail alike, one in another way, and one is unknown."""
    job = app.job(tag_by=["customer"], timeout="500ms")(invoice)
    runs = job.enqueue_many({"customer": number, "password": "hunter2"} for number in range(8))
    app.drain()
    return runs


def find_and_retry(page):
    page.get_by_role("link", name="Runs", exact=True).click()
    page.get_by_label("Tag").fill("customer=3")
    press(page, "Filter")
    page.wait_for_url(re.compile("tag=customer%3D3"))
    expect(page.locator("tbody tr")).to_have_count(1)
    expect(page.locator("tbody")).to_contain_text("ConnectionError: no route for 3")
    page.locator("tbody .id").click()
    expect(page.locator("#data")).not_to_contain_text("customer")
    page.get_by_role("link", name="Show arguments").click()
    expect(page.get_by_label("Arguments")).to_have_text('{ "customer": 3, "password": "[redacted]" }')

    page.get_by_role("link", name="Failures").click()
    expect(page.locator("tbody tr")).to_have_count(3)
    expect(page.locator("tbody tr", has_text="PaymentDeclined")).to_contain_text("1 failed")
    page.locator("tbody tr", has_text="ConnectionError").get_by_role("link", name="Retry…").click()
    press(page, "Retry 6 runs")
    expect(page.get_by_role("alert")).to_contain_text("Queued 6 runs again.")
    page.goto(f"{page.root}runs?state=succeeded")
    expect(page.locator("tbody tr")).to_have_count(6)
    page.goto(f"{page.root}jobs/invoice")
    expect(page.locator("#activity h3")).to_contain_text(["14 attempts", "8, or 57.1%"])
