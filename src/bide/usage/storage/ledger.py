"""Counting each call once. Every change to a call moves the buckets by the same amount, in the same transaction."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cache

from msgspec.structs import replace

from bide import HostSql
from bide.usage.storage import buckets, pages, upgrade
from bide.usage.storage.entries import CALL, FOLDED, NO_COUNTERS, NO_VARIANT, READING, Entry
from bide.usage.storage.identities import contributions, resolve

_WITHDRAWN = 2**62
"""A revision that outranks every sighting, so that no copy of an outdated row can bring its call back."""
_PAGES_FOLDED_AT_ONCE = 40


class Ledger:
    """It lasts for one transaction. The labels of the entries must be in the store already."""

    def __init__(self, sql: HostSql) -> None:
        self._sql = sql
        self._changes = buckets.Changes()

    def enter(
        self,
        entries: list[Entry],
        links: Iterable[tuple[int, int]] = (),
        rows: Sequence[tuple[int, int, int]] = (),
    ) -> None:
        """The entries are changed in place, to have the ids under which they are stored."""
        for one, other in links:
            self._join(one, other)
        families = {member: self._family(member) for member in {entry.family for entry in entries}}
        for entry in entries:
            if entry.family:
                entry.family = families[entry.family]
                entry.id ^= entry.family
        outdated, restored = self._follow_rows(rows)
        self._merge(entries)
        self._revise(outdated, [entry for entry in entries if entry.id in restored] if restored else [])
        self._changes.save(self._sql, "usage_buckets")

    def _merge(self, sightings: list[Entry]) -> None:
        first, others = _by_id(sightings)
        stored = self._related(sightings, set(first))
        not_calls = [id for id, entry in first.items() if entry.kind != CALL]
        contested = {id: [first.pop(id), *others.get(id, ())] for id in dict.fromkeys((*stored, *others, *not_calls))}
        new = list(first.values())
        self._changes.add([(entry.counters, entry.origin) for entry in new])
        edits: dict[pages.Place, Entry | None] = {}
        for id, seen in contested.items():
            places = stored.get(id, {})
            before = list(places.values())
            if before == seen:
                continue
            after = resolve(upgrade.with_folded_tier_corrected(self._sql, before, seen), seen)
            if after != before:
                self._changes.take_back(contributions(before))
                self._changes.add(contributions(filter(None, after)))
                edits.update((place, now) for place, now in zip(places, after, strict=False) if now != places[place])
                new += filter(None, after[len(before) :])
        pages.edit(self._sql, edits)
        pages.append(self._sql, new)

    def _related(self, sightings: list[Entry], ids: set[int]) -> dict[int, dict[pages.Place, Entry]]:
        """Of the very many calls that a relay may have given one id, only those that could match are held."""
        variants = {sighting.variant for sighting in sightings}

        @cache
        def prompts() -> set[tuple[int, int | None]]:
            """By id. A sighting with no variant could match any prompt."""
            return {(one.id, one.prompt if one.variant > NO_VARIANT else None) for one in sightings}

        def could_match(entry: Entry) -> bool:
            if entry.variant in variants or entry.variant <= NO_VARIANT or entry.kind == READING:
                return True
            return (entry.id, entry.prompt) in prompts() or (entry.id, None) in prompts()

        return pages.find(self._sql, ids, could_match)

    def _stored(self, ids: Iterable[int]) -> list[Entry]:
        return [entry for found in pages.find(self._sql, set(ids), lambda _: True).values() for entry in found.values()]

    def _revise(self, outdated: set[int], restored: list[Entry]) -> None:
        """Each withdrawal and each return is a higher revision, so that the last one wins on other machines too."""
        returning, revised = {entry.id: entry for entry in restored}, []
        for entry in self._stored(outdated | returning.keys()):
            revision = max(entry.revision + 1, _WITHDRAWN)
            if entry.kind == CALL and entry.id in outdated:
                if entry.total:
                    revised.append(replace(entry, counters=(revision, *NO_COUNTERS[1:])))
            elif entry.kind == CALL and not entry.total:
                revised.append(replace(entry, counters=(revision, *returning[entry.id].counters[1:])))
        self._merge(revised)

    def _follow_rows(self, rows: Sequence[tuple[int, int, int]]) -> tuple[set[int], set[int]]:
        """The calls that rows no longer stand for, and those that they newly do."""
        outdated, restored = set[int](), set[int]()
        query = "SELECT version, call FROM usage_rows WHERE row = ?"
        earlier = ((self._sql.execute(query, (row,)).fetchone(), call) for row, _, call in rows)
        replaced = self._stored([old[1] for old, call in earlier if old and old[1] != call])
        folded = {entry.id for entry in replaced if entry.kind == FOLDED}
        for row, version, call in rows:
            old = self._sql.execute(query, (row,)).fetchone()
            if old and old[1] != call:
                if version < old[0] or old[1] in folded:  # This version is stale, or comes too late.
                    outdated.add(call)
                    continue
                outdated.add(old[1])
                outdated.discard(call)
                restored.add(call)
            if not old or (version >= old[0] and old != (version, call)):
                self._sql.execute("INSERT OR REPLACE INTO usage_rows VALUES (?, ?, ?)", (row, version, call))
        return outdated, restored

    def _known_family(self, member: int) -> int | None:
        found = self._sql.execute("SELECT family FROM usage_families WHERE member = ?", (member,)).fetchone()
        return int(found[0]) if found else None

    def _family(self, member: int) -> int:
        if not member:
            return 0
        if (known := self._known_family(member)) is None:
            self._sql.execute("INSERT INTO usage_families VALUES (?, ?)", (member, member))
        return known or member

    def _join(self, one: int, other: int) -> None:
        old = self._known_family(one)
        if old is None or self._known_family(other) is None:
            newcomer, relative = (one, other) if old is None else (other, one)
            self._sql.execute("INSERT OR IGNORE INTO usage_families VALUES (?, ?)", (newcomer, self._family(relative)))
        elif old != (new := self._family(other)):
            self._sql.execute("UPDATE usage_families SET family = ? WHERE family = ?", (new, old))
            self._move_family(old, new)

    def _move_family(self, old: int, new: int) -> None:
        """A late link shows that two families are one, so what they share has been counted twice.

        It takes a fork of a fork whose files were read out of order, which is too rare to pay for an index.
        """
        found = pages.of_family(self._sql, old)
        pages.edit(self._sql, dict.fromkeys(found))
        by_id = defaultdict[int, list[Entry]](list)
        for entry in found.values():
            by_id[entry.id].append(entry)
        for entries in by_id.values():
            self._changes.take_back(contributions(entries))
        self._merge([replace(entry, id=entry.id ^ old ^ new, family=new) for entry in found.values()])


def _by_id(sightings: list[Entry]) -> tuple[dict[int, Entry], dict[int, list[Entry]]]:
    """The first sighting of each id, merged with its plain copies, and the others, which need a closer look."""
    first, others = dict[int, Entry](), defaultdict[int, list[Entry]](list)
    for entry in sightings:
        known = first.setdefault(entry.id, entry)
        if known is entry:
            continue
        if known.variant == entry.variant and known.kind == entry.kind == CALL:
            known.counters, known.origin = max(known.counters, entry.counters), min(known.origin, entry.origin)
        else:
            others[entry.id].append(entry)
    return first, others


def fold(sql: HostSql, before: int, after: int | None) -> int | None:
    """Drop the detail of old calls in the next few pages. Returns the page to go on after, or None at the end."""
    before -= before % buckets.QUARTER  # Folded sums of two machines can be compared only if each is a whole quarter's.
    changes, page = buckets.Changes(), None
    due = pages.where(sql, "id > ? AND first_at < ?", -1 if after is None else after, before)
    for _, (page, entries) in zip(range(_PAGES_FOLDED_AT_ONCE), due, strict=False):
        for position, entry in enumerate(entries):
            if entry.kind == CALL and entry.at < before:
                changes.add(contributions([entry]))
                entries[position] = entry.folded()
        pages.save(sql, page, entries)
    changes.save(sql, "usage_folded")
    return page
