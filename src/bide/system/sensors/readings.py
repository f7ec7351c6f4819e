"""Small pieces that every sensor builds its answers from."""

from collections.abc import Iterable, Mapping, Set

from bide.model.device import Reading, Signal

Readings = dict[Signal, Reading]

POWER_SIGNALS = frozenset({Signal.POWER, Signal.CHARGING, Signal.BATTERY})
LINK_SIGNALS = frozenset({Signal.ONLINE, Signal.LOCAL_NETWORK, Signal.NETWORK_ID})


def only(signals: Set[Signal], readings: Mapping[Signal, Reading]) -> Readings:
    return {signal: reading for signal, reading in readings.items() if signal in signals}


def power_readings(on_mains: bool | None, percent: float | None, source: str) -> Readings:
    """The power signals, leaving out what is given as None."""
    readings = {}
    if on_mains is not None:
        readings[Signal.POWER] = Reading("mains" if on_mains else "battery", source)
        readings[Signal.CHARGING] = Reading(on_mains, source)
    if percent is not None:
        readings[Signal.BATTERY] = Reading(whole_percent(percent), source)
    return readings


def whole_percent(percent: float) -> int:
    """Worn or freshly calibrated batteries report more than their own capacity."""
    return round(max(0, min(100, percent)))


def network_id(traits: Iterable[str]) -> str:
    """A name for a network that does not show its addresses, since readings are stored and printed."""
    import hashlib  # It loads OpenSSL, which reading the power should not pay for.

    return hashlib.sha256("\n".join(sorted(set(traits))).encode(errors="replace")).hexdigest()[:16]
