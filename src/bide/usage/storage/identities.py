"""Deciding which of the sightings that share an id are one call. Nothing here touches the store."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from operator import attrgetter, sub
from typing import cast

from msgspec.structs import replace

from bide.usage.storage.entries import (
    CALL,
    FOLDED,
    NO_COUNTERS,
    NO_VARIANT,
    OLD_FORMAT,
    READING,
    Counters,
    Entry,
    Origin,
    is_same_conversation,
)


def resolve(stored: list[Entry], sightings: list[Entry]) -> list[Entry | None]:
    """What becomes of each stored entry, in its place and None if it goes, followed by the new entries."""
    if len(stored) == len(sightings) == 1:  # This is by far the most common case, so it skips the search.
        known, seen = stored[0], sightings[0]
        if known.variant == seen.variant and known.kind == seen.kind == CALL:
            return [replace(known, counters=max(known.counters, seen.counters), origin=min(known.origin, seen.origin))]
    group = _Group(stored)
    # Originals go before copies and large before small, so that each stored call meets its best match first.
    for sighting in sorted(sightings, key=lambda entry: (entry.is_replay, -entry.total)):
        group.add(sighting)
    return group.entries


def contributions(entries: Iterable[Entry]) -> Iterator[tuple[Counters, Origin]]:
    """What the entries of one id add to the sums."""
    readings = []
    for entry in entries:
        if entry.kind == CALL:
            yield entry.counters, entry.origin
        elif entry.kind == READING:
            readings.append(entry)
    if readings:
        yield from _growth(sorted(readings, key=attrgetter("revision")))


def _growth(readings: list[Entry]) -> Iterator[tuple[Counters, Origin]]:
    """The parts always add up to the newest reading: one that is lower takes back what earlier ones had counted."""
    levels = [readings[-1].counters]
    for reading in reversed(readings[:-1]):
        levels.append(cast(Counters, tuple(map(min, reading.counters, levels[-1]))))
    before, read_at = NO_COUNTERS, 0
    for reading, level in zip(readings, reversed(levels), strict=True):
        replay, at, label, machine, since = reading.origin
        growth = cast(Counters, tuple(map(sub, level, before)))
        if any(growth[2:]):
            yield growth, (replay, at, label, machine, min(at, read_at or since or at))
        before, read_at = level, at


class _Group:
    """A relay can give one id to any number of calls, so they are looked up and never searched one by one."""

    def __init__(self, stored: list[Entry]) -> None:
        self.entries: list[Entry | None] = list(stored)
        self._by_variant: dict[int, int] = {}
        self._by_prompt: defaultdict[int, list[int]] = defaultdict(list)
        self._by_revision: dict[int, int] = {}
        for place, entry in enumerate(stored):
            self._put(place, entry)

    def add(self, sighting: Entry) -> None:
        place = self._find(sighting)
        if place is None:
            self.entries.append(sighting)
            self._put(len(self.entries) - 1, sighting)
            return
        known = self._at(place)
        merged = _merged(known, sighting, shares_id=len(self.entries) > 1)
        self._drop(place)
        old_place = self._by_variant.get(OLD_FORMAT)
        if old_place is not None and merged.kind == CALL and self._at(old_place).counters[1:] == merged.counters[1:]:
            self._drop(old_place)  # The call has grown into the one that the old format kept.
        self._put(place, merged)

    def _at(self, place: int) -> Entry:
        entry = self.entries[place]
        assert entry is not None
        return entry

    def _put(self, place: int, entry: Entry) -> None:
        self.entries[place] = entry
        if entry.kind == READING:
            self._by_revision[entry.revision] = place
        else:
            self._by_variant[entry.variant] = place
            self._by_prompt[entry.prompt].append(place)

    def _drop(self, place: int) -> None:
        entry = self._at(place)
        self.entries[place] = None
        if entry.kind != READING:
            self._by_variant.pop(entry.variant, None)
            self._by_prompt[entry.prompt].remove(place)

    def _find(self, sighting: Entry) -> int | None:
        if sighting.kind == READING:
            return self._by_revision.get(sighting.revision)
        for variant in (sighting.variant, NO_VARIANT):
            if variant in self._by_variant:
                return self._by_variant[variant]
        if sighting.variant == NO_VARIANT:
            return next(iter(self._by_variant.values()), None)
        if _is_bare(sighting):  # Of the calls with its id, the old format counted the largest.
            earlier = [place for place in self._by_variant.values() if self._could_be(sighting, self._at(place))]
            return max(earlier, key=lambda place: self._at(place).total, default=None)
        for place in self._by_prompt.get(sighting.prompt, ()):
            if _is_copy(self._at(place), sighting):
                return place
        old_place = self._by_variant.get(OLD_FORMAT)
        if old_place is not None and _is_bare(old := self._at(old_place)) and self._could_be(old, sighting):
            return old_place
        return None

    def _could_be(self, bare: Entry, call: Entry) -> bool:
        """A copy can carry a later time than its call, but so does a new call through a relay that repeats ids."""
        return call.at < bare.at or (call.is_replay and len(self.entries) == 1)


def _is_bare(entry: Entry) -> bool:
    """The old format kept nothing of a folded call but its id. Its `at` is a time by which it had happened."""
    return entry.kind == FOLDED and entry.variant == OLD_FORMAT and not entry.folded_prompt


def _is_named(entry: Entry) -> bool:
    return entry.variant > 0 and entry.variant % 2 == 1


def _is_copy(one: Entry, other: Entry) -> bool:
    """Whether two sightings with the same id and prompt, but different variants, are one call."""
    if not _is_named(one) or not _is_named(other) or one.is_replay != other.is_replay:
        return True
    if FOLDED in (one.kind, other.kind):
        return one.is_replay
    return one.output == other.output and (one.is_replay or one.at == other.at)


def _merged(known: Entry, sighting: Entry, shares_id: bool) -> Entry:
    best, other = sorted((known, sighting), key=_trust)
    if FOLDED in (known.kind, sighting.kind):
        folded = known if known.kind == FOLDED else sighting
        if _is_bare(folded) and best.kind == CALL and best.variant > 0:
            return best.folded()  # From now on, other calls with this id can be told from it.
        return folded
    counters, origin = max(best.counters, other.counters), min(best.origin, other.origin)
    if other.variant != OLD_FORMAT or best.variant == OLD_FORMAT:
        return replace(best, counters=counters, origin=origin)
    if not _corrects(best, other, shares_id):
        return replace(other, counters=counters, origin=origin)
    if best.at != other.at or is_same_conversation(best.label, other.label):
        origin = best.origin
    return replace(best, counters=counters, origin=origin)


def _trust(entry: Entry) -> tuple[bool, bool, bool, int]:
    """The entry whose variant is kept sorts first."""
    return entry.variant == OLD_FORMAT, entry.is_replay, not _is_named(entry), entry.variant


def _corrects(new: Entry, old: Entry, shares_id: bool) -> bool:
    """Whether `new` is the very call that the old format kept, and no lesser copy of it.

    The old entry may have the time and labels of another call with its id, or lack its tier.
    """
    if new.variant == NO_VARIANT:
        return new.at == old.at
    return new.total >= old.total and (new.at == old.at or not new.is_replay or shares_id)
