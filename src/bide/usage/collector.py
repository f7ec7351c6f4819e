"""The collector, as its users see it. What it needs is imported on use, since every `bide` command makes one."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import date, datetime
from typing import TYPE_CHECKING, Any, ClassVar, Literal
from weakref import WeakValueDictionary

import bide
from bide.usage.adapter import Adapter
from bide.usage.adapters import Adapters
from bide.usage.batch import Batch, Upkeep
from bide.usage.views import Price, Report, Rule, Settings, Source

if TYPE_CHECKING:
    from bide.usage.setup import Setup


class Collector:
    """Gives an app the collector. Making one does no I/O, and the app shows no job of it until it is used."""

    _of_apps: ClassVar[WeakValueDictionary[int, "Collector"]] = WeakValueDictionary()
    """By the app's id. An app's jobs keep its collector alive, and the collector keeps its app."""

    def __init__(self, app: bide.App, *, adapters: Iterable[Adapter] = ()) -> None:
        self.app, self._adapters = app, Adapters(adapters)
        self._of_apps[id(app)] = self

        @app.job(
            name="usage.collect",
            template=True,
            portable=False,
            idempotent=True,
            concurrency=1,
            pool=bide.Pool("usage", concurrency=2),
            retry=bide.Delays(["5s", "15s", "30s"]),
            timeout="5m",
            on_commit=_accept,
        )
        def collect(ctx: bide.Context, source: int) -> None:
            from bide.usage import jobs

            jobs.collect(app, ctx, self._adapters, source)

        @app.job(
            name="usage.maintain",
            template=True,
            portable=False,
            idempotent=True,
            concurrency=1,
            priority="maintenance",
            timeout="5m",
            on_commit=_accept_upkeep,
        )
        def maintain(ctx: bide.Context) -> None:
            from bide.usage import jobs

            jobs.maintain(app, ctx)

        self._templates: tuple[bide.Job[..., Any], bide.Job[..., Any]] = collect, maintain

    @classmethod
    def of(cls, app: bide.App) -> "Collector":
        if id(app) not in cls._of_apps:
            raise bide.NotFound(f"the app {app.name!r} has no collector: add bide.usage.Collector(app) to its module")
        return cls._of_apps[id(app)]

    def _setup(self) -> "Setup":
        from bide.usage.setup import Setup

        return Setup(self.app, self._adapters, self._templates)

    def collect(
        self,
        *,
        quick: bool = False,
        workers: bool = False,
        on_progress: Callable[[dict[str, bide.Progress]], None] | None = None,
        on_wait: Callable[[str, str], None] | None = None,
    ) -> list[Source]:
        """Find sources, and read each until it has caught up. Returns where they stand.

        `quick` starts no run for a source with nothing new, and waits neither to retry a busy one nor for a busy owner.
        Otherwise `on_wait` is told each such source, and why. With `workers`, a large backlog is parsed in worker
        processes, which must be able to import the app.
        """
        from bide.usage.requesting import collect

        return collect(self._setup(), quick, workers, on_progress, on_wait)

    def sources(self, *, look: bool = True) -> list[Source]:
        """Find sources, and see how far behind each is without reading it. Unless `look`, only say what is stored."""
        from bide.usage import requesting

        return requesting.look(self._setup()) if look else requesting.as_stored(self._setup())

    def report(
        self,
        period: Literal["day", "week", "month"] | None = "day",
        *,
        by: Sequence[str] = (),
        since: date | None = None,
        until: date | None = None,
        only: Mapping[str, str] | None = None,
        tz: str | None = None,
    ) -> Report:
        """Sum what has been collected. `by` and `only` name labels: source, model, project or conversation."""
        from bide.usage.reports import report

        setup = self._setup()
        if only and "source" in only:
            setup.check_agent(only["source"])
        stored = setup.settings().tz
        zone = bide.find_zone(name) if (name := tz or stored) else None
        return report(self.app, period, [by] if isinstance(by, str) else by, (since, until), only or {}, zone)

    def settings(self) -> Settings:
        return self._setup().settings()

    def configure(self, **changes: Any) -> Settings:
        """Change any of the `Settings`, and the jobs with them."""
        return self._setup().configure(changes)

    def enable(self, **changes: Any) -> Settings:
        """Collect automatically, from the roots that this process's variables point to."""
        return self.configure(**changes, automatic=True)

    def disable(self) -> Settings:
        return self.configure(automatic=False)

    def add_source(self, agent: str, root: str | os.PathLike[str]) -> str:
        """Add a manual root, and return the source's name."""
        return self._setup().add_source(agent, root)

    def enable_source(self, name: str, enabled: bool = True) -> None:
        """A disabled source is not read. What it has contributed stays."""
        self._setup().enable_source(name, enabled)

    def remove_source(self, name: str) -> None:
        """Forget a root and its cursors. What it has contributed stays."""
        self._setup().remove_source(name)

    def schedule(self, name: str, rule: Rule | None) -> None:
        """Give a source its own rule, or with None the global interval. A rule with no zone takes that of reports."""
        self._setup().schedule(name, rule)

    def rule(self, name: str) -> Rule | None:
        """The source's own rule, if it has one."""
        return self._setup().named(name).rule

    def next_times(self, name: str) -> list[datetime]:
        """The next three times of a source's rule, as they would be with automatic collection on."""
        return self._setup().next_times(name)

    def prices(self) -> list[Price]:
        """The user's own prices."""
        from bide.usage import prices

        return prices.overrides(self._setup().app)

    def set_price(self, price: Price) -> None:
        from bide.usage import prices

        prices.override(self._setup().app, price)

    def unset_price(self, model: str) -> None:
        from bide.usage import prices

        prices.drop_overrides(self._setup().app, model)

    def refresh_prices(self) -> int:
        """Download the price list. Returns how many of the models seen so far it knows."""
        from bide.usage import prices

        return prices.refresh(self.app, self.settings().prices_url)


def check(app: bide.App) -> Iterator[tuple[str, str]]:
    """A subject and a warning for each failed source, and for each SQLite file on a mount that is not local.

    It changes nothing, and works on an app with no collector too.
    """
    from bide.usage.mounts import warnings

    collector = Collector._of_apps.get(id(app))
    return warnings(app, collector._adapters if collector else Adapters(()))


def _accept(sql: bide.HostSql, batch: Batch) -> bool:
    from bide.usage.records import accept

    return accept(sql, batch)


def _accept_upkeep(sql: bide.HostSql, step: Upkeep) -> int | None:
    from bide.usage.jobs import accept_upkeep

    return accept_upkeep(sql, step)
