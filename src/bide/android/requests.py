"""From the engine's wakeups and the conditions that runs wait for, to what JobScheduler can be asked."""

from typing import Literal

import msgspec

from bide.model.device import Signal
from bide.model.units import DAY, MINUTE, SECOND, Millis
from bide.rules.admission import earliest
from bide.service.forecast import Awaited, Forecast

SOON = SECOND
RECHECK = 15 * MINUTE
_REST = MINUTE
"""Where Android and our own reading disagree about a condition, this keeps the two from spinning."""
_ANNOUNCED = {Signal.ONLINE, Signal.NETWORK, Signal.POWER, Signal.CHARGING, Signal.IDLE}


class JobRequest(msgspec.Struct, frozen=True):
    """Both times count from when it is made. Android keeps to the first, and takes the second as a wish."""

    not_before: Millis
    deadline: Millis | None = None
    network: Literal["any", "unmetered"] | None = None
    charging: bool = False
    idle: bool = False


def requests_for(forecast: Forecast, rest: bool) -> set[JobRequest]:
    """One for the next wakeup, and one for each kind of wait."""
    now, least = forecast.now, _REST if rest or forecast.owned else SOON
    horizon = now + (RECHECK if forecast.owned else DAY)
    opens_at, wake_at = (earliest(time, horizon) or horizon for time in (forecast.opens_at, forecast.wake_at))
    timed = JobRequest(max(least, opens_at - now), max(least, wake_at - now))
    return {timed, *map(_for_conditions, forecast.awaited)}


def _for_conditions(awaited: Awaited) -> JobRequest:
    """It has no deadline, since Android would then start it whether or not its constraints hold."""
    needed = awaited.needed
    return JobRequest(
        not_before=_REST if awaited.unmet <= _ANNOUNCED else RECHECK,
        network="unmetered" if Signal.NETWORK in needed else "any" if Signal.ONLINE in needed else None,
        charging=bool(needed & {Signal.POWER, Signal.CHARGING}),
        idle=Signal.IDLE in needed,
    )
