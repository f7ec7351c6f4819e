"""Counting each call once. Every change to a call moves the buckets by the same amount, in the same transaction."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Collection, Iterable
from operator import itemgetter

import msgspec

from bide import HostSql
from bide.usage.batch import Batch, Counters, Origin, Sighting

QUARTER = 15 * 60 * 1000
_PROMPT_BANDS = (32_000, 100_000, 128_000, 199_999, 200_000, 256_000, 272_000, 512_000, 524_288)
"""The lengths past which some model's price changes."""
_WITHDRAWN: Counters = (2**62, 0, 0, 0, 0, 0, 0, 0, 0, 0)
"""It outranks every sighting, so that no copy of an outdated row can bring the call back."""
_COUNTED = ("calls", "input", "output", "cache_read", "cache_write", "cache_write_1h", "reasoning", "searches")
_DETAIL = ("revision", "total", *_COUNTED, "replay", "at", "label", "since")
_SELECT = f"SELECT usage_calls.id, family, {', '.join(_DETAIL)}"
_SAVE = f"INSERT OR REPLACE INTO usage_calls VALUES (?, ?{', ?' * len(_DETAIL)})"
_ADD_TO_BUCKET = f"""INSERT INTO usage_buckets VALUES (?, ?, ?, ?{", ?" * len(_COUNTED)})
    ON CONFLICT DO UPDATE SET {", ".join(f"{name} = {name} + excluded.{name}" for name in _COUNTED)}"""
_FOLDED_AT_ONCE = 20_000

Detail = tuple[Counters, Origin]


class Ledger:
    """For the length of one transaction."""

    def __init__(self, sql: HostSql) -> None:
        self._sql = sql
        self._moves: defaultdict[tuple[int, int, int, int], list[tuple[int, ...]]] = defaultdict(list)

    def enter(self, batch: Batch) -> None:
        labels = [(id, *labels) for id, labels in batch.labels.items()]
        self._sql.executemany("INSERT OR IGNORE INTO usage_labels VALUES (?, ?, ?, ?, ?, ?, ?)", labels)
        for one, other in batch.links:
            self._join(one, other)
        outdated, restored = self._follow_rows(batch.rows)
        families = {member: self._family(member) for member in {sighting[1] for sighting in batch.sightings}}
        placed = [
            (id ^ families[kin], families[kin], counters, origin) for id, kin, counters, origin in batch.sightings
        ]
        self._merge(placed, restored)
        withdrawn = self._stored(outdated).items()
        self._merge([(id, 0, _WITHDRAWN, detail[1]) for id, detail in withdrawn if detail])
        self._save_buckets()

    def _merge(self, sightings: list[Sighting], restored: Collection[int] = ()) -> None:
        known, changed = self._stored([sighting[0] for sighting in sightings]), {}
        for id, family, counters, origin in sightings:
            if id in known:
                if (old := known[id]) is None:  # folded: it has been counted, and its detail is gone
                    continue
                if old[0] != _WITHDRAWN or id not in restored:
                    counters = max(counters, old[0])
                origin = min(origin, old[1])
                if (counters, origin) == old:
                    continue
                self._take_back(*old)
            known[id] = counters, origin
            self._moves[_bucket(counters, origin)].append(counters)
            changed[id] = (id, family, *counters, *origin)
        self._sql.executemany(_SAVE, sorted(changed.values(), key=itemgetter(0)))

    def _take_back(self, counters: Counters, origin: Origin) -> None:
        self._moves[_bucket(counters, origin)].append(tuple(-count for count in counters))

    def _stored(self, ids: Iterable[int]) -> dict[int, Detail | None]:
        query = f"{_SELECT} FROM json_each(?) AS given CROSS JOIN usage_calls ON usage_calls.id = given.value"
        rows = self._sql.execute(query, (msgspec.json.encode(sorted(ids)).decode(),))
        return {row[0]: None if row[2] is None else (row[2:12], row[12:]) for row in rows}

    def _save_buckets(self) -> None:
        sums = [(*key, *list(map(sum, zip(*moves, strict=True)))[2:]) for key, moves in self._moves.items()]
        self._sql.executemany(_ADD_TO_BUCKET, sorted(sums))
        self._sql.executemany(
            "DELETE FROM usage_buckets WHERE quarter = ? AND label = ? AND band = ? AND span = ? AND calls = 0",
            [row[:4] for row in sums if row[4] <= 0],
        )

    def _follow_rows(self, rows: list[tuple[int, int, int]]) -> tuple[set[int], set[int]]:
        """The calls that rows no longer stand for, and those that they newly do."""
        outdated, restored = set[int](), set[int]()
        for row, version, call in rows:
            old = self._sql.execute("SELECT version, call FROM usage_rows WHERE row = ?", (row,)).fetchone()
            if old and old[1] != call:
                if version < old[0] or self._stored([old[1]]).get(old[1], ()) is None:  # stale, or too late
                    outdated.add(call)
                    continue
                outdated.add(old[1])
                outdated.discard(call)
                restored.add(call)
            if not old or version >= old[0]:
                self._sql.execute("INSERT OR REPLACE INTO usage_rows VALUES (?, ?, ?)", (row, version, call))
        return outdated, restored

    def _known_family(self, member: int) -> int | None:
        found = self._sql.execute("SELECT family FROM usage_families WHERE member = ?", (member,)).fetchone()
        return int(found[0]) if found else None

    def _family(self, member: int) -> int:
        if not member:
            return 0
        self._sql.execute("INSERT OR IGNORE INTO usage_families VALUES (?, ?)", (member, member))
        return self._known_family(member) or member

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

        It takes a fork of a fork whose files were read out of order: too rare to pay for an index.
        """
        rows = self._sql.execute(f"{_SELECT} FROM usage_calls WHERE family = ?", (old,)).fetchall()
        self._sql.executemany("DELETE FROM usage_calls WHERE id = ?", [row[:1] for row in rows])
        detailed = [(row[0] ^ old ^ new, new, row[2:12], row[12:]) for row in rows if row[2] is not None]
        for _, _, counters, origin in detailed:
            self._take_back(counters, origin)
        self._merge(detailed)
        folded = [row[0] ^ old ^ new for row in rows if row[2] is None]
        for twin in filter(None, self._stored(folded).values()):
            self._take_back(*twin)
        self._sql.executemany(
            "INSERT OR REPLACE INTO usage_calls (id, family) VALUES (?, ?)", [(id, new) for id in folded]
        )


def _bucket(counters: Counters, origin: Origin) -> tuple[int, int, int, int]:
    _, at, label, since = origin
    quarter = at // QUARTER
    if since:  # the growth of a counter says nothing of the length of any one prompt
        return quarter, label, 0, quarter - since // QUARTER
    return quarter, label, bisect_left(_PROMPT_BANDS, (counters[1] - counters[4]) // (counters[2] or 1)), 0


def fold(sql: HostSql, before: int, after: int | None) -> int | None:
    """Drop the detail of old calls among the next few. Returns the rowid to go on after, or None at the end."""
    first = -(2**63) if after is None else after + 1
    query = "SELECT max(place) FROM (SELECT rowid AS place FROM usage_calls WHERE rowid >= ? ORDER BY rowid LIMIT ?)"
    last: int | None = sql.execute(query, (first, _FOLDED_AT_ONCE)).fetchone()[0]
    emptied = ", ".join(f"{name} = NULL" for name in _DETAIL)
    sql.execute(f"UPDATE usage_calls SET {emptied} WHERE rowid BETWEEN ? AND ? AND at < ?", (first, last, before))
    return last
