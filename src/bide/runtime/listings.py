"""Runs as people are shown them: with their tags, and with what only other tables know of them."""

from collections.abc import Collection
from typing import NamedTuple

from msgspec.structs import replace

from bide.model.states import State
from bide.model.views import RunInfo
from bide.runtime.client import Runtime
from bide.runtime.details import redacted, shown_value
from bide.store import bulk, history, jobs, tags
from bide.store.base import Connection


class _Secrecy(NamedTuple):
    hidden: bool | tuple[str, ...]
    partitioned_by: str


def runs(runtime: Runtime, db: Connection, ids: Collection[int]) -> list[RunInfo]:
    """The newest first."""
    return listed(runtime, db, history.runs(db, ids)) if ids else []


def listed(runtime: Runtime, db: Connection, found: list[RunInfo]) -> list[RunInfo]:
    """In a list, a run whose job redacts anything has only the gist of its error."""
    return [replace(run, error=run.summary) if run.redacted else run for run in annotated(runtime, db, found)]


def annotated(runtime: Runtime, db: Connection, found: list[RunInfo]) -> list[RunInfo]:
    ids = [run.id for run in found]
    tagged, requested = tags.of_runs(db, ids), bulk.requested(db, ids)
    held = any(run.state is State.RUNNING and run.owner for run in found)
    living = {owner.id for owner in runtime.owners(db)} if held else set()
    secrecies: dict[tuple[str, int | None], _Secrecy] = {}
    shown = []
    for run in found:
        if (run.job, run.parent) not in secrecies:
            secrecies[run.job, run.parent] = _secrecy(runtime, db, run)
        hidden, partitioned_by = secrecies[run.job, run.parent]
        shown.append(
            replace(
                run,
                tags={name: shown_value(name, value, hidden) for name, value in tagged.get(run.id, {}).items()},
                partition=run.partition and shown_value(partitioned_by, run.partition, hidden),
                requested=requested.get(run.id),
                interrupted=run.state is State.RUNNING and bool(run.owner) and run.owner not in living,
                summary=run.error and (run.gist if hidden or run.extension else run.error),
                redacted=bool(hidden),
            )
        )
    return shown


def _secrecy(runtime: Runtime, db: Connection, run: RunInfo) -> _Secrecy:
    job = history.job_of(db, run.id) if run.partition else None
    partition = jobs.by_id(db, job).spec.partition if job else None
    return _Secrecy(redacted(runtime.registry, db, run.id, run.parent), partition.argument if partition else "")
