"""What the user sets for an extension: its settings and its schedule."""

import json
import random
import threading
from contextlib import suppress

import keyring
import pytest
from support.servers import Web

import bide
from bide.extensions.manifests import read_manifest
from bide.extensions.packages import MANIFEST, Package

SETTINGS = """
[settings.title]
type = "text"
label = "A title"
default = "Notes"
[settings.count]
type = "number"
default = 10
min = 1
max = 100
[settings.loud]
type = "switch"
default = false
[settings.format]
type = "choice"
choices = ["html", "Markdown"]
[settings.server]
type = "url"
[settings.token]
type = "secret"
"""
SYNC = (
    "headers = {'x-token': ctx.settings['token'] or ''}; "
    "return ctx.http.get(given.get('url') or ctx.settings['server'], headers=headers).status"
)


def seen(app, job, **arguments):
    run = job.enqueue(**arguments)
    app.drain()
    return run.result()


def test_a_job_reads_defaults_and_then_what_the_user_typed(app, sim, install):
    job = install("return ctx.settings", SETTINGS)
    defaults = {"title": "Notes", "count": 10, "loud": False, "format": None, "server": None, "token": None}
    assert seen(app, job) == defaults
    app.extensions.configure("sample", {"count": " 2.5", "loud": "On", "format": "markdown", "token": "hunter2\r\n"})
    assert seen(app, job) == defaults | {"count": 2.5, "loud": True, "format": "Markdown", "token": "{secret:token}"}
    assert [each.value for each in app.extensions.get("sample").settings] == [
        "Notes",
        2.5,
        True,
        "Markdown",
        None,
        True,
    ]
    app.extensions.configure("sample", dict.fromkeys(defaults))
    assert seen(app, job) == defaults


@pytest.mark.parametrize(
    ("name", "value", "words"),
    [
        ("count", "many", "must be a number"),
        ("count", True, "must be a number"),
        ("count", "101", "from 1 to 100"),
        ("count", float("nan"), "from 1 to 100"),
        ("loud", "maybe", "yes or no"),
        ("format", "pdf", "one of html, Markdown"),
        ("title", "two\nlines", "one line"),
        ("title", "x" * 2001, "too long"),
        ("server", "example.org", "must be an address"),
        ("server", "file:///etc/passwd", "must be an address"),
        ("server", "https://me:hunter2@example.org", "no user or password$"),
        ("server", "https://example.org\\@example.com", "must be an address"),
        ("token", "é", "ASCII"),
        ("titel", "x", "did you mean 'title'"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_wrong_value_changes_nothing(app, install, name, value, words):
    install(settings=SETTINGS)
    before = app.extensions.get("sample")
    with pytest.raises(bide.BideError, match=words):
        app.extensions.configure("sample", {"loud": True, name: value})
    assert app.extensions.get("sample") == before


def test_a_url_stands_as_a_permission_for_its_origin_once_the_user_consents(app, install, web):
    job = install(SYNC, SETTINGS, ["network:{server}"])
    run = job.enqueue()
    app.drain()
    assert "needs_setting" in app.why("sample/main").codes
    values = {"server": f"{web.url}/notes", "token": "hunter2"}
    assert f"may now contact {web.url}," in " ".join(app.extensions.review_settings("sample", values))
    with pytest.raises(bide.Denied, match="needs the user's consent"):
        app.extensions.configure("sample", values)
    app.extensions.configure("sample", values, consent=True)
    app.drain()
    assert (run.result(), web.requests[0].path, web.requests[0].headers["x-token"]) == (200, "/notes", "hunter2")
    app.extensions.configure("sample", {"server": f"{web.url}/other"})
    with Web() as other, pytest.raises(bide.RunFailed, match="permission denied"):
        seen(app, job, url=other.url)
    assert other.requests == []


def test_a_token_that_is_given_with_a_new_server_is_never_paired_with_the_old_one(app, install, secrets, monkeypatch):
    install(SYNC, SETTINGS, ["network:{server}"])
    app.extensions.configure("sample", {"server": "https://old.example", "token": "old"}, consent=True)
    backend, pairs = keyring.get_keyring(), set()
    store = backend.set_password

    def note_pair():
        values = {setting.name: setting.value for setting in app.extensions.get("sample").settings}
        if values["token"]:
            pairs.add((values["server"], next(value for (_, name), value in secrets.items() if name == "token")))

    monkeypatch.setattr(backend, "set_password", lambda *given: (note_pair(), store(*given), note_pair()))
    app.extensions.configure("sample", {"server": "https://new.example", "token": "new"}, consent=True)
    note_pair()
    assert (pairs, len(secrets)) == ({("https://old.example", "old"), ("https://new.example", "new")}, 1)


def test_a_change_of_server_that_is_refused_leaves_the_token_too(app, install, secrets, monkeypatch):
    install(SYNC, SETTINGS, ["network:{server}"])
    app.extensions.configure("sample", {"server": "https://old.example", "token": "old"}, consent=True)
    before, new = app.extensions.get("sample").settings, {"server": "https://new.example", "token": "new"}
    with monkeypatch.context() as patch:
        patch.setattr(keyring.get_keyring(), "set_password", locked)
        with pytest.raises(bide.Conflict, match="keyring"):
            app.extensions.configure("sample", new, consent=True)
    app.extensions.set_interactive("sample", ["report", "secret:token", "network:https://old.example"])
    with pytest.raises(bide.Denied, match="in the foreground"):
        app.extensions.configure("sample", new, consent=True)
    assert (app.extensions.get("sample").settings, list(secrets.values())) == (before, ["old"])


def locked(*given):
    raise keyring.errors.KeyringLocked


@pytest.mark.parametrize("removal", ["unset", "uninstall"])
def test_a_secret_that_a_locked_keyring_kept_is_told_of_and_never_sent(app, install, web, monkeypatch, removal):
    body, permissions = f"ctx.http.get({web.url!r}, headers={{'x': ctx.secret('token')}})", [f"network:{web.url}"]
    install(body, SETTINGS, permissions)
    app.extensions.configure("sample", {"token": "hunter2"})
    monkeypatch.setattr(keyring.get_keyring(), "delete_password", locked)
    if removal == "unset":
        with pytest.raises(bide.Conflict, match="can no longer use that secret, but the keyring may still hold token"):
            app.extensions.configure("sample", {"token": None})
    else:
        with pytest.raises(bide.Conflict, match="sample is uninstalled, but the keyring may still hold token"):
            app.extensions.uninstall("sample")
        install(body, SETTINGS, permissions)
    with pytest.raises(bide.RunFailed, match="permission denied"):
        seen(app, app.get("sample/main"))
    assert web.requests == []


def test_an_extension_whose_secret_was_never_set_needs_no_keyring(app, install, monkeypatch):
    install(SYNC, SETTINGS)
    monkeypatch.setattr(keyring.get_keyring(), "get_password", locked)
    app.extensions.configure("sample", {"token": ""})
    app.extensions.uninstall("sample")
    assert app.extensions.list() == []


def test_a_url_that_is_no_permission_reaches_nothing_and_an_update_cannot_make_it_one(app, install, write, web):
    job = install(SYNC, SETTINGS)
    app.extensions.configure("sample", {"server": web.url})
    assert app.extensions.update(write(SYNC, 'permissions = ["network:{server}"]' + SETTINGS, version="2")).wider
    with pytest.raises(bide.RunFailed, match="permission denied"):
        seen(app, job)
    assert web.requests == []


def test_a_new_default_server_needs_consent_and_a_policy_binds_the_users(app, install, write):
    declared = 'permissions = ["network:{server}"]\n[settings.server]\ntype = "url"\ndefault = "https://%s.example"'
    app.extensions.install(app.extensions.review(write(settings=declared % "one")))
    assert app.extensions.update(write(settings=declared % "two", version="2")).wider
    app.policy.set_built_in(permissions=["network:https://one.example"])
    with pytest.raises(bide.Denied, match="policy forbids"):
        app.extensions.configure("sample", {"server": "https://three.example"}, consent=True)


def test_a_running_attempt_loses_the_server_that_the_user_has_left(app, install, web):
    waiting, changed = threading.Event(), threading.Event()
    app.extensions.call("wait", needs="report")(lambda extension: waiting.set() or changed.wait())
    job = install(f"ctx.call('wait'); {SYNC}", SETTINGS, ["network:{server}"])
    app.extensions.configure("sample", {"server": web.url}, consent=True)
    with app.running():
        run = job.now()
        waiting.wait()
        app.extensions.configure("sample", {"server": None})
        changed.set()
        assert (run.wait("30s").state, web.requests) == ("unknown", [])


def test_the_user_changes_a_schedule_within_the_policy_and_it_outlasts_an_update(app, sim, install, write, reports):
    install("ctx.call('report', value=1)", 'every = "1h"')
    with pytest.raises(bide.Denied, match="more often than every 15m"):
        app.extensions.set_schedule("sample", "main", bide.Every("1m"))
    app.extensions.set_schedule("sample", "main", bide.Every("8h"))
    app.extensions.update(write("ctx.call('report', value=2)", 'permissions = ["report"]\nevery = "2h"', version="2"))
    sim.advance("11h")
    assert (reports, app.extensions.get("sample").jobs[0].rescheduled) == ([2], True)
    app.extensions.set_schedule("sample", "main", None)
    assert app.extensions.get("sample").jobs[0].runs == "every 2h, up to 30m later"


ODD = [
    "",
    " ",
    "0",
    "-1e999",
    "1e5",
    "9" * 400,
    "٣",
    "on",
    "html",
    "\0",
    "\ud800",
    "\u202eevil",
    "http://",
    "http://[",
    "//x",
]
ODD += [
    "https://example.org:99999",
    "https://例え.jp/a",
    "http://a..b",
    "{secret:token}",
    1,
    10**400,
    0.5,
    True,
    [],
    {},
    b"x",
]


def test_any_value_is_refused_or_reads_back_the_same():
    manifest = f'id = "a"\nversion = "1"\n[jobs.b]\nhandler = "c:d"\n{SETTINGS}'
    declared = read_manifest(Package({MANIFEST: manifest.encode(), "c.py": b""})).settings
    chance, accepted = random.Random(17), 0
    texts = [each for each in ODD if isinstance(each, str)]
    for value in [*ODD, *("".join(chance.choices(texts, k=3)) for _ in range(1000))]:
        for setting in declared.values():
            with suppress(bide.InvalidInput):
                parsed = setting.parse(value, "it")
                stored = json.dumps(parsed, allow_nan=False, ensure_ascii=False).encode()
                assert setting.parse(json.loads(stored), "it") == parsed
                accepted += 1
    assert accepted > 500


def test_any_declaration_is_refused_or_has_a_default_of_its_type():
    chance, accepted = random.Random(17), 0
    values = [
        '"a"',
        '""',
        '"https://example.org"',
        "1",
        "-5",
        "nan",
        "inf",
        "true",
        '["a"]',
        "[1]",
        "{}",
        "1979-05-27",
        '"\\u001b"',
    ]
    types = {
        "text": str,
        "number": int | float,
        "switch": bool,
        "choice": str,
        "url": str,
        "secret": None,
        "date": None,
    }
    for _ in range(2000):
        kind, keys = (
            chance.choice(list(types)),
            chance.sample(["default", "label", "choices", "min", "max"], chance.randrange(3)),
        )
        table = f'[settings.x]\ntype = "{kind}"\n' + "".join(f"{key} = {chance.choice(values)}\n" for key in keys)
        manifest = f'id = "a"\nversion = "1"\n[jobs.b]\nhandler = "c:d"\n{table}'
        with suppress(bide.InvalidInput):
            default = read_manifest(Package({MANIFEST: manifest.encode(), "c.py": b""})).values["x"]
            assert default is None or isinstance(default, types[kind])
            accepted += 1
    assert accepted > 300
