import json
from datetime import UTC, datetime
from pathlib import Path

import pytest

import bide

CASES = json.loads((Path(__file__).parent / "calendar.json").read_text())
MONDAY = datetime(2030, 1, 7, tzinfo=UTC)


def following(rule, instant, count):
    return [instant := rule.next_after(instant) for _ in range(count)]


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case['tz']} {case['note']}")
def test_agrees_with_a_brute_force_oracle(case):
    found = following(bide.Cron(case["cron"], tz=case["tz"]), datetime.fromisoformat(case["after"]), len(case["next"]))
    assert found == [datetime.fromisoformat(time) for time in case["next"]]


@pytest.mark.parametrize(
    ("spelling", "plain"),
    [
        (bide.Cron("@daily", tz="UTC"), "0 0 * * *"),
        (bide.Cron("@WEEKLY", tz="utc"), "0 0 * * 0"),
        (bide.Cron("@annually", tz="UTC"), "0 0 1 1 *"),
        (bide.Cron("  30\t2 * January Monday ", tz="UTC"), "30 2 * 1 1"),
        (bide.Cron("0 9 * * sat-sun", tz="UTC"), "0 9 * * 6,7"),
        (bide.Daily("2:30", tz="UTC"), "30 2 * * *"),
        (bide.Daily("12:05 am", tz="UTC"), "5 0 * * *"),
        (bide.Daily("9pm", tz="UTC"), "0 21 * * *"),
        (bide.Weekly("MON", "2:30", tz="UTC"), "30 2 * * 1"),
        (bide.Weekly("Monday, thurs", "02:30:00", tz="UTC"), "30 2 * * 1,4"),
        (bide.Weekly(7, "02:30", tz="UTC"), "30 2 * * 0"),
    ],
    ids=repr,
)
def test_spellings(spelling, plain):
    assert following(spelling, MONDAY, 4) == following(bide.Cron(plain, tz="UTC"), MONDAY, 4)


def test_a_missing_time_can_be_skipped():
    rule = bide.Daily("02:30", tz="America/New_York", missing="skip")
    assert rule.next_after(datetime(2025, 3, 8, 12, tzinfo=UTC)) == datetime(2025, 3, 10, 6, 30, tzinfo=UTC)


@pytest.mark.parametrize(
    ("expression", "words"),
    [
        ("61 * * * *", "minute must be from 0 to 59, not '61'"),
        ("* 24 * * *", "hour must be from 0 to 23"),
        ("* * 0 * *", "day of the month must be from 1 to 31"),
        ("* * * smarch *", "month must be from 1 to 12 or a name"),
        ("* * * * 8", "day of the week"),
        ("*/0 * * * *", "step of the minute"),
        ("5/15 * * * *", "write the minute as '5-59/15'"),
        ("* 22-2 * * *", "runs backwards"),
        ("0 0 31 2,4 *", "never fire"),
        ("* * * * * *", "five fields"),
        ("@reboot", "five fields"),
    ],
)
def test_a_wrong_rule_names_its_fault(expression, words):
    with pytest.raises(bide.InvalidInput, match=words):
        bide.Cron(expression)


def test_a_wrong_zone_gets_a_suggestion():
    with pytest.raises(bide.InvalidInput, match="did you mean 'Europe/Berlin'"):
        bide.Daily("02:30", tz="Berlin")


def test_a_naive_instant_is_refused():
    with pytest.raises(bide.InvalidInput, match="with a time zone"):
        bide.Cron("@daily", tz="UTC").next_after(MONDAY.replace(tzinfo=None))


@pytest.mark.parametrize(
    ("expression", "words"),
    [
        ("30 2 * * *", "at 02:30 every day"),
        ("*/20 9-17 * * 1-5", "every 20 minutes of hour 9 to 17 on Monday to Friday"),
        ("0 16 1,15 * fri", "at 16:00 on day 1, 15 of the month and also on Friday"),
        ("0 0 1-7 * */7", "at 00:00 on day 1 to 7 of the month if it falls on Sunday"),
        ("0 0 1-31 * mon", "at 00:00 every day"),
    ],
)
def test_in_words(expression, words):
    assert bide.Cron(expression, tz="UTC").describe() == f"{words} (UTC)"
