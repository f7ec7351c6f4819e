"""Child processes, each the root of a tree that can be measured and killed whole."""

import importlib.util
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from bide import descriptors
from bide.model.limits import Budget
from bide.model.units import format_size
from bide.runners import guardian

SAMPLE_EVERY = 0.02
_LIST_EVERY = 0.25


class Guardian:
    """The owner's end. The guardian process lives only while there are children."""

    def __init__(self, lock: int | None) -> None:
        self._lock = lock
        self._guard = threading.Lock()
        self._marks: set[str] = set()
        self._process: subprocess.Popen[bytes] | None = None
        self._pipe = -1

    def expect(self, mark: str) -> None:
        with self._guard:
            if self._process is None:
                self._start()
            self._marks.add(mark)
            self._say(mark)

    def name(self, mark: str, pid: int) -> None:
        with self._guard:
            self._say(f"{mark} {pid}")

    def forget(self, mark: str) -> None:
        with self._guard:
            self._say(f"-{mark}")
            self._marks.discard(mark)
            if not self._marks:
                self._end()

    def close(self) -> None:
        """Kill whatever is left, and wait until it is gone."""
        with self._guard:
            self._end()

    def _start(self) -> None:
        psutil = importlib.util.find_spec("psutil")
        assert psutil is not None
        reading, writing = os.pipe()
        self._pipe = descriptors.own(writing)
        try:
            self._process = subprocess.Popen(
                [sys.executable, "-I", "-S", guardian.__file__, os.path.dirname(os.path.dirname(str(psutil.origin)))],
                stdin=reading,
                stdout=subprocess.DEVNULL,
                pass_fds=() if self._lock is None else (self._lock,),
                start_new_session=True,
            )
        finally:
            os.close(reading)

    def _say(self, line: str) -> None:
        if self._process is not None:
            with suppress(BrokenPipeError):  # someone has killed it; the work can go on without
                os.write(self._pipe, f"{line}\n".encode())

    def _end(self) -> None:
        if self._process is not None:
            descriptors.close(self._pipe)
            self._process.wait()
            self._process = None


class Tree:
    def __init__(self, keeper: Guardian, argv: Sequence[str], env: Mapping[str, str], **options: Any) -> None:
        self._keeper, self._mark = keeper, os.urandom(8).hex()
        keeper.expect(self._mark)
        try:
            env = {**env, guardian.MARK_VARIABLE: self._mark}
            self.process = subprocess.Popen(argv, env=env, stdin=subprocess.DEVNULL, start_new_session=True, **options)
        except BaseException:
            keeper.forget(self._mark)
            raise
        keeper.name(self._mark, self.process.pid)
        self._ended = False

    def signal(self, number: int) -> None:
        if not self._ended:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.process.pid, number)

    def kill(self) -> None:
        if not self._ended:
            guardian.kill_trees({self._mark: self.process.pid})

    def kill_soon(self) -> None:
        threading.Thread(target=self.kill, name="bide-kill", daemon=True).start()

    def end(self) -> int:
        """Kill what is left in the group, and return the exit code. A daemon that left the group on purpose lives."""
        self.signal(signal.SIGKILL)
        self._ended = True
        code = self.process.wait()
        self._keeper.forget(self._mark)
        return code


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
        if now - self._listed_at > _LIST_EVERY:  # listing reads every process on the machine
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
        return f"exited with code {code}"
    return f"was killed by {signal.Signals(-code).name if -code in set(signal.Signals) else f'signal {-code}'}"
