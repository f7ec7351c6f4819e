from datetime import UTC, datetime, timedelta

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bide
from bide.model.spec import JobSpec
from bide.model.value import from_json

seeded = settings(derandomize=True, database=None, deadline=None)


@pytest.mark.parametrize("text", ["1h30m", "90 minutes", "1.5h", " 1 Hour 30 MIN ", "1 hour, 30 minutes", "5400s"])
def test_durations_as_people_type_them(text):
    assert bide.Duration.parse(text) == bide.Duration.parse(timedelta(minutes=90)) == 5_400_000


@pytest.mark.parametrize("given", ["15", 15, "", "soon", "1 month", "-5m", "5m!", "1:30", None, "1" * 10_000])
def test_what_is_not_a_duration_is_refused(given):
    with pytest.raises(bide.InvalidInput, match="give a number and a unit"):
        bide.Duration.parse(given)


@seeded
@given(st.integers(0, 10**12))
def test_a_duration_reads_back_as_it_prints(length):
    assert bide.Duration.parse(str(bide.Duration(length))) == length


@seeded
@given(st.text("0123456789*/,-@: .mhdsonuja\t", max_size=20) | st.text(max_size=10))
def test_any_text_is_understood_or_refused(text):
    for parse in (bide.Every, bide.At, lambda text: bide.Cron(f"{text} * * *"), bide.Daily, bide.find_zone):
        try:
            value = parse(text)
        except bide.InvalidInput as error:
            value = error
        assert str(value)


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: bide.Every("500ms"), "at least 1s"),
        (lambda: bide.Every("5m", flex="6m"), "not be longer than the interval"),
        (lambda: bide.Every("5m", flex="1m", jitter="2m"), "not be longer than flex"),
        (lambda: bide.Daily("24:00"), "not a time of day"),
        (lambda: bide.Exponential(attempts=0), "from 1 to 10,000"),
        (lambda: bide.Exponential("1h", "1m"), "max_delay must be at least 1h"),
        (lambda: bide.BatteryAbove(100), "from 0 to 99"),
        (lambda: bide.AnonymousPath(if_unknown="run"), "one of wait"),
        (lambda: bide.Budget(memory="lots"), "not a size"),
        (lambda: bide.Command(["x"], stop_signal="PLEASE"), "unknown signal"),
        (lambda: bide.Command(["echo", "a b"], shell=True), "one quoted argument"),
        (lambda: bide.App("a", concurrency=0), "concurrency"),
        (lambda: bide.App("a/b"), "names its folder"),
        (lambda: bide.App("a", store="mysql://user:secret@host"), r"'mysql://\.\.\.' is not a store"),
        (lambda: bide.App("a").job(tiemout="1m"), "did you mean 'timeout'"),
        (lambda: JobSpec("a", "a", on="15m"), r"bide.Every\('15m'\)"),
        (lambda: JobSpec("a", "a", when=[bide.Online]), r"bide.Online\(\)"),
    ],
)
def test_a_setting_out_of_range_is_refused(make, words):
    with pytest.raises(bide.InvalidInput, match=words):
        make()


def test_a_definition_survives_the_store_whole():
    spec = JobSpec(
        "everything",
        bide.Command(["tar", "é"], env={"A": "b"}, ok_exit=[3], stop_signal="int"),
        on=[
            *(bide.Every("1h", flex="5m", jitter="1m"), bide.At(datetime(2030, 1, 1, tzinfo=UTC)), bide.Once()),
            *(bide.Daily("2:30"), bide.Weekly("mon-fri", "9:00", tz="Asia/Kolkata"), bide.Cron("@hourly")),
            *(
                bide.Event("saved", scope="a", debounce="1s"),
                bide.Watch("/srv"),
                bide.OnAlert("failed"),
                bide.Startup(),
            ),
        ],
        when=[bide.Unmetered(if_unknown="run"), bide.BatteryAbove(40), bide.ThermalBelow("hot"), bide.AnonymousPath()],
        retry=bide.Delays(["5s", "15s"]),
        pool=bide.Pool("db", concurrency=2, rate=bide.Rate(3, "1m")),
        group=bide.Group("g", weight=2, wakeups=bide.Wakeups(per_hour=3)),
        breaker=bide.Breaker("example.org"),
        budget=bide.Budget(cpu="1s", memory="1GB"),
    )
    assert from_json(msgspec.json.decode(msgspec.json.encode(spec.to_json()))) == spec


def test_values_are_immutable():
    with pytest.raises(AttributeError):
        bide.Every("1m").interval = 5
