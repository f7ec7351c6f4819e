"""The runners that need more of the app than its handlers: the sandbox, and the election between devices."""

import threading
from functools import cached_property
from typing import TYPE_CHECKING

from bide.execution.runners.router import Router
from bide.model.conditions import Check
from bide.model.work import Batch, Execution, Reporter
from bide.runtime.client import Runtime
from bide.runtime.output import private_folder

if TYPE_CHECKING:
    from bide.extensions.runner import ExtensionRunner


class AppRunner:
    def __init__(self, runtime: Runtime, router: Router) -> None:
        self._runtime, self._router = runtime, router
        self._starting = threading.Lock()  # An election starts its batch from its own thread.

    @cached_property
    def _sandbox(self) -> "ExtensionRunner":
        from bide.extensions.runner import ExtensionRunner

        runtime = self._runtime
        return ExtensionRunner(runtime.store, runtime.offers, runtime.clock, self._router.guardian, runtime.device)

    def start(self, batch: Batch, report: Reporter) -> Execution:
        runtime = self._runtime
        if batch.spec.scope == "any_device" and runtime.coordinator:
            from bide.runtime.election import Elected, occasion

            if name := occasion(runtime.name, batch):
                return Elected(runtime.elections, name, runtime.limits.lease, runtime.clock, batch, report, self._start)
        return self._start(batch, report)

    def _start(self, batch: Batch, report: Reporter) -> Execution:
        if batch.spec.when and not batch.forced and any(isinstance(each, Check) for each in batch.spec.when):
            from bide.execution.runners.checks import Checked

            with self._starting:
                return Checked(batch, report, self._router.guardian, self._start_handler)
        return self._start_handler(batch, report)

    def _start_handler(self, batch: Batch, report: Reporter) -> Execution:
        runtime = self._runtime
        with self._starting:
            if command := batch.spec.command:
                from bide.execution.runners.commands import CommandExecution, Place

                place = Place(runtime.clock, self._router.guardian, private_folder(runtime, "logs"), runtime.settings)
                return CommandExecution(batch, command, report, place)
            return (self._sandbox if batch.spec.extension else self._router).start(batch, report)

    def close(self) -> None:
        if "_sandbox" in self.__dict__:
            self._sandbox.close()
        self._router.close()
