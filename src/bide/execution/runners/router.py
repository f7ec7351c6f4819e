"""Sending each batch to the runner that suits it."""

import logging
from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING

from bide.execution.runners.handlers import Brief, Handler
from bide.execution.runners.shifts import Shift
from bide.execution.runners.threads import ThreadRunner
from bide.model.clock import Clock
from bide.model.limits import Workers
from bide.model.states import Ending
from bide.model.work import Batch, Ended, Execution, Report, Reporter

if TYPE_CHECKING:
    import asyncio

    from bide.execution.runners.trees import Guardian
    from bide.execution.runners.worker_pool import WorkerPool


class Router:
    """What needs child processes is imported when first used, which keeps an embedded owner small."""

    def __init__(
        self,
        handlers: Mapping[str, Handler],
        clock: Clock,
        lock: int | None = None,
        *,
        prefer_workers: bool = False,
        workers: Workers | None = None,
        concurrency: int = 1,
        loop: "asyncio.AbstractEventLoop | None" = None,
    ) -> None:
        self._handlers = handlers
        self._clock = clock
        self._lock = lock
        self._prefer_workers = prefer_workers
        self._settings = workers or Workers()
        self._concurrency = concurrency
        self._threads = ThreadRunner(loop)
        self._in_threads: set[object] = set()  # These handlers never asked for a worker, and none can have them.

    @cached_property
    def guardian(self) -> "Guardian":
        from bide.execution.runners.trees import Guardian

        return Guardian(self._lock)

    @cached_property
    def _workers(self) -> "WorkerPool":
        from bide.execution.runners.worker_pool import WorkerPool

        return WorkerPool(self._handlers, self._clock, self.guardian, self._settings, self._concurrency)

    def start(self, batch: Batch, report: Reporter) -> Execution:
        spec = batch.spec
        if spec.needs_worker or (self._prefer_workers and self._is_declared_in_workers(batch)):
            return self._workers.start(batch, report)
        if batch.alone and spec.handler not in self._in_threads:
            return self._workers.start(batch, lambda news: report(self._or_back_to_threads(batch, news)))
        shift = Shift(Brief.of(batch), batch.attempts, report, self._clock)
        self._threads.start(shift, self._handlers[str(spec.handler)])
        return shift

    def _is_declared_in_workers(self, batch: Batch) -> bool:
        handler = batch.spec.handler
        if handler not in self._workers.undeclared:
            return True
        if handler not in self._in_threads:
            self._in_threads.add(handler)
            logging.getLogger("bide").warning(
                "%s runs in a thread, since importing its module does not declare it for a worker", batch.spec.name
            )
        return False

    def _or_back_to_threads(self, batch: Batch, news: Report) -> Report:
        """The job never asked for a worker, so it is not held because one cannot import it."""
        if isinstance(news, Ended) and news.outcomes and news.outcomes[0].ending is Ending.UNAVAILABLE:
            self._in_threads.add(batch.spec.handler)
            news.outcomes[0].ending = Ending.RELEASED
        elif batch.spec.handler in self._workers.undeclared:
            self._in_threads.add(batch.spec.handler)
        return news

    def close(self) -> None:
        self._threads.close()
        if "_workers" in self.__dict__:
            self._workers.close()
        if "guardian" in self.__dict__:
            self.guardian.close()
