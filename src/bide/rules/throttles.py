"""Sliding windows, for rates and wakeup budgets, and circuit breakers."""

import msgspec

from bide.model.errors import ErrorClass
from bide.model.limits import Breaker
from bide.model.states import Ending
from bide.model.units import Millis
from bide.model.work import Outcome

_BUCKETS = 100


class Window(msgspec.Struct, frozen=True):
    """Recent occurrences as (time, count). Close ones share the later time, which errs on the safe side."""

    seen: tuple[tuple[Millis, int], ...] = ()

    def full_until(self, most: int, per: Millis, now: Millis) -> Millis | None:
        total = 0
        for time, count in reversed(self._recent(per, now)):
            total += count
            if total >= most:
                return time + per
        return None

    def counted(self, per: Millis, now: Millis) -> "Window":
        recent, width = self._recent(per, now), max(1, per // _BUCKETS)
        if recent and recent[-1][0] // width == now // width:
            return Window((*recent[:-1], (now, recent[-1][1] + 1)))
        return Window((*recent, (now, 1)))

    def _recent(self, per: Millis, now: Millis) -> list[tuple[Millis, int]]:
        # Times far ahead were noted under a wrong clock.
        return [entry for entry in self.seen if now - per < entry[0] <= now + per]


class Circuit(msgspec.Struct, frozen=True):
    """Closed until it has a time of opening; half open once the cooldown has passed."""

    failures: int = 0
    opened_at: Millis | None = None

    def open_until(self, breaker: Breaker, now: Millis) -> Millis | None:
        if self.opened_at is not None and abs(now - self.opened_at) < breaker.cooldown:
            return self.opened_at + breaker.cooldown
        return None

    def after(self, outcome: Outcome, breaker: Breaker, now: Millis) -> "Circuit":
        if outcome.ending is Ending.SUCCEEDED:
            return Circuit()
        # A permanent error is about one run, not about its destination.
        failed = outcome.ending is Ending.FAILED and (outcome.error_class or ErrorClass.INTERNAL).retryable
        if not failed and outcome.ending is not Ending.TIMED_OUT:
            return self
        return Circuit(self.failures + 1, now if self.failures + 1 >= breaker.failures else None)
