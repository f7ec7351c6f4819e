"""Jobs that run after other jobs."""

from collections.abc import Mapping
from graphlib import CycleError, TopologicalSorter

from bide.model.errors import InvalidInput
from bide.model.spec import JobSpec
from bide.model.triggers import After


def followed_by(spec: JobSpec) -> list[str]:
    """The names of the jobs whose ends set this one off."""
    return [trigger.job for trigger in spec.on if isinstance(trigger, After)]


def find_cycle(specs: Mapping[str, JobSpec]) -> list[str]:
    """Jobs that would set each other off for ever, with the first repeated at the end. Empty if there are none."""
    try:
        TopologicalSorter({name: followed_by(spec) for name, spec in specs.items()}).prepare()
    except CycleError as error:
        return list(error.args[1])
    return []


def describe_cycle(cycle: list[str]) -> str:
    return f"these jobs would set each other off for ever ({' -> '.join(cycle)}): remove one link"


def refuse_cycles(specs: Mapping[str, JobSpec]) -> None:
    if cycle := find_cycle(specs):
        raise InvalidInput(describe_cycle(cycle))
