"""Summing and pricing the buckets."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from operator import add
from typing import NamedTuple

import bide
from bide.usage.prices.book import PriceBook, model_name
from bide.usage.prices.tariffs import QUARTERS_A_DAY, UNITS_A_DOLLAR, Offer
from bide.usage.storage import machines
from bide.usage.storage.buckets import COUNTED
from bide.usage.storage.records import shown
from bide.usage.views import SUBFOLDERS, Row

_COLUMNS = {"source": "agent", "model": "model", "project": "project", "conversation": "conversation"}
LABELS = (*_COLUMNS, "machine")
ALL_TIME = (0, 2**40)
_HELD_AT_ONCE = 20_000
_BUCKETS = f"""SELECT quarter, band, span, machine, {", ".join(COUNTED)} FROM usage_buckets
    WHERE label = ? AND quarter >= ? AND quarter < ?"""
_BUCKETS_BY_DAY = f"""SELECT min(quarter), band, span, machine, {", ".join(f"sum({name})" for name in COUNTED)}
    FROM usage_buckets WHERE label = ? AND quarter >= ? AND quarter < ?
    GROUP BY CASE span WHEN 0 THEN quarter / {QUARTERS_A_DAY} ELSE quarter END, band, span, machine"""

Key = tuple[str | None, ...]
"""A period, and then the labels by which the sums are split."""


class Sum:
    __slots__ = ("cost", "counts", "unpriced")

    def __init__(self) -> None:
        self.counts, self.cost, self.unpriced = [0] * len(COUNTED), 0, 0

    def add(self, counts: Sequence[int], cost: int | None) -> None:
        self.counts = list(map(add, self.counts, counts))
        if cost is None:
            self.unpriced += counts[0]
        else:
            self.cost += cost

    def absorb(self, other: "Sum") -> None:
        self.add(other.counts, other.cost)
        self.unpriced += other.unpriced

    def row(self, labels: dict[str, str | None], uncertain: bool = False) -> Row:
        calls, fresh, output, read, written, for_an_hour, reasoning, _ = self.counts
        cost = None if calls and self.unpriced == calls else self.cost / UNITS_A_DOLLAR
        tokens = (fresh, output, read, written)
        return Row(labels, calls, *tokens, sum(tokens), for_an_hour, reasoning, cost, self.unpriced, uncertain)


class Selection(NamedTuple):
    """The buckets with these labels, from the first of the `quarters` until before the second."""

    only: Mapping[str, str]
    quarters: tuple[int, int] = ALL_TIME


class Sums:
    """`period_of` names the period that holds a quarter. Unless it is `patient`, it never waits for a lock."""

    def __init__(
        self,
        app: bide.App,
        selection: Selection,
        by: Sequence[str] = (),
        period_of: Callable[[int], str] = lambda _: "",
        *,
        patient: bool = True,
    ) -> None:
        self.rows, self.unpriced_models = defaultdict[Key, Sum](Sum), set[str]()
        self._period_of = lru_cache(16384)(period_of)
        # These are the buckets that share a row and a price, which are summed before they are priced.
        self._alike: defaultdict[tuple[Key, Offer, int, int], list[Sequence[int]]] = defaultdict(list)
        with app.tables.read() as sql:
            labels = _labels(sql, selection)
            self._book = PriceBook(app, {label[1:4] for label in labels}, patient=patient)
            self._read(sql, labels, selection, by)

    def total(self) -> Sum:
        total = Sum()
        for one in self.rows.values():
            total.absorb(one)
        return total

    def _read(self, sql: bide.HostSql, labels: list["_Label"], selection: Selection, by: Sequence[str]) -> None:
        wanted_machine = selection.only.get("machine")
        names = machines.names(sql) if "machine" in by or wanted_machine is not None else {}
        period_of, alike, held = self._period_of, self._alike, 0
        for label in labels:
            offer: Offer = label.provider, label.model, label.speed
            # Most prices change only at midnight, UTC.
            step = 1 if offer in self._book.changing_within_a_day else QUARTERS_A_DAY
            keys: dict[int, Key] = {}
            # Most conversations lie within one period, and SQLite then sums their buckets more quickly.
            by_day = step > 1 and period_of(label.first_quarter) == period_of(label.last_quarter)
            for bucket in sql.execute(_BUCKETS_BY_DAY if by_day else _BUCKETS, (label.id, *selection.quarters)):
                quarter, band, span, machine = bucket[:4]
                if wanted_machine is not None and names.get(machine) != wanted_machine:
                    continue
                if machine not in keys:
                    keys[machine] = tuple(names.get(machine) if one == "machine" else getattr(label, one) for one in by)
                when = period_of(quarter)
                if span and (first := period_of(quarter - span)) != when:
                    when = f"{first}/{when}"
                alike[(when, *keys[machine]), offer, quarter - quarter % step, band].append(bucket[4:])
                held += 1
            if held >= _HELD_AT_ONCE:
                self._price()
                held = 0
        self._price()

    def _price(self) -> None:
        for (key, offer, quarter, band), found in self._alike.items():
            counts = list(map(sum, zip(*found, strict=True)))
            prompt = (counts[1] + counts[3] + counts[4]) / counts[0] if band else 0
            rates = self._book.rates(offer, quarter, prompt)
            if rates is None:
                self.unpriced_models.add(model_name(offer))
            self.rows[key].add(counts, rates.cost(counts) if rates else None)
        self._alike.clear()


class _Label(NamedTuple):
    id: int
    provider: str | None
    model: str | None
    speed: str | None
    source: str
    project: str | None
    conversation: str | None
    first_quarter: int
    last_quarter: int


def _labels(sql: bide.HostSql, selection: Selection) -> list[_Label]:
    only = {_COLUMNS[name]: shown(value) for name, value in selection.only.items() if name != "machine"}
    folder = only.pop("project").removesuffix(SUBFOLDERS) if only.get("project", "").endswith(SUBFOLDERS) else None
    conditions = "".join(f" AND coalesce({column}, 'unknown') = ?" for column in only)
    query = f"""SELECT id, provider, model, speed, agent, project, conversation, first_quarter, last_quarter
        FROM usage_labels WHERE last_quarter >= ? AND first_quarter < ?{conditions}"""
    labels = map(_Label._make, sql.execute(query, (*selection.quarters, *only.values())))
    return [label for label in labels if folder is None or _is_within(label.project, folder)]


def _is_within(project: str | None, folder: str) -> bool:
    """Either separator counts, since another machine's calls may have been imported."""
    return project is not None and f"{project}/".startswith((f"{folder}/", f"{folder}\\"))
