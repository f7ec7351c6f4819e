"""A workflow's graph."""

from collections.abc import Mapping, Sequence
from graphlib import CycleError, TopologicalSorter
from string import Template

from bide.model.errors import InvalidInput
from bide.model.triggers import valid_scope
from bide.model.units import Duration, DurationLike, did_you_mean, valid_name, whole_number
from bide.model.value import Value

MAX_STEPS = 500
MAX_ITEMS = 10_000
MAX_JOINED = 4 * 1024 * 1024


class Call(Value):
    """A job, the version of its payload, and which of the workflow's arguments it takes (None: all)."""

    def __init__(self, job: str, version: int = 1, takes: Sequence[str] | None = None) -> None:
        self.job, self.version = job, version
        self.takes = None if takes is None else tuple(takes)


class Step(Value):
    """With `each`, it runs for each item of a list: the result of the step `over`, or an argument."""

    def __init__(
        self,
        name: str,
        call: Call,
        *,
        after: Sequence[str] = (),
        compensate: Call | None = None,
        over: str | None = None,
        over_argument: str | None = None,
        each: str | None = None,
        max_items: int = 1000,
        delay: DurationLike | None = None,
        event: str | None = None,
        scope: str | None = None,
        within: DurationLike = "30d",
    ) -> None:
        self.name, self.call, self.compensate = valid_name(name, "step"), call, compensate
        self.after = tuple(dict.fromkeys([*after, *([over] if over else [])]))
        self.over, self.over_argument, self.each = over, over_argument, each
        self.max_items = whole_number(max_items, f"max_items of step {name!r}", most=MAX_ITEMS)
        self.delay = Duration.optional(delay, f"the delay of step {name!r}")
        self.event = None if event is None else valid_name(event, "event")
        self.scope = scope
        self.within = Duration.parse(within, f"within of step {name!r}", least=1)
        if bool(over or over_argument) != bool(each):
            raise InvalidInput(f"step {name!r} needs both `over`, the list, and `each`, the parameter for one item")
        if event and (delay or each):
            raise InvalidInput(f"step {name!r} waits for an event, so it cannot have a delay or fan out: use two steps")
        if scope is not None and not (event and Template(valid_scope(scope)).is_valid()):
            raise InvalidInput(f"the scope of step {name!r} needs an event, and only plain $names of arguments")

    @property
    def scope_names(self) -> list[str]:
        return Template(self.scope or "").get_identifiers()

    def scope_for(self, arguments: Mapping[str, object]) -> str:
        """The scope in which one run of the workflow listens; empty for any."""
        for name in self.scope_names:
            value = arguments.get(name)
            # With such a value the step would hear other runs' events.
            if type(value) not in (int, str) or not str(value).strip("/"):
                raise InvalidInput(f"the scope of step {self.name!r} needs {name!r}, as a number or some text")
        try:
            return valid_scope(Template(self.scope).substitute(arguments)).rstrip("/") if self.scope else ""
        except InvalidInput as error:
            raise InvalidInput(f"step {self.name!r}: {error}") from None


class Graph(Value):
    """Steps may name others that are added later. `check_whole` is for when all have been."""

    def __init__(self, steps: Sequence[Step] = ()) -> None:
        self.steps = tuple(steps)
        self._named = {step.name: step for step in self.steps}
        self._followers: dict[str, list[Step]] = {}
        for step in self.steps:
            for name in step.after:
                self._followers.setdefault(name, []).append(step)
        if len(self.steps) > MAX_STEPS:
            raise InvalidInput(
                f"step {self.steps[MAX_STEPS].name!r} is one more than the {MAX_STEPS} that a workflow may have"
            )
        if twice := next((step.name for step in self.steps if self._named[step.name] is not step), None):
            raise InvalidInput(f"two steps are named {twice!r}: give one of them another name")
        try:
            TopologicalSorter({step.name: step.after for step in self.steps}).prepare()
        except CycleError as error:
            raise InvalidInput(f"steps wait for each other in a cycle: {' -> '.join(error.args[1])}") from None

    def __getitem__(self, name: str) -> Step:
        return self._named[name]

    def followers(self, name: str) -> list[Step]:
        """The steps that come straight after this one."""
        return self._followers.get(name, [])

    def check_whole(self, workflow: str) -> None:
        if not self.steps:
            raise InvalidInput(f"workflow {workflow!r} has no steps")
        for step in self.steps:
            for name in step.after:
                if name not in self._named:
                    hint = did_you_mean(name, self._named)
                    raise InvalidInput(
                        f"step {step.name!r} of {workflow!r} comes after {name!r}, which is no step{hint}"
                    )
