import socket
import threading

import pytest
from support.postgres import free_port
from support.project import eventually
from support.servers import Socks

import bide


@pytest.fixture
def lookups(monkeypatch):
    """The names that this process has looked up itself. Here, too, each of them is loopback."""
    real, names = socket.getaddrinfo, []
    monkeypatch.setattr(
        socket, "getaddrinfo", lambda host, *rest, **options: names.append(host) or real("127.0.0.1", *rest, **options)
    )
    return names


def test_a_run_waits_for_the_route_and_then_uses_only_that(app, sim, install, web, lookups):
    url, port = f"http://feeds.test:{web.port}", free_port()
    job = install(f"ctx.http.get({url!r})", permissions=[f"network:{url}", "local-addresses"])
    for route in (None, f"localhost:{port}"):
        app.privacy.anonymous(route)
        app.device.set(online=True)
        run = job.now(force=True)
        sim.advance("5m")
        assert (run.state, app.why("sample/main").codes, web.requests) == ("ready", ["anonymous_path"], [])
    with Socks(port) as socks:
        assert run.wait("2m").state == "succeeded"
    assert (socks.asked, {request.port for request in web.requests}, "feeds.test" in lookups) == (
        ["feeds.test"],
        socks.ports,
        False,
    )


def test_without_the_route_a_run_can_expire_but_never_goes_direct(app, sim, install, web):
    job = install(f"ctx.http.get({web.url!r})", 'expires = "10m"', [f"network:{web.url}"])
    app.privacy.anonymous()
    app.device.set(anonymous_path=False)
    assert job.now().wait().state == "expired"
    app.device.set(anonymous_path=True)
    assert (job.now().wait().state, web.requests) == ("failed", [])


@pytest.mark.parametrize("idempotent", [True, False])
def test_when_the_route_dies_in_mid_run_the_destination_sees_no_direct_connection(app, install, web, idempotent):
    arrived, died = threading.Event(), threading.Event()
    web.answer = lambda request: (arrived.set(), died.wait(), (200, {}, b"ok"))[-1]
    body = f"""
        for _ in range(3):
            try:
                ctx.http.get({web.url!r})
            except ConnectionError:
                failed = True
        raise ConnectionError
    """
    job = install(body, f"idempotent = {str(idempotent).lower()}", [f"network:{web.url}"])
    with app.running():
        with Socks() as socks:
            app.privacy.anonymous(socks.url)
            run = job.now()
            assert arrived.wait(30)
        died.set()
        eventually(lambda: run.receipts()[0].ending)
        assert (run.state in ("waiting", "ready"), run.info().spent) == (idempotent, int(not idempotent))
    assert ({request.port for request in web.requests}, len(web.requests)) == (socks.ports, 1)


def test_timers_are_coarsened_and_periodic_network_work_can_be_forbidden(app, sim, install, web):
    started = []
    app.extensions.permission("tick", "tick")
    app.extensions.call("tick", needs="tick")(lambda extension: started.append(f"{sim.now:%M:%S}"))
    sim.advance("13s")
    install("ctx.call('tick')\nif ctx.attempt == 1: raise bide.Defer('7s')", 'every = "17m"', ["tick"])
    install(settings='every = "1h"', permissions=[f"network:{web.url}"], id="beacon")
    with Socks() as socks:
        app.privacy.anonymous(socks.url, periodic_network=False)
        sim.advance("30m")
        assert (len(started), {moment[1:] for moment in started} <= {"0:00", "5:00"}) == (2, True)
        sim.advance("1h")
        assert "the privacy policy forbids periodic work on the network" in [
            why.message for why in app.why("beacon/main").reasons
        ]


def test_a_hosts_job_is_routed_or_held(app, sim, web):
    routed = app.job(name="routed", routed=True)(lambda ctx: ctx.http.get(web.url).text)
    direct = app.job(name="direct", when=[bide.Online()])(lambda ctx: None).now(force=True)
    with Socks() as socks:
        app.privacy.anonymous(socks.url)
        assert (routed.enqueue().result(), {web.requests[0].port}) == ("ok", socks.ports)
    assert (direct.state, app.why("direct").codes) == ("ready", ["privacy_route"])
    app.privacy.standard()
    assert direct.wait().state == "succeeded"


@pytest.mark.parametrize(
    "route", ["http://127.0.0.1:8080", "socks5://proxy.test:9050", "socks5://me:secret@127.0.0.1:9050", "127.0.0.1"]
)
def test_a_route_that_could_leak_is_refused(app, route):
    with pytest.raises(bide.InvalidInput, match="a route is a SOCKS 5 server's IP address"):
        app.privacy.anonymous(route)


def test_turning_it_on_stops_an_attempt_that_began_direct(app, install, web):
    job = install(f"ctx.http.get({web.url!r}); time.sleep(600)", permissions=[f"network:{web.url}"])
    with app.running(), Socks() as socks:
        run = job.now()
        eventually(lambda: web.requests)
        app.privacy.anonymous(socks.url)
        assert run.wait("30s").error == "anonymous mode was turned on"


def test_a_job_that_asks_for_an_anonymous_path_never_goes_direct_in_standard_mode_either(app, sim, install, web):
    job = install(f"ctx.http.get({web.url!r})", 'when = ["anonymous-path"]', [f"network:{web.url}"])
    app.device.set(anonymous_path=True)
    assert (job.now().wait().state, web.requests) == ("failed", [])
