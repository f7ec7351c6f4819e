"""An extension's jobs, its grant, and what it has used."""

from collections.abc import Sequence
from typing import Literal

import msgspec

from bide.model.units import Millis, parse_size
from bide.model.value import Value

MAX_EXTENSION_PAYLOAD = 16 * 1024
Standing = Literal["enabled", "disabled", "quarantined", "revoked", "needs_consent"]
UNGRANTED = ("revoked", "needs_consent")


class Sandboxed(Value):
    """A function of an extension's, as the handler of a job, with what it may reach and how much."""

    def __init__(
        self, entry: str, *, permissions: Sequence[str], network: int | str, writes: int | str, daemon: bool = False
    ) -> None:
        self.entry = entry
        self.permissions = tuple(sorted(set(permissions)))
        self.network = parse_size(network, "the network budget")
        self.writes = parse_size(writes, "the write budget")
        self.daemon = daemon

    @property
    def destinations(self) -> list[str]:
        return [name.removeprefix("network:") for name in self.permissions if name.startswith("network:")]


class Grant(msgspec.Struct, frozen=True):
    """The user's consent to exactly the code and manifest that have this digest.

    Each change of what it allows raises `epoch`, and an attempt that began under another can do nothing more.
    """

    id: str
    version: str
    digest: str
    standing: Standing
    epoch: int
    since: Millis
    trusted: bool = False
    daemon: bool = False
    interactive: tuple[str, ...] | None = None  # what it may do in the foreground, if the host has said
    jobs: int = 0
    periodic: bool = False  # it has a schedule, which can start any of its jobs
    serial: int = 0  # rises with every change, so that an older copy of it can be told
    update: str | None = None  # the digest of a wider version that awaits consent

    @property
    def consented(self) -> bool:
        return self.standing not in UNGRANTED


class Kept(msgspec.Struct):
    """Of an extension's jobs while it has no grant, by their names."""

    states: dict[str, str | None] = {}
    paused: list[str] = []


class Use(msgspec.Struct, frozen=True, array_like=True):
    cpu: Millis = 0
    network: int = 0
    writes: int = 0

    def __add__(self, other: "Use") -> "Use":
        return Use(self.cpu + other.cpu, self.network + other.network, self.writes + other.writes)


class Account(msgspec.Struct, frozen=True):
    """Counters, and nothing about what was done."""

    day: int = 0
    used: Use = Use()
    strikes: int = 0
    struck_at: Millis = 0
