"""Whose turn it is: priority first, then the group furthest below its share, then that group's jobs in turn."""

from bide.model.spec import JobSpec
from bide.model.states import Priority


class Shares:
    def __init__(self) -> None:
        self._served: dict[str, float] = {}  # The slots given to each group, over its weight.
        self._level = 0.0
        self._turns: dict[int, int] = {}
        self._turn = 0

    def served(self, group: str) -> float:
        """A group that was away starts level with the others, so it saves up no credit."""
        return max(self._served.get(group, 0.0), self._level)

    def last_turn(self, job: int) -> int:
        return self._turns.get(job, 0)

    def note(self, job: int, spec: JobSpec, slots: int) -> None:
        group, weight = share_of(spec)
        self._level = self.served(group) + (slots - 1) / weight
        self._served[group] = self._level + 1 / weight
        self._turn += 1
        self._turns[job] = self._turn


def tier(spec: JobSpec, priority: Priority) -> int:
    """The lowest goes first. Others' work comes after all of the host's, unless the host has asked for it urgently."""
    return priority + len(Priority) if spec.author != "host" and priority > Priority.INTERACTIVE else priority


def share_of(spec: JobSpec) -> tuple[str, int]:
    """The name under which the job's group is counted, and its weight."""
    return (f"group {spec.group.name}", spec.group.weight) if spec.group else ("group", 1)
