"""Building a workflow, and starting it."""

from collections.abc import Sequence
from typing import Any

from bide.api.job import Job
from bide.api.run import Run
from bide.execution.payloads import Signature, to_json
from bide.model.errors import InvalidInput
from bide.model.graphs import Call, Graph, Step
from bide.model.spec import JobSpec
from bide.model.units import DurationLike, did_you_mean
from bide.runtime.owners import OwnerControl


class Workflow(Job[..., dict[str, Any]]):
    """A job whose run is a graph of other jobs. Its result holds those of its last steps, by name."""

    def __init__(self, control: OwnerControl, spec: JobSpec) -> None:
        super().__init__(control, spec, None)
        self._signatures: list[tuple[Step, Signature]] = []
        control.runtime.registry.declare_workflow(spec, new=True)

    def step(
        self,
        job: Job[..., Any],
        *,
        name: str | None = None,
        after: Sequence[Step | str] = (),
        compensate: Job[..., Any] | None = None,
        over: Step | str | None = None,
        each: str | None = None,
        max_items: int = 1000,
        delay: DurationLike | None = None,
        event: str | None = None,
        scope: str | None = None,
        within: DurationLike = "30d",
    ) -> Step:
        """Add a step, which runs when those it comes `after` have succeeded. See docs/guides/workflows.md.

        `over` is a step whose result is a list, or the name of an argument of the workflow that is one.
        """
        signatures = [self._signature(job), *([self._signature(compensate)] if compensate else [])]
        calls = [
            Call(used.name, used.spec.version, signature.names)
            for used, signature in zip((job, compensate), signatures, strict=False)
            if used
        ]
        earlier = [after] if isinstance(after, Step | str) else after
        step = Step(
            name or job.name,
            calls[0],
            after=[other if isinstance(other, str) else other.name for other in earlier],
            compensate=calls[1] if compensate else None,
            over=over.name if isinstance(over, Step) else None,
            over_argument=over if isinstance(over, str) else None,
            each=each,
            max_items=max_items,
            delay=delay,
            event=event,
            scope=scope,
            within=within,
        )
        if each and each not in signatures[0].names:
            raise InvalidInput(
                f"step {step.name!r} is to give each item as {each!r}, but {job.name} has no such parameter"
            )
        graph = Graph([*self._graph.steps, step])
        needs = {name for signature in signatures for name in signature.required if name != each} | _mentioned(step)
        if needs and self.spec.on:
            raise InvalidInput(f"{self.name} has a trigger, which cannot supply {min(needs)!r} to step {step.name!r}")
        self.spec = self.spec.replace(handler=graph, payload="" if needs else self.spec.payload)
        self._signatures += ((step, signature) for signature in signatures)
        self._control.runtime.registry.declare_workflow(self.spec, new=False)
        return step

    def start(self, /, **arguments: Any) -> Run[dict[str, Any]]:
        """Store a run of the workflow. Each step is given those of the arguments that its function takes."""
        return self.enqueue(**arguments)

    async def start_async(self, /, **arguments: Any) -> Run[dict[str, Any]]:
        """`start`, without blocking the event loop."""
        return await self.enqueue_async(**arguments)

    @property
    def _graph(self) -> Graph:
        return self.spec.graph or Graph()

    def _signature(self, job: Job[..., Any]) -> Signature:
        if not isinstance(job, Job) or job.handler is None or not self._control.runtime.registry.declares(job.name):
            raise InvalidInput(f"a step of {self.name} must be a function that this app declares as a job, not {job!r}")
        return job.handler.signature

    def encode_arguments(self, args: tuple[Any, ...], kwargs: Any) -> str:
        self._graph.check_whole(self.name)
        if args:
            raise InvalidInput(f"the arguments of {self.name} are given by name")
        known = {name for step, signature in self._signatures for name in (*signature.names, *_mentioned(step))}
        for name in kwargs.keys() - known:
            raise InvalidInput(f"no step of {self.name} takes {name!r}{did_you_mean(name, known)}")
        for step, signature in self._signatures:
            for name in _mentioned(step) - kwargs.keys():
                raise InvalidInput(f"step {step.name!r} needs the argument {name!r}")
            items = kwargs[step.over_argument] if step.over_argument else []
            if not isinstance(items, list | tuple) or len(items) > step.max_items:
                raise InvalidInput(f"step {step.name!r} fans out over a list of at most {step.max_items:,} items")
            given = {name: value for name, value in kwargs.items() if name in signature.names and name != step.each}
            try:
                signature.check_part(given, supplied_later=step.each)
                for item in items if step.each in signature.names else ():
                    signature.check_part(given | {str(step.each): item}, supplied_later=None)
            except InvalidInput as error:
                raise InvalidInput(f"step {step.name!r}: {error}") from None
        return to_json(kwargs, f"the arguments of {self.name}")


def _mentioned(step: Step) -> set[str]:
    """The arguments that the step uses, other than by passing them to its function."""
    return {*step.scope_names, *([step.over_argument] if step.over_argument else [])}
