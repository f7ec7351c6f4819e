"""What a plan changes, in the words of a jobs file. No variable's value is shown."""

from collections.abc import Iterator, Mapping

from bide.cli import specs
from bide.cli.config import spelled
from bide.cli.jobs_file.spelling import toml
from bide.cli.jobs_file.writer import as_written
from bide.model.settings import Config
from bide.model.spec import JobSpec
from bide.runtime.added_jobs import Plan

Line = tuple[str, str | None]
"""Its text and its colour."""


def describe(plan: Plan, config: Config) -> Iterator[Line]:
    if plan.config not in (None, config):
        yield "~ settings", "yellow"
        yield from _keys(spelled(config), spelled(plan.config or config))
    for old, new in plan.changes:
        if old and new:
            yield f"~ {new.name}", "yellow"
            yield from _changes(old, new)
        elif new:
            yield f"+ {new.name}", "green"
            yield from _keys({}, as_written(specs.to_options(new), secrets=False))
        elif old:
            yield f"- {old.name}", "red"


def _changes(old: JobSpec, new: JobSpec) -> Iterator[Line]:
    before, after = specs.to_options(old) if old.command else {}, specs.to_options(new)
    lines = list(_keys(as_written(before, secrets=False), as_written(after, secrets=False)))
    was, now = before.get("env", {}), after.get("env", {})
    lines += ((f"    ~ env.{name} has a new value", None) for name in now if was.get(name, now[name]) != now[name])
    if "ping" in before and before["ping"] != after.get("ping", before["ping"]):
        lines.append(("    ~ ping has a new address", None))
    if old.jobs_file != new.jobs_file:
        lines.append(("    it now comes from this file", None))
    yield from lines or [("    its options are the same, but for their order or what only Python can give", None)]


def _keys(before: Mapping[str, object], after: Mapping[str, object]) -> Iterator[Line]:
    for key in {**before, **after}:
        if before.get(key) != after.get(key):
            for sign, colour, values in (("-", "red", before), ("+", "green", after)):
                if key in values:
                    yield f"    {sign} {key} = {toml(values[key])}", colour
