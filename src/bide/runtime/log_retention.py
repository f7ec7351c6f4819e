"""Keeping commands' log files within their bounds, and deleting them with their runs. It never wakes the owner."""

import os
from collections.abc import Collection
from contextlib import suppress
from functools import partial

from bide.engine.clock_jumps import trusted_time
from bide.engine.policy import Policy
from bide.engine.slots import Slots
from bide.engine.work import Work
from bide.model.errors import StoreError
from bide.model.records import JobRecord
from bide.model.settings import Config
from bide.model.units import HOUR, MINUTE, Millis
from bide.model.work import Attempt, Outcome
from bide.runtime.client import Runtime
from bide.runtime.output import private_folder
from bide.store import lookups, meta
from bide.system import log_files


class LogRetention(Policy):
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._swept_at: Millis | None = None
        self._config: Config | None = None
        self._grown = False

    def on_outcome(self, work: Work, job: JobRecord, attempt: Attempt, outcome: Outcome) -> Outcome:
        self._grown |= job.spec.command is not None and outcome.output is not None
        return outcome

    def on_pruned(self, work: Work, job: int) -> None:
        if self._swept_at != work.now:
            self._plan_sweep(work)

    def on_step(self, work: Work, slots: Slots, awake: Millis) -> None:
        pause = MINUTE if self._grown else HOUR
        is_due = self._swept_at is None or abs(work.now - self._swept_at) >= pause
        if is_due or self._config != work.catalog.settings.config:
            self._plan_sweep(work)

    def _plan_sweep(self, work: Work) -> None:
        self._swept_at, self._grown, self._config = work.now, False, work.catalog.settings.config
        work.afterwards.append(partial(self._sweep, self._config))

    def _sweep(self, config: Config) -> None:
        folder = private_folder(self._runtime, "logs")
        if os.path.isdir(folder):
            with suppress(StoreError):  # The next sweep will do.
                with self._runtime.store.read() as db:
                    now = trusted_time(meta.timeline(db), db.now())
                log_files.sweep(folder, config, now, self._which_are_running)

    def _which_are_running(self, runs: Collection[int]) -> dict[int, bool]:
        """It is asked after the logs were listed, so a run that has only just begun is not taken for gone."""
        with self._runtime.store.read() as db:
            return lookups.which_are_running(db, runs)
