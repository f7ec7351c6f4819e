"""Reducing an adapter's calls to entries."""

from datetime import UTC, datetime
from functools import lru_cache

from bide.usage.adapter import MOST_TOKENS, Call
from bide.usage.storage.batch import Batch
from bide.usage.storage.entries import (
    CALL,
    EARLIEST,
    LATEST,
    LONGEST_LABEL,
    NO_VARIANT,
    READING,
    Entry,
    Labels,
    digest,
    label_digest,
)
from bide.usage.views import Limit

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_NAIVE_EPOCH = _EPOCH.replace(tzinfo=None)
_VARIANT_BITS = 2**62 - 4
_NAMED, _GUESSED = 3, 2
_LABEL_WEIGHT = 50


@lru_cache(16)
def _family(agent: str, name: str) -> int:
    return digest(f"{agent} family {name}")


def _millis(instant: datetime | None) -> int:
    if instant is None:
        return 0
    since = instant - (_EPOCH if instant.tzinfo else _NAIVE_EPOCH)
    return since.days * 86_400_000 + since.seconds * 1000 + since.microseconds // 1000


class CallBuffer:
    """What a visit has found since its last checkpoint."""

    def __init__(self, agent: str, machine: int) -> None:
        self._agent, self._machine = agent, machine
        self._begin()

    def _begin(self) -> None:
        self._entries: dict[tuple[str, str | None, str | None], Entry] = {}
        self._labels: dict[Labels, int] = {}
        self._links: list[tuple[int, int]] = []
        self._rows: list[tuple[int, int, int]] = []
        self._limits: dict[str, Limit] = {}

    def __len__(self) -> int:
        """Its size, counted in entries. A label can be much longer than one."""
        others = len(self._links) + len(self._rows) + len(self._limits)
        return len(self._entries) + others + _LABEL_WEIGHT * len(self._labels)

    def add(self, call: Call) -> bool:
        """False if the call is not plausible. One with no usage is passed over."""
        fresh, output, read, written = call.input, call.output, call.cache_read, call.cache_write
        for_an_hour, reasoning, searches = call.cache_write_1h, call.reasoning, call.searches
        at, total = _millis(call.at), fresh + output + read + written
        if (fresh | output | read | written | for_an_hour | reasoning | searches) < 0:
            return False
        if not total and not searches and not call.running:
            return True
        if not EARLIEST <= at < LATEST or total > MOST_TOKENS or (call.calls < 1 and total):
            return not total and not searches
        if for_an_hour > written or reasoning > output:
            for_an_hour, reasoning = min(for_an_hour, written), min(reasoning, output)
        counters = call.revision, total, call.calls, fresh, output, read, written, for_an_hour, reasoning, searches
        labels = (self._agent, call.provider, call.model, call.speed, call.project, call.conversation)
        label = self._labels.get(labels) or self._labels.setdefault(labels, label_digest(labels))
        since = min(at, max(EARLIEST, _millis(call.since))) if call.since else 0
        origin = 1 if call.replay else 0, at, label, self._machine, since
        key = (call.identity, call.family, str(call.revision) if call.running else call.variant)
        entry = self._entries.get(key)
        if entry is None:
            id = digest(f"{self._agent} call {call.identity}")
            family = 0 if call.family is None else _family(self._agent, call.family)
            variant = NO_VARIANT
            if call.variant is not None:
                variant = digest(call.variant) & _VARIANT_BITS | (_GUESSED if call.variant_is_guess else _NAMED)
            kind = READING if call.running else CALL
            entry = self._entries[key] = Entry(id, family, variant, kind, 0, counters, origin)
        else:
            entry.counters, entry.origin = max(counters, entry.counters), min(origin, entry.origin)
        if call.row:
            self._rows.append((digest(f"{self._agent} row {call.row[0]}"), call.row[1], entry.id))
        return True

    def link(self, one: str, other: str) -> None:
        self._links.append((_family(self._agent, one), _family(self._agent, other)))

    def limit(self, reading: Limit) -> bool:
        """False if the reading is not plausible."""
        if not all(EARLIEST <= _millis(at) < LATEST for at in (reading.read_at, reading.resets_at or reading.read_at)):
            return False
        known = self._limits.get(reading.name)
        if known is None or known.read_at <= reading.read_at:
            self._limits[reading.name] = reading
        return True

    def move_to(self, batch: Batch) -> int:
        """Returns how much the batch has grown, counted in entries."""
        size = len(self._entries) + len(self._links) + len(self._rows) + len(self._limits)
        for labels, id in self._labels.items():
            provider, model, speed, project, conversation = (
                text[:LONGEST_LABEL] if text else None for text in labels[1:]
            )
            batch.labels[id] = (self._agent, provider, model, speed, project, conversation)
            size += sum(len(text) for text in batch.labels[id] if text) // 64
        batch.entries += self._entries.values()
        batch.links += self._links
        batch.rows += self._rows
        batch.limits += self._limits.values()
        self._begin()
        return size
