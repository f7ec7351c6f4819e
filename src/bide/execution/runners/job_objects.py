"""Trees on Windows: a Job Object each, which needs no process to guard it."""

import sys
import threading
from collections.abc import Mapping, Sequence
from typing import Any

assert sys.platform == "win32"

from bide.system.win32.jobs import Job, send_break


class Guardian:
    def __init__(self, lock: int | None) -> None:
        self.jobs: set[Job] = set()

    def close(self) -> None:
        """Kill whatever is left, and wait until it is gone."""
        for job in self.jobs.copy():
            job.close()


class Tree:
    def __init__(self, keeper: Guardian, argv: Sequence[str], env: Mapping[str, str], **options: Any) -> None:
        self._keeper, self._job = keeper, Job()
        try:
            self.process = self._job.start(argv, env, **options)
        except BaseException:
            self._job.close()
            raise
        keeper.jobs.add(self._job)

    def limit(self, memory: int, cpu_milliseconds: int) -> None:
        """Past these, allocations fail or the tree is killed. CPU time is in user mode, and counts from now."""
        self._job.limit(memory, cpu_milliseconds)

    def signal(self, number: int) -> None:
        """Every signal is Ctrl+Break."""
        if self.process.poll() is None:
            threading.Thread(target=send_break, args=(self.process.pid,), name="bide-break", daemon=True).start()

    def kill(self) -> None:
        self._job.kill()

    def kill_soon(self) -> None:
        threading.Thread(target=self.kill, name="bide-kill", daemon=True).start()

    def end(self, keep_children: bool = False) -> int:
        """Kill what is left, and return the exit code. Nothing outlives a Job Object."""
        self._job.close()
        self._keeper.jobs.discard(self._job)
        return self.process.wait()
