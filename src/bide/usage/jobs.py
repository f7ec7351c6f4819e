"""What the collector's two kinds of job do."""

from collections.abc import Mapping

import bide
from bide.usage import ledger, records
from bide.usage.adapter import Adapter
from bide.usage.batch import Batch, Standing, Upkeep
from bide.usage.scheduling import MAINTENANCE, is_automatic, is_manual

SOURCE_SECONDS = 30
ROUND = 5 * 60_000
REST = 5 * 60_000
_HOUR = 3_600_000
_DAY = 24 * _HOUR


def collect(app: bide.App, ctx: bide.Context, adapters: Mapping[str, Adapter], id: int) -> None:
    from bide.usage.scanning import Scan

    with app.tables.read() as sql:
        settings, sources = records.settings(sql), records.sources(sql)
    source = next((source for source in sources if source.id == id), None)
    manual = is_manual(app.run(ctx.run_id).info())
    if source is None or not source.is_read(settings) or not (manual or is_automatic(settings)):
        return  # the user's choice was stored after this run had been made
    seconds, began = float(SOURCE_SECONDS), None
    if not manual:
        now = records.millis(app.time())
        since = min((records.millis(owner.since) for owner in app.status(only=()).owners), default=0)
        # The round of an earlier owner has ended with it.
        begun = (other.round_began for other in sources if other.round_began and other.round_began >= since)
        began = min((time for time in begun if now - ROUND - REST < time <= now), default=now)
        if now >= began + ROUND:
            raise bide.Defer(bide.Duration(began + ROUND + REST - now))
        seconds = min(seconds, (began + ROUND - now) / 1000)
    try:
        scan = Scan(app, ctx, adapters[source.agent], source, seconds, began)
        scan.run()
    except Exception as error:
        problem = records.shown(f"{type(error).__name__}: {error}"[:500])
        ctx.commit(Batch(id, Standing("failed", source.unread_bytes, problem)))
        raise
    if scan.standing.state == "behind":
        raise bide.Continue
    if scan.round_is_complete and not manual and maintenance_is_due(app):
        ctx.enqueue(app.get(MAINTENANCE).options(unique="after a round"))
        ctx.commit()
    if scan.standing.error:
        raise bide.Retry(scan.standing.error) if scan.busy else bide.Fail(scan.standing.error)


def maintenance_is_due(app: bide.App) -> bool:
    with app.tables.read() as sql:
        settings, complete = records.settings(sql), records.round_is_complete(sql)
        (last,) = sql.execute("SELECT maintained_at FROM usage_settings").fetchone()
    wanted = settings.retention is not None or settings.refresh_prices
    return wanted and complete and (last is None or abs(records.millis(app.time()) - last) >= _HOUR)


def maintain(app: bide.App, ctx: bide.Context) -> None:
    with app.tables.read() as sql:
        settings, complete = records.settings(sql), records.round_is_complete(sql)
        (refreshed_at,) = sql.execute("SELECT prices_refreshed_at FROM usage_settings").fetchone()
    if not complete:
        return
    if settings.retention is not None:
        before = records.millis(app.time(trusted=True)) - bide.Duration.parse(settings.retention)
        while (after := ctx.commit(Upkeep(before, ctx.state.get("after")))) is not None:
            ctx.state["after"] = after
            ctx.check()
            if ctx.elapsed >= SOURCE_SECONDS:
                raise bide.Continue
    now = records.millis(app.time())
    ctx.commit(Upkeep(finished_at=now))  # first, so that a price list out of reach is not asked for at every report
    if settings.refresh_prices and (refreshed_at is None or abs(now - refreshed_at) >= _DAY):
        from bide.usage import prices

        try:
            prices.refresh(app, settings.prices_url)
        except bide.BideError as error:
            raise bide.Fail(str(error), "transport") from None


def accept_upkeep(sql: bide.HostSql, step: Upkeep) -> int | None:
    if step.before is not None:
        return ledger.fold(sql, step.before, step.after)
    sql.execute("UPDATE usage_settings SET maintained_at = ?", (step.finished_at,))
    return None
