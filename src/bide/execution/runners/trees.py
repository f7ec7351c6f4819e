"""Child processes, each the root of a tree that can be measured and killed whole."""

import signal
import sys
import time
from contextlib import suppress

from bide.execution.runners.interpreter import Unavailable
from bide.execution.runners.programs import was_killed
from bide.model.limits import Budget
from bide.model.units import format_size

if sys.platform == "win32":
    from bide.execution.runners.job_objects import Guardian, Tree
else:
    from bide.execution.runners.groups import Guardian, Tree

__all__ = ["SAMPLE_EVERY", "Guardian", "Meter", "Tree", "Unavailable", "describe_exit"]

SAMPLE_EVERY = 0.02
_LIST_EVERY = 0.25


class Meter:
    """Samples a tree against a budget. CPU time counts from when the meter is made."""

    def __init__(self, tree: Tree, budget: Budget) -> None:
        import psutil

        self._psutil, self._budget = psutil, budget
        self._root = psutil.Process(tree.process.pid)
        self._children: list[psutil.Process] = []
        self._listed_at = self._sampled_at = 0.0
        self._cpu_before = self._sample()[0]

    def overrun(self) -> str | None:
        if time.monotonic() - self._sampled_at < SAMPLE_EVERY:
            return None
        cpu, memory = self._sample()
        budget = self._budget
        if budget.memory is not None and memory > budget.memory:
            return f"used {format_size(memory)} of memory, over its budget of {format_size(budget.memory)}"
        if budget.cpu is not None and (cpu - self._cpu_before) * 1000 > budget.cpu:
            return f"used more than its budget of {budget.cpu} of CPU time"
        return None

    def _sample(self) -> tuple[float, int]:
        self._sampled_at = now = time.monotonic()
        if now - self._listed_at > _LIST_EVERY:  # Listing reads every process on the machine.
            self._listed_at = now
            with suppress(self._psutil.Error):
                self._children = self._root.children(recursive=True)
        cpu, memory = 0.0, 0
        for process in (self._root, *self._children):
            with suppress(self._psutil.Error):
                cpu += sum(process.cpu_times()[:4])
                memory += process.memory_info().rss
        return cpu, memory


def describe_exit(code: int) -> str:
    if code >= 0:
        return f"crashed with status {code:#x}" if was_killed(code) else f"exited with code {code}"
    return f"was killed by {signal.Signals(-code).name if -code in set(signal.Signals) else f'signal {-code}'}"
