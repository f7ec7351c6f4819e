"""A headless run: an owner that the system has started, which does what is due within its time, and leaves."""

from typing import TYPE_CHECKING

from msgspec.structs import replace

from bide.engine.ports import Purpose, describe_owner
from bide.model.units import DAY, MINUTE, SECOND, Millis
from bide.rules.admission import earliest
from bide.runtime.owners import OwnerControl
from bide.service.forecast import Forecast, Forecaster, has_local_owner
from bide.store.base import Connection

if TYPE_CHECKING:
    from bide.engine.step import Step
    from bide.runtime.driver import Session

RECHECK = 5 * MINUTE
"""How soon to look again at what nothing announces: a condition, another owner's death, another device's run."""
_REST = MINUTE


class Headless:
    def __init__(self, control: OwnerControl, lifespan: Millis, workers: bool) -> None:
        self._control, self._runtime, self._lifespan, self._workers = control, control.runtime, lifespan, workers
        runtime = self._runtime
        self._owner = replace(
            describe_owner(runtime.device, runtime.limits, Purpose()), handlers=runtime.registry.versions()
        )
        self._ends_at = runtime.clock.awake() + lifespan

    @property
    def ran_out(self) -> bool:
        return self._runtime.clock.awake() >= self._ends_at

    def begin(self) -> "Session | None":
        """Start an owner that ends by itself. If there is one already, notify it instead."""
        runtime = self._runtime
        with runtime.write() as db:
            if has_local_owner(runtime, db):
                db.notify()
                return None
        purpose = self._control.purpose(draining=True)._replace(lifespan=self._lifespan)
        return self._control.driver.start(purpose, self._is_done, self._workers)

    def _is_done(self, step: "Step | None") -> bool:
        if step is not None and step.idle:
            with self._runtime.read() as db:
                infos = (owner.info for owner in self._runtime.owners(db))
                ours = (info for info in infos if (info.pid, info.device) == (self._owner.pid, self._owner.device))
                self._owner = next(ours, self._owner)  # It knows which handlers would not load.
        return step is None or step.idle  # With no step, another owner was quicker.

    def forecast(self, db: Connection) -> Forecast:
        """For the next headless run, once this one has ended."""
        successor = replace(self._owner, stopping=False, sensed={}, lifespan=self._lifespan, time_left=self._lifespan)
        return Forecaster(self._runtime).forecast(db, successor)

    def next_start(self) -> Millis:
        """For a system that can be given only a time."""
        with self._runtime.store.write() as db:
            forecast = self.forecast(db)
        now = forecast.now
        if forecast.owned:
            return now + RECHECK
        unannounced = forecast.awaited or self._runtime.store.shared
        wanted = earliest(forecast.wake_at, now + (RECHECK if unannounced else DAY)) or now
        # A job that never fits into one run must not keep the device busy without a break.
        return max(wanted, now + _REST if self.ran_out else now + SECOND // 2)
