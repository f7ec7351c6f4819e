"""Claude's five-hour windows."""

from bisect import bisect_right
from collections import defaultdict
from datetime import datetime

import bide
from bide.usage.reports.sums import ALL_TIME, Selection, Sum, Sums
from bide.usage.storage import pages, records
from bide.usage.storage.buckets import QUARTER
from bide.usage.storage.entries import CALL
from bide.usage.views import Block, Pace, Row

_QUARTERS_AN_HOUR = 4
_LENGTH = 5 * _QUARTERS_AN_HOUR
_MINUTE = 60_000


def blocks(app: bide.App, quarters: tuple[int, int] = ALL_TIME, *, patient: bool = True) -> list[Block]:
    """The blocks that overlap these quarters, each whole, the oldest first."""
    now = app.time()
    with app.tables.read() as sql:
        starts = [start for start in _starts(sql) if start + _LENGTH > quarters[0] and start < quarters[1]]
    if not starts:
        return []

    def block_of(quarter: int) -> str:
        return str(starts[bisect_right(starts, quarter) - 1])

    selection = Selection({"source": "claude"}, (starts[0], starts[-1] + _LENGTH))
    sums, models = defaultdict[int, Sum](Sum), defaultdict[int, list[str]](list)
    for (block, model), one in Sums(app, selection, ["model"], block_of, patient=patient).rows.items():
        start = int(str(block).rpartition("/")[2])
        sums[start].absorb(one)
        models[start].append(model or "unknown")
    return [_block(app, start, sums[start].row({}), sorted(models[start]), now) for start in sorted(sums)]


def active_block(app: bide.App, *, patient: bool = True) -> Block | None:
    quarter = records.millis(app.time()) // QUARTER
    return next((block for block in blocks(app, (quarter, quarter + 1), patient=patient) if block.active), None)


def _starts(sql: bide.HostSql) -> list[int]:
    query = f"""SELECT DISTINCT quarter - quarter % {_QUARTERS_AN_HOUR} FROM usage_labels
        CROSS JOIN usage_buckets ON label = id WHERE agent = 'claude' ORDER BY 1"""
    starts: list[int] = []
    for (hour,) in sql.execute(query):
        if not starts or hour >= starts[-1] + _LENGTH:
            starts.append(hour)
    return starts


def _block(app: bide.App, quarter: int, usage: Row, models: list[str], now: datetime) -> Block:
    start, end = records.instant(quarter * QUARTER), records.instant((quarter + _LENGTH) * QUARTER)
    if not start <= now < end:
        return Block(start, end, usage, models)
    left = (end - now).total_seconds()
    with app.tables.read() as sql:
        minutes = _minutes_of_calls(sql, quarter)
    return Block(start, end, usage, models, True, int(left), _pace(usage, minutes, left / 60) if minutes >= 1 else None)


def _minutes_of_calls(sql: bide.HostSql, quarter: int) -> float:
    """The time from the block's first call to its last."""
    query = "SELECT digest FROM usage_labels WHERE agent = 'claude' AND last_quarter >= ?"
    labels = {digest for (digest,) in sql.execute(query, (quarter,))}
    start, end = quarter * QUARTER, (quarter + _LENGTH) * QUARTER
    times = [
        at
        for _, entries in pages.where(sql, "last_at >= ? AND first_at < ?", start, end)
        for entry in entries
        if start <= (at := entry.at) < end and entry.kind == CALL and entry.label in labels
    ]
    return (max(times) - min(times)) / _MINUTE if times else 0


def _pace(usage: Row, minutes: float, minutes_left: float) -> Pace:
    growth, cost = 1 + minutes_left / minutes, usage.cost_usd
    return Pace(
        tokens_per_minute=usage.total / minutes,
        cost_usd_per_hour=None if cost is None else cost / minutes * 60,
        projected_tokens=round(usage.total * growth),
        projected_cost_usd=None if cost is None else cost * growth,
    )
