import logging
import socket
from datetime import timedelta

import pytest
from support.servers import Web
from support.times import START

import bide
from bide.store import extensions

CATCHING = """
def attempt(action):
    try:
        return action()
    except Exception as error:
        return type(error).__name__
"""


@pytest.fixture
def outcome(app, sim, install, reports):
    """What an expression gives in the sandbox, or the name of the error that it raises."""

    def outcome(expression, permissions=(), before=lambda: None):
        job = install(
            f"ctx.call('report', value=attempt(lambda: {expression}))", permissions=permissions, more=CATCHING
        )
        before()
        assert job.now().wait().state == "succeeded"
        return reports.pop()

    return outcome


def test_http_reaches_a_granted_destination_with_the_idempotency_key(app, outcome, web):
    requests = f"[ctx.http.post('{web.url}/a?b', json=[1]).text, ctx.http.get('{web.url}').text, ctx.key]"
    assert outcome(requests, [f"network:{web.url}"]) == ["ok", "ok", web.requests[1].headers["idempotency-key"]]
    assert (web.requests[0].path, web.requests[0].body) == ("/a?b", b"[1]")
    assert app.extensions.list()[0].quotas[1].used > 100


def test_http_reaches_nothing_else_not_even_by_redirect(outcome, web):
    with Web() as other:
        web.answer = lambda request: (302, {"Location": other.url}, b"")
        for url, error in ((other.url, "Denied"), (web.url, "Denied"), ("file:///etc/passwd", "InvalidInput")):
            assert outcome(f"ctx.http.get('{url}')", [f"network:{web.url}"]) == error
        assert (
            outcome(f"ctx.http.get('{web.url}', headers={{'Host': 'other'}})", [f"network:{web.url}"]) == "InvalidInput"
        )
    assert (len(web.requests), other.requests) == (1, [])


def test_a_name_that_leads_to_a_local_address_needs_an_explicit_grant(outcome, web, monkeypatch):
    real = socket.getaddrinfo
    monkeypatch.setattr(socket, "getaddrinfo", lambda host, *rest, **options: real("127.0.0.1", *rest, **options))
    url = f"http://feeds.test:{web.port}"
    assert (outcome(f"ctx.http.get('{url}')", [f"network:{url}"]), web.requests) == ("Denied", [])
    assert outcome(f"ctx.http.get('{url}').status", [f"network:{url}", "local-addresses"]) == 200
    assert web.requests[0].headers["host"] == f"feeds.test:{web.port}"


def test_a_secret_goes_only_to_the_server(app, outcome, web, caplog, tmp_path):
    caplog.set_level(logging.DEBUG, "bide")
    call = f"ctx.http.get('{web.url}', headers={{'Authorization': 'Bearer ' + ctx.secret('token')}}).text"
    with Web() as other:
        permissions = [f"network:{web.url}", f"network:{other.url}", "secret:token"]
        assert outcome(call, permissions) == "Denied"
        web.answer = lambda request: (200, {}, request.headers["authorization"].encode())
        assert (
            outcome(call, permissions, lambda: app.extensions.set_secret("sample", "token", "hunter2\n"))
            == "Bearer [secret]"
        )
        web.answer = lambda request: (307, {"Location": other.url}, b"")
        assert outcome(call, permissions) == "ok"
    assert outcome(call, permissions[:1]) == "Denied"
    assert (web.requests[0].headers["authorization"], "authorization" in other.requests[0].headers) == (
        "Bearer hunter2",
        False,
    )
    assert not any(b"hunter2" in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    assert "hunter2" not in caplog.text


def test_storage_is_private_and_is_stored_with_the_checkpoint(sim, install, reports):
    body = """
        ctx.call("report", value=[ctx.storage.keys(), ctx.storage.get("kept"), ctx.job_state])
        ctx.storage["kept"] = ctx.job_state["by"] = ctx.job
        ctx.commit()
        ctx.storage["dropped"] = 1
        raise KeyError
    """
    first, second = install(body), install(body, id="other")
    for job in (first, second, first):
        job.now().wait()
    assert reports == [[[], None, {}], [[], None, {}], [["kept"], "sample/main", {"by": "sample/main"}]]


def test_a_hosts_call_needs_its_permission_and_checks_its_arguments(app, outcome):
    app.extensions.permission("notes.read", "read your notes")

    @app.extensions.call("notes.get", needs="notes.read")
    def get(extension: str, id: int) -> str:
        return f"{extension} {1 // id}"

    assert outcome("ctx.call('notes.get', id=1)") == "Denied"
    results = [outcome(f"ctx.call('notes.get', id={id})", ["notes.read"]) for id in ("1", "'x'", "0")]
    assert results == ["sample 1", "InvalidInput", "BideError"]


@pytest.mark.parametrize(("permissions", "read"), [([], "Denied"), (["mail.read"], "the text of inbox/42")])
def test_an_event_gives_only_a_handle_and_reading_it_is_authorised_again(app, sim, install, reports, permissions, read):
    app.extensions.permission("mail.read", "read your mail")
    app.extensions.event("mail", "mail arrives", data=lambda scope: f"the text of {scope}", needs="mail.read")
    body = "ctx.call('report', value=[ctx.event, ctx.handles, attempt(lambda: ctx.read(ctx.handles[0]))])"
    install(body, 'event = "mail"', permissions, more=CATCHING)
    for _ in range(2):
        app.emit("mail", scope="inbox/42")
        sim.advance("1m")
    (event, first, data), (_, second, _) = reports
    assert (event, data, first != second, "inbox" in first[0]) == ("mail", read, True, False)


def test_recursive_spawning_is_bounded(app, sim, install, reports):
    app.policy.set_built_in(children=2, depth=2)
    body = """
        ctx.call("report", value=given.get("depth", 0))
        while attempt(lambda: ctx.enqueue("main", depth=given.get("depth", 0) + 1)) is None:
            pass
    """
    install(body, more=CATCHING).now()
    sim.advance("1m")
    assert sorted(reports) == [0, 1, 1, 2, 2, 2, 2]


def test_deferring_does_not_refill_the_fan_out_budget(app, sim, install):
    app.policy.set_built_in(children=2)
    run = install("ctx.enqueue('main', delay='1d'); raise bide.Continue").now()
    assert ("may have 2 child runs" in run.wait().error, len(app.runs(state="waiting"))) == (True, 2)


def test_an_extension_enqueues_only_its_own_jobs_and_only_so_many(app, outcome):
    app.add("sample/hosts", app.job(name="host")(lambda ctx: None))
    assert {outcome(f"ctx.enqueue({name!r})") for name in ("host", "hosts", "../host")} == {"Denied"}
    app.policy.set_built_in(pending=3)
    job = app.get("sample/main")
    with pytest.raises(bide.QueueFull, match="the extension sample"):
        job.enqueue_many([{}] * 4)
    with pytest.raises(bide.InvalidInput, match="limit of 16 KiB"):
        job.enqueue(text="x" * 17_000)


def test_history_keeps_the_last_status_and_no_detail(app, sim, install):
    body = """
        print("marker")
        ctx.state["marker"] = 1
        ctx.commit()
        raise ValueError("marker")
    """
    job = install(body, 'every = "20m"')
    sim.advance("7m13s")
    job.enqueue(text="marker")
    sim.advance("80m")
    (run,) = app.runs()
    (receipt,) = app.run(run.id).receipts()
    assert (run.error, receipt.output) == ("internal error (ValueError)", None)
    assert {run.created_at, run.started_at, run.finished_at, receipt.started_at} == {START + timedelta(hours=1)}
    assert app.extensions.list()[0].jobs[0].status == "failed recently"
    with app.tables.read() as sql:
        assert "marker" not in str(
            [sql.execute(f"SELECT * FROM bide_{table}").fetchall() for table in ("runs", "attempts")]
        )


def test_overruns_throttle_and_then_quarantine_visibly(app, sim, install):
    heard = []
    app.job(name="listener", on=bide.OnAlert("quarantined"))(lambda ctx: heard.append(ctx.alert.message))
    job = install("ctx.storage['k'] = 'x' * 5000", 'writes = "1KiB"\nidempotent = true')
    job.enqueue_many([{}] * 5)
    sim.advance("1m")
    assert (job.info().counts, app.why("sample/main").codes) == ({"ready": 4}, ["throttled"])
    sim.advance("5h")
    assert (job.info().counts, app.why("sample/main").codes) == ({"ready": 2}, ["extension_quarantined"])
    assert (app.extensions.list()[0].standing, "passed its write budget of 1 KiB" in heard[0]) == ("quarantined", True)
    app.extensions.enable("sample")
    sim.run()
    assert job.info().counts == {"ready": 1}


def test_a_days_budget_and_the_hourly_ones_hold_it_until_they_refill(app, sim, install, reports):
    app.policy.set_built_in(writes_per_day="3KiB", starts_per_hour=2)
    install("ctx.call('report', value=1); ctx.storage['k'] = 'x' * 1000").enqueue_many([{}] * 5)
    sim.advance("59m")
    assert (len(reports), app.why("sample/main").codes) == (2, ["rate_limit"])
    sim.advance("20h")
    assert (len(reports), app.why("sample/main").codes) == (3, ["daily_budget"])
    sim.advance("4h")
    assert len(reports) == 5


def test_an_extension_cannot_wake_the_device_past_its_budget(app, sim, install):
    app.policy.set_built_in(wakeups_per_hour=3)
    install("raise bide.Defer('1s')").now()
    sim.advance("59m")
    assert sim.wakeups == 3


def test_an_extension_declares_a_workflow_within_its_grant(app, sim, install, reports):
    settings = """
        [jobs.square]
        handler = "code_:square"
        [jobs.join]
        handler = "code_:join"
        permissions = ["report"]
        [workflows.all]
        every = "1h"
        steps = [{job = "main"}, {job = "square", over = "main", each = "n"}, {job = "join", after = ["square"]}]
    """
    more = "async def square(ctx, n): return n * n\ndef join(ctx): ctx.call('report', value=ctx.results)"
    install("return [1, 2, 3]", settings, more=more)
    sim.advance("80m")
    assert (reports, app.runs("sample/all")[0].state) == ([{"square": [1, 4, 9]}], "succeeded")


def test_an_authors_slip_is_an_error_to_catch_and_no_overrun(app, outcome):
    slips = ("ctx.sleep(1)", "ctx.storage.get(7)", "ctx.storage.get('k' * 600)", "ctx._host.ask('format the disk')")
    assert {outcome(slip) for slip in slips} == {"InvalidInput"}
    assert (outcome("print('\\ud800')"), app.extensions.list()[0].held) == (None, [])


@pytest.mark.parametrize("body", ["raise bide.Retry(after=60)", "raise bide.Fail('x', 'nope')", "raise bide.Continue"])
def test_raising_wrongly_or_deferring_for_ever_is_a_plain_failure(app, sim, install, body):
    info = install(body).now().wait()
    assert (info.state, info.attempts <= 20, app.extensions.list()[0].held) == ("failed", True, [])


def test_the_host_learns_how_each_run_that_it_enqueued_ended(sim, install):
    runs = install("1 / given['n']").enqueue_many({"n": n} for n in range(3))
    sim.run()
    assert [run.state for run in runs] == ["failed", "succeeded", "succeeded"]


WRITES = """
for body in ("on", "on", "off", "on") if ctx.attempt == 1 else ("off", "new"):
    ctx.http.post(URL, content=body)
assert ctx.attempt > 1
ctx.state["done"] = 1
ctx.commit()
ctx.http.post(URL, content="new")
"""


@pytest.mark.parametrize("whose", ["host", "extension"])
def test_each_write_has_a_key_of_its_own_that_a_retry_repeats(app, sim, install, web, whose):
    code = WRITES.replace("URL", repr(web.url))
    if whose == "host":
        job = app.job(name="job", retry=bide.Fixed())(lambda ctx: exec(code, {"ctx": ctx}))
    else:
        job = install(code, "attempts = 2", [f"network:{web.url}"])
    info = job.now().wait()
    keys = [request.headers["idempotency-key"] for request in web.requests]
    assert (info.state, [keys.index(key) for key in keys]) == ("succeeded", [0, 0, 2, 3, 2, 5, 6])
    assert all(key.startswith(info.key) for key in keys)


def test_an_answers_text_follows_its_charset(outcome, web):
    web.answer = lambda request: (200, {"Content-Type": "text/plain; charset=iso-8859-1"}, "café".encode("latin-1"))
    assert outcome(f"ctx.http.get('{web.url}').text", [f"network:{web.url}"]) == "café"


def test_a_body_keeps_its_type_through_a_redirect(outcome, web):
    with Web() as other:
        web.answer = lambda request: (307, {"Location": other.url}, b"")
        outcome(f"ctx.http.post('{web.url}', json=[1]).status", [f"network:{web.url}", f"network:{other.url}"])
    assert (other.requests[0].body, other.requests[0].headers["content-type"]) == (b"[1]", "application/json")


def test_storage_lists_what_another_job_has_written_meanwhile(app, sim, install, reports):
    @app.extensions.call("sibling", needs="report")
    def sibling(extension):
        with app._runtime.write() as db:
            extensions.store(db, extension, {"theirs": "1"})

    body = "ctx.storage['ours'] = 1\nctx.call('sibling')\nctx.call('report', value=list(ctx.storage))"
    install(body).now().wait()
    assert reports == [["ours", "theirs"]]


def test_a_result_that_is_not_kept_need_not_be_json(sim, install):
    assert install("return object()").now().wait().state == "succeeded"


def test_storage_is_a_whole_mapping(outcome):
    uses = "[ctx.storage.setdefault('a', 1), len(ctx.storage), dict(ctx.storage.items()), ctx.storage.pop('a')]"
    assert outcome(uses) == [1, 1, {"a": 1}, 1]


def test_the_end_of_long_output_is_kept_and_a_generator_fails(sim, install, caplog):
    caplog.set_level(logging.DEBUG, "bide.extensions.output")
    install("print('line\\n' * 5000); 1 / 0").now().wait()
    assert "ZeroDivisionError: division by zero" in caplog.text
    assert install("yield").now().wait().state == "failed"


def test_a_hosts_call_cannot_be_async(app, reports):
    async def answer(extension):
        pass

    with pytest.raises(bide.InvalidInput, match="plain function"):
        app.extensions.call("answer", needs="report")(answer)
