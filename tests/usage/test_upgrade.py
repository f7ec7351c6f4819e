"""Tables that the first release filled."""

import shutil
from pathlib import Path

import pytest
from usage import logs
from usage.logs import collected, everything, transcript, write
from usage.released.history import relayed, write_logs

import bide
from bide.usage import Collector
from bide.usage.storage import schema

AS_RELEASED, IN_TRUTH = (9, 6565), (11, 6775)


def fill(collector, dump):
    collector.app.tables.migrate("usage", schema._SCRIPTS[:1])
    with collector.app.tables.write() as sql:
        for statement in (Path(__file__).parent / "released" / f"{dump}.sql").read_text().splitlines():
            sql.execute(statement)


@pytest.fixture(params=["detailed", "folded"])
def dump(request, collector):
    fill(collector, request.param)
    return request.param


def test_where_the_logs_are_gone_it_keeps_what_it_has_but_no_wrong_price(collector, dump):
    assert collected(collector) == AS_RELEASED
    assert collector.report().unpriced_models == ["claude-opus-4-6-fast"]


def test_where_the_logs_exist_it_becomes_what_a_new_store_would_be(collector, dump, home, tmp_path):
    write_logs(home)
    new = Collector(bide.App("new", data_dir=tmp_path / "new"))
    assert collected(new) == IN_TRUTH
    for _ in range(2):
        assert collected(collector) == IN_TRUTH
        assert collector.report().totals == new.report().totals
        if dump == "detailed":
            assert everything(collector) == everything(new)
        logs.forget_cursors(collector)
    new.app.close()


def test_where_only_copies_are_left_nothing_counts_twice(collector, dump, home):
    write_logs(home)
    transcript(home).unlink()
    logs.rollout(home, "a").unlink()
    assert collected(collector) == AS_RELEASED


def test_later_calls_through_the_same_relay_count(collector, dump, home):
    write(transcript(home, "later"), relayed(8, 100_000), relayed(9, 1_000_000))
    assert collected(collector) == (AS_RELEASED[0] + 2, AS_RELEASED[1] + 1_100_000)


def test_logs_that_had_been_read_to_their_end_are_read_again(collector):
    collector.app.tables.migrate("usage", schema._SCRIPTS[:1])
    with collector.app.tables.write() as sql:
        for id, agent in enumerate(("claude", "codex", "opencode")):
            sql.execute(
                "INSERT INTO usage_sources (id, name, agent, root, manual) VALUES (?1, ?2, ?2, '/', 0)", (id, agent)
            )
            sql.execute("INSERT INTO usage_files VALUES (?, x'00', x'00', 1, 0, x'00')", (id,))
    collector.configure()
    with collector.app.tables.read() as sql:
        assert sql.execute("SELECT source FROM usage_files").fetchall() == [(2,)]


def test_it_can_be_exchanged_with_a_machine_that_has_the_logs(collector, dump, home, tmp_path):
    collector.export_calls(tmp_path / "old")
    write_logs(home)
    new = Collector(bide.App("new", data_dir=tmp_path / "new"))
    new.collect()
    new.export_calls(tmp_path / "new.usage")
    shutil.rmtree(home)
    assert new.import_calls(tmp_path / "old").new_calls == 0
    collector.import_calls(tmp_path / "new.usage")
    for one in (new, collector):
        assert (one.report().totals.calls, one.report().totals.output) == IN_TRUTH
    new.app.close()
