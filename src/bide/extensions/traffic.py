"""Keeping an extension polite: a pace, Retry-After and a breaker for each destination, and a rate of notices."""

import threading
import time
from collections.abc import Callable

from msgspec.structs import replace

from bide.execution.http import Response, retry_after
from bide.model.errors import BideError
from bide.model.grants import Circuit, Traffic
from bide.model.units import DAY, HOUR, MINUTE, Millis, roughly, to_datetime
from bide.rules import authority
from bide.store import extensions
from bide.store.base import Store

FAILURES = 5
_BURST_SECONDS = 5.0


class DestinationClosed(BideError):
    def __init__(self, message: str, after: Millis) -> None:
        super().__init__(message)
        self.after = after


class Pace:
    """When each extension may next send to each destination. An owner's attempts share it."""

    def __init__(self) -> None:
        self._free_at: dict[tuple[str, str], float] = {}
        self._guard = threading.Lock()

    def reserve(self, extension: str, destination: str, per_minute: int) -> float:
        """Take a turn, and return how many seconds off it is. Five seconds' worth may go at once."""
        with self._guard:
            now = time.monotonic()
            self._free_at = {key: at for key, at in self._free_at.items() if at > now}
            free_at = self._free_at.get((extension, destination), now)
            self._free_at[extension, destination] = free_at + 60 / per_minute
        return max(0.0, free_at - _BURST_SECONDS - now)


class Gate:
    """What is known of an extension's destinations is in the store, so that it outlasts attempts and owners."""

    def __init__(self, store: Store, extension: str) -> None:
        self._store, self._extension = store, extension

    def require_open(self, destination: str) -> None:
        with self._store.read() as db:
            circuit, now = extensions.traffic(db, self._extension).circuits.get(destination), db.now()
        if circuit and authority.is_closed(circuit, now):
            left = circuit.until - now
            raise DestinationClosed(f"{destination} {circuit.cause}, so it is left alone for {roughly(left)}", left)

    def note(self, destination: str, response: Response | None) -> None:
        """Record an answer, or with None that none came."""
        if response is None or response.status in (408, 429) or response.status >= 500:
            header = response.headers.get("retry-after", "") if response else ""
            self._change(lambda traffic, now: _after_failure(traffic, destination, header, now))
            return
        with self._store.read() as db:
            has_failed = destination in extensions.traffic(db, self._extension).circuits
        if has_failed:
            self._change(lambda traffic, now: _without(traffic, destination))

    def take_notice(self, per_hour: int) -> bool:
        with self._store.write() as db:
            db.exclusive()
            traffic, hour = extensions.traffic(db, self._extension), db.now() // HOUR
            shown = traffic.notices if traffic.hour == hour else 0
            if shown < per_hour:
                extensions.save_traffic(db, self._extension, replace(traffic, hour=hour, notices=shown + 1))
        return shown < per_hour

    def _change(self, change: Callable[[Traffic, Millis], Traffic]) -> None:
        with self._store.write() as db:
            db.exclusive()
            extensions.save_traffic(db, self._extension, change(extensions.traffic(db, self._extension), db.now()))


def _without(traffic: Traffic, destination: str) -> Traffic:
    return replace(traffic, circuits={name: each for name, each in traffic.circuits.items() if name != destination})


def _after_failure(traffic: Traffic, destination: str, header: str, now: Millis) -> Traffic:
    """Once the breaker is open, one request probes after each pause, and a failed probe doubles the pause."""
    failures = traffic.circuits.get(destination, Circuit()).failures + 1
    pause = min(HOUR, MINUTE * 2 ** min(10, failures - FAILURES)) if failures >= FAILURES else 0
    asked = min(DAY, retry_after(header, to_datetime(now)) or 0)
    cause = "asked for a pause" if asked >= pause else f"has failed {failures} times in a row"
    circuit = Circuit(failures, now + max(pause, asked), cause)
    return replace(traffic, circuits=traffic.circuits | {destination: circuit})
