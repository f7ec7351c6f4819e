"""When collections happen."""

from datetime import UTC, datetime, timedelta

import pytest
from usage import logs
from usage.logs import append, calls, response, starts, write

import bide
from bide.usage import Collector


def test_nothing_is_automatic_until_it_is_enabled(collector, sim, log):
    sim.advance("2h")
    assert collector.app.status().jobs == []
    collector.collect()
    append(log, response("second"))
    sim.restart()
    sim.advance("2d")
    assert calls(collector) == 1
    collector.enable()
    sim.advance("59m")
    assert calls(collector) == 1
    sim.advance("1m")
    assert calls(collector) == 2


def test_enable_keeps_the_roots_of_the_users_variables_even_if_they_appear_later(collector, sim, tmp_path, monkeypatch):
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(tmp_path / "elsewhere"))
    collector.enable()
    monkeypatch.delenv("CLAUDE_CONFIG_DIR")
    sim.advance("1h")
    write(tmp_path / "elsewhere" / "projects" / "p" / "a.jsonl", response("m"))
    sim.advance("1h")
    assert calls(collector) == 1


def test_a_start_catches_up_and_a_long_sleep_is_one_run(collector, sim, log):
    collector.enable()
    sim.restart()
    assert calls(collector) == 1
    sim.suspend("3d")
    assert len(collector.app.runs("usage/claude")) == 2


@pytest.mark.parametrize("turn_off", [lambda collector: collector.configure(interval="0"), Collector.disable])
def test_turning_it_off_stops_every_trigger_and_what_was_due(collector, sim, log, turn_off):
    collector.enable(watch=True)
    collector.schedule("claude", bide.Every("15s"))
    sim.set(energy_saver=True)
    sim.advance("1m")
    turn_off(collector)
    sim.set(energy_saver=False)
    sim.restart()
    sim.touch(log)
    sim.advance("2d")
    assert calls(collector) == 0
    assert logs.collected(collector) == (1, 10)


def test_energy_saving_holds_automatic_collections_but_not_manual_ones(collector, sim, log):
    collector.enable()
    sim.set(energy_saver=True)
    sim.advance("5h")
    assert calls(collector) == 0
    assert logs.collected(collector) == (1, 10)
    append(log, response("second"))
    sim.advance("5h")
    assert calls(collector) == 1
    sim.set(energy_saver=False)
    assert calls(collector) == 2


def test_a_rule_replaces_the_global_interval_and_keeps_its_zone(collector, sim, log):
    collector.configure(tz="Asia/Kolkata")
    collector.schedule("claude", bide.Daily("09:00"))
    expected = [datetime(2030, 1, day, 3, 30, tzinfo=UTC) for day in (1, 2, 3)]
    assert collector.next_times("claude") == expected
    collector.enable(tz="UTC")
    assert collector.next_times("claude") == expected
    sim.advance("3d")
    assert starts(collector.app, "usage/claude")[-3:] == expected
    collector.schedule("claude", bide.Weekly("mon", "09:00", tz="Europe/Berlin"))
    assert collector.next_times("claude")[0] == datetime(2030, 1, 7, 8, tzinfo=UTC)


@pytest.mark.parametrize("interval", ["14s", "25h"])
def test_an_interval_out_of_range_is_refused(collector, log, interval):
    with pytest.raises(bide.InvalidInput, match="must be at"):
        collector.schedule("claude", bide.Every(interval))


def test_watching_waits_for_two_quiet_seconds_and_leaves_out_calendar_rules(collector, sim, log):
    sim.run()
    collector.enable(watch=True)
    sim.advance("1m")
    append(log, response("second"))
    before = calls(collector)
    sim.touch(log)
    sim.advance("1900ms")
    assert calls(collector) == before
    sim.advance("100ms")
    assert calls(collector) == 2
    collector.schedule("claude", bide.Daily("09:00", tz="UTC"))
    append(log, response("third"))
    sim.touch(log)
    sim.advance("1h")
    assert calls(collector) == 2


@pytest.mark.parametrize("quick", [False, True])
def test_a_manual_collection_restarts_the_global_interval_but_no_sources_own(collector, sim, log, home, quick):
    write(logs.chat(home), logs.reply("a", 5))
    collector.enable()
    collector.schedule("gemini", bide.Every("1h"))
    sim.restart()
    began = sim.now
    sim.advance("40m")
    collector.collect(quick=quick)
    assert [collector.next_times(name)[0] - began for name in ("claude", "gemini")] == [
        timedelta(minutes=100),
        timedelta(minutes=60),
    ]
    append(log, response("second"))
    sim.advance("59m")
    assert calls(collector) == 2
    sim.advance("1m")
    assert calls(collector) == 3


def test_an_agent_that_is_not_installed_yet_can_be_given_a_rule(collector, sim):
    collector.enable()
    collector.schedule("codex", bide.Every("5m"))
    assert [(source.name, source.rule) for source in collector.sources()] == [("codex", "every 5m")]
