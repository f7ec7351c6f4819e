"""Signed packages: pinned keys, versions, going back, revocation, and damage."""

import random
import threading
from itertools import pairwise

import msgspec
import pytest
from support.project import eventually

import bide
from bide.extensions import packages, signatures, versions
from bide.extensions.packages import MANIFEST, Package


@pytest.fixture
def keys(tmp_path):
    return {name: signatures.make_key(tmp_path / name) for name in ("author", "stranger", "host")}


@pytest.fixture
def pack(write, keys, tmp_path):
    def pack(version, key="author", settings="", host=None):
        folder = write(f"return {version!r}", settings, version=version)
        if host:
            (folder / MANIFEST).write_text(f'host = "{host}"\n' + (folder / MANIFEST).read_text())
        path = tmp_path / f"{version}-{key}.bidex"
        path.write_bytes(Package.from_folder(folder).signed_with(tmp_path / key).archive)
        return path

    return pack


def running_version(app):
    run = app.get("sample/main").enqueue()
    app.drain()
    return run.result()


def test_the_first_key_is_pinned_and_versions_only_rise(app, sim, pack, keys, write):
    extensions = app.extensions
    stale = extensions.review(pack("1.2"))
    extensions.install(extensions.review(pack("1.9")))
    extensions.update(pack("1.10").read_bytes())
    extensions.revoke("sample")
    extensions.install(extensions.pending("sample"))
    refused = {"another key": pack("2", "stranger"), "not signed": write(version="2"), "older than": pack("1.9")}
    for words, source in refused.items():
        for action in (extensions.review, extensions.update):
            with pytest.raises(bide.Denied, match=words):
                action(source)
    with pytest.raises(bide.Denied, match="older than"):
        extensions.install(stale)
    assert (running_version(app), extensions.get("sample").key) == ("1.10", keys["author"])
    extensions.uninstall("sample")
    assert extensions.review(refused["another key"]).key == keys["stranger"]


def test_it_must_fit_the_hosts_version_now_and_later(app, pack):
    with pytest.raises(bide.Denied, match="does not say which"):
        app.extensions.review(pack("1", host=">=1.2, <2"))
    app.extensions.host_version("1.10")
    app.extensions.install(app.extensions.review(pack("1", host=">=1.2, <2")))
    with pytest.raises(bide.Denied, match=r"is for versions >=2 of its app, and this is 1\.10"):
        app.extensions.update(pack("2", host=">=2"))
    app.extensions.host_version("2.0")
    run = app.get("sample/main").enqueue()
    app.drain()
    assert (run.state, "this is 2.0" in app.extensions.get("sample").held[0]) == ("ready", True)


def test_the_user_can_go_back_once_and_consents_to_what_that_widens(app, sim, pack):
    app.extensions.install(app.extensions.review(pack("1", settings='permissions = ["folder"]')))
    app.extensions.update(pack("2"))
    app.extensions.update(pack("3"))
    assert (app.extensions.rollback("sample").wider, running_version(app)) == (False, "2")
    with pytest.raises(bide.Conflict, match="no previous version"):
        app.extensions.rollback("sample")
    app.extensions.update(pack("4", settings='cpu = "1s"'))
    assert (app.extensions.rollback("sample").wider, running_version(app)) == (True, "4")
    app.extensions.install(app.extensions.pending("sample"))
    assert running_version(app) == "2"


def test_an_update_that_asks_for_no_more_lets_the_attempt_finish(app, install, write):
    waiting, updated = threading.Event(), threading.Event()
    app.extensions.call("wait", needs="report")(lambda extension: waiting.set() or updated.wait())
    job = install("ctx.call('wait'); ctx.storage['k'] = 1; ctx.commit(); return 'old'")
    with app.running():
        run = job.enqueue()
        waiting.wait()
        app.extensions.update(write("return ['new', ctx.storage['k']]", version="2"))
        updated.set()
        assert (run.result("30s"), job.enqueue().result("30s")) == ("old", ["new", 1])


def test_a_daemon_starts_again_with_its_update(app, install, write, reports):
    body = "ctx.call('report', value={}); time.sleep(600)"
    install(body.format(1), "daemon = true", consent={"daemon": True})
    with app.running(grace="0"):
        eventually(lambda: reports)
        app.extensions.update(write(body.format(2), 'permissions = ["report"]\ndaemon = true', version="2"))
        eventually(lambda: reports == [1, 2])


@pytest.fixture
def signed_list(tmp_path, keys):
    def signed_list(text, key="host"):
        (tmp_path / "list.toml").write_text(text)
        (tmp_path / "list.json").write_bytes(signatures.sign_revocations(tmp_path / "list.toml", tmp_path / key))
        return tmp_path / "list.json"

    return signed_list


def test_a_signed_list_revokes_a_package_or_a_key(app, sim, pack, keys, signed_list):
    extensions = app.extensions
    extensions.install(extensions.review(pack("1")))
    run = app.get("sample/main").options(delay="1h").enqueue()
    first = 'serial = 1\n[packages]\nsample = "<2"'
    with pytest.raises(bide.Denied, match="another key"):
        extensions.apply_revocations(signed_list(first, "stranger"), keys["host"])
    assert (extensions.apply_revocations(signed_list(first), keys["host"]), run.state) == (["sample"], "cancelled")
    with pytest.raises(bide.Denied, match="revoked by this app"):
        extensions.pending("sample")
    extensions.install(extensions.review(pack("2")))
    with pytest.raises(bide.Denied, match="revoked by this app"):
        extensions.rollback("sample")
    assert extensions.apply_revocations(signed_list(f"serial = 2\nkeys = ['{keys['author']}']"), keys["host"]) == [
        "sample"
    ]
    with pytest.raises(bide.Denied, match="no newer"):
        extensions.apply_revocations(signed_list(first), keys["host"])
    extensions.uninstall("sample")
    with pytest.raises(bide.Denied, match="revoked by this app"):
        extensions.review(pack("3"))


def test_a_damaged_or_oversized_package_changes_nothing(app, pack):
    app.extensions.install(app.extensions.review(pack("1")))
    before, good, chance = app.extensions.list(), pack("2").read_bytes(), random.Random(17)
    damaged = [good[:length] for length in range(len(good))] + [good + b"\0", good + bytes(packages.LARGEST_PACKAGE)]
    damaged += [good[:at] + bytes([good[at] ^ chance.randrange(1, 256)]) + good[at + 1 :] for at in range(len(good))]
    for content in damaged:
        with pytest.raises(bide.InvalidInput):
            app.extensions.update(content)
    assert app.extensions.list() == before


def test_whatever_an_author_signs_is_refused_or_unpacks_inside_its_folder(keys, tmp_path):
    key, chance, unpacked = signatures.read_key(tmp_path / "author"), random.Random(17), 0
    parts = ["a", "b", "..", ".", "", "C:", "a\\b", "\0", "é", "x" * 300, "/"]
    for number in range(400):
        files = {"/".join(chance.choices(parts, [9, 9, *[1] * 9], k=chance.randint(1, 3))): b"x" for _ in range(2)}
        body = bytearray(msgspec.msgpack.encode({MANIFEST: b""} | files))
        if number % 2:
            body[chance.randrange(len(body))] = chance.randrange(256)
        magic = b"bide extension 1\0"
        try:
            package = Package.read(magic + key.public_key().public_bytes_raw() + key.sign(magic + body) + bytes(body))
        except bide.InvalidInput:
            continue
        folder = tmp_path / "unpacked" / str(number)
        package.unpack(folder)
        assert sum(path.is_file() for path in folder.rglob("*")) == len(package.files)
        unpacked += 1
    assert unpacked > 20


def test_a_bundle_carries_the_signature(app, pack, keys, tmp_path):
    app.extensions.install(app.extensions.review(pack("1")))
    app.export_bundle(tmp_path / "bundle")
    other = bide.App("other")
    other.import_bundle(tmp_path / "bundle")
    other.extensions.install(other.extensions.pending("sample"))
    assert other.extensions.get("sample").key == keys["author"]
    other.close()


def test_versions_are_ordered_as_people_mean_them():
    rising = [
        "0.9",
        "1.0.dev1",
        "1.0-alpha",
        "1.0.0-beta.2",
        "1.0.0-beta.10",
        "1.0rc1",
        "1",
        "1.0.post1",
        "1.2",
        "v1.10",
    ]
    assert all(versions.order(lower) < versions.order(higher) for lower, higher in pairwise(rising))
    assert versions.order("1.0.0+build.5") == versions.order("1")
