"""Reducing an adapter's calls to numbers."""

from datetime import UTC, datetime
from functools import lru_cache
from hashlib import blake2s

from bide.usage.adapter import MOST_TOKENS, Call
from bide.usage.batch import Batch, Labels, Sighting

_LONGEST_LABEL = 500
_EARLIEST, _LATEST = 946_684_800_000, 32_503_680_000_000  # the years 2000 and 3000
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_NAIVE_EPOCH = _EPOCH.replace(tzinfo=None)
_BLANK = blake2s(digest_size=8)  # a copy is quicker to make than a new one
_LOW_HALF = 2**31 - 1


def digest(text: str) -> int:
    hasher = _BLANK.copy()
    hasher.update(text.encode())
    return int.from_bytes(hasher.digest()) - 2**63


@lru_cache(16)
def _family(agent: str, name: str) -> int:
    return digest(f"{agent} family {name}")


def _millis(instant: datetime | None) -> int:
    if instant is None:
        return 0
    since = instant - (_EPOCH if instant.tzinfo else _NAIVE_EPOCH)
    return since.days * 86_400_000 + since.seconds * 1000 + since.microseconds // 1000


class Sightings:
    """What a visit has found since its last checkpoint."""

    def __init__(self, agent: str) -> None:
        self._agent = agent
        self._begin()

    def _begin(self) -> None:
        self._sightings: dict[tuple[str, str | None], Sighting] = {}
        self._labels: dict[Labels, int] = {}
        self._links: list[tuple[int, int]] = []
        self._rows: list[tuple[int, int, int]] = []

    def __len__(self) -> int:
        return len(self._sightings) + len(self._links) + len(self._rows) + 50 * len(self._labels)  # a label can be long

    def add(self, call: Call) -> bool:
        """False if the call is not plausible. One with no usage is passed over."""
        fresh, output, read, written = call.input, call.output, call.cache_read, call.cache_write
        for_an_hour, reasoning, searches = call.cache_write_1h, call.reasoning, call.searches
        at, total = _millis(call.at), fresh + output + read + written
        negative = (fresh | output | read | written | for_an_hour | reasoning | searches) < 0
        if not total and not searches and not negative:
            return True
        if negative or not _EARLIEST <= at < _LATEST or total > MOST_TOKENS or call.calls < 1:
            return False
        if for_an_hour > written or reasoning > output:
            for_an_hour, reasoning = min(for_an_hour, written), min(reasoning, output)
        counters = call.revision, total, call.calls, fresh, output, read, written, for_an_hour, reasoning, searches
        labels = (self._agent, call.provider, call.model, call.speed, call.project, call.conversation)
        label = self._labels.get(labels) or self._new_label(labels)
        since = min(at, max(_EARLIEST, _millis(call.since))) if call.since else 0
        origin = 1 if call.replay else 0, at, label, since
        if seen := self._sightings.get(key := (call.identity, call.family)):
            id = seen[0]
            self._sightings[key] = id, seen[1], max(counters, seen[2]), min(origin, seen[3])
        else:
            id, family = digest(f"{self._agent} call {call.identity}"), call.family
            self._sightings[key] = id, 0 if family is None else _family(self._agent, family), counters, origin
        if call.row:
            self._rows.append((digest(f"{self._agent} row {call.row[0]}"), call.row[1], id))
        return True

    def _new_label(self, labels: Labels) -> int:
        # Copies that tie on time are ranked by label. This way one conversation gets all of those that it shares.
        id = self._labels[labels] = digest(labels[-1] or "") & ~_LOW_HALF | digest(repr(labels)) & _LOW_HALF
        return id

    def link(self, one: str, other: str) -> None:
        self._links.append((_family(self._agent, one), _family(self._agent, other)))

    def move_to(self, batch: Batch) -> int:
        """Returns how much the batch has grown, in about the size of a sighting."""
        size = len(self._sightings) + len(self._links) + len(self._rows)
        for labels, id in self._labels.items():
            provider, model, speed, project, conversation = (
                text[:_LONGEST_LABEL] if text else None for text in labels[1:]
            )
            batch.labels[id] = (self._agent, provider, model, speed, project, conversation)
            size += sum(len(text) for text in batch.labels[id] if text) // 64
        batch.sightings += self._sightings.values()
        batch.links += self._links
        batch.rows += self._rows
        self._begin()
        return size
