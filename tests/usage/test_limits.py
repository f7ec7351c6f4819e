"""How long a collection may last, and what becomes of one that fails or is cut short."""

import errno
import sqlite3
from datetime import UTC, datetime, timedelta

import msgspec
import pytest
from usage import logs
from usage.logs import calls, starts, write

import bide
from bide.usage import Call, Collector, walk
from bide.usage.reader import file_visit, scan, survey


class Tick(msgspec.Struct):
    id: int


class Scripted:
    """Another package's adapter, which calls `hook` for each line."""

    name = "scripted"

    def __init__(self):
        self.hook = lambda tick: None

    def roots(self, environ, home):
        return []

    def files(self, root):
        return walk(root, lambda name: True)

    def watches(self, root):
        return []

    def read(self, file, visit):
        if file.path.endswith(".db"):
            with visit.database() as db:
                self.hook(db)
            return
        for tick in visit.lines(Tick, ()):
            self.hook(tick)
            visit.add(Call(f"{file.key} {tick.id}", datetime(2029, 1, 1, tzinfo=UTC), "m", output=1))


@pytest.fixture
def scripted(simulate, home, monkeypatch):
    monkeypatch.setattr("bide.usage.reader.lines.READ", 10)  # That is about a line.
    adapter = Scripted()
    collector = Collector(bide.App("host"), adapters=[adapter])
    adapter.collector, adapter.app, adapter.sim = collector, collector.app, simulate(collector.app)

    def add(name, ticks):
        return collector.add_source("scripted", write(home / name / "log", *({"id": n} for n in range(ticks))).parent)

    adapter.add = add
    return adapter


def test_a_manual_collection_goes_on_in_slices_of_30_seconds_until_it_has_caught_up(scripted):
    scripted.add("a", 400)
    scripted.hook = lambda tick: scripted.sim.block("1s")
    shown = []
    (source,) = scripted.collector.collect(on_progress=lambda progress: shown.extend(progress.values()))
    assert (source.state, calls(scripted.collector)) == ("current", 400)
    (run,) = scripted.app.runs()
    receipts = scripted.app.run(run.id).receipts()
    assert max(receipt.finished_at - receipt.started_at for receipt in receipts) <= timedelta(seconds=31)
    assert receipts[-1].finished_at - receipts[0].started_at == timedelta(seconds=400)
    assert any(0 < progress.done < progress.total for progress in shown)


def test_an_automatic_round_stops_after_five_minutes_stays_due_and_starts_no_maintenance(scripted):
    collector, sim = scripted.collector, scripted.sim
    for name in "abc":
        scripted.add(name, 250)
    scripted.hook = lambda tick: sim.block("1s")
    collector.enable(retention="1d")
    sim.advance("5m5s")
    done = calls(collector)
    assert 590 <= done <= 610  # Two sources are read at a time.
    sim.advance("4m")
    assert calls(collector) == done
    assert "behind" in {source.state for source in collector.sources()}
    assert scripted.app.runs("usage-maintenance") == []
    sim.advance("5m")
    assert calls(collector) == 750
    assert [run.state for run in scripted.app.runs("usage-maintenance")] == ["succeeded"]


def test_manual_requests_during_a_collection_merge_into_one_more(scripted):
    name = scripted.add("a", 5)
    scripted.hook = lambda tick: scripted.sim.block("1s")
    scripted.app.get(f"usage/{name}").now()
    scripted.sim.advance("1s")
    for _ in range(3):
        scripted.app.get(f"usage/{name}").now()
    scripted.collector.collect()
    assert [run.state for run in scripted.app.runs()] == ["succeeded"] * 2


def failing(error):
    def hook(tick):
        raise error

    return hook


def test_a_busy_file_is_tried_again_while_the_waits_fit_in_the_sources_30_seconds(scripted):
    scripted.add("a", 1)
    scripted.hook = failing(OSError(errno.EBUSY, "busy"))
    (source,) = scripted.collector.collect()
    times = starts(scripted.app, "usage/scripted")
    assert [(time - times[0]).total_seconds() for time in times] == [0, 5, 20]
    assert (source.state, source.error.endswith("log: busy")) == ("failed", True)


def test_a_wait_that_the_reading_has_left_no_time_for_is_not_begun(scripted):
    scripted.add("a", 1)
    scripted.hook = lambda tick: scripted.sim.block("6s") or failing(OSError(errno.EBUSY, "busy"))(tick)
    began = scripted.sim.now
    (source,) = scripted.collector.collect()
    assert (source.state, scripted.sim.now - began) == ("failed", timedelta(seconds=6 + 5 + 6))


def test_an_unchanged_broken_file_alerts_once_and_a_changed_one_again(collector, alerts, sim, home):
    broken = write(home / ".local" / "share" / "opencode" / "opencode.db", b"garbage" * 100)
    for quick in (True, True, False):
        assert collector.collect(quick=quick)[0].state == "failed"
        sim.run()
    assert len(alerts) == 1
    write(broken, b"other garbage" * 100)
    collector.collect(quick=True)
    sim.run()
    assert len(alerts) == 2


def test_a_report_does_not_wait_for_a_locked_database_and_a_later_one_catches_up(collector, sim, home):
    db = logs.OpenCode(home)
    db.put(a=logs.message(1, 5))
    agent, began = sqlite3.connect(db.path), sim.now
    agent.executescript("PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE")
    for _ in range(2):
        assert "locked" in collector.collect(quick=True)[0].error
    assert sim.now == began
    agent.close()
    assert (collector.collect(quick=True)[0].state, sim.now, calls(collector)) == ("current", began, 1)
    assert len(collector.app.runs()) == 1


@pytest.mark.parametrize("error", [PermissionError(errno.EACCES, "Permission denied"), KeyError("a bug")])
def test_a_source_that_fails_is_not_retried_stops_no_other_and_recovers(scripted, log, error):
    scripted.add("a", 3)
    scripted.hook = failing(error)
    assert [source.state for source in scripted.collector.collect()] == ["current", "failed"]
    assert (calls(scripted.collector), len(starts(scripted.app, "usage/scripted"))) == (1, 1)
    scripted.hook = lambda tick: None
    assert [(one.state, one.skipped) for one in scripted.collector.collect(quick=True)] == [("current", [])] * 2
    assert calls(scripted.collector) == 4


def test_a_cancelled_read_is_no_error_and_advances_nothing(scripted):
    name = scripted.add("a", 10)
    scripted.hook = lambda tick: scripted.sim.block("1s")
    run = scripted.app.get(f"usage/{name}").now()
    scripted.sim.advance("3500ms")
    run.cancel()
    scripted.sim.advance("1s")
    (source,) = scripted.collector.sources()
    assert (run.state, source.error, source.skipped, calls(scripted.collector)) == ("cancelled", None, [], 0)
    assert logs.collected(scripted.collector) == (10, 10)


def test_a_query_is_cancelled_from_inside(scripted, home):
    name = scripted.add("a", 0)
    sqlite3.connect(home / "a" / "some.db").close()
    endless = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT count(*) FROM n"

    def hook(db):
        scripted.sim.block("1s")
        db.execute(endless)

    scripted.hook = hook
    run = scripted.app.get(f"usage/{name}").now()
    scripted.sim.run()
    run.cancel()
    scripted.sim.advance("1s")
    assert (run.state, scripted.collector.sources()[0].skipped) == ("cancelled", [])


def test_a_batch_that_cannot_be_stored_leaves_nothing_behind(collector, sim, log):
    collector.configure()
    with collector.app.tables.write() as sql:
        sql.execute("CREATE TRIGGER fault BEFORE INSERT ON usage_files BEGIN SELECT raise(ABORT, 'no room'); END")
    (source,) = collector.collect()
    assert (source.state, "no room" in source.error, calls(collector)) == ("failed", True, 0)
    with collector.app.tables.write() as sql:
        sql.execute("DROP TRIGGER fault")
    assert logs.collected(collector) == (1, 10)


def test_a_row_that_changes_behind_an_unfinished_pass_is_not_missed(collector, sim, home, monkeypatch):
    db = logs.OpenCode(home)
    db.put(**{f"m{n}": logs.message(n, 1) for n in range(1100)})
    checkpoint, changes = file_visit.FileVisit.checkpoint, [{"m0": logs.message(0, 101)}]

    def slow(visit):
        sim.block("20s")
        if changes:
            db.put(**changes.pop())
        return checkpoint(visit)

    monkeypatch.setattr(file_visit.FileVisit, "checkpoint", slow)
    collector.collect()
    assert logs.collected(collector) == (1100, 1200)


def test_a_source_that_is_surveyed_in_parts_is_all_read(collector, home, monkeypatch):
    monkeypatch.setattr(survey, "_IN_A_PART", 4)
    folder = home / ".claude" / "projects" / "p"
    for number in range(10):
        write(folder / f"{number}.jsonl", logs.response(f"m{number}"))
        write(folder / f"{number}.jsonl.gz", b"unreadable")
    (source,) = collector.collect()
    assert (source.state, calls(collector), len(source.skipped)) == ("current", 10, 10)


def test_the_time_to_list_a_source_is_not_counted_against_it(collector, sim, log, home, monkeypatch):
    for number in range(5):
        write(log.with_name(f"{number}.jsonl"), logs.response(f"m{number}"))
    monkeypatch.setattr(scan, "survey", lambda *given: sim.block("31s") or survey.survey(*given))
    collector.collect()
    assert (calls(collector), collector.app.runs()[0].attempts) == (6, 1)


def test_a_pause_stops_an_automatic_scan_inside_a_file(scripted):
    scripted.add("a", 25)
    scripted.hook = lambda tick: scripted.sim.block("1s")
    scripted.collector.enable()
    scripted.sim.restart()
    scripted.sim.advance("5s")
    scripted.app.pause()
    scripted.sim.advance("1m")
    assert 5 <= calls(scripted.collector) <= 7
    scripted.app.resume()
    scripted.sim.advance("1m")
    assert calls(scripted.collector) == 25


def test_an_interrupted_round_does_not_hold_up_the_next_owner(scripted):
    scripted.add("a", 60)
    scripted.hook = lambda tick: scripted.sim.block("1s")
    scripted.collector.enable()
    scripted.sim.restart()
    scripted.sim.advance("25s")
    scripted.sim.crash()
    scripted.sim.advance("5m")
    scripted.sim.restart()
    scripted.sim.advance("2m")
    assert calls(scripted.collector) == 60


def test_a_busy_owner_delays_a_report_by_moments_and_a_collection_says_why_it_waits(collector, sim, log):
    collector.app.job(name="long")(lambda ctx: ctx.sleep("30m")).enqueue_many([{}] * 4)
    sim.run()
    began, waits = sim.now, []
    (source,) = collector.collect(quick=True)
    assert (source.state, "slots are taken" in source.error, sim.now - began) == ("behind", True, timedelta(seconds=2))
    (source,) = collector.collect(on_wait=lambda *told: waits.append(told))
    assert (source.state, [(name, "slots" in cause) for name, cause in waits]) == ("current", [("claude", True)])


def test_a_pause_stops_a_document_and_blames_it_for_nothing(collector, sim, home, monkeypatch):
    write(logs.chat(home, "session-1.json"), {"messages": [logs.reply(str(n), 2) for n in range(50)]})
    monkeypatch.setattr(file_visit, "READ", 100)
    check = file_visit.FileVisit._check_in_document
    monkeypatch.setattr(file_visit.FileVisit, "_check_in_document", lambda visit: sim.block("1s") or check(visit))
    collector.enable()
    sim.restart()
    sim.advance("3s")
    collector.app.pause()
    sim.advance("5m")
    assert (calls(collector), collector.sources()[0].skipped) == (0, [])
    collector.app.resume()
    sim.advance("10m")
    assert calls(collector) == 50
