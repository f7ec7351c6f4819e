"""Finding runs and acting on many, from the command line."""

import json

import pytest

import bide

SHOP = """
import bide
app = bide.App("shop")

class Declined(Exception): ...

@app.job(tag_by=["customer"], timeout="300ms")
def invoice(ctx, customer: int, fate: str, password: str = "") -> None:
    if ctx.attempt == 1 and fate == "hangs":
        ctx.sleep("1m")
    if ctx.attempt == 1:
        raise {"down": ConnectionError, "declined": Declined}[fate](f"customer {customer}")
"""


@pytest.fixture
def shop(project):
    (project.folder / "shop.py").write_text(SHOP)
    fill = "[invoice.enqueue(n, f, 'hunter2') for n, f in enumerate(['down'] * 3 + ['declined', 'hangs'])]"
    assert project.start("-c", f"from shop import *; {fill}; app.drain()").wait() == 0
    return lambda *arguments, **how: project.bide("--app", "shop:app", *arguments, **how)


def states(shop):
    return [run["state"] for run in json.loads(shop("runs", "--json"))][::-1]


def test_finding_a_customers_run_and_the_failures_like_it(shop):
    (found,) = json.loads(shop("runs", "--tag", "customer=1", "--since", "1h", "--json"))
    assert (found["id"], found["error_kind"]) == (2, "ConnectionError")
    assert "ConnectionError: customer 1; customer=1" in shop("runs", "invoice", "--state", "failed,unknown")
    shown = shop("show", "2")
    assert ('"fate": "down"' in shown, "hunter2" in shown) == (True, False)
    groups = {(each["error"], each["count"]) for each in json.loads(shop("failures", "--state", "failed", "--json"))}
    assert groups == {("ConnectionError", 3), ("Declined", 1)}
    assert "NAME=VALUE" in shop("runs", "--tag", "customer", expect=2)


def test_an_action_on_many_asks_first_and_leaves_unknown_runs_alone(shop):
    before = states(shop)
    assert "filters" in shop("retry", "--yes", expect=2)
    for answer in ("n\n", ""):
        assert "Retry 4 runs?" in shop("retry", "--job", "invoice", input=answer, expect=1)
    assert states(shop) == before == ["failed"] * 4 + ["unknown"]
    assert "Queued 3 runs again" in shop("retry", "--job", "invoice", "--error", "ConnectionError", "--yes")
    assert "leaves out 1 unknown run" in shop("cancel", "--job", "invoice", input="y\n")
    shop("resolve", "--state", "unknown", "--as", "succeeded", "--yes")
    assert states(shop) == ["cancelled"] * 3 + ["failed", "succeeded"]


@pytest.mark.parametrize("command", ["runs --json", "status --json", "why pay", "why pay --json", "show 1 --json"])
def test_what_a_job_redacts_is_left_to_its_logs(cli, own, command):
    job = own.job(name="pay", redact=["card"], partition=bide.Partition("card"))(lambda ctx, card: int(card))
    job.enqueue(card="hunter2")
    own.drain()
    shown = cli(command)
    assert ("ValueError" in shown, "hunter2" in shown) == (True, False)
    assert "hunter2" in cli("logs pay")
