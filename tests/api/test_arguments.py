import sys
import tracemalloc
from dataclasses import dataclass
from datetime import UTC, datetime, time, timedelta, timezone, tzinfo
from zoneinfo import ZoneInfo

import pydantic
import pytest

import bide

BERLIN = ZoneInfo("Europe/Berlin")
NOON = datetime(2030, 3, 30, 12, tzinfo=BERLIN)


@dataclass
class Meeting:
    times: dict[int, tuple[datetime, ...]]
    daily: time
    note: str
    data: bytes


class Booking(pydantic.BaseModel, strict=True):
    times: list[datetime]


def test_a_time_comes_back_in_its_named_zone(app, store_url):
    app.configure(store=store_url)
    app.migrate()

    @app.job
    def next_day(ctx, at: datetime) -> datetime:
        return at + timedelta(days=1)

    run = next_day.enqueue(NOON)
    app.drain()
    assert (run.result().tzinfo, run.result().astimezone(UTC).hour) == (BERLIN, 10)


@pytest.mark.parametrize(
    "moment",
    [
        NOON,
        datetime(2030, 10, 27, 2, 30, tzinfo=BERLIN),
        datetime(2030, 10, 27, 2, 30, fold=1, tzinfo=BERLIN),
        datetime(2030, 3, 31, 2, 30, tzinfo=BERLIN),
        datetime(1880, 1, 1, tzinfo=BERLIN),
    ],
)
def test_zones_are_kept_at_any_depth_and_in_repeated_and_missing_hours(app, moment):
    seen = []

    @app.job(version=2, migrate={1: dict})
    def job(ctx, meeting: Meeting, booking: Booking):
        seen.extend([meeting, booking])

    times = (moment, NOON.astimezone(ZoneInfo("Europe/Paris")), NOON.astimezone(UTC))
    given = [Meeting({1: times}, time(9, tzinfo=BERLIN), f"{NOON.isoformat()}[UTC]", b"\0"), Booking(times=[moment])]
    job.enqueue(*given)
    app.drain()
    assert repr(seen) == repr(given)


def test_a_dict_that_looks_like_a_stored_time_is_never_changed_into_one(app):
    job = app.job(name="job")(lambda ctx, body: None)
    with pytest.raises(bide.InvalidInput, match="would not come back"):
        job.enqueue({"$time": NOON.isoformat(), "zone": "Europe/Berlin"})


@pytest.mark.parametrize("wrap", [str, lambda text: [text] * 100, lambda text: Meeting({}, time(), text, b"")])
def test_a_huge_argument_is_refused_without_being_encoded(app, wrap):
    job, huge = app.job(name="job")(lambda ctx, body: None), wrap("x" * 2**23)
    tracemalloc.start()
    try:
        with pytest.raises(bide.InvalidInput, match="over the limit of 256 KiB"):
            job.enqueue(huge)
        assert tracemalloc.get_traced_memory()[1] < 2**20
    finally:
        tracemalloc.stop()


@pytest.mark.skipif(sys.version_info < (3, 14), reason="annotations are deferred from Python 3.14 on")
def test_a_context_may_be_imported_for_type_checking_alone(app):
    def store(sql: OnlyForTypes, batch: list[int]):  # noqa: F821
        return sum(batch)

    @app.job(on_commit=store)
    def job(ctx: OnlyForTypes, at: datetime) -> int:  # noqa: F821
        return ctx.commit([at.hour, 1])

    run = job.enqueue(NOON)
    app.drain()
    assert run.result() == 13


def test_a_run_with_an_argument_that_the_owner_does_not_know_waits_for_one_that_does(store_url):
    old, new = bide.App("shop", store=store_url), bide.App("shop", store=store_url)
    old.migrate()
    old.job(name="mail")(lambda ctx, to: to)
    mail = new.job(name="mail")(lambda ctx, to, copy=None: [to, copy])
    newer, usual = mail.enqueue("a", copy="b"), mail.enqueue("c")
    old.drain()
    assert (newer.state, usual.result()) == ("waiting", "c")
    assert "unknown field `copy`" in " ".join(reason.message for reason in old.why("mail").reasons)
    new.drain()
    assert newer.result("0s") == ["a", "b"]
    old.close()
    new.close()


class ZoneOfDateutil2(tzinfo):
    """It has no attribute for its name."""

    def __init__(self, file):
        self._file = file

    def utcoffset(self, moment):
        return moment and BERLIN.utcoffset(moment.replace(tzinfo=None))

    def __repr__(self):
        return f"tzfile({self._file!r})"


@pytest.mark.parametrize(
    ("file", "zone"),
    [("/usr/share/zoneinfo/Europe/Berlin", BERLIN), ("Europe/Berlin", BERLIN), ("/etc/localtime", None)],
)
def test_a_zone_that_is_known_by_its_file_keeps_its_name(app, file, zone):
    @app.job
    def echo(ctx, at: datetime) -> datetime:
        return at

    run = echo.enqueue(NOON.replace(tzinfo=ZoneOfDateutil2(file)))
    app.drain()
    assert (run.result(), run.result().tzinfo) == (NOON, zone or timezone(timedelta(hours=1)))
