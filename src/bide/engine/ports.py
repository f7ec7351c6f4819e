"""What the engine needs from its surroundings. The app wires in the real ones, and the simulator its own."""

import os
from collections.abc import Callable, Mapping, Set
from typing import NamedTuple, Protocol

from bide.engine.policy import Policies
from bide.model.clock import Clock
from bide.model.device import Signal
from bide.model.limits import Wakeups
from bide.model.records import OwnerInfo, Sensed
from bide.model.settings import Config
from bide.model.spec import JobSpec
from bide.model.units import SECOND, Millis
from bide.model.work import Runner
from bide.rules.schedule import Random
from bide.store.base import Connection, HostSql, Stop

GRACE = 10 * SECOND
"""How long idempotent attempts get to finish when their owner shuts down."""
OUT_OF_TIME = "its headless owner ran out of time"
"""The error of an attempt that had most of such an owner's time, and was stopped at its end."""
USUAL_CONCURRENCY, USUAL_COMMAND_CONCURRENCY = 4, 64


class Sensors(Protocol):
    @property
    def sensed(self) -> Mapping[Signal, Sensed]:
        """The latest readings. A new mapping whenever one changes."""

    def knows(self, signals: Set[Signal]) -> bool:
        """Whether the readings of these signals are fresh."""

    def forget(self) -> None:
        """Make every reading stale."""

    def refresh(self, signals: Set[Signal]) -> None:
        """Read those that are not. It can block, so it is never called in a transaction."""

    def follow(self, awaited: Set[Signal], welcome: Set[Signal], changed: Callable[[], None]) -> Millis | None:
        """Report changes of these signals and no others. Returns how soon an awaited one must be read again."""


class Files(Protocol):
    def watch(self, path: str, recursive: bool, changed: Callable[[], None], failed: Callable[[str], None]) -> Stop: ...

    def changed_since(self, path: str, recursive: bool, since: Millis) -> bool: ...

    def close(self) -> None: ...


class Host(Protocol):
    """The app whose jobs these are."""

    @property
    def declared(self) -> Mapping[str, JobSpec]:
        """The jobs that its code declares. A new mapping whenever one is added."""

    def require_own(self, db: Connection) -> None:
        """Raise if the store is another app's."""

    def versions(self) -> dict[str, list[int]]:
        """The payload versions that each handler understands."""

    def on_commit(self, handler: str, sql: HostSql, batch: bytes) -> bytes: ...


class Limits(NamedTuple):
    concurrency: int | None  # Without one, functions and commands each have their usual number of slots.
    max_pending: int
    history: Millis
    history_rows: int
    wakeups: Wakeups | None
    lease: Millis
    concurrency_is_final: bool = False  # It was given for this very owner, and so overrules the stored one.


class Purpose(NamedTuple):
    """What an owner is here for. With `only` it is temporary, and starts no run but those."""

    only: frozenset[int] | None = None
    draining: bool = False
    import_path: str | None = None
    lifespan: Millis | None = None  # A headless owner stops what is running after this long.
    queues: Mapping[str, int | None] = {}  # Those that it serves, with their limits. With none, it serves all.


class Surroundings(NamedTuple):
    host: Host
    clock: Clock
    random: Random
    runner: Runner
    sensors: Sensors
    files: Files
    device: str
    presence: str
    policies: Policies


def with_config(limits: Limits, config: Config) -> Limits:
    if config.concurrency is None or limits.concurrency_is_final:
        return limits
    return limits._replace(concurrency=config.concurrency)


def describe_owner(device: str, limits: Limits, purpose: Purpose, presence: str = "") -> OwnerInfo:
    """A concurrency that the user sets bounds everything. Without one, each queue has room for its own limit."""
    for_queues = (
        sum(limit or USUAL_CONCURRENCY for limit in purpose.queues.values()) if any(purpose.queues.values()) else 0
    )
    return OwnerInfo(
        pid=os.getpid(),
        device=device,
        concurrency=limits.concurrency or for_queues or USUAL_CONCURRENCY,
        command_concurrency=None if limits.concurrency else max(for_queues, USUAL_COMMAND_CONCURRENCY),
        handlers={},
        presence=presence,
        temporary=purpose.only is not None,
        queues=dict(purpose.queues),
    )
