"""The jobs, handlers and tables that an app's code declares. Nothing here touches the store."""

import threading
from collections.abc import Mapping, Sequence
from functools import partial

from bide.execution.handler import Handler
from bide.execution.payloads import defining
from bide.model.chains import refuse_cycles
from bide.model.errors import InvalidInput
from bide.model.spec import JobSpec
from bide.model.value import Value
from bide.store.base import HostSql


class Registry:
    def __init__(self, has_coordinator: bool) -> None:
        self.handlers: dict[str, Handler] = {}
        self.table_scripts: dict[str, Sequence[str]] = {}
        # What this code redacts, by handler and for all others. A stored definition may be older than the code.
        self.redactions: dict[str, bool | tuple[str, ...] | None] = {}
        self.default_redaction: bool | tuple[str, ...] | None = None
        self._has_coordinator = has_coordinator
        self._declared: dict[str, JobSpec] = {}
        self._snapshot: Mapping[str, JobSpec] | None = None
        self._shared: dict[tuple[str, str], object] = {}
        self._changing = threading.Lock()

    def declare(self, handler: Handler, spec: JobSpec | None) -> None:
        known = self.handlers.get(handler.name)
        if spec:
            self.check_scope(spec)
        if known and _origin(known) != _origin(handler):  # The same function again is a module being reloaded.
            raise InvalidInput(f"two functions claim the job name {handler.name!r}: give one of them name=...")
        for key, shared in shared_by(spec).items() if spec else ():
            if self._shared.setdefault(key, shared) != shared and not known:
                raise InvalidInput(f"{shared!r} differs from an earlier one of that name: share one value")
        with self._changing:
            self.handlers[handler.name] = handler
            if spec:
                self._declared[spec.name] = spec
            self._snapshot = None

    def keep_old_name(self, old: str, handler: Handler) -> None:
        """Jobs that were added from the function name it as it was then called."""
        known = self.handlers.get(old)
        if old in self._declared or (known and known.name != handler.name):
            raise InvalidInput(f"{handler.name} is renamed from {old!r}, which is still a job's name: drop one of them")
        with self._changing:
            self.handlers[old] = handler

    def check_scope(self, spec: JobSpec) -> None:
        if spec.scope == "any_device" and not self._has_coordinator:
            raise InvalidInput(f"{spec.name} is for any device, so the app needs coordinator='postgresql://...'")

    def declare_workflow(self, spec: JobSpec, new: bool) -> None:
        if new and (spec.name in self.handlers or spec.name in self._declared):
            raise InvalidInput(f"there is already a job named {spec.name!r}: give the workflow another name")
        with self._changing:
            self._declared[spec.name], self._snapshot = spec, None

    def declares(self, name: str) -> bool:
        return name in self._declared

    @property
    def declared(self) -> Mapping[str, JobSpec]:
        snapshot = self._snapshot
        if snapshot is None:
            with self._changing:
                snapshot = {name: spec for name, spec in self._declared.items() if not spec.graph or spec.graph.steps}
                for spec in snapshot.values():
                    if spec.graph:
                        spec.graph.check_whole(spec.name)
                refuse_cycles(snapshot)
                self._snapshot = snapshot
        return snapshot

    def versions(self) -> dict[str, list[int]]:
        return {name: handler.signature.versions for name, handler in self.handlers.copy().items()}

    def on_commit(self, handler: str, sql: HostSql, batch: bytes) -> bytes:
        return self.handlers[handler].commit(sql, batch)


def shared_by(spec: JobSpec) -> dict[tuple[str, str], Value]:
    """What the job has in common with others, by kind and name. They must all give the same value."""
    named = {"pool": spec.pool, "group": spec.group, "breaker": spec.breaker}
    found: dict[tuple[str, str], Value] = {(kind, each.name): each for kind, each in named.items() if each}
    if spec.partition and spec.partition.name:
        found["partition", spec.partition.name] = spec.partition.limits
    return found


def _origin(handler: Handler) -> tuple[object, ...]:
    function = handler.function
    bound = (function.args, function.keywords) if isinstance(function, partial) else None
    return function.__module__, getattr(function, "__qualname__", None) or defining(function).__qualname__, bound
