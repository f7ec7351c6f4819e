"""Changing settings and sources. The choice is stored first, and the jobs then follow it."""

import os
from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import Any

import msgspec

import bide
from bide.usage import records, roots, scheduling, schema
from bide.usage.adapter import Adapter
from bide.usage.records import SourceRecord
from bide.usage.views import Rule, Settings

_PREVIEW = 3
_SHORTEST_RETENTION = bide.Duration.parse("1d")


class Setup:
    def __init__(
        self,
        app: bide.App,
        adapters: Mapping[str, Adapter],
        templates: "tuple[bide.Job[..., Any], bide.Job[..., Any]]",
    ) -> None:
        schema.prepare(app)
        self.app, self.adapters, self._templates = app, adapters, templates

    def settings(self) -> Settings:
        with self.app.tables.read() as sql:
            return records.settings(sql)

    def sources(self) -> list[SourceRecord]:
        with self.app.tables.read() as sql:
            return records.sources(sql)

    def define_jobs(self) -> None:
        scheduling.define_jobs(self.app, self.adapters, *self._templates)

    def discover(self, expected_too: bool = False) -> None:
        if self.settings().manual_roots_only:
            return
        known = {(source.agent, source.root) for source in self.sources()}
        if new := [found for found in roots.discover(self.adapters, expected_too) if found not in known]:
            with self.app.tables.write() as sql:
                for agent, root in new:
                    records.add_source(sql, agent, root, manual=False)
            self.define_jobs()

    def configure(self, changes: Mapping[str, Any]) -> Settings:
        checked = {name: _checked(name, value) for name, value in changes.items()}
        with self.app.tables.write() as sql:
            settings = msgspec.structs.replace(records.settings(sql), **checked)
            records.save_settings(sql, settings)
        if checked.get("automatic"):
            self.discover(expected_too=True)  # an agent that is installed later is then collected too
        self.define_jobs()
        if not scheduling.is_automatic(settings):
            scheduling.cancel_automatic_runs(self.app, (one.job for one in self.sources() if one.is_read(settings)))
        return settings

    def add_source(self, agent: str, root: str | os.PathLike[str]) -> str:
        agent = agent.strip().lower()
        meant = roots.meant(self.adapters[agent], root)
        with self.app.tables.write() as sql:
            name = records.add_source(sql, agent, meant, manual=True)
        self.define_jobs()
        return name

    def check_agent(self, name: str) -> None:
        """A report of zeros would hide the slip. History can outlast its adapter, so that is asked first."""
        with self.app.tables.read() as sql:
            seen = [agent for (agent,) in sql.execute("SELECT DISTINCT agent FROM usage_labels")]
        if name not in seen and name not in self.adapters:
            agents = ", ".join(sorted({*seen, *self.adapters}))
            raise bide.InvalidInput(f"usage is labelled by agent, and {name!r} is none: use {agents}")

    def named(self, name: str) -> SourceRecord:
        self.discover()
        with self.app.tables.read() as sql:
            return records.source_named(sql, name)

    def enable_source(self, name: str, enabled: bool) -> None:
        source = self.named(name)
        if enabled and not source.manual and self.settings().manual_roots_only:
            raise bide.Conflict(f"manual_roots_only keeps {source.name} unread: add its root, or turn that off")
        with self.app.tables.write() as sql:
            sql.execute("UPDATE usage_sources SET enabled = ? WHERE id = ?", (enabled, source.id))
        self.define_jobs()

    def remove_source(self, name: str) -> None:
        source = self.named(name)
        if not self.settings().manual_roots_only and (source.agent, source.root) in roots.discover(
            self.adapters, False
        ):
            raise bide.Conflict(f"{source.root} would be found again at once: disable {source.name} instead")
        with self.app.tables.write() as sql:
            sql.execute("DELETE FROM usage_sources WHERE id = ?", (source.id,))
            sql.execute("DELETE FROM usage_files WHERE source = ?", (source.id,))
        scheduling.remove(self.app, source.job)

    def schedule(self, name: str, rule: Rule | None) -> None:
        if isinstance(rule, bide.Every):
            scheduling.checked_interval(rule.interval, "a source's interval")
        elif isinstance(rule, bide.Daily | bide.Weekly):
            rule = rule.in_zone(rule.tz or self.settings().tz or bide.local_zone().key)
        elif rule is not None:
            raise bide.InvalidInput(f"a source's rule is a bide.Every, Daily or Weekly, not {rule!r}")
        source, stored = self.named(name), rule and msgspec.json.encode(rule.to_json()).decode()
        with self.app.tables.write() as sql:
            sql.execute("UPDATE usage_sources SET rule = ? WHERE id = ?", (stored, source.id))
        self.define_jobs()

    def next_times(self, name: str) -> list[datetime]:
        source, settings, times = self.named(name), self.settings(), [self.app.time()]
        if source.is_read(settings) and scheduling.is_automatic(settings):
            self.define_jobs()
            times += self.app.get(source.job).info().next_times[:1]
        rule = source.rule
        if rule is None and not bide.Duration.parse(settings.interval):
            return []
        rule = rule or bide.Every(settings.interval)
        while len(times) <= _PREVIEW:
            last = max(times)
            times.append(
                last + timedelta(milliseconds=rule.interval) if isinstance(rule, bide.Every) else rule.next_after(last)
            )
        return times[1:]


def _checked(name: str, value: Any) -> Any:
    if name in ("automatic", "watch", "manual_roots_only", "refresh_prices"):
        if not isinstance(value, bool):
            raise bide.InvalidInput(f"{name} is True or False, not {value!r}")
        return value
    if name == "interval":
        length = bide.Duration.parse("0" if value == 0 else value, "the interval")
        return str(scheduling.checked_interval(length, "an interval other than 0") if length else length)
    if name not in Settings.__struct_fields__:
        raise bide.InvalidInput(f"there is no setting {name!r}: use {', '.join(Settings.__struct_fields__)}")
    if value is None:
        return None
    if name == "tz":
        return bide.find_zone(value).key
    if name == "retention":
        return str(bide.Duration.parse(value, "retention", _SHORTEST_RETENTION))
    if not str(value).startswith(("https://", "http://")):
        raise bide.InvalidInput(f"prices_url must start with https:// or http://, not {value!r}")
    return str(value)
