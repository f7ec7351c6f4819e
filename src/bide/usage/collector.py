"""The collector, as its users see it. What it needs is imported on use, since every `bide` command makes one."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import date, datetime, tzinfo
from typing import TYPE_CHECKING, Any, ClassVar
from weakref import WeakValueDictionary

import bide
from bide.usage import templates
from bide.usage.adapter import Adapter
from bide.usage.adapters import Adapters
from bide.usage.views import (
    Block,
    Budget,
    BudgetStatus,
    Limit,
    Machine,
    Period,
    Price,
    Quote,
    Report,
    Rule,
    Settings,
    Source,
    StatusLine,
    Transfer,
)

if TYPE_CHECKING:
    from bide.usage.configuration import Configuration
    from bide.usage.log_watcher import LogWatcher
    from bide.usage.stand_in import StandIn


class Collector:
    """Gives an app the collector. Making one does no I/O, and the app shows no job of it until it is used."""

    _of_apps: ClassVar[WeakValueDictionary[int, "Collector"]] = WeakValueDictionary()
    """By the app's id. An app's jobs keep its collector alive, and the collector keeps its app."""

    def __init__(self, app: bide.App, *, adapters: Iterable[Adapter] = ()) -> None:
        self.app, self.adapters = app, Adapters(adapters)
        self._of_apps[id(app)] = self
        self._templates = templates.declare(app, self._config)
        self._stand_in: StandIn | None = None

    @classmethod
    def of(cls, app: bide.App) -> "Collector":
        if id(app) not in cls._of_apps:
            raise bide.NotFound(f"the app {app.name!r} has no collector: add bide.usage.Collector(app) to its module")
        return cls._of_apps[id(app)]

    def _config(self) -> "Configuration":
        from bide.usage.configuration import Configuration

        return Configuration(self.app, self.adapters, self._templates)

    def _look(self) -> "Configuration":
        """For whatever only looks, and so must neither create the collector's tables nor upgrade them."""
        from bide.usage.storage import schema

        if schema.is_prepared(self.app):
            return self._config()
        from bide.usage.stand_in import StandIn

        stand_in = self._stand_in
        if stand_in is None or stand_in.is_outdated():
            stand_in = self._stand_in = StandIn(self.app, self.adapters, self._templates)
        return stand_in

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
        Otherwise `on_wait` is told each such source, and why. With `workers`, a large backlog is parsed in two
        other processes, which must be able to import the app. Sync, budgets and retention follow, if they are due.
        """
        from bide.usage.manual_collection import collect

        return collect(self._config(), quick, workers, on_progress, on_wait)

    def sources(self, *, look: bool = True, discover: bool = True) -> list[Source]:
        """Find sources, and see how far behind each is without reading it. Unless `look`, only say what is stored.

        Unless `discover`, it leaves out the sources that no collection has added yet. Either way it stores nothing.
        """
        from bide.usage import manual_collection

        config = self._look()
        return manual_collection.look(config, discover) if look else manual_collection.as_stored(config)

    def uncounted(self) -> list[Source]:
        """The installed agents, such as Cursor, whose files hold no usable counts. The `error` of each says why."""
        from bide.usage import roots

        return [] if self.settings().manual_roots_only else list(roots.uncounted())

    def watch(self) -> "LogWatcher":
        """For a live view: within `with collector.watch() as watcher`, `watcher.wait()` returns at each change."""
        from bide.usage.log_watcher import LogWatcher

        return LogWatcher(self.app, self._look)

    def report(
        self,
        period: Period | None = "day",
        *,
        by: Sequence[str] = (),
        since: date | None = None,
        until: date | None = None,
        only: Mapping[str, str] | None = None,
        tz: str | None = None,
        sort: str | None = None,
        reverse: bool = False,
        limit: int | None = None,
    ) -> Report:
        """Sum what has been collected. `by` and `only` name labels: source, model, project, conversation or machine.

        A project such as "/code/shop/**" includes its subfolders.
        `sort` is a column, or one of cost, total, calls, input, output, cache_read and cache_write, the largest first.
        `limit` keeps the first so many rows, or in the order of time all those of the latest so many periods.
        """
        from bide.usage.reports import periods

        config = self._look()
        config.check_labels(only or {})
        labels = [by] if isinstance(by, str) else by
        whole = periods.report(config.app, period, labels, (since, until), only or {}, self._zone(tz))
        return periods.arranged(whole, sort, reverse, limit)

    def blocks(self, *, since: date | None = None, until: date | None = None, tz: str | None = None) -> list[Block]:
        """Claude's five-hour windows that overlap these days, the oldest first."""
        from bide.usage.reports import blocks, periods

        quarters = periods.quarters((since, until), self._zone(tz))
        return blocks.blocks(self._look().app, quarters)

    def _zone(self, given: str | None) -> tzinfo | None:
        stored = self.settings().tz
        return bide.find_zone(name) if (name := given or stored) else None

    def limits(self) -> list[Limit]:
        """The newest readings of Codex's, Claude's and Copilot's own quotas. One is dropped when its window resets."""
        from bide.usage import limits

        return limits.current(self._look().app)

    def status_line(self, conversation: str | None, limits: Sequence[Limit] = ()) -> StatusLine:
        """Read Claude's newest logs for a moment, note its `limits`, and sum up. It starts no job, and never waits."""
        from bide.usage.status_line import status_line

        return status_line(self._config(), conversation, limits)

    def budgets(self) -> list[BudgetStatus]:
        from bide.usage import budgets

        return budgets.statuses(self._look().app)

    def set_budget(self, budget: Budget) -> None:
        """Add or replace a budget. The first collection in a period to find it crossed raises an alert."""
        self._config().set_budget(budget)

    def remove_budget(self, name: str) -> None:
        self._config().remove_budget(name)

    def machines(self) -> list[Machine]:
        """This machine, and those whose calls have been imported."""
        from bide.usage.storage import machines

        with self._look().app.tables.read() as sql:
            return machines.views(sql)

    def export_calls(self, path: str | os.PathLike[str]) -> Transfer:
        """Write every call, with no text and no cursors. Only an earlier export is overwritten."""
        from bide.usage.exchange import transfer

        return transfer.export_all(self._config().app, path)

    def import_calls(self, path: str | os.PathLike[str]) -> Transfer:
        """Add what an export has and this store lacks. A damaged file is refused, and changes nothing."""
        from bide.usage.exchange import transfer

        return transfer.import_file(self._config().app, path)

    def sync(self) -> Transfer:
        """Run the job that exchanges calls through the setting `sync_folder` now, and wait for it."""
        from bide.usage import manual_collection

        return manual_collection.sync(self._config())

    def sync_problems(self) -> list[str]:
        """What kept the last sync from using its folder, or from importing a file in it."""
        from bide.usage.exchange import sync

        return sync.problems(self._look().app)

    def is_unattended(self) -> bool:
        """Whether nothing collects by itself, so that logs could be deleted before they are read."""
        from bide.usage import schedules

        return schedules.is_unattended(self.app, self.settings())

    def take_reminder(self) -> bool:
        """True just once: the first time that it is asked while the collector `is_unattended`."""
        return self._config().take_reminder()

    def settings(self) -> Settings:
        return self._look().settings()

    def configure(self, **changes: Any) -> Settings:
        """Change any of the `Settings`, and the jobs with them."""
        return self._config().configure(changes)

    def enable(self, **changes: Any) -> Settings:
        """Collect automatically, from the roots that this process's variables point to."""
        return self.configure(**changes, automatic=True)

    def disable(self) -> Settings:
        return self.configure(automatic=False)

    def add_source(self, agent: str, root: str | os.PathLike[str]) -> str:
        """Add a manual root, and return the source's name."""
        return self._config().add_source(agent, root)

    def enable_source(self, name: str, enabled: bool = True) -> None:
        """A disabled source is not read. What it has contributed stays."""
        self._config().enable_source(name, enabled)

    def remove_source(self, name: str) -> None:
        """Forget a root and its cursors. What it has contributed stays."""
        self._config().remove_source(name)

    def schedule(self, name: str, rule: Rule | None) -> None:
        """Give a source its own rule, or with None the global interval. A rule with no zone takes that of reports."""
        self._config().schedule(name, rule)

    def rule(self, name: str) -> Rule | None:
        """The source's own rule, if it has one."""
        return self._look().named(name).rule

    def next_times(self, name: str) -> list[datetime]:
        """The next three times of a source's rule, as they would be with automatic collection on."""
        return self._look().next_times(name)

    def prices(self) -> list[Price]:
        """The user's own prices."""
        from bide.usage.prices import book

        return book.overrides(self._look().app)

    def quotes(self, model: str, day: date | None = None) -> list[Quote]:
        """The price that a model's calls get today or on `day`, for each provider and tier, and where it is from."""
        from bide.usage.prices import book

        return book.quotes(self._look().app, model, day)

    def set_price(self, price: Price) -> None:
        from bide.usage.prices import book

        book.override(self._config().app, price)

    def unset_price(self, model: str) -> None:
        from bide.usage.prices import book

        book.drop_overrides(self._config().app, model)

    def refresh_prices(self) -> int:
        """Download the price list. Returns how many of the models seen so far it knows."""
        from bide.usage.prices import book

        return book.refresh(self._config().app, self.settings().prices_url)


def check(app: bide.App) -> Iterator[tuple[str, str]]:
    """A subject and a warning for each failed source, and for each SQLite file on a mount that is not local.

    It changes nothing, and works on an app with no collector too.
    """
    from bide.usage.mounts import warnings

    try:
        adapters = Collector.of(app).adapters
    except bide.NotFound:
        adapters = Adapters(())
    return warnings(app, adapters)
