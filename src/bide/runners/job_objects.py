"""Trees on Windows: a Job Object each, which needs no process to guard it."""

import sys
import threading
from collections.abc import Mapping, Sequence
from typing import Any

from bide.model.limits import Budget

assert sys.platform == "win32"

from bide.win32.jobs import Job, send_break


class Guardian:
    def __init__(self, lock: int | None) -> None:
        self.jobs: set[Job] = set()

    def close(self) -> None:
        """Kill whatever is left, and wait until it is gone."""
        for job in self.jobs.copy():
            job.close()


class Tree:
    def __init__(
        self,
        keeper: Guardian,
        argv: Sequence[str],
        env: Mapping[str, str],
        *,
        job_limit: Budget | None = None,
        **options: Any,
    ) -> None:
        """Past `job_limit`, allocations fail (memory) or the tree is killed (CPU time in user mode)."""
        limit = job_limit or Budget()
        self._keeper, self._job = keeper, Job(limit.memory, limit.cpu)
        try:
            self.process = self._job.start(argv, env, **options)
        except BaseException:
            self._job.close()
            raise
        keeper.jobs.add(self._job)

    def signal(self, number: int) -> None:
        """Every signal is Ctrl+Break."""
        if self.process.poll() is None:
            threading.Thread(target=send_break, args=(self.process.pid,), name="bide-break", daemon=True).start()

    def kill(self) -> None:
        self._job.kill()

    def kill_soon(self) -> None:
        threading.Thread(target=self.kill, name="bide-kill", daemon=True).start()

    def end(self) -> int:
        """Kill what is left, and return the exit code."""
        self._job.close()
        self._keeper.jobs.discard(self._job)
        return self.process.wait()
