"""An extension's jobs, its grant, and what it has used."""

from collections.abc import Sequence
from typing import Any, Literal

import msgspec

from bide.model.units import Millis, parse_size
from bide.model.value import Value

MAX_EXTENSION_PAYLOAD = 16 * 1024
EDITION = 2
"""This rises when a manifest comes to mean other jobs than it did, so that stored ones are defined afresh."""
Standing = Literal["enabled", "disabled", "quarantined", "revoked", "needs_consent"]
UNGRANTED = ("revoked", "needs_consent")


class Sandboxed(Value):
    """A function of an extension's, as the handler of a job, with what it may reach and how much."""

    def __init__(
        self,
        entry: str,
        *,
        permissions: Sequence[str],
        network: int | str,
        writes: int | str,
        daemon: bool = False,
        folders: dict[str, str] | None = None,
        lacks: Sequence[str] | None = None,
    ) -> None:
        self.entry = entry
        self.permissions = tuple(sorted(set(permissions)))
        self.network = parse_size(network, "the network budget")
        self.writes = parse_size(writes, "the write budget")
        self.daemon = daemon
        self.folders = folders or None  # These are the paths that the user chose, by name.
        self.lacks = tuple(lacks) if lacks else None  # These permissions await an address or a folder from the user.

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
    interactive: tuple[str, ...] | None = None  # This is what the host lets it do in the foreground, if it has said.
    jobs: int = 0
    periodic: bool = False  # It has a schedule, which can start any of its jobs.
    serial: int = 0  # It rises with every change, so that an older copy of the grant can be told.
    update: str | None = None  # This is the digest of a wider version that awaits consent.
    previous: str | None = None  # This is the digest of the version that the user can go back to.
    key: str | None = None  # This is the author's key, pinned when a signed package was first installed.
    edition: int = 1

    @property
    def consented(self) -> bool:
        return self.standing not in UNGRANTED


class Kept(msgspec.Struct):
    """Of an extension's jobs while it has no grant, by their names."""

    states: dict[str, str | None] = {}
    paused: list[str] = []


class Choices(msgspec.Struct, frozen=True):
    """What the user has set for an extension. It lasts through updates."""

    settings: dict[str, Any] = {}
    schedules: dict[str, dict[str, Any]] = {}
    folders: dict[str, str] = {}
    writable: frozenset[str] = frozenset()  # These folders were chosen, and checked, for writing in.
    devices: dict[str, str] = {}  # Where each folder was chosen, if devices share the store.


class Circuit(msgspec.Struct, frozen=True):
    """A destination that has been failing, and until when it is left alone."""

    failures: int = 0
    until: Millis = 0
    cause: str = ""


class Traffic(msgspec.Struct, frozen=True):
    circuits: dict[str, Circuit] = {}
    hour: int = 0
    notices: int = 0  # This many were shown in that hour.


class Use(msgspec.Struct, frozen=True, array_like=True):
    cpu: Millis = 0
    network: int = 0
    writes: int = 0
    refusals: int = 0

    def __add__(self, other: "Use") -> "Use":
        return Use(
            self.cpu + other.cpu,
            self.network + other.network,
            self.writes + other.writes,
            self.refusals + other.refusals,
        )


BUDGETED = ("cpu", "network", "writes")


class Account(msgspec.Struct, frozen=True):
    """Counters, and nothing about what was done."""

    day: int = 0
    used: Use = Use()
    strikes: int = 0
    struck_at: Millis = 0
