"""Tagging runs as they are stored."""

from collections.abc import Sequence

from bide.engine.policy import Policy
from bide.model.spec import JobSpec
from bide.model.work import NewRun
from bide.rules.tags import of_arguments
from bide.store import tags
from bide.store.base import Connection


class TagPolicy(Policy):
    """A step has its parent's tags. Those from its arguments come over them, and those of the enqueue over all."""

    def on_admitted(self, db: Connection, spec: JobSpec, ids: Sequence[int], runs: Sequence[NewRun]) -> None:
        first = runs[0]
        if first.replace:
            tags.delete(db, ids)
        if spec.author != "host" or not (spec.tag_by or first.tags or first.step):
            return
        if first.unique and not first.replace:  # A manual run may have taken the place of a triggered one.
            tags.delete(db, ids)
        inherited = tags.of_runs(db, [first.parent]).get(first.parent, {}) if first.step and first.parent else {}
        given = dict(tag.split("=", 1) for tag in first.tags)
        rows = [
            (f"{name}={value}", id)
            for id, run in zip(ids, runs, strict=True)
            for name, value in (inherited | (of_arguments(spec, run.payload) if spec.tag_by else {}) | given).items()
        ]
        if rows:
            tags.add(db, rows)
