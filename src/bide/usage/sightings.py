"""Reducing an adapter's calls to numbers."""

from datetime import UTC, datetime
from hashlib import blake2b

from bide.usage.adapter import MOST_TOKENS, Call
from bide.usage.batch import Batch, Labels, Sighting

_LONGEST_LABEL = 500
_EARLIEST, _LATEST = 946_684_800_000, 32_503_680_000_000  # the years 2000 and 3000
_LOW_HALF = 2**31 - 1


def digest(text: str) -> int:
    return int.from_bytes(blake2b(text.encode(), digest_size=8).digest(), signed=True)


def _millis(instant: datetime | None) -> int:
    if instant is None:
        return 0
    return round((instant if instant.tzinfo else instant.replace(tzinfo=UTC)).timestamp() * 1000)


class Sightings:
    """What a visit has found since its last checkpoint."""

    def __init__(self, agent: str) -> None:
        self._agent = agent
        self._begin()

    def _begin(self) -> None:
        self._sightings: list[Sighting] = []
        self._labels: dict[Labels, int] = {}
        self._families: dict[str | None, int] = {None: 0}
        self._links: list[tuple[int, int]] = []
        self._rows: list[tuple[int, int, int]] = []

    def __len__(self) -> int:
        return len(self._sightings) + len(self._links) + 50 * len(self._labels)  # a label can be long

    def add(self, call: Call) -> bool:
        """False if the call is not plausible. One with no usage is passed over."""
        at, total = _millis(call.at), call.input + call.output + call.cache_read + call.cache_write
        if not total and not call.searches:
            return True
        counters = (
            *(call.revision, total, call.calls, call.input, call.output, call.cache_read, call.cache_write),
            *(min(call.cache_write_1h, call.cache_write), min(call.reasoning, call.output), call.searches),
        )
        if not _EARLIEST <= at < _LATEST or min(counters) < 0 or total > MOST_TOKENS or not call.calls:
            return False
        labels = (self._agent, call.provider, call.model, call.speed, call.project, call.conversation)
        if (label := self._labels.get(labels)) is None:
            # Copies that tie on time are ranked by label. This way one conversation gets all of those that it shares.
            label = self._labels[labels] = (
                digest(call.conversation or "") & ~_LOW_HALF | digest(repr(labels)) & _LOW_HALF
            )
        if (family := self._families.get(call.family)) is None:
            family = self._families[call.family] = self._family(str(call.family))
        id = digest(f"{self._agent} call {call.identity}")
        since = min(at, max(_EARLIEST, _millis(call.since))) if call.since else 0
        self._sightings.append((id, family, counters, (1 if call.replay else 0, at, label, since)))
        if call.row:
            self._rows.append((digest(f"{self._agent} row {call.row[0]}"), call.row[1], id))
        return True

    def link(self, one: str, other: str) -> None:
        self._links.append((self._family(one), self._family(other)))

    def _family(self, name: str) -> int:
        return digest(f"{self._agent} family {name}")

    def move_to(self, batch: Batch) -> int:
        """Returns how much the batch has grown, in about the size of a sighting."""
        size = len(self._sightings) + len(self._links)
        for labels, id in self._labels.items():
            provider, model, speed, project, conversation = (
                text[:_LONGEST_LABEL] if text else None for text in labels[1:]
            )
            batch.labels[id] = (self._agent, provider, model, speed, project, conversation)
            size += sum(len(text) for text in batch.labels[id] if text) // 64
        batch.sightings += self._sightings
        batch.links += self._links
        batch.rows += self._rows
        self._begin()
        return size
