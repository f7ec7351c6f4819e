"""Which notifications wake an owner at once, so that a fleet does not step all together for each enqueue.

A notification about one new run wakes one of the owners that serve it. They agree on which by the run's id. Should
that owner have no slot free, it notifies the others. Should it be dead, they look anyway within a second.
"""

import time
from collections.abc import Callable, Collection
from contextlib import suppress

import msgspec

from bide.model.errors import StoreError
from bide.model.records import OwnerInfo
from bide.store.base import Arrival

EVERYONE, LATER = "", "later"
"""A payload is one of these, or an Arrival in JSON."""


class Wakeups:
    def __init__(
        self, presence: str, peers: Callable[[], list[OwnerInfo]], wake: Callable[[], None], delay: float
    ) -> None:
        self._presence, self._read_peers, self._wake, self._delay = presence, peers, wake, delay
        self._peers: list[OwnerInfo] | None = None
        self._due_at: float | None = None

    def hear(self, payloads: Collection[str]) -> None:
        if EVERYONE in payloads:
            self._peers = None  # An owner may have come or gone.
        arrivals = [payload for payload in payloads if payload not in (EVERYONE, LATER)]
        if EVERYONE in payloads or any(map(self._is_for_us, arrivals)):
            self._wake()
            if arrivals and self._peers is None:
                self._look_at_peers()
        elif payloads and self._due_at is None:
            self._due_at = time.monotonic() + self._delay

    def due_in(self) -> float | None:
        """Wake the owner if a notification has waited long enough. Returns the seconds until one will have."""
        if self._due_at is not None and self._due_at <= time.monotonic():
            self._due_at = None
            self._wake()
            self._look_at_peers()
        return None if self._due_at is None else max(0, self._due_at - time.monotonic())

    def _is_for_us(self, payload: str) -> bool:
        if self._peers is None:
            return True
        try:
            arrival = msgspec.json.decode(payload, type=Arrival)
        except msgspec.DecodeError:
            return True
        able = [peer.presence for peer in self._peers if _serves(peer, arrival)]
        return not able or able[arrival.run % len(able)] == self._presence

    def _look_at_peers(self) -> None:
        with suppress(StoreError):
            self._peers = self._read_peers()


def _serves(owner: OwnerInfo, arrival: Arrival) -> bool:
    if owner.temporary or owner.stopping or arrival.handler in owner.broken:
        return False
    return arrival.handler in owner.handlers and (not owner.queues or arrival.queue in owner.queues)
