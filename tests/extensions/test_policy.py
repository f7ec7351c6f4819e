import json
from itertools import count

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.project import eventually

import bide
from bide.model.grants import Grant, Sandboxed
from bide.model.policy import BACKGROUND, Layer, Policy, SignedPolicy
from bide.model.settings import Settings
from bide.model.spec import JobSpec
from bide.rules import authority


@pytest.fixture
def sign(app, tmp_path):
    """Sign a policy with the key `sign.public`, and return its file."""
    epochs = count(1)

    def sign(text="", layer="device", key="key", valid_for="1d"):
        epoch = next(epochs)
        (source := tmp_path / "policy.toml").write_text(
            f'layer = "{layer}"\nepoch = {epoch}\nvalid_for = "{valid_for}"\n{text}'
        )
        (signed := tmp_path / f"{epoch}.json").write_bytes(app.policy.sign(source, tmp_path / key))
        return signed

    sign.public = app.policy.make_key(tmp_path / "key")
    return sign


def test_once_a_key_is_pinned_a_missing_or_stale_policy_denies(app, sim, install, sign, reports):
    job = install("ctx.call('report', value=1)")
    app.policy.pin(sign.public)
    run = job.now(force=True)
    sim.run()
    assert (run.state, app.why("sample/main").codes) == ("ready", ["device_policy"])
    app.policy.apply(sign())
    assert run.wait().state == "succeeded"
    sim.advance("1d")
    job.now()
    sim.run()
    assert (len(reports), "that policy has expired" in app.why("sample/main").reasons[0].message) == (1, True)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('min_interval = "2h"', "running more often than every 2h"),
        ('background = ["Event"]', "scheduled work"),
        ('extensions = ["approved-*"]', "the extension sample"),
        ("jobs = 1", "more than 1 jobs in an extension"),
        ('permissions = ["network:*"]', "the permission report"),
    ],
)
def test_why_names_the_layer_that_holds_a_run(app, sim, install, sign, reports, text, words):
    install("ctx.call('report', value=1)", 'every = "1h"\n[jobs.other]\nhandler = "code_:main"')
    for layer in ("device", "privacy"):
        app.policy.pin(sign.public, layer)
    app.policy.apply(sign())
    app.policy.apply(sign(text, "privacy"))
    sim.advance("90m")
    app.privacy.anonymous()
    sim.advance("5h")
    assert (len(reports), [reason.message for reason in app.why("sample/main").reasons]) == (
        1,
        [f"the privacy policy forbids {words}"],
    )


def test_a_signed_policy_narrows_a_budget_and_cannot_widen_one(app, sim, install, sign):
    app.policy.pin(sign.public)
    app.policy.apply(sign('writes = "1KiB"\nmin_interval = "1s"'))
    assert "write budget of 1 KiB" in install("ctx.storage['k'] = 'x' * 2000").now().wait().error
    with pytest.raises(bide.Denied, match="the built-in policy forbids running more often"):
        install(settings='every = "1m"', id="eager")


@pytest.mark.parametrize("how", ["narrowed", "expired"])
def test_it_takes_effect_on_running_work_at_once(app, install, sign, reports, how):
    app.policy.pin(sign.public)
    job = install("ctx.call('report', value=1); time.sleep(600)", "idempotent = true")
    app.policy.apply(sign(valid_for="3s" if how == "expired" else "1d"))
    with app.running():
        run = job.now()
        eventually(lambda: reports)
        if how == "narrowed":
            app.policy.apply(sign("extensions = []"))
        eventually(lambda: run.state == "ready")
        assert (run.info().spent, "device policy" in run.info().error) == (0, True)


def test_a_bad_policy_is_refused_with_its_cause_and_changes_nothing(app, sim, sign, tmp_path):
    app.policy.pin(sign.public)
    app.policy.make_key(tmp_path / "other key")
    older, current = sign(), sign("jobs = 5")
    app.policy.apply(current)
    before, document = app.policy.list(), json.loads(current.read_text())
    widened = document | {"signed": document["signed"] | {"epoch": 99, "policy": {}}}
    stale = sign(valid_for="1s")
    sim.advance("2s")
    for content, words in (
        (older.read_text(), "older than this store allows"),
        (stale.read_text(), "valid only from"),
        (json.dumps(widened), "changed after it was signed"),
        (json.dumps({"signed": document["signed"]}), "is unsigned"),
        (current.read_text()[:-20], "is damaged"),
        ((tmp_path / "policy.toml").read_text(), "was never signed"),
        (" " * 200_000, "too large"),
        (sign(key="other key").read_text(), "a key other than the pinned one"),
        (sign(layer="privacy").read_text(), "no key is pinned for the privacy policy"),
    ):
        (tmp_path / "bad").write_text(content)
        with pytest.raises(bide.BideError, match=words):
            app.policy.apply(tmp_path / "bad")
    assert app.policy.list() == before
    (tmp_path / "resaved").write_text("\ufeff" + json.dumps(document, indent=7, sort_keys=True), newline="\r\n")
    assert app.policy.apply(tmp_path / "resaved").limits == {"jobs": "5"}


def optional(strategy):
    return st.none() | strategy


def some(*words):
    return st.lists(st.sampled_from(words), unique=True).map(tuple)


PERMISSIONS = ("network:https://a.test", "network:https://b.test", "notes")
policies = st.builds(
    Policy,
    extensions=optional(some("sample", "s*", "other")),
    background=optional(some(*BACKGROUND)),
    permissions=optional(some(*PERMISSIONS, "network:*")),
    periodic_network=optional(st.booleans()),
    min_interval=optional(st.integers(1, 10**7)),
    timer_step=optional(st.integers(1, 10**6)),
    memory=optional(st.integers(1, 2**31)),
)
specs = st.builds(
    lambda on, permissions: JobSpec(
        "sample/main", Sandboxed("a:b", permissions=permissions, network=1, writes=1), extension="sample", on=on
    ),
    some(bide.Every("15m"), bide.Every("2h"), bide.Event("e")),
    some(*PERMISSIONS),
)


@settings(derandomize=True, database=None, deadline=None, max_examples=200)
@given(st.dictionaries(st.sampled_from(["device", "tenant", "privacy"]), policies, min_size=1), specs)
def test_no_stack_of_policies_gives_more_than_its_narrowest_layer(stack, spec):
    def under(layers):
        return Settings(
            anonymous=True,
            layers={name: Layer("", 1, SignedPolicy(name, 1, 0, 9, layer)) for name, layer in layers.items()},
        )

    grant, whole = Grant("sample", "1", "", "enabled", 1, 0), under(stack)
    for alone in [under({}), *(under({name: layer}) for name, layer in stack.items())]:
        assert set(authority.denials(spec, grant, alone, 1)) <= set(authority.denials(spec, grant, whole, 1))
        assert authority.ceiling(whole, "memory") <= authority.ceiling(alone, "memory")
        assert authority.timer_step(whole) >= authority.timer_step(alone)
    for layer in stack.values():
        assert authority.ceiling(whole, "memory") <= (layer.memory or 2**31)
        if layer.extensions == () or (layer.permissions == () and spec.sandboxed.permissions):
            assert authority.denials(spec, grant, whole, 1)


def test_a_signed_timeout_binds_the_foreground_too(app, install, sign):
    app.policy.pin(sign.public)
    app.policy.apply(sign('timeout = "300ms"'))
    run = install("ctx.promote('long'); time.sleep(600)", permissions=["foreground"]).now()
    assert "a policy's limit" in app.finish([run])[0].error
