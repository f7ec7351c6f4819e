"""Finding, adding and disabling sources, retention, and the doctor's checks."""

import os
import shutil
from collections import namedtuple
from datetime import UTC, datetime

import psutil
import pytest
from usage import logs
from usage.logs import collected, opening, response, rollout, token_count, transcript, write

import bide
import bide.usage
from bide.usage.mounts import unsafe_mount


def test_the_agents_variables_replace_the_default_roots(collector, home, tmp_path, monkeypatch):
    other, third = tmp_path.resolve() / "other", tmp_path.resolve() / "third"
    write(transcript(home), response("unseen", 10_000))
    write(transcript(other), response("a", 1))
    write(transcript(third), response("a", 1), response("b", 2))
    write(rollout(other, "a"), opening("a"), token_count(10, 10))
    write(logs.chat(other), logs.reply("a", 100))
    db = logs.OpenCode(other)
    db.put(a=logs.message(1, 1000))
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", f"{other}/.claude, {third}/.claude")
    monkeypatch.setenv("CODEX_HOME", f"{other}/.codex")
    monkeypatch.setenv("GEMINI_CLI_HOME", str(other))
    monkeypatch.setenv(
        "OPENCODE_DB", str(db.path.rename(other / ("mine #%.sqlite" if os.name == "nt" else "mine ?#%.sqlite")))
    )
    assert collected(collector) == (5, 1113)
    assert [source.name for source in collector.sources()] == ["claude", "claude-2", "codex", "gemini", "opencode"]


@pytest.mark.parametrize("named", ["", ".claude/", ".claude/projects", ".claude/projects/-work"])
def test_a_manual_root_may_be_named_by_a_folder_near_it(collector, tmp_path, named):
    backup = tmp_path.resolve() / "backup"
    write(transcript(backup), response("a"))
    collector.add_source("Claude", f"{backup}/{named}")
    assert [(source.root, source.manual) for source in collector.sources()] == [(str(backup / ".claude"), True)]
    assert collected(collector) == (1, 10)


def test_a_root_or_an_agent_that_does_not_exist_is_refused(collector, home):
    with pytest.raises(bide.InvalidInput, match="does not exist"):
        collector.add_source("claude", home / "typo")
    with pytest.raises(bide.NotFound, match="claude, codex"):
        collector.add_source("clod", home)


def test_manual_roots_only_reads_nothing_else_and_keeps_history(collector, home, tmp_path):
    found = write(transcript(home), response("a", 1))
    collector.collect()
    collector.configure(manual_roots_only=True)
    logs.append(found, response("b", 10))
    write(logs.chat(home), logs.reply("a", 100))
    collector.add_source("claude", write(transcript(tmp_path / "backup"), response("c", 1000)).parents[2])
    assert collected(collector) == (2, 1001)
    assert [job.name for job in collector.app.status().jobs] == ["usage/claude-2"]


def test_a_disabled_or_removed_source_keeps_its_history(collector, home, tmp_path):
    found = write(transcript(home), response("a", 1))
    name = collector.add_source("codex", write(rollout(tmp_path / "b", "a"), token_count(10, 10)).parents[4])
    collector.collect()
    collector.enable_source("claude", False)
    collector.remove_source(name)
    logs.append(found, response("b", 100))
    assert collected(collector) == (2, 11)
    collector.enable_source("claude")
    assert collected(collector) == (3, 111)
    with pytest.raises(bide.Conflict, match="disable claude"):
        collector.remove_source("claude")


@pytest.mark.skipif(os.name == "nt" or os.geteuid() == 0, reason="root may read anything")
def test_a_folder_that_may_not_be_read_is_reported_and_the_rest_is_read(collector, home):
    write(transcript(home), response("a"))
    closed = write(transcript(home, "../closed/b"), response("b")).parent.resolve()
    closed.chmod(0)
    try:
        assert collector.collect()[0].error == f"{closed}: Permission denied"
        assert collector.report().totals.calls == 1
    finally:
        closed.chmod(0o700)
    assert collected(collector) == (2, 20)


@pytest.mark.skipif(os.name == "nt" or os.geteuid() == 0, reason="root may write anywhere")
def test_a_database_in_a_read_only_folder(collector, home):
    db = logs.OpenCode(home)
    db.put(a=logs.message(1, 5))
    db.path.parent.chmod(0o500)
    try:
        assert collected(collector) == (1, 5)
    finally:
        db.path.parent.chmod(0o700)


def test_another_package_adds_an_adapter_through_an_entry_point(collector, home, tmp_path, monkeypatch):
    write(tmp_path / "site" / "plug-1.dist-info" / "METADATA", b"Name: plug\nVersion: 1\n")
    points = b"[bide.usage.adapters]\nclone = plug:adapter\nbroken = no_such_module:adapter\n"
    write(tmp_path / "site" / "plug-1.dist-info" / "entry_points.txt", points)
    code = "from bide.usage.adapters.claude import Claude\nclass Clone(Claude): name = 'clone'\nadapter = Clone()"
    write(tmp_path / "site" / "plug.py", code.encode())
    monkeypatch.syspath_prepend(tmp_path / "site")
    write(transcript(home), response("a"))
    collector.collect()
    assert {row.labels["source"] for row in collector.report(by=["source"]).rows} == {"claude", "clone"}


def detailed(collector):
    with collector.app.tables.read() as sql:
        return sql.execute("SELECT sum(length(ids) / 8 - folded) FROM usage_pages").fetchone()[0]


def test_retention_changes_no_report_and_a_rescan_counts_nothing_again(collector, sim, corpus, monkeypatch):
    monkeypatch.setattr("bide.usage.storage.ledger._PAGES_FOLDED_AT_ONCE", 1)
    write(transcript(corpus), response("recent", at="2029-12-31T00:00:00Z"))
    collector.collect()
    before = collector.report(by=["model", "conversation"], tz="Asia/Kathmandu")
    assert detailed(collector) == before.totals.calls
    collector.configure(retention="30d")
    collector.collect()
    assert detailed(collector) == 1
    shutil.copytree(corpus / ".codex", corpus / "copy", copy_function=os.link)
    collector.add_source("codex", corpus / "copy")
    with collector.app.tables.write() as sql:
        sql.execute("DELETE FROM usage_files")
    collector.collect()
    assert collector.report(by=["model", "conversation"], tz="Asia/Kathmandu") == before


def test_a_folded_call_is_still_recognised_after_a_late_link(collector, sim, home):
    collector.configure(retention="1d")
    write(rollout(home, "c"), opening("c", forked_from_id="b"), token_count(1, 1), token_count(3, 2))
    collector.collect()
    assert detailed(collector) == 0
    write(rollout(home, "a"), opening("a"), token_count(1, 1))
    collector.collect()
    write(rollout(home, "b"), opening("b", forked_from_id="a"), token_count(1, 1), token_count(3, 2))
    assert collected(collector) == (2, 3)


def test_a_clock_that_leaps_folds_nothing(collector, sim, home):
    write(transcript(home), response("a"))
    collector.enable(retention="90d")
    sim.advance("1m")
    sim.set_clock(datetime(2098, 1, 1, tzinfo=UTC))
    sim.advance("2h")
    assert len(collector.app.runs("usage-maintenance")) > 1
    assert detailed(collector) == 1


MOUNTS = [("/", "ext4", "rw"), ("/mnt/c", "9p", "rw"), ("/net", "fuse.sshfs", "rw"), ("/net/disk", "xfs", "rw")]


@pytest.mark.parametrize(
    ("path", "words"),
    [
        ("/home/me/a.db", None),
        ("/mnt/cdrom/a.db", None),
        ("/net/disk/a.db", None),
        ("/mnt/c/a.db", "a mount shared with another operating system (9p at /mnt/c)"),
        ("/net/a.db", "a network mount (fuse.sshfs at /net)"),
        (r"\\wsl$\Ubuntu\a.db", "a network share"),
    ],
)
def test_the_nearest_mount_decides(path, words):
    assert unsafe_mount(path, MOUNTS) == words


def test_the_check_flags_the_store_and_live_databases_but_not_plain_logs(collector, home, tmp_path, monkeypatch):
    logs.OpenCode(home)
    write(transcript(home), response("a"))
    collector.collect()
    assert list(bide.usage.check(collector.app)) == []
    mount = namedtuple("Mount", "mountpoint fstype opts")(str(tmp_path.resolve()), "nfs4", "rw")
    monkeypatch.setattr(psutil, "disk_partitions", lambda all: [mount])
    assert [subject for subject, _ in bide.usage.check(collector.app)] == ["store", "source opencode"]


def test_a_found_source_cannot_be_enabled_while_only_manual_roots_are_read(collector, home):
    (home / ".claude" / "projects").mkdir(parents=True)
    collector.collect()
    collector.configure(manual_roots_only=True)
    with pytest.raises(bide.Conflict, match="manual_roots_only"):
        collector.enable_source("claude")
