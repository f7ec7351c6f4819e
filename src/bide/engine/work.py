"""One step's transaction, and what its parts tell each other."""

import logging
from collections.abc import Callable
from functools import partial

from bide.engine.admitting import Admitter
from bide.engine.catalog import Catalog
from bide.model.units import Millis
from bide.rules.schedule import Random
from bide.store.base import Connection

log = logging.getLogger("bide")

BATCH = 1000
"""The most that a step does of any one chore, so that it never keeps the write lock for long."""


class Work:
    __slots__ = ("admitter", "afterwards", "again", "catalog", "db", "now", "random", "wake_at", "woken_for")

    def __init__(self, db: Connection, catalog: Catalog, admitter: Admitter, random: Random) -> None:
        self.db, self.catalog, self.admitter, self.random = db, catalog, admitter, random
        self.now = db.now()
        self.again = False  # work is left that another step can do at once
        self.wake_at: Millis | None = None
        self.woken_for: list[tuple[int, bool]] = []  # jobs whose time had come, and whether it was an exact one
        # A step can roll back, so whatever changes memory or speaks to the world waits for its commit.
        self.afterwards: list[Callable[[], None]] = []

    def wake_by(self, instant: Millis | None) -> None:
        if instant is not None and (self.wake_at is None or instant < self.wake_at):
            self.wake_at = instant

    def log(self, level: int, message: str, *arguments: object) -> None:
        if log.isEnabledFor(level):
            self.afterwards.append(partial(log.log, level, message, *arguments))
