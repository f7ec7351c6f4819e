"""The one source of time. Nothing else reads a clock, so a simulator can stand in for it."""

from typing import Protocol

from bide.model.units import Millis


class Clock(Protocol):
    def wall(self) -> Millis:
        """UTC. It can jump either way."""

    def elapsed(self) -> Millis:
        """Never jumps, and counts the time that the device sleeps."""

    def awake(self) -> Millis:
        """Never jumps, and stands still while the device sleeps."""
