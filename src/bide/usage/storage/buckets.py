"""The sums that reports read, by label and quarter of an hour."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, NamedTuple

from bide import HostSql
from bide.usage.storage.entries import Counters, Labels, Origin

QUARTER = 15 * 60 * 1000
COUNTED = ("calls", "input", "output", "cache_read", "cache_write", "cache_write_1h", "reasoning", "searches")
PROMPT_BANDS = (32_000, 100_000, 128_000, 199_999, 200_000, 256_000, 272_000, 512_000, 524_288)
"""The lengths past which some model's price changes."""

Table = Literal["usage_buckets", "usage_folded"]
_KEY = "label = ? AND quarter = ? AND band = ? AND span = ? AND machine = ?"


class Key(NamedTuple):
    label: int
    """The label's digest."""
    quarter: int
    band: int
    span: int
    machine: int


def add_labels(sql: HostSql, labels: Mapping[int, Labels]) -> None:
    sql.executemany(
        """INSERT OR IGNORE INTO usage_labels (digest, agent, provider, model, speed, project, conversation)
        VALUES (?, ?, ?, ?, ?, ?, ?)""",
        [(digest, *names) for digest, names in labels.items()],
    )


def labels_of(sql: HostSql, digest: int) -> Labels:
    query = "SELECT agent, provider, model, speed, project, conversation FROM usage_labels WHERE digest = ?"
    labels: Labels = sql.execute(query, (digest,)).fetchone()
    return labels


def key_of(counters: Counters, origin: Origin) -> tuple[int, int, int, int, int]:
    """A `Key`, as a plain tuple because one is made for each call."""
    _, at, label, machine, since = origin
    quarter = at // QUARTER
    if since:  # The growth of a counter says nothing of the length of any one prompt.
        return label, quarter, 0, quarter - since // QUARTER, machine
    prompt = (counters[1] - counters[4]) // (counters[2] or 1)
    return label, quarter, bisect_left(PROMPT_BANDS, prompt), 0, machine


def folded_sums(sql: HostSql, key: Key) -> dict[int, tuple[int, ...]]:
    """The folded sums under this key, for each machine that has some."""
    query = f"""SELECT machine, {", ".join(COUNTED)} FROM usage_folded
        WHERE label = (SELECT id FROM usage_labels WHERE digest = ?) AND quarter = ? AND band = ? AND span = ?"""
    return {row[0]: row[1:] for row in sql.execute(query, (key.label, key.quarter, key.band, key.span))}


class Changes:
    """What is to be added to the sums, or taken from them."""

    def __init__(self) -> None:
        self._amounts: defaultdict[tuple[int, ...], list[Sequence[int]]] = defaultdict(list)

    def add(self, calls: Iterable[tuple[Counters, Origin]]) -> None:
        amounts = self._amounts
        for counters, origin in calls:
            amounts[key_of(counters, origin)].append(counters)

    def take_back(self, calls: Iterable[tuple[Counters, Origin]]) -> None:
        for counters, origin in calls:
            self._amounts[key_of(counters, origin)].append([-count for count in counters])

    def add_sums(self, key: Key, sums: Sequence[int], sign: int = 1) -> None:
        self._amounts[key].append([0, 0, *(sign * count for count in sums)])

    def save(self, sql: HostSql, *tables: Table) -> None:
        if not self._amounts:
            return
        rows, quarters = [], defaultdict[int, list[int]](list)
        query = "SELECT digest, usage_labels.id FROM json_each(?) CROSS JOIN usage_labels ON digest = value"
        ids = dict(sql.execute(query, (str(list({key[0] for key in self._amounts})),)))
        for (label, quarter, *rest), amounts in self._amounts.items():
            sums = list(map(sum, zip(*amounts, strict=True)))[2:]
            if any(sums):
                rows.append((ids[label], quarter, *rest, *sums))
                quarters[ids[label]].append(quarter)
        rows.sort()
        additions = ", ".join(f"{name} = {name} + excluded.{name}" for name in COUNTED)
        is_empty = " AND ".join(f"{name} = 0" for name in COUNTED)
        lowered = [row[:5] for row in rows if min(row[5:]) < 0]
        for table in tables:
            values = ", ".join("?" * (len(Key._fields) + len(COUNTED)))
            upsert = f"INSERT INTO {table} VALUES ({values}) ON CONFLICT ({', '.join(Key._fields)}) DO UPDATE"
            sql.executemany(f"{upsert} SET {additions}", rows)
            sql.executemany(f"DELETE FROM {table} WHERE {_KEY} AND {is_empty}", lowered)
        sql.executemany(
            """UPDATE usage_labels SET first_quarter = min(coalesce(first_quarter, ?1), ?1),
            last_quarter = max(coalesce(last_quarter, ?2), ?2) WHERE id = ?3""",
            [(min(seen), max(seen), label) for label, seen in quarters.items()],
        )
        self._amounts.clear()
