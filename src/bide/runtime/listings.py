"""Runs as people are shown them: with their tags, and with what only other tables know of them."""

from collections.abc import Collection

from msgspec.structs import replace

from bide.model.states import State
from bide.model.views import RunInfo
from bide.runtime.client import Runtime
from bide.runtime.details import redacted
from bide.store import bulk, history, tags
from bide.store.base import Connection


def runs(runtime: Runtime, db: Connection, ids: Collection[int]) -> list[RunInfo]:
    """The newest first."""
    return annotated(runtime, db, history.runs(db, ids)) if ids else []


def annotated(runtime: Runtime, db: Connection, found: list[RunInfo]) -> list[RunInfo]:
    ids = [run.id for run in found]
    tagged, requested = tags.of_runs(db, ids), bulk.requested(db, ids)
    held = any(run.state is State.RUNNING and run.owner for run in found)
    living = {owner.id for owner in runtime.owners(db)} if held else set()
    discreet: dict[tuple[str, int | None], bool] = {}
    for run in found:
        if run.error and (run.job, run.parent) not in discreet:
            discreet[run.job, run.parent] = bool(run.extension or redacted(runtime.registry, db, run.id, run.parent))
    return [
        replace(
            run,
            tags=tagged.get(run.id, {}),
            requested=requested.get(run.id),
            interrupted=run.state is State.RUNNING and bool(run.owner) and run.owner not in living,
            summary=run.error and (run.gist if discreet[run.job, run.parent] else run.error),
        )
        for run in found
    ]
