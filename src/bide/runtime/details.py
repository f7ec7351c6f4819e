"""A host's run's own data, for a person who asks to see it."""

from collections.abc import Iterator, Sequence

from bide.model.errors import Denied
from bide.model.search import RunDetails
from bide.model.spec import JobSpec
from bide.model.tags import is_secret
from bide.model.views import RunInfo
from bide.runtime.registry import Registry
from bide.store import history, jobs
from bide.store.base import Connection

REDACTED = "[redacted]"


def details_of(registry: Registry, db: Connection, run: RunInfo) -> RunDetails:
    if run.extension:
        raise Denied(f"run {run.id} is an extension's, and its data is never shown")
    hidden = redacted(registry, db, run.id, run.parent)
    if hidden is True:
        raise Denied(f"the app does not show the data of {run.job}, which has redact=True")
    arguments, checkpoint, result = (_shown(text, hidden or ()) for text in history.data(db, run.id))
    return RunDetails(arguments, checkpoint, result)


def redacted(registry: Registry, db: Connection, run: int, parent: int | None) -> bool | tuple[str, ...]:
    """True, or the names to hide. Arguments pass between a workflow and its steps, and to a reconciler or a child."""
    owners = filter(None, (history.job_of(db, id) for id in (run, parent) if id))
    specs = [spec for job in owners for spec in _with_its_steps(db, jobs.by_id(db, job).spec)]
    settings = [spec.redact for spec in specs]
    settings += (registry.redactions.get(spec.loaded_as, registry.default_redaction) for spec in specs)
    return True in settings or tuple(name for names in settings if isinstance(names, tuple) for name in names)


def shown_value(name: str, value: str, hidden: bool | tuple[str, ...]) -> str:
    """A tag's value or a partition's, given what its run's job redacts."""
    return REDACTED if hidden is True or is_secret(name, hidden or ()) else value


def _with_its_steps(db: Connection, spec: JobSpec) -> Iterator[JobSpec]:
    yield spec
    for name in {step.call.job for step in spec.graph.steps} if spec.graph else ():
        if job := jobs.find(db, name):
            yield job.spec


def _shown(stored: str | None, hidden: Sequence[str]) -> str | None:
    def without_secrets(pairs: list[tuple[str, object]]) -> dict[str, object]:
        return {name: REDACTED if is_secret(name, hidden) else value for name, value in pairs}

    if not stored:
        return None
    import json  # Nothing else in a client or an owner needs it.

    return json.dumps(json.loads(stored, object_pairs_hook=without_secrets), indent=2, ensure_ascii=False)
