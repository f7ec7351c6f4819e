"""Sending each batch to the runner that suits it."""

from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING

from bide.execution.runners.handlers import Handler
from bide.execution.runners.threads import ThreadRunner
from bide.model.clock import Clock
from bide.model.states import Ending
from bide.model.work import Batch, Ended, Execution, Report, Reporter

if TYPE_CHECKING:
    import asyncio

    from bide.execution.runners.trees import Guardian
    from bide.execution.runners.workers import WorkerRunner


class Router:
    """What needs child processes is imported when first used, which keeps an embedded owner small."""

    def __init__(
        self,
        handlers: Mapping[str, Handler],
        clock: Clock,
        lock: int | None,
        prefer_workers: bool,
        loop: "asyncio.AbstractEventLoop | None",
    ) -> None:
        self._handlers, self._clock, self._lock, self._prefer_workers = handlers, clock, lock, prefer_workers
        self._threads = ThreadRunner(handlers, clock, loop)
        self._unimportable: set[object] = set()

    @cached_property
    def guardian(self) -> "Guardian":
        from bide.execution.runners.trees import Guardian

        return Guardian(self._lock)

    @cached_property
    def _workers(self) -> "WorkerRunner":
        from bide.execution.runners.workers import WorkerRunner

        return WorkerRunner(self._handlers, self._clock, self.guardian)

    def start(self, batch: Batch, report: Reporter) -> Execution:
        spec = batch.spec
        if command := spec.command:
            from bide.execution.runners.commands import CommandExecution

            return CommandExecution(batch, command, report, self._clock, self.guardian)
        if self._prefer_workers or spec.needs_worker:
            return self._workers.start(batch, report)
        if batch.alone and spec.handler not in self._unimportable:
            return self._workers.start(batch, lambda news: report(self._or_back_to_threads(batch, news)))
        return self._threads.start(batch, report)

    def _or_back_to_threads(self, batch: Batch, news: Report) -> Report:
        """The job never asked for a worker, so it is not held because one cannot import it."""
        if isinstance(news, Ended) and news.outcomes and news.outcomes[0].ending is Ending.UNAVAILABLE:
            self._unimportable.add(batch.spec.handler)
            news.outcomes[0].ending = Ending.RELEASED
        return news

    def close(self) -> None:
        self._threads.close()
        if "_workers" in self.__dict__:
            self._workers.close()
        if "guardian" in self.__dict__:
            self.guardian.close()
