"""One step's transaction, and what its parts tell each other."""

import logging
from collections import Counter
from collections.abc import Callable, Collection
from functools import partial

from bide.engine.admission import Admitter
from bide.engine.catalog import Catalog
from bide.model.records import JobRecord
from bide.model.units import Millis
from bide.rules.schedule import Random
from bide.store.base import Connection

log = logging.getLogger("bide")

BATCH = 1000
"""The most that a step does of any one chore, so that it never keeps the write lock for long."""
LOCKED_RETRY: Millis = 250


class Work:
    def __init__(self, db: Connection, catalog: Catalog, admitter: Admitter, random: Random, wall: Millis) -> None:
        self.db, self.catalog, self.admitter, self.random = db, catalog, admitter, random
        self.policies = catalog.policies
        self.now = db.now()
        self.skew = self.now - wall if db.shared else 0  # From this device's clock to the store's.
        self.owner = 0
        self.stuck: Collection[int] = ()  # The runs whose thread will not stop.
        self.again = False  # Work is left that another step can do at once.
        self.advanced = False  # Some run has moved on, so what is still due is not merely locked.
        self.wake_at: Millis | None = None
        self.woken_for: list[tuple[int, bool]] = []  # The jobs whose time had come, and whether it was an exact one.
        self.changed_jobs: set[int] = set()  # Their lanes are read and judged again.
        self.changed_everything = False
        self.counted: Counter[str] = Counter()
        # A step can roll back, so whatever changes memory or speaks to the world waits for its commit.
        self.afterwards: list[Callable[[], None]] = []

    def job(self, id: int) -> JobRecord:
        return self.catalog.job(self.db, id)

    def look_again_soon(self) -> None:
        """A row is locked by another transaction, which tells nobody if it rolls back."""
        self.wake_by(self.now + LOCKED_RETRY)

    def wake_by(self, instant: Millis | None) -> None:
        if instant is not None and (self.wake_at is None or instant < self.wake_at):
            self.wake_at = instant

    def log(self, level: int, message: str, *arguments: object) -> None:
        if log.isEnabledFor(level):
            self.afterwards.append(partial(log.log, level, message, *arguments))
