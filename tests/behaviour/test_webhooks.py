import base64

import pytest
from standardwebhooks import Webhook
from support.servers import Web

SECRET = "whsec_" + base64.b64encode(b"a secret that both sides know").decode()


@pytest.fixture
def deliver(app, sim):
    """Deliver one webhook to a receiver that gives these answers in turn. Returns the run, and when each came."""

    def deliver(*answers):
        remaining, times, began = iter(answers), [], sim.now
        with Web() as web:
            web.answer = lambda request: times.append((sim.now - began).total_seconds()) or (*next(remaining), b"")
            run = app.webhook("hooks", secret=SECRET).enqueue(web.url, {"type": "order.paid", "note": "é"})
            info = run.wait()
        for request in web.requests:
            assert Webhook(SECRET).verify(request.body, request.headers) == {"type": "order.paid", "note": "é"}
            assert request.headers["webhook-id"] == info.key
        return info, times

    return deliver


def test_it_is_signed_and_retried_until_it_is_taken(deliver):
    info, times = deliver((429, {"Retry-After": 120}), (500, {}), (204, {}))
    assert (info.state, times[1]) == ("succeeded", 120)
    assert 128 <= times[2] <= 132


@pytest.mark.parametrize("header", ["999999999", "Wed, 01 Jan 2200 00:00:00 GMT"])
def test_retry_after_is_bounded(deliver, header):
    assert deliver((503, {"Retry-After": header}), (200, {}))[1] == [0, 3600]


@pytest.mark.parametrize("status", [410, 400, 302])
def test_a_permanent_error_is_not_retried(deliver, status):
    info, times = deliver((status, {"Location": "/elsewhere"}))
    assert (info.state, info.error, times) == ("failed", f"the receiver answered {status}", [0])
