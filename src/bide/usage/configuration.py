"""Changing settings and sources. The choice is stored first, and the jobs then follow it."""

import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import datetime
from typing import Any

import msgspec

import bide
from bide.usage import budgets, roots, schedules
from bide.usage.adapters import Adapters
from bide.usage.storage import machines, records, schema
from bide.usage.storage.records import SourceRecord
from bide.usage.templates import Templates
from bide.usage.views import Budget, Rule, Settings

_PREVIEW = 3
_LONGEST_NAME = 60
_SHORTEST_RETENTION = bide.Duration.parse("1d")


class Configuration:
    def __init__(self, app: bide.App, adapters: Adapters, templates: Templates) -> None:
        schema.prepare(app)
        self.app, self.adapters, self.templates = app, adapters, templates

    def settings(self) -> Settings:
        with self.app.tables.read() as sql:
            return records.settings(sql)

    def sources(self) -> list[SourceRecord]:
        with self.app.tables.read() as sql:
            return records.sources(sql)

    def sources_in_sight(self) -> list[SourceRecord]:
        """The stored sources, and those that a collection would add. It stores nothing."""
        return records.with_unstored(self.sources(), self.undiscovered())

    def define_jobs(self) -> None:
        schedules.define_jobs(self)

    def _unknown_roots(self, agents: Iterable[str] | None = None) -> list[tuple[str, str]]:
        """Agents and roots that are no sources, by this process's variables and by those that `enable` saw."""
        if self.settings().manual_roots_only:
            return []
        with self.app.tables.read() as sql:
            known = {(source.agent, source.root) for source in records.sources(sql)}
            expected = [one for one in records.expected(sql) if agents is None or one[0] in agents]
        return [one for one in dict.fromkeys((*roots.candidates(self.adapters, agents), *expected)) if one not in known]

    def undiscovered(self, agents: Iterable[str] | None = None) -> list[tuple[str, str]]:
        return [(agent, root) for agent, root in self._unknown_roots(agents) if os.path.exists(root)]

    def absent_roots(self) -> list[tuple[str, str]]:
        return [(agent, root) for agent, root in self._unknown_roots() if not os.path.exists(root)]

    def discover(self, agents: Iterable[str] | None = None) -> None:
        self.add_found(self.undiscovered(agents))

    def add_found(self, found: list[tuple[str, str]]) -> list[str]:
        """Returns the names of the new sources."""
        if not found:
            return []
        with self.app.tables.write() as sql:
            names = [records.add_source(sql, agent, root, manual=False) for agent, root in found]
        self.define_jobs()
        return names

    def _expect_absent_roots(self) -> None:
        """A service lacks the user's variables, yet must find an agent that is installed later."""
        self.discover()
        with self.app.tables.write() as sql:
            sql.execute("DELETE FROM usage_expected")
        absent = self.absent_roots()
        with self.app.tables.write() as sql:
            sql.executemany("INSERT OR IGNORE INTO usage_expected VALUES (?, ?)", absent)

    def configure(self, changes: Mapping[str, Any]) -> Settings:
        checked = {name: _checked(name, value) for name, value in changes.items()}
        with self.app.tables.write() as sql:
            settings = msgspec.structs.replace(records.settings(sql), **checked)
            records.save_settings(sql, settings)
            if "sync_folder" in checked:
                sql.execute("DELETE FROM usage_synced WHERE problem IS NOT NULL")
        if checked.get("automatic"):
            self._expect_absent_roots()
        self.define_jobs()
        if not schedules.is_automatic(settings):
            schedules.cancel_automatic_runs(self.app, (one.job for one in self.sources() if one.is_read(settings)))
        return settings

    def add_source(self, agent: str, root: str | os.PathLike[str]) -> str:
        agent = agent.strip().lower()
        meant = roots.meant(self.adapters[agent], root)
        with self.app.tables.write() as sql:
            name = records.add_source(sql, agent, meant, manual=True)
        self.define_jobs()
        return name

    def check_labels(self, only: Mapping[str, str]) -> None:
        """A report of zeros would hide a slip in the name of an agent or a machine."""
        with self.app.tables.read() as sql:
            if "source" in only and only["source"] not in self.adapters:  # History can outlast its adapter.
                seen = [agent for (agent,) in sql.execute("SELECT DISTINCT agent FROM usage_labels")]
                if only["source"] not in seen:
                    agents = ", ".join(sorted({*seen, *self.adapters}))
                    raise bide.InvalidInput(f"usage is labelled by agent, and {only['source']!r} is none: use {agents}")
            if "machine" in only and only["machine"] not in (names := sorted(machines.names(sql).values())):
                raise bide.InvalidInput(f"there is no machine {only['machine']!r}: use {', '.join(names)}")

    def named(self, name: str) -> SourceRecord:
        """An agent that is expected counts as a source when it is named, so that it can be given a rule beforehand."""
        sources, agent = self.sources_in_sight(), name.strip().lower()
        if all(source.name != agent for source in sources):
            with self.app.tables.read() as sql:
                expected = [one for one in records.expected(sql) if one[0] == agent]
            sources = records.with_unstored(sources, expected[:1])
        return records.source_named(sources, name)

    def _stored(self, name: str) -> SourceRecord:
        self.discover()
        source = self.named(name)
        if source.id < 0:
            self.add_found([(source.agent, source.root)])
        return records.source_named(self.sources(), name)

    def enable_source(self, name: str, enabled: bool) -> None:
        source = self._stored(name)
        if enabled and not source.manual and self.settings().manual_roots_only:
            raise bide.Conflict(f"manual_roots_only keeps {source.name} unread: add its root, or turn that off")
        with self.app.tables.write() as sql:
            sql.execute("UPDATE usage_sources SET enabled = ? WHERE id = ?", (enabled, source.id))
        self.define_jobs()

    def remove_source(self, name: str) -> None:
        source = self._stored(name)
        is_usual = (source.agent, source.root) in roots.candidates(self.adapters)
        if is_usual and os.path.exists(source.root) and not self.settings().manual_roots_only:
            raise bide.Conflict(f"{source.root} would be found again at once: disable {source.name} instead")
        with self.app.tables.write() as sql:
            sql.execute("DELETE FROM usage_sources WHERE id = ?", (source.id,))
            sql.execute("DELETE FROM usage_files WHERE source = ?", (source.id,))
        schedules.remove(self.app, source.job)

    def schedule(self, name: str, rule: Rule | None) -> None:
        if isinstance(rule, bide.Every):
            schedules.checked_interval(rule.interval, "a source's interval")
        elif isinstance(rule, bide.Daily | bide.Weekly):
            rule = rule.in_zone(rule.tz or self.settings().tz or bide.local_zone().key)
        elif rule is not None:
            raise bide.InvalidInput(f"a source's rule is a bide.Every, Daily or Weekly, not {rule!r}")
        source, stored = self._stored(name), rule and msgspec.json.encode(rule.to_json()).decode()
        with self.app.tables.write() as sql:
            sql.execute("UPDATE usage_sources SET rule = ? WHERE id = ?", (stored, source.id))
        self.define_jobs()

    def set_budget(self, budget: Budget) -> None:
        self.check_labels(budget.only)
        budgets.save(self.app, budget)
        self.define_jobs()

    def remove_budget(self, given: str) -> None:
        name = given.strip().lower()
        budgets.delete(self.app, name)
        schedules.remove(self.app, budgets.job_of(name))

    def take_reminder(self) -> bool:
        with self.app.tables.read() as sql:
            (reminded,) = sql.execute("SELECT reminded FROM usage_settings").fetchone()
        if reminded or not schedules.is_unattended(self.app, self.settings()):
            return False
        with suppress(bide.StoreBusy), self.app.tables.write(wait=False) as sql:
            return bool(sql.execute("UPDATE usage_settings SET reminded = 1 WHERE NOT reminded").rowcount)
        return False

    def next_times(self, name: str) -> list[datetime]:
        source, settings, times = self.named(name), self.settings(), [self.app.time()]
        if source.is_read(settings) and schedules.is_automatic(settings):
            with suppress(bide.NotFound):  # A source that has only just been found has no job yet.
                times += self.app.get(source.job).info().next_times[:1]
        rule = source.rule
        if rule is None and not bide.Duration.parse(settings.interval):
            return []
        rule = rule or bide.Every(settings.interval)
        return times[1:] + rule.times_after(max(times), _PREVIEW - len(times[1:]))


def _checked(name: str, value: Any) -> Any:
    if name in ("automatic", "watch", "manual_roots_only", "refresh_prices"):
        if not isinstance(value, bool):
            raise bide.InvalidInput(f"{name} is True or False, not {value!r}")
        return value
    if name == "interval":
        length = bide.Duration.parse("0" if value == 0 else value, "the interval")
        return str(schedules.checked_interval(length, "an interval other than 0") if length else length)
    if name not in Settings.__struct_fields__:
        raise bide.InvalidInput(f"there is no setting {name!r}: use {', '.join(Settings.__struct_fields__)}")
    if value is None:
        return None
    if name == "tz":
        return bide.find_zone(value).key
    if name == "machine":
        if not 0 < len(text := str(value).strip()) <= _LONGEST_NAME or not text.isprintable():
            raise bide.InvalidInput(
                f"a machine's name has 1 to {_LONGEST_NAME} printable characters, not {value!r:.80}"
            )
        return text
    if name == "sync_folder":
        return roots.sync_folder(value)
    if name == "retention":
        return str(bide.Duration.parse(value, "retention", _SHORTEST_RETENTION))
    if not str(value).startswith(("https://", "http://")):
        raise bide.InvalidInput(f"prices_url must start with https:// or http://, not {value!r}")
    return str(value)
