"""A call as the store keeps it: digests and numbers, with no text."""

from _blake2 import blake2s  # This is hashlib's own, without the time that hashlib takes to load OpenSSL.
from typing import Literal

import msgspec

Counters = tuple[int, int, int, int, int, int, int, int, int, int]
"""revision, total, calls, input, output, cache_read, cache_write, cache_write_1h, reasoning, searches. Larger wins."""
Origin = tuple[int, int, int, int, int]
"""replay, at, label, machine, since (0 unless the call is the growth of a counter). Smaller wins."""
Labels = tuple[str, str | None, str | None, str | None, str | None, str | None]
"""agent, provider, model, speed, project, conversation"""

Kind = Literal[0, 1, 2]
CALL: Kind = 0
READING: Kind = 1
"""One reading of a running sum. What counts is the growth from one reading to the next."""
FOLDED: Kind = 2
"""A call whose counters are left only in the folded sums."""

NO_VARIANT = 0
"""The identity is enough to tell the call from all others."""
OLD_FORMAT = -1
"""The variant of a call that was stored before there were variants. It may stand for several calls with one id."""

NO_COUNTERS: Counters = (0, 0, 0, 0, 0, 0, 0, 0, 0, 0)
NO_ORIGIN: Origin = (0, 0, 0, 0, 0)
_OF_A_REPLAY: Origin = (1, 0, 0, 0, 0)
LONGEST_LABEL = 500
EARLIEST, LATEST = 946_684_800_000, 32_503_680_000_000  # These are the years 2000 and 3000.
_BLANK = blake2s(digest_size=8)  # A copy of a hasher is quicker to make than a new one.
_LOW_HALF = 2**31 - 1


class Entry(msgspec.Struct, array_like=True, omit_defaults=True, gc=False):
    """`id` is the digest of the identity. In the store it is combined with that of the `family`, by XOR.

    Calls that share an id differ in `variant`, which is odd if the log names it and even if it is a guess.
    """

    id: int
    family: int
    variant: int
    kind: Kind
    folded_prompt: int = 0
    counters: Counters = NO_COUNTERS
    origin: Origin = NO_ORIGIN

    @property
    def prompt(self) -> int:
        """All copies and streamed parts of a call have the same prompt, though their output may differ."""
        return self.folded_prompt or self.total - self.output

    @property
    def revision(self) -> int:
        return self.counters[0]

    @property
    def total(self) -> int:
        return self.counters[1]

    @property
    def output(self) -> int:
        return self.counters[4]

    @property
    def is_replay(self) -> bool:
        return bool(self.origin[0])

    @property
    def at(self) -> int:
        return self.origin[1]

    @property
    def label(self) -> int:
        return self.origin[2]

    def folded(self) -> "Entry":
        """What tells it from other calls with its id stays: the prompt's length, and whether it was a replay."""
        if self.variant == NO_VARIANT:
            return Entry(self.id, self.family, NO_VARIANT, FOLDED)
        origin = _OF_A_REPLAY if self.is_replay else NO_ORIGIN
        return Entry(self.id, self.family, self.variant, FOLDED, self.prompt, origin=origin)


def digest(text: str) -> int:
    hasher = _BLANK.copy()
    hasher.update(text.encode())
    return int.from_bytes(hasher.digest()) - 2**63


def label_digest(labels: Labels) -> int:
    """The high half is the conversation's, so of copies that tie on time, one conversation gets all that it shares."""
    return digest(labels[-1] or "") & ~_LOW_HALF | digest(repr(labels)) & _LOW_HALF


def is_same_conversation(label: int, other: int) -> bool:
    return not (label ^ other) & ~_LOW_HALF
