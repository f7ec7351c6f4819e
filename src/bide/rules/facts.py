"""What holds for every job at one instant, on one owner."""

from collections import Counter
from collections.abc import Mapping

import msgspec

from bide.model.device import Reading, Signal
from bide.model.records import OwnerInfo, Sensed
from bide.model.settings import Settings
from bide.model.spec import JobSpec
from bide.model.units import Millis
from bide.rules import readings
from bide.rules.fairness import share_of


class Facts(msgspec.Struct):
    """`busy` counts the owner's taken slots under each of their `load_keys`."""

    now: Millis
    settings: Settings
    readings: Mapping[Signal, Reading]
    since: Mapping[Signal, Millis]
    owner: OwnerInfo | None
    busy: Counter[str]
    headless_lifespan: Millis | None = None  # That of the owner which the system starts when there is none.
    claiming: bool = False  # The owner itself is asking, and needs only to know whether to try the lane.


def facts_at(
    now: Millis, settings: Settings, sensed: Mapping[Signal, Sensed], owner: OwnerInfo | None, busy: Counter[str]
) -> Facts:
    overrides = readings.in_force(settings.overrides, sensed, now)
    since = {signal: entry.since for signal, entry in sensed.items()}
    since |= {signal: override.since for signal, override in overrides.items()}
    return Facts(now, settings, readings.effective(overrides, sensed), since, owner, busy)


def load_keys(spec: JobSpec, queue: str) -> tuple[str, ...]:
    return spec.slot_kind or "", spec.author, f"queue {queue}", share_of(spec)[0]
