"""Wakeup budgets: how long a group's timers may not wake the owner."""

import msgspec

from bide.model.limits import Wakeups
from bide.model.units import DAY, HOUR, MINUTE, Millis
from bide.rules.throttles import Window

COARSE = 15 * MINUTE
"""Past its budget of exact wakeups, a group is woken only on multiples of this."""


class Spent(msgspec.Struct, frozen=True):
    hourly: Window = Window()
    exact: Window = Window()

    def counted(self, exact: bool, now: Millis) -> "Spent":
        return Spent(self.hourly.counted(HOUR, now), self.exact.counted(DAY, now) if exact else self.exact)

    def exhausted(self, budget: Wakeups, now: Millis) -> bool:
        return any(self._full_until(budget, now))

    def postponed(self, budget: Wakeups, wanted: Millis, now: Millis) -> Millis:
        hourly, exact = self._full_until(budget, now)
        allowed = max(wanted, hourly or 0)
        return min(exact, -(-allowed // COARSE) * COARSE) if exact and allowed < exact else allowed

    def _full_until(self, budget: Wakeups, now: Millis) -> tuple[Millis | None, Millis | None]:
        return (
            budget.per_hour and self.hourly.full_until(budget.per_hour, HOUR, now),
            budget.exact_per_day and self.exact.full_until(budget.exact_per_day, DAY, now),
        )
