"""Claude's usage for its status line, which asks every few seconds and must be answered at once.

So no job is started. The newest logs are read here for a moment, and nothing is stored if the store is locked.
"""

from collections.abc import Sequence
from contextlib import suppress
from datetime import timedelta

import bide
from bide.usage import limits
from bide.usage.configuration import Configuration
from bide.usage.reader.survey import Unread, survey
from bide.usage.reports import blocks, periods
from bide.usage.reports.sums import Selection, Sums
from bide.usage.storage import records
from bide.usage.storage.batch import Batch
from bide.usage.storage.records import SourceRecord
from bide.usage.views import Limit, StatusLine

_READING_SECONDS = 0.1
_RECENT = timedelta(hours=30)
"""Nothing older can belong to today or to the active block."""
_STILL_FRESH = timedelta(minutes=1)


def status_line(config: Configuration, conversation: str | None, readings: Sequence[Limit]) -> StatusLine:
    app, tz = config.app, config.settings().tz
    # An idle conversation goes on telling the last limits that it heard of.
    readings = [reading for reading in readings if limits.ends_at(reading) > app.time()]
    behind = True
    with suppress(bide.StoreBusy):
        _save_limits(app, readings)
        behind = not _catch_up(config, conversation)
    zone = bide.find_zone(tz) if tz else None
    today = app.time().astimezone(zone).date()
    own = Selection({"source": "claude", "conversation": conversation or ""})
    todays = Selection({"source": "claude"}, periods.quarters((today, today), zone))
    return StatusLine(
        Sums(app, own, patient=False).total().row({}),
        Sums(app, todays, patient=False).total().row({}),
        blocks.active_block(app, patient=False),
        list(readings) or [reading for reading in limits.current(app) if reading.agent == "claude"],
        behind,
    )


def _save_limits(app: bide.App, readings: Sequence[Limit]) -> None:
    with app.tables.read() as sql:
        known = records.limits(sql)
    if news := [reading for reading in readings if not any(_repeats(reading, old) for old in known)]:
        with app.tables.write(wait=False) as sql:
            records.save_limits(sql, news)


def _repeats(new: Limit, old: Limit) -> bool:
    same = (new.agent, new.name, new.used_percent, new.resets_at) == (
        old.agent,
        old.name,
        old.used_percent,
        old.resets_at,
    )
    return same and new.read_at - old.read_at < _STILL_FRESH


def _catch_up(config: Configuration, conversation: str | None) -> bool:
    """Returns whether every log that could bear on the line has been read."""
    app = config.app
    if config.undiscovered(["claude"]):
        with app.tables.write(wait=False):
            pass  # Adding a source waits for the lock, so it is tried only if the lock has just been free.
        config.discover(["claude"])
    settings, waiting = config.settings(), list[tuple[SourceRecord, Unread, int]]()
    for source in config.sources():
        if source.agent == "claude" and source.is_read(settings):
            for part in survey(app, config.adapters["claude"], source):
                waiting += ((source, one, part.last_turn + 1) for one in part.unread if not one.tried_in_vain)
    recent = (app.time() - _RECENT).timestamp() * 1e9

    def is_own(unread: Unread) -> bool:
        return bool(conversation and conversation in unread.file.path)

    def modified(unread: Unread) -> int:
        return unread.signature.modified if unread.signature else 0

    waiting.sort(key=lambda task: (is_own(task[1]), modified(task[1])), reverse=True)
    left = _read(config, waiting) if waiting else []
    return not any(is_own(unread) or modified(unread) > recent for unread in left)


def _read(config: Configuration, waiting: list[tuple[SourceRecord, Unread, int]]) -> list[Unread]:
    """Returns the files for which there was no time."""
    from bide.usage.reader.direct import DirectReader

    def store(batch: Batch) -> None:
        with config.app.tables.write(wait=False) as sql:
            records.accept(sql, batch)

    with config.app.tables.read() as sql:
        reader = DirectReader(records.own_machine(sql), store, _READING_SECONDS)
    left = [
        unread
        for source, unread, turn in waiting
        if not reader.read(config.adapters["claude"], source.id, unread, turn) and reader.is_out_of_time
    ]
    reader.flush()
    return left
