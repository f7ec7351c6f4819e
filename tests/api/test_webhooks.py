import base64
from itertools import repeat

import pytest
from standardwebhooks import Webhook
from support.servers import Web

SECRET = "whsec_" + base64.b64encode(b"a secret that both sides know").decode()


@pytest.fixture
def deliver(app, sim):
    """Deliver one webhook to a receiver that gives these answers in turn. Returns the run, and when each came."""

    def deliver(*answers, secret=SECRET, **options):
        remaining, times, began = iter(answers), [], sim.now
        with Web() as web:
            web.answer = lambda request: times.append((sim.now - began).total_seconds()) or (*next(remaining), b"")
            run = app.webhook("hooks", secret=secret, local_addresses=True, **options).enqueue(
                web.url, {"type": "order.paid", "note": "é"}
            )
            info = run.wait()
        for request in web.requests:
            assert Webhook(SECRET).verify(request.body, request.headers) == {"type": "order.paid", "note": "é"}
            assert request.headers["webhook-id"] == info.key
        deliver.requests, deliver.url = web.requests, web.url
        return info, times

    return deliver


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost", "127.1", "2130706433", "[::ffff:127.0.0.1]"])
def test_a_local_address_is_refused_however_it_is_written(app, sim, host):
    with Web() as web:
        info = app.webhook("hooks", secret=SECRET).enqueue(web.url.replace("127.0.0.1", host), {}).wait()
    assert (info.state, info.attempts, web.requests) == ("failed", 1, [])
    assert "local_addresses=True" in info.error


def test_it_is_signed_and_retried_until_it_is_taken(deliver):
    info, times = deliver((429, {"Retry-After": 120}), (500, {}), (204, {}))
    assert (info.state, times[1]) == ("succeeded", 120)
    assert 128 <= times[2] <= 132


@pytest.mark.parametrize("header", ["999999999", "Wed, 01 Jan 2200 00:00:00 GMT"])
def test_retry_after_is_bounded(deliver, header):
    assert deliver((503, {"Retry-After": header}), (200, {}))[1] == [0, 86400]


@pytest.mark.parametrize("status", [302, 400, 401, 404, 500])
def test_what_a_bad_deploy_answers_is_retried(deliver, status):
    info, times = deliver((status, {"Location": "/elsewhere"}), (200, {}))
    assert (info.state, len(times)) == ("succeeded", 2)
    assert 4 <= times[1] <= 6


@pytest.mark.parametrize("status", [429, 502, 504])
def test_an_overloaded_receiver_gets_a_rest(deliver, status):
    assert deliver((status, {}), (200, {}))[1] == [0, 60]


def test_it_goes_on_for_days(deliver):
    info, times = deliver(*repeat((404, {}), 20))
    assert (info.state, len(times)) == ("failed", 20)
    assert 2.7 < times[-1] / 86400 < 3.6


def test_a_receiver_that_is_gone_is_reported_and_not_retried(deliver):
    gone = []
    info, times = deliver((410, {}), on_gone=gone.append)
    assert (info.state, info.error, times, gone) == ("failed", "the receiver answered 410", [0], [deliver.url])


def test_both_keys_verify_while_they_are_rotated(deliver):
    old = "whsec_" + base64.b64encode(b"the old secret").decode().rstrip("=")
    deliver((200, {}), secret=lambda url: [SECRET, old + "\n"])
    (request,) = deliver.requests
    assert Webhook(old).verify(request.body, request.headers)["type"] == "order.paid"


@pytest.mark.parametrize("secret", ["", "whsec_", "whsec_a", "é", []])
def test_nothing_is_sent_with_a_bad_secret(deliver, secret):
    info, times = deliver(secret=secret)
    assert (info.error, times) == ("the webhook's secret is not 'whsec_' and base64", [])
