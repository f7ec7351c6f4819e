"""The kinds of job that a collector declares. Their code is imported only when one of them runs."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import bide
from bide.usage.storage.batch import Batch, Upkeep
from bide.usage.views import Transfer

if TYPE_CHECKING:
    from bide.usage.configuration import Configuration

RETRY_WAITS = (5, 15)
"""In seconds. They count within a source's 30 s, which leaves no room for a third."""


class Templates(NamedTuple):
    collect: "bide.Job[..., Any]"
    maintain: "bide.Job[..., Any]"
    discover: "bide.Job[..., Any]"
    sync: "bide.Job[..., Any]"
    alert: "bide.Job[..., Any]"


def declare(app: bide.App, config: Callable[[], "Configuration"]) -> Templates:
    usual: Any = {"template": True, "portable": False, "idempotent": True, "concurrency": 1, "timeout": "5m"}
    optional: Any = usual | {"priority": "background"}  # Energy saver then holds its automatic runs, even on mains.
    retry = bide.Delays([f"{wait}s" for wait in RETRY_WAITS])

    @app.job(name="usage.collect", pool=bide.Pool("usage", concurrency=2), retry=retry, on_commit=_accept, **optional)
    def collect(ctx: bide.Context, source: int) -> None:
        from bide.usage import jobs

        jobs.collect(config(), ctx, source)

    @app.job(name="usage.maintain", priority="maintenance", on_commit=_accept_upkeep, **usual)
    def maintain(ctx: bide.Context) -> None:
        from bide.usage import jobs

        jobs.maintain(config().app, ctx)

    @app.job(name="usage.discover", **optional)
    def discover(ctx: bide.Context) -> None:
        from bide.usage import jobs

        jobs.discover(config())

    @app.job(name="usage.sync", **optional)
    def sync(ctx: bide.Context) -> Transfer:
        from bide.usage import jobs

        return jobs.sync(config(), ctx)

    @app.job(name="usage.alert", on_commit=_keep_budget_quiet, **usual)
    def alert(ctx: bide.Context, name: str) -> None:
        from bide.usage import budgets

        budgets.alert(config().app, ctx, name)

    return Templates(collect, maintain, discover, sync, alert)


def _accept(sql: bide.HostSql, batch: Batch) -> bool:
    from bide.usage.storage.records import accept

    return accept(sql, batch)


def _accept_upkeep(sql: bide.HostSql, step: Upkeep) -> int | None:
    from bide.usage.jobs import accept_upkeep

    return accept_upkeep(sql, step)


def _keep_budget_quiet(sql: bide.HostSql, note: tuple[str, int]) -> None:
    name, until = note
    sql.execute("UPDATE usage_budgets SET quiet_until = ? WHERE name = ?", (until, name))
