"""A job, in the hands of the code that enqueues it."""

import os
from collections.abc import Iterable, Mapping
from datetime import datetime
from itertools import islice
from typing import Any, Generic, Literal, ParamSpec, TypeVar

from bide.api.run import Run
from bide.engine.triggers import NEXT_RUN
from bide.execution.context import Context
from bide.execution.handler import Handler
from bide.execution.payloads import to_plain_json
from bide.model.errors import Conflict, InvalidInput
from bide.model.spec import JobSpec, PriorityName
from bide.model.states import Origin, Priority
from bide.model.units import Duration, DurationLike, Millis, one_of, to_millis, valid_name, whole_number
from bide.model.views import JobInfo
from bide.model.work import NewRun
from bide.rules.admission import Admission
from bide.rules.tags import given as checked_tags
from bide.runtime.async_forms import async_form
from bide.runtime.enqueue import enqueue, enqueue_async
from bide.runtime.owners import OwnerControl
from bide.runtime.status import Explainer
from bide.store.history import USER_UNIQUE

P = ParamSpec("P")
R = TypeVar("R")
_LONGEST_UNIQUE = 500


class Enqueuer(Generic[P, R]):
    """A job with the options for its next runs."""

    def __init__(
        self, control: OwnerControl, job: "Job[P, R]", options: Mapping[str, Any], connection: object = None
    ) -> None:
        self._control, self._job, self._options, self._connection = control, job, options, connection
        self._runtime = control.runtime

    def enqueue(self, /, *args: P.args, **kwargs: P.kwargs) -> Run[R]:
        """Store a run. Once this has returned, the run survives a crash."""
        run = self._own_run(args, kwargs)
        (id,), admission = enqueue(self._runtime, self._job.spec, (run,), self._connection)
        return self._handle(id, run, admission)

    def enqueue_many(self, arguments: Iterable[Mapping[str, Any]]) -> list[Run[R]]:
        """Store a run for each mapping of arguments, in one transaction: all of them, or none."""
        if not (runs := self._runs_with(arguments)):
            return []
        ids, admission = enqueue(self._runtime, self._job.spec, runs, self._connection)
        return [self._handle(id, run, admission) for id, run in zip(ids, runs, strict=True)]

    async def enqueue_async(self, /, *args: P.args, **kwargs: P.kwargs) -> Run[R]:
        """`enqueue`, without blocking the event loop. It is the form for an async connection."""
        return (await self._store_async([self._own_run(args, kwargs)]))[0]

    async def enqueue_many_async(self, arguments: Iterable[Mapping[str, Any]]) -> list[Run[R]]:
        """`enqueue_many`, without blocking the event loop."""
        listed = list(islice(arguments, self._runtime.limits.max_pending + 1))  # A generator is the loop's to run.
        runs = await self._runtime.offload(lambda: self._runs_with(listed))
        return await self._store_async(runs) if runs else []

    async def _store_async(self, runs: list[NewRun]) -> list[Run[R]]:
        ids, admission = await enqueue_async(self._runtime, self._job.spec, runs, self._connection)
        return [self._handle(id, run, admission) for id, run in zip(ids, runs, strict=True)]

    def _handle(self, id: int, run: NewRun, admission: Admission) -> Run[R]:
        return Run(self._control, id, admission, None if admission is Admission.COALESCE else run.key)

    def _runs_with(self, arguments: Iterable[Mapping[str, Any]]) -> list[NewRun]:
        if "unique" in self._options:
            raise InvalidInput("runs with one unique name would merge into one: enqueue each with its own")
        runs = []
        for given in islice(arguments, self._runtime.limits.max_pending + 1):  # Any more could only be refused.
            if not isinstance(given, Mapping):
                raise InvalidInput(f"enqueue_many takes a mapping of arguments for each run, not {given!r:.50}")
            runs.append(self._own_run((), dict(given)))
        return runs

    def child_run(self, /, *args: P.args, **kwargs: P.kwargs) -> NewRun:
        """What `ctx.enqueue` stores for these arguments."""
        if self._connection is not None:
            raise InvalidInput("a child run is stored with its parent's checkpoint, and cannot use connection=")
        return self._run_with(args, kwargs)

    def _run_with(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> NewRun:
        job, spec = self._job, self._job.spec
        # Arguments are encoded by today's function, which may be newer than a job that was added from it.
        version = job.handler.signature.version if job.handler and (args or kwargs) else spec.version
        return NewRun(spec.name, job.encode_arguments(args, kwargs), version, **self._options)

    def _own_run(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> NewRun:
        """One that may join a caller's transaction gets its key here, so that its `Run` can tell it from any other."""
        run = self._run_with(args, kwargs)
        if self._connection is not None or self._runtime.database:
            run.key = os.urandom(16).hex()
        return run


class Job(Enqueuer[P, R]):
    """A named piece of work. Calling it calls its function directly."""

    def __init__(self, control: OwnerControl, spec: JobSpec, handler: Handler | None) -> None:
        super().__init__(control, self, {})
        self.spec, self.handler = spec, handler
        self.name = spec.name
        if handler:
            self.__doc__, self.__wrapped__ = handler.function.__doc__, handler.function

    def __repr__(self) -> str:
        return f"<bide.Job {self.name}>"

    def __call__(self, ctx: Context, /, *args: P.args, **kwargs: P.kwargs) -> Any:
        if self.handler is None:
            raise Conflict(f"{self.name} has no function in this process: enqueue it")
        return self.handler.function(ctx, *args, **kwargs)

    def options(
        self,
        *,
        delay: DurationLike | None = None,
        at: datetime | None = None,
        unique: str | None = None,
        if_exists: Literal["keep", "replace"] = "keep",
        priority: PriorityName | None = None,
        precedence: int | None = None,
        expires: DurationLike | None = None,
        start_by: datetime | None = None,
        finish_by: datetime | None = None,
        queue: str | None = None,
        tags: Mapping[str, object] | None = None,
        connection: object = None,
    ) -> Enqueuer[P, R]:
        """Say when, how urgently and how often the next runs are to be done. See docs/reference/settings.md."""
        if tags and self.spec.extension:
            raise InvalidInput(f"{self.name} is an extension's job, and nothing is kept of those runs to tag")
        if delay is not None and at is not None:
            raise InvalidInput("give either delay or at, not both")
        replace = one_of(if_exists, "if_exists", ("keep", "replace")) == "replace"
        if replace and unique is None:
            raise InvalidInput("if_exists='replace' needs a unique name to go by")
        if unique is not None and not (
            isinstance(unique, str) and 0 < len(unique) <= _LONGEST_UNIQUE and unique.isprintable()
        ):
            raise InvalidInput(f"unique must be from 1 to {_LONGEST_UNIQUE} printable characters, not {unique!r:.50}")
        options = {
            "delay": _length(delay, "delay", 0),
            "at": _instant(at, "at"),
            "unique": None if unique is None else USER_UNIQUE + unique,
            "replace": replace,
            "priority": None if priority is None else Priority.parse(priority),
            "precedence": None if precedence is None else whole_number(precedence, "precedence", -100, 100),
            "expires": _length(expires, "expires", 1),
            "start_by": _instant(start_by, "start_by"),
            "finish_by": _instant(finish_by, "finish_by"),
            "tags": None if tags is None else checked_tags(tags),
            "queue": None if queue is None else valid_name(queue, "queue"),
        }
        given = {name: value for name, value in options.items() if value is not None}
        return Enqueuer(self._control, self, given, connection)

    def now(self, *, force: bool = False) -> Run[R]:
        """Ask for a manual run. It ignores the schedule, pauses and energy saving; with `force`, the conditions too.

        It merges with a triggered or manual run that has not started. `App.finish` sees it done with no owner running.
        If conditions hold runs of the job already, `force` acts on those and returns the first, making no new one.
        """
        if force and (forced := self.force()):
            return forced[0]
        (id,), admission = enqueue(self._runtime, self.spec, (self._manual_run(force),))
        return Run(self._control, id, admission)

    async def now_async(self, *, force: bool = False) -> Run[R]:
        """`now`, without blocking the event loop."""
        if force and (forced := await self._runtime.offload(self.force)):
            return forced[0]
        return (await self._store_async([self._manual_run(force)]))[0]

    def _manual_run(self, force: bool) -> NewRun:
        spec = self.spec
        if not spec.payload:
            raise InvalidInput(f"{spec.name} needs arguments, so it can only be enqueued from Python")
        origin, priority = Origin.FORCED if force else Origin.MANUAL, min(spec.rank, Priority.INTERACTIVE)
        return NewRun(spec.name, spec.payload, spec.version, priority, origin, unique=NEXT_RUN)

    def force(self) -> list[Run[R]]:
        """Let the job's due runs start that wait for a condition, the device policy or a breaker. Returns them."""
        return [Run(self._control, id) for id in Explainer(self._runtime).force(self.name)]

    def encode_arguments(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> str:
        """The payload that a run with these arguments would be stored with."""
        spec = self.spec
        if not args and not kwargs and spec.payload:
            return spec.payload
        if self.handler is not None:
            return self.handler.signature.encode(args, kwargs)
        if spec.extension and not args:
            return to_plain_json(dict(kwargs), f"the arguments of {spec.name}")
        if spec.command:
            raise InvalidInput(f"{spec.name} is a command, and takes no arguments")
        raise Conflict(f"{spec.name} takes arguments, which only a process with its code can check and give")

    def info(self) -> JobInfo:
        return Explainer(self._runtime).info(self.name)

    force_async = async_form(force)
    info_async = async_form(info)


def _length(given: DurationLike | None, what: str, least: Millis) -> Millis | None:
    return None if given is None else int(Duration.parse(given, what, least))


def _instant(given: datetime | None, what: str) -> Millis | None:
    return None if given is None else to_millis(given, what)
