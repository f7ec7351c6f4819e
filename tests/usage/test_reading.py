"""Cursors, replaced files, flawed input and limits."""

import gzip
import json
import os
import sys
import tracemalloc

import pytest
from usage import logs
from usage.logs import append, collected, opening, prompt, response, rollout, text, token_count, transcript, write

from bide.usage.reader import file_visit, lines

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

TWO = [response("a", 1), response("b", 2)]


@pytest.fixture
def bytes_read(monkeypatch):
    """The length of each block that has been read from a log."""
    lengths, blocks = [], lines.blocks

    def counting(*arguments):
        for block in blocks(*arguments):
            lengths.append(len(block.data))
            yield block

    monkeypatch.setattr(lines, "blocks", counting)
    return lengths


@pytest.mark.parametrize(
    "saved",
    [
        pytest.param(lines.BOM + text(*TWO), id="BOM"),
        pytest.param(lines.BOM + text(TWO[0]) + lines.BOM + text(TWO[1]), id="two files with a BOM, joined"),
        pytest.param(text(*TWO).replace(b"\n", b"\r\n"), id="CRLF"),
        pytest.param(text(*TWO).rstrip(), id="no last newline"),
        pytest.param(b"\n \n" + text(*TWO).replace(b"\n", b"\n\n"), id="blank lines"),
        pytest.param("\n".join(json.dumps(one, sort_keys=True, separators=(" , ", " : ")) for one in TWO).encode()),
        pytest.param(text(*TWO).replace(b'"output_tokens":2', b'"output_tokens":2.0'), id="a float"),
        pytest.param(text(*TWO).replace(b"private", rb"\ud83d"), id="half an emoji"),
        pytest.param(text(*TWO).replace(b"private", b"caf\xe9"), id="text that is not UTF-8"),
    ],
    ids=lambda _: "spaces and sorted keys",
)
def test_the_way_a_file_is_saved_changes_nothing(collector, home, saved):
    write(transcript(home), saved)
    assert collected(collector) == (2, 3)
    assert collector.sources()[0].skipped == []


@pytest.mark.parametrize(
    "bad",
    [
        b"not JSON\n",
        text(prompt(50))[:30] + b"\n",
        b"[" * 100_000 + b"\n",
        text(response("x", -5)),
        text(response("x", 10**30)),
        text(response("x", at="0001-01-01T00:00:00Z")),
        text(response("x", at=None)),
        text(response("x", "many")),
    ],
    ids=["text", "torn", "deep", "negative", "huge", "year 1", "no time", "a word"],
)
def test_a_malformed_line_is_skipped_counted_and_shown(collector, home, bad):
    path = write(transcript(home), TWO[0], bad, TWO[1])
    assert collected(collector) == (2, 3)
    append(path, response("c", 4))
    assert collected(collector) == (3, 7)
    (source,) = collector.sources()
    assert (source.state, [(file.path, file.malformed) for file in source.skipped]) == ("current", [(str(path), 1)])


def test_half_a_line_waits_for_its_other_half(collector, home):
    path = write(transcript(home), text(*TWO)[:-20])
    assert collected(collector) == (1, 1)
    assert collector.sources()[0].skipped == []
    append(path, text(*TWO)[-20:])
    assert collected(collector) == (2, 3)


def test_a_file_of_something_else_is_reported_though_it_has_no_newline(collector, home):
    write(transcript(home), b"\x00\x01\x02")
    assert "not JSON" in collector.collect()[0].skipped[0].problem


def test_a_line_past_the_limit_is_reported_and_one_within_it_is_read(collector, home):
    padding = lines.LONGEST_LINE - len(text(response("long", 4, pad="")).rstrip())
    long = text(response("long", 4, pad="")).replace(b'"pad":""', b'"pad":"' + b"x" * padding + b'"')
    path = write(transcript(home), TWO[0], long, b'{"pad":"', b"x" * (lines.LONGEST_LINE + 200_000))
    assert collected(collector) == (2, 5)
    append(path, b'and the rest of it"}\n', TWO[1])
    assert collected(collector) == (3, 7)
    assert [(file.too_long, file.malformed) for file in collector.sources()[0].skipped] == [(1, 0)]
    path.unlink()


def test_only_new_bytes_are_read_and_nothing_new_starts_no_run(collector, home, bytes_read):
    path = write(transcript(home), prompt(100_000), TWO[0])
    collector.collect()
    bytes_read.clear()
    append(path, TWO[1])
    for _ in range(3):
        collector.collect(quick=True)
    assert sum(bytes_read) == len(text(TWO[1]))
    assert len(collector.app.runs()) == 2


@pytest.mark.parametrize("how", ["in place", "with its time kept", "by a new file", "by a longer one", "by a shorter"])
def test_a_replaced_file_is_read_again(collector, home, how):
    path = write(transcript(home), prompt(9000), response("a", 1), prompt(9000))
    collector.collect()
    before = path.stat()
    records = [prompt({"by a longer one": 9999, "by a shorter": 99}.get(how, 9000)), response("b", 2), prompt(9000)]
    if how == "by a new file":
        write(path.with_name("new"), *records, prompt(10)).replace(path)
    else:
        write(path, *records)
    if how == "with its time kept":
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert collected(collector) == (2, 3)


def test_history_stays_when_logs_are_deleted_and_is_not_doubled_when_they_return(collector, home):
    path = write(transcript(home), *TWO)
    collector.collect()
    path.unlink()
    assert collected(collector) == (2, 3)
    write(transcript(home, "restored"), *TWO)
    assert collected(collector) == (2, 3)


def test_a_rollout_is_followed_through_archiving_compression_and_resumption(collector, home, bytes_read):
    path = write(rollout(home, "a"), opening("a"), token_count(1, 1))
    collector.collect()
    bytes_read.clear()
    archived = rollout(home, "a", "archived_sessions")
    archived.parent.mkdir()
    path.rename(archived)
    assert (collected(collector), bytes_read) == ((1, 1), [])
    longer = archived.read_bytes() + text(token_count(3, 2))
    packed = write(archived.with_suffix(".jsonl.zst"), zstd.compress(longer))
    archived.unlink()
    assert collected(collector) == (2, 3)
    write(archived, longer, token_count(7, 4))
    write(packed, b"the plain file has the last word")
    assert collected(collector) == (3, 7)
    assert collector.sources()[0].state == "current"


def test_files_that_cannot_be_unpacked_are_reported(collector, home):
    whole = opening("a") + text(token_count(1, 1))
    write(rollout(home, "a").with_suffix(".jsonl.gz"), gzip.compress(whole))
    write(rollout(home, "b").with_suffix(".jsonl.zst"), zstd.compress(whole)[:-9])
    write(rollout(home, "c"), opening("c"), token_count(2, 2))
    (source,) = collector.collect()
    assert (source.state, collector.report().totals.output) == ("failed", 2)
    assert "compressed" in source.skipped[0].problem
    assert "rollout-b" in source.error


def test_unvisited_files_go_first_and_large_ones_take_turns(collector, home, monkeypatch):
    monkeypatch.setattr(file_visit, "WINDOW", lines.READ)
    old = write(transcript(home, "z"), TWO[0])
    collector.collect()
    append(old, TWO[1])
    for name in "ab":
        write(transcript(home, name), *[prompt(1000)] * 150)
    order, visit_lines = [], file_visit.FileVisit.lines

    def noting(visit, *arguments, **options):
        order.append(os.path.basename(visit._path)[0])
        return visit_lines(visit, *arguments, **options)

    monkeypatch.setattr(file_visit.FileVisit, "lines", noting)
    assert collected(collector) == (2, 3)
    assert "".join(order) == "bazba"


def test_memory_does_not_grow_with_a_file(collector, home):
    write(transcript(home), TWO[0])
    collector.collect()
    path = write(transcript(home, "large"), text(prompt(20_000)) * 4000, TWO[1])
    tracemalloc.start()
    try:
        collector.collect()
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert collector.report().totals.calls == 2
    assert peak < path.stat().st_size / 20
    path.unlink()


@pytest.mark.parametrize("start", [0, 5000])
def test_mapping_a_file_gives_the_same_lines_as_reading_it(tmp_path, start):
    data = text(*(prompt(length) for length in [900] * 6000 + [70_000, 3, 5_000_000, 8])) + b'{"half'
    with write(tmp_path / "log", data).open("rb", buffering=0) as file:
        file.seek(start)
        blocks = [(kind, bytes(block)) for kind, block, _ in lines.mapped_blocks(file, lambda: None)]
    assert b"".join(block for _, block in blocks) == data[start:]
    assert blocks.pop() == ("unfinished", b'{"half')
    assert all(kind == "lines" and block.endswith(b"\n") for kind, block in blocks)


def test_only_whole_long_lines_with_the_field_at_their_top_are_cut(tmp_path):
    nested, late = {"type": "progress", "data": prompt(9000)}, {"pad": "x" * 9000, "type": "user"}
    kept = text(prompt(50), nested, late, response("a", pad="x" * 9000)) + text(prompt(9000))[:-9] + b"\n"
    with write(tmp_path / "log", *[prompt(9000), kept] * 30).open("rb", buffering=0) as file:
        blocks = list(lines.mapped_blocks(file, lambda: None, b'"type":"user"'))
    shortened = b"".join(piece for block in blocks for piece in block.pieces or [block.data])
    assert shortened.replace(b'{"type":"user"}', b'{"type":"user"}\n') == (b'{"type":"user"}\n' + kept) * 30


def test_odd_things_among_the_logs_do_no_harm(collector, home):
    folder = write(transcript(home), TWO[0]).parent
    write(folder / os.fsdecode(b"caf\xe9.jsonl" if sys.platform == "linux" else b"cafe.jsonl"), TWO[1], b"?\n")
    os.mkfifo(folder / "pipe.jsonl")
    (folder / "loop").symlink_to(folder.parent)
    (folder / "dangling.jsonl").symlink_to(folder / "nowhere")
    assert collected(collector) == (2, 3)
    assert [source.state for source in collector.sources()] == ["current"]


def test_no_conversation_text_reaches_the_store(collector, home, tmp_path):
    write(transcript(home), *TWO, b'{"usage": a private thought\n', response("x", "a private thought"))
    write(logs.chat(home), logs.reply("a", 5) | {"content": "a private thought"})
    assert collected(collector) == (3, 8)
    stored = b"".join(path.read_bytes() for path in (tmp_path / "store").rglob("*") if path.is_file())
    assert b"claude-haiku-4-5" in stored
    assert b"private" not in stored.replace(os.fsencode(home), b"")
