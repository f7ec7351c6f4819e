"""Exports, imports and sync."""

import gzip
import json
import os
import random
import shutil
import sys

import pytest
from support.mutating import mutations
from usage import logs
from usage import more_logs as more
from usage.logs import append, collected, everything, opening, response, rollout, token_count, transcript, write

import bide
from bide.usage import Collector
from bide.usage.exchange import export_file

OLD = "2020-01-01T12:00:00Z"


def send(one, other, path):
    one.collect()
    one.export_calls(path)
    return other.import_calls(path)


def by_machine(collector):
    return {row.labels["machine"]: row.output for row in collector.report(None, by=["machine"]).rows}


@pytest.fixture
def pair(machine):
    """Each has a call of its own, and both have the logs of two more."""
    laptop, desk = machine("laptop"), machine("desk")
    for one, output in ((laptop, 1), (desk, 10)):
        write(transcript(one.home, "own"), response(f"own {output}", output, at=OLD, sessionId=str(output)))
        write(transcript(one.home, "shared"), response("shared", 100, at=OLD))
    history = [token_count(1000, 1000, OLD)]
    write(rollout(laptop.home, "a"), opening("a"), *history)
    write(rollout(desk.home, "a"), opening("a", forked_from_id="z"), *history)
    return laptop, desk


def test_imports_count_nothing_twice_and_both_machines_come_to_agree(pair, tmp_path):
    laptop, desk = pair
    desk.collect()
    assert [send(laptop, desk, tmp_path / "file").new_calls for _ in range(2)] == [1, 0]
    assert send(desk, laptop, tmp_path / "file").new_calls == 1
    assert collected(laptop) == collected(desk) == (4, 1111)
    assert everything(laptop, "machine") == everything(desk, "machine")
    assert by_machine(desk) in ({"laptop": 1101, "desk": 10}, {"laptop": 1, "desk": 1110})
    assert desk.report(only={"machine": "laptop"}).totals.output == by_machine(desk)["laptop"]
    with pytest.raises(bide.InvalidInput, match="use desk, laptop"):
        desk.report(only={"machine": "lapptop"})


@pytest.mark.parametrize("folding", [[0], [1], [0, 1]])
@pytest.mark.parametrize("read_first", [True, False])
def test_folded_periods_survive_and_overlap_nothing(pair, tmp_path, folding, read_first):
    laptop, desk = pair
    for number in folding:
        pair[number].configure(retention="1d")
    if read_first:
        desk.collect()
    for _ in range(2):
        send(laptop, desk, tmp_path / "file")
        send(desk, laptop, tmp_path / "file")
        assert collected(laptop) == collected(desk) == (4, 1111)
        assert everything(laptop, "machine") == everything(desk, "machine")


def test_a_call_that_grows_or_is_withdrawn_after_an_export_is_corrected_by_the_next(machine, tmp_path):
    one, other = machine("one"), machine("other")
    path, db = write(transcript(one.home), response("a", 1)), logs.OpenCode(one.home)
    one.add_source("opencode", db.path.parent)
    for streamed, row in ((1, 20), (500, 30), (500, 20)):
        append(path, response("a", streamed))
        db.put(a=logs.message(1, row))
        send(one, other, tmp_path / "file")
        send(other, one, tmp_path / "file")
        assert collected(one) == collected(other) == (2, streamed + row)


def test_running_sums_that_two_machines_read_at_different_times_count_once(machine, tmp_path):
    pair = machine("early"), machine("late")
    for one, session in zip(pair, (more.hermes_session(1, 10), more.hermes_session(3, 110)), strict=True):
        one.add_source("hermes", logs.database(one.home / ".hermes" / "state.db", sessions=[session]).parent)
    send(*pair, tmp_path / "file")
    assert collected(pair[1]) == (3, 110)
    assert [send(pair[1], pair[0], tmp_path / "file").calls for _ in range(2)] == [3, 3]


def test_an_export_holds_no_text_and_no_path_of_a_log_and_replaces_only_an_export(pair, tmp_path):
    send(*pair, tmp_path / "file")
    text = gzip.decompress((tmp_path / "file").read_bytes())
    assert (b"claude-haiku-4-5" in text, b"private thought" in text, b".jsonl" in text) == (True, False, False)
    with pytest.raises(bide.Conflict, match="left alone"):
        pair[0].export_calls(write(tmp_path / "thesis", b"precious"))


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no modes")
def test_an_export_and_a_new_sync_folder_are_private(collector, tmp_path):
    collector.export_calls(tmp_path / "export")
    collector.configure(sync_folder=tmp_path / "synced")
    assert [(tmp_path / name).stat().st_mode & 0o077 for name in ("export", "synced")] == [0, 0]


def dump(collector):
    with collector.app.tables.read() as sql:
        tables = [name for (name,) in sql.execute("SELECT name FROM sqlite_master WHERE type = 'table'")]
        return {name: sql.execute(f"SELECT * FROM {name}").fetchall() for name in tables if name.startswith("usage_")}


def test_a_damaged_file_changes_nothing(pair, tmp_path):
    laptop, desk = pair
    laptop.collect()
    laptop.export_calls(path := tmp_path / "file")
    whole, before, rng = path.read_bytes(), dump(desk), random.Random(1)
    lines = gzip.decompress(whole).splitlines(keepends=True)
    flipped = [
        whole[:at] + bytes([whole[at] ^ 0x55]) + whole[at + 1 :] for at in rng.sample(range(12, len(whole) - 10), 40)
    ]
    cut = [whole[:length] for length in (0, 1, 30, len(whole) // 2, len(whole) - 1)]
    rearranged = [gzip.compress(b"".join(some)) for some in (lines[:-1], lines[1:], [lines[0], lines[-1]], lines * 2)]
    for damaged in (*flipped, *cut, *rearranged, b'{"rows": []}', gzip.compress(b"[" * 100_000)):
        with pytest.raises(bide.InvalidInput, match="cannot be imported"):
            desk.import_calls(write(path, damaged))
    assert dump(desk) == before


def test_an_edited_file_is_refused_whole_or_leaves_sums_that_add_up(pair, tmp_path):
    laptop, desk = pair
    laptop.configure(retention="1d")
    write(rollout(laptop.home, "b"), opening("b", forked_from_id="a"), token_count(7, 7))
    append(rollout(laptop.home, "b"), logs.rate_limits(5, "2029-12-20T13:00:00Z", more.SECONDS))
    laptop.collect()
    laptop.export_calls(path := tmp_path / "file")
    lines, outcomes = gzip.decompress(path.read_bytes()).splitlines(), set()
    for number, line in enumerate(lines):
        for edited in mutations(line, 60):
            write(path, gzip.compress(b"\n".join([*lines[:number], edited, *lines[number + 1 :]])))
            before = dump(desk)
            try:
                outcomes.add(type(desk.import_calls(path)).__name__)
            except bide.InvalidInput:
                outcomes.add("refused")
                assert dump(desk) == before
    assert outcomes == {"Transfer", "refused"}
    report = desk.report(by=["machine", "model"])
    assert all(count >= 0 for row in report.rows for count in logs.counts(row).values())
    assert len(desk.limits() + desk.blocks() + desk.machines()) >= 2


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b'{"type":"bide-usage","version":2,"machines":7}', "upgrade it"),
        (b" " * (export_file.LONGEST_LINE + 1), "past the limits of 16 MiB a line"),
    ],
    ids=["newer", "too long"],
)
def test_a_newer_format_or_one_past_the_limits_is_named(collector, tmp_path, content, words):
    with pytest.raises(bide.InvalidInput, match=words):
        collector.import_calls(write(tmp_path / "file", gzip.compress(content, 1)))


def test_a_whole_corpus_arrives_as_it_left(collector, corpus, machine, tmp_path, monkeypatch):
    monkeypatch.setattr("bide.usage.exchange.sync._PAGES_IN_A_FILE", 1)
    other = machine("other")
    for one in (collector, other):
        one.configure(sync_folder=tmp_path / "shared")
        one.collect()
    assert len(os.listdir(tmp_path / "shared")) > 4
    assert everything(other, "machine") == everything(collector, "machine")


def files(folder):
    return {path.name: path.stat().st_mtime_ns for path in folder.iterdir()}


def test_sync_writes_only_its_own_files_and_comes_to_rest(pair, tmp_path):
    laptop, desk = pair
    folder = tmp_path / "shared"
    laptop.configure(sync_folder=folder)
    laptop.collect()
    laptops = files(folder)
    desk.configure(sync_folder=folder)
    assert collected(desk) == (4, 1111)
    assert files(folder).items() > laptops.items()
    assert collected(laptop) == collected(desk) == (4, 1111)
    at_rest, runs = files(folder), len(desk.app.runs())
    for one in (laptop, desk):
        one.collect(quick=True)
    assert (files(folder), len(desk.app.runs())) == (at_rest, runs)


def test_a_file_that_is_still_arriving_is_named_and_imported_once_it_is_whole(pair, tmp_path):
    laptop, desk = pair
    for one in pair:
        one.configure(sync_folder=tmp_path / "shared")
    laptop.collect()
    (path,) = (tmp_path / "shared").iterdir()
    whole = path.read_bytes()
    write(path, whole[:-20])
    assert (collected(desk)[0], [path.name in problem for problem in desk.sync_problems()]) == (3, [True])
    write(path, whole)
    assert (desk.sync().new_calls, desk.sync_problems()) == (1, [])


def test_sync_is_an_ordinary_job_that_alerts_once_while_its_folder_is_gone(collector, alerts, sim, machine, tmp_path):
    other, folder = machine("other"), tmp_path / "shared"
    for one in (collector, other):
        one.configure(sync_folder=folder)
    sim.advance("1m")
    write(transcript(other.home), response("a"))
    other.collect()
    sim.advance("15m")
    assert by_machine(collector) == {"other": 10}
    shutil.rmtree(folder)
    sim.advance("2h")
    assert (len(alerts), folder.exists()) == (1, False)
    folder.mkdir()
    sim.advance("15m")
    assert (len(os.listdir(folder)), collector.sync_problems()) == (1, [])


def test_machines_with_one_name_are_told_apart(collector, log, tmp_path):
    collector.collect()
    collector.export_calls(tmp_path / "file")
    twin = Collector(bide.App("twin", data_dir=tmp_path / "twin"))
    twin.import_calls(tmp_path / "file")
    assert len({machine.name for machine in twin.machines()}) == 2
    twin.app.close()


def test_the_commands(command, log, tmp_path):
    other = ("--data-dir", tmp_path / "other", "usage")
    command("usage", "config", "machine=laptop")
    assert "Wrote 1 call of laptop" in command("usage", "export", tmp_path / "file").stdout
    log.unlink()
    assert "Imported 1 call of laptop: 1 new." in command(*other, "import", tmp_path / "file").stdout
    write(log, response("second"))
    assert "no other machine" in command("usage", "sync", tmp_path / "shared").stdout
    log.unlink()
    assert "1 new call from laptop" in command(*other, "sync", tmp_path / "shared").stdout
    (row,) = json.loads(command(*other, "total", "--by", "machine", "--json").stdout)["rows"]
    assert (row["machine"], row["calls"]) == ("laptop", 2)


@pytest.mark.parametrize("in_a_chunk", [1, 1000])
def test_a_folded_quarter_whose_calls_belong_to_two_machines_arrives_whole(machine, tmp_path, monkeypatch, in_a_chunk):
    """A conversation that moves to another machine has calls of both in one quarter of an hour."""
    monkeypatch.setattr("bide.usage.exchange.transfer._MOST_LABELS", in_a_chunk)
    laptop, desk, third = machine("laptop"), machine("desk"), machine("third")
    write(transcript(laptop.home), response("a", 1, at=OLD))
    write(transcript(desk.home), response("b", 10, at=OLD))
    send(desk, laptop, tmp_path / "file")
    laptop.configure(retention="1d")
    for other in (desk, third, desk):
        send(laptop, other, tmp_path / "file")
        send(other, laptop, tmp_path / "file")
        assert by_machine(other) == by_machine(laptop) == {"laptop": 1, "desk": 10}


def test_a_sync_folder_is_refused_if_the_folder_above_it_is_missing(collector, tmp_path):
    with pytest.raises(bide.InvalidInput, match="Sync does not exist: make it, or mount it"):
        collector.configure(sync_folder=tmp_path / "Sync" / "bide")
