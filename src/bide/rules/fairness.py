"""Which lane gets the next free slot."""

from collections.abc import Mapping

from bide.model.records import JobRecord, Lane


class Shares:
    """Priority first. Within a class: the group furthest below its share, then its jobs in turn."""

    def __init__(self) -> None:
        self._served: dict[str, float] = {}  # slots given to each group, over its weight
        self._level = 0.0
        self._turns: dict[int, int] = {}
        self._turn = 0

    def rank(self, job: JobRecord, lane: Lane, busy: Mapping[str, int]) -> tuple[float, ...]:
        name, weight = share_of(job)
        # A group that was away starts level with the others: it saves up no credit.
        served = max(self._served.get(name, 0.0), self._level)
        return lane.priority, busy.get(name, 0) / weight, served, self._turns.get(job.id, 0), -lane.origin, lane.head

    def note(self, job: JobRecord) -> None:
        name, weight = share_of(job)
        self._level = max(self._served.get(name, 0.0), self._level)
        self._served[name] = self._level + 1 / weight
        self._turn += 1
        self._turns[job.id] = self._turn


def share_of(job: JobRecord) -> tuple[str, int]:
    group = job.spec.group
    return (group.name, group.weight) if group else ("", 1)
