"""One step's transaction, and what its parts tell each other."""

import logging
from collections import Counter
from collections.abc import Callable, Collection
from functools import partial
from typing import Protocol

from bide.engine.admission import Admitter
from bide.engine.catalog import Catalog
from bide.model.records import JobRecord
from bide.model.states import State
from bide.model.units import Millis
from bide.model.work import Attempt, Changes, Outcome
from bide.rules.schedule import Random
from bide.store import jobs
from bide.store.base import Connection
from bide.store.pending import RunRef

log = logging.getLogger("bide")

BATCH = 1000
"""The most that a step does of any one chore, so that it never keeps the write lock for long."""
LOCKED_RETRY: Millis = 250


class Grants(Protocol):
    """Where extensions meet the engine."""

    def arrive(self, work: "Work") -> None:
        """Before an owner's first decision."""

    def unconfined(self) -> str | None: ...

    def holds(self, work: "Work", job: JobRecord, attempt: Attempt) -> bool:
        """Whether the attempt's grant epoch still holds, and will until this transaction ends."""

    def check_changes(self, work: "Work", job: JobRecord, attempt: Attempt, changes: Changes) -> None:
        """Raise if they are past the extension's budgets."""

    def account(self, work: "Work", job: JobRecord, outcome: Outcome) -> None: ...

    def run_ended(self, work: "Work", job: JobRecord, run: int) -> None: ...


class Flows(Protocol):
    """Where workflows meet the engine."""

    def begin(self, work: "Work", run: RunRef) -> None: ...

    def supply_results(self, work: "Work", attempts: list[Attempt]) -> None: ...

    def step_put_off(self, work: "Work", flow: int) -> None:
        """A step's run is to wait again, which it should not if its workflow has turned back."""

    def step_ended(self, work: "Work", run: RunRef, state: State, result: str | None, error: str | None) -> None: ...

    def cancel(self, work: "Work", run: RunRef) -> None: ...

    def may_retry(self, work: "Work", run: RunRef) -> bool: ...


class Work:
    grants: Grants
    flows: Flows

    def __init__(self, db: Connection, catalog: Catalog, admitter: Admitter, random: Random, wall: Millis) -> None:
        self.db, self.catalog, self.admitter, self.random = db, catalog, admitter, random
        self.now = db.now()
        self.skew = self.now - wall if db.shared else 0  # from this device's clock to the store's
        self.owner = 0
        self.stuck: Collection[int] = ()  # runs whose thread will not stop
        self.again = False  # work is left that another step can do at once
        self.advanced = False  # some run has moved on, so that what is still due is not merely locked
        self.wake_at: Millis | None = None
        self.woken_for: list[tuple[int, bool]] = []  # jobs whose time had come, and whether it was an exact one
        self.counted: Counter[str] = Counter()
        # A step can roll back, so whatever changes memory or speaks to the world waits for its commit.
        self.afterwards: list[Callable[[], None]] = []

    def job(self, id: int) -> JobRecord:
        """On a shared store, a job can be added after this step has loaded the catalog."""
        return self.catalog.jobs.get(id) or jobs.by_id(self.db, id)

    def look_again_soon(self) -> None:
        """A row is locked by another transaction, which tells nobody if it rolls back."""
        self.wake_by(self.now + LOCKED_RETRY)

    def wake_by(self, instant: Millis | None) -> None:
        if instant is not None and (self.wake_at is None or instant < self.wake_at):
            self.wake_at = instant

    def log(self, level: int, message: str, *arguments: object) -> None:
        if log.isEnabledFor(level):
            self.afterwards.append(partial(log.log, level, message, *arguments))
