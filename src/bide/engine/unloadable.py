"""Handlers that a worker could not load. Their runs are held, and spend no attempt."""

from bide.engine.work import log
from bide.model.spec import JobSpec
from bide.model.states import Ending
from bide.model.units import MINUTE, SECOND, Millis
from bide.model.work import Outcome

_LONGEST_WAIT = 10 * MINUTE


class Unloadable:
    """An error in the code stands until the job is resumed. A worker that merely died is tried again, ever later."""

    def __init__(self) -> None:
        self.problems: dict[str, str] = {}
        self._retry_at: dict[str, Millis] = {}
        self._waits: dict[str, Millis] = {}

    def note(self, spec: JobSpec, outcome: Outcome, awake: Millis) -> None:
        if outcome.ending is not Ending.UNAVAILABLE:
            if self._waits and outcome.ending is not Ending.RELEASED:
                self._waits.pop(spec.loaded_as, None)
            return
        handler = spec.loaded_as
        if handler not in self.problems:
            log.error("%s is held: %s", spec.name, outcome.error)
            self.problems[handler] = outcome.error or ""
            if outcome.error_class:
                self._waits[handler] = wait = min(_LONGEST_WAIT, 2 * self._waits.get(handler, SECOND // 2))
                self._retry_at[handler] = awake + wait

    def forgive(self, awake: Millis) -> Millis | None:
        """Release those whose wait is over, and return how soon the next one's is."""
        for handler in [handler for handler, retry_at in self._retry_at.items() if retry_at <= awake]:
            del self._retry_at[handler], self.problems[handler]
        return min(self._retry_at.values()) - awake if self._retry_at else None

    def forgive_all(self) -> None:
        self.problems.clear()
        self._retry_at.clear()
