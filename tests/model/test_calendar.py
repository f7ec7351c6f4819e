import json
import random
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

import bide

CASES = json.loads((Path(__file__).parent / "calendar.json").read_text())
MONDAY = datetime(2030, 1, 7, tzinfo=UTC)


def following(rule, instant, count):
    return rule.times_after(instant, count)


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
        (bide.Cron("5/15 * * * *", tz="UTC"), "5,20,35,50 * * * *"),
        (bide.Cron("0 9 * * mon/2", tz="UTC"), "0 9 * * 1,3,5"),
        (bide.Cron("*/90 * * * *", tz="UTC"), "0 * * * *"),
        (bide.Cron("0 9 */100,1-7 * MON", tz="UTC"), "0 9 * * 1#1"),
        (bide.parse_schedule("Weekly", "mon 2:30", tz="UTC"), "30 2 * * 1"),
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
        ("0 0 * * 2#6", "after # must be from 1 to 5"),
        ("0 0 * * L", "5L is the month's last Friday"),
        ("0 0 */100 * 1#5", "never fire"),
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
        ("0 0 15,L * *", "at 00:00 on day 15 and the last day of the month"),
        ("0 0 * * 2#3,friL", "at 00:00 on the third Tuesday and the last Friday of the month"),
        ("0 0 1-31 * mon", "at 00:00 every day"),
    ],
)
def test_in_words(expression, words):
    assert bide.Cron(expression, tz="UTC").describe() == f"{words} (UTC)"


def days_meant(part, month, of_week):
    """The days of a month that one part of a field stands for, found by listing them."""
    if part == "*":
        return month
    if not of_week:
        first, _, step = part.replace("*", "1").partition("/")
        return month[-1:] if part == "L" else month[int(first) - 1 :: int(step or 99)]
    alike = [day for day in month if day.strftime("%w") == str(int(part[0]) % 7)]
    if "#" in part:
        return alike[int(part[2]) - 1 :][:1]
    return alike[-1:] if part.endswith("L") else alike


def test_last_and_numbered_days_agree_with_a_brute_force_oracle():
    months, draw = {}, random.Random(1)
    for day in (datetime(2031, 1, 1, tzinfo=UTC) + timedelta(days=n) for n in range(731)):
        months.setdefault((day.year, day.month), []).append(day)
    weekdays = [f"{day}{place}" for day in range(8) for place in ("", "L", "#1", "#2", "#3", "#4", "#5")]
    for _ in range(150):
        dates = draw.choice([["*"], ["L"], ["L", "15"], ["5/10"], ["29"], ["*/2"], ["*/100", "L"]])
        days = draw.choice([["*"], [*draw.sample(weekdays, 2), draw.choice("0123456") + "L"], draw.sample(weekdays, 1)])
        expected = []
        for month in months.values():
            by_date = {day for part in dates for day in days_meant(part, month, of_week=False)}
            by_weekday = {day for part in days for day in days_meant(part, month, of_week=True)}
            expected += sorted(by_date & by_weekday if "*" in (dates[0][0], days[0]) else by_date | by_weekday)
        if expected:
            rule = bide.Cron(f"0 0 {','.join(dates)} * {','.join(days)}", tz="UTC")
            assert following(rule, datetime(2030, 12, 31, 12, tzinfo=UTC), len(expected)) == expected, rule
