"""The runners that need more of the app than its handlers: the sandbox, and the election between devices."""

import threading
from functools import cached_property
from typing import TYPE_CHECKING

from bide.execution.runners.router import Router
from bide.model.work import Batch, Execution, Reporter
from bide.runtime.client import Runtime

if TYPE_CHECKING:
    from bide.extensions.runner import ExtensionRunner


class AppRunner:
    def __init__(self, runtime: Runtime, router: Router) -> None:
        self._runtime, self._router = runtime, router
        self._starting = threading.Lock()  # An election starts its batch from its own thread.

    @cached_property
    def _sandbox(self) -> "ExtensionRunner":
        from bide.extensions.runner import ExtensionRunner

        return ExtensionRunner(self._runtime.store, self._runtime.offers, self._runtime.clock, self._router.guardian)

    def start(self, batch: Batch, report: Reporter) -> Execution:
        runtime = self._runtime
        if batch.spec.scope == "any_device" and runtime.coordinator:
            from bide.runtime.election import Elected, occasion

            if name := occasion(runtime.name, batch):
                return Elected(runtime.elections, name, runtime.limits.lease, runtime.clock, batch, report, self._start)
        return self._start(batch, report)

    def _start(self, batch: Batch, report: Reporter) -> Execution:
        with self._starting:
            return (self._sandbox if batch.spec.extension else self._router).start(batch, report)

    def close(self) -> None:
        if "_sandbox" in self.__dict__:
            self._sandbox.close()
        self._router.close()
