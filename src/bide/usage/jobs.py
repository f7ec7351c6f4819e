"""What the collector's jobs do."""

import os

import bide
from bide.usage import budgets
from bide.usage.configuration import Configuration
from bide.usage.schedules import MAINTENANCE, is_automatic, is_manual
from bide.usage.storage import records
from bide.usage.storage.batch import Batch, Standing, Upkeep
from bide.usage.storage.records import SourceRecord
from bide.usage.templates import RETRY_WAITS
from bide.usage.views import Transfer, job_of

SOURCE_SECONDS = 30
ROUND = 5 * 60_000
REST = 5 * 60_000
_HOUR = 3_600_000
_DAY = 24 * _HOUR


def collect(config: Configuration, ctx: bide.Context, id: int) -> None:
    from bide.usage.reader.scan import Scan

    app, settings, sources = config.app, config.settings(), config.sources()
    source = next((source for source in sources if source.id == id), None)
    run = app.run(ctx.run_id)
    manual = is_manual(run.info())
    if source is None or not source.is_read(settings) or not (manual or is_automatic(settings)):
        return  # The user's choice was stored after this run had been made.
    used, waits_left = _spent_on_retries(run.receipts())
    seconds, began = SOURCE_SECONDS - used, None
    if not manual:
        began, left_of_round = _round(app, sources)
        seconds = min(seconds, left_of_round)
    try:
        scan = Scan(app, ctx, config.adapters[source.agent], source, seconds, began)
        scan.run()
    except Exception as error:
        problem = records.shown(f"{type(error).__name__}: {error}"[:500])
        ctx.commit(Batch(id, Standing("failed", source.unread_bytes, problem)))
        if ctx.attempt == 1 and problem == source.error:
            return  # An earlier run has raised the alert, and the source still shows the error.
        raise
    if scan.standing.state == "behind":
        raise bide.Continue
    if not manual and scan.round_is_complete and maintenance_is_due(app):
        ctx.enqueue(app.get(MAINTENANCE).options(unique="after a round"))
        ctx.commit()
    _check_budgets(app)
    if scan.standing.error:
        if scan.busy and waits_left and ctx.elapsed + waits_left[0] < seconds:
            raise bide.Retry(scan.standing.error)
        if scan.busy or scan.has_new_error:
            raise bide.Fail(scan.standing.error)


def _spent_on_retries(receipts: list[bide.Receipt]) -> tuple[float, tuple[int, ...]]:
    """The seconds that the latest failed attempts and the waits after them have taken, and the waits that remain."""
    used, failures = 0.0, 0
    for receipt in receipts:
        if receipt.ending == bide.Ending.DEFERRED:  # The source has had its turn, and gets its whole time again.
            used = 0.0
        elif receipt.ending == bide.Ending.FAILED and receipt.finished_at and failures < len(RETRY_WAITS):
            used += (receipt.finished_at - receipt.started_at).total_seconds() + RETRY_WAITS[failures]
            failures += 1
    return min(used, SOURCE_SECONDS - 1), RETRY_WAITS[failures:]


def _round(app: bide.App, sources: list[SourceRecord]) -> tuple[int, float]:
    """When the present automatic round began, and the seconds that are left of it."""
    now = records.millis(app.time())
    since = min((records.millis(owner.since) for owner in app.status(only=()).owners), default=0)
    # The round of an earlier owner has ended with that owner.
    begun = (other.round_began for other in sources if other.round_began and other.round_began >= since)
    began = min((time for time in begun if now - ROUND - REST < time <= now), default=now)
    if now >= began + ROUND:
        raise bide.Defer(bide.Duration(began + ROUND + REST - now))
    return began, (began + ROUND - now) / 1000


def _check_budgets(app: bide.App) -> None:
    for job in budgets.jobs_due(app):
        app.get(job).now()


def discover(config: Configuration) -> None:
    """Only the roots that `enable` saw are looked for, since a service's variables are not the user's."""
    with config.app.tables.read() as sql:
        expected = records.expected(sql)
    for name in config.add_found([(agent, root) for agent, root in expected if os.path.exists(root)]):
        config.app.get(job_of(name)).now()


def sync(config: Configuration, ctx: bide.Context) -> Transfer:
    from bide.usage.exchange import sync

    if (folder := config.settings().sync_folder) is None:
        return Transfer(0, 0, [])
    transfer = sync.run(config.app, folder, ctx.check)
    _check_budgets(config.app)
    return transfer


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
    ctx.commit(Upkeep(finished_at=now))  # This goes first, or a list out of reach would be asked for at each report.
    if settings.refresh_prices and (refreshed_at is None or abs(now - refreshed_at) >= _DAY):
        from bide.usage.prices import book

        try:
            book.refresh(app, settings.prices_url)
        except bide.BideError as error:
            raise bide.Fail(str(error), "transport") from None


def accept_upkeep(sql: bide.HostSql, step: Upkeep) -> int | None:
    if step.before is not None:
        from bide.usage.storage.ledger import fold

        return fold(sql, step.before, step.after)
    sql.execute("UPDATE usage_settings SET maintained_at = ?", (step.finished_at,))
    return None
