"""Asking a job's checks before its handler starts. If one says no, the claim goes back and no attempt is spent."""

import subprocess
import threading
from collections.abc import Callable
from queue import SimpleQueue
from typing import NamedTuple

from bide.execution.runners.commands import environment_of
from bide.execution.runners.programs import arguments, native
from bide.execution.runners.tail import Tail
from bide.execution.runners.trees import Guardian, Tree, describe_exit
from bide.model.command import Command
from bide.model.conditions import Check
from bide.model.output import cleaned
from bide.model.states import Ending
from bide.model.units import SECOND, Millis
from bide.model.work import Batch, Commit, CommitRequest, Committed, Ended, Execution, Outcome, Reporter


class _No(NamedTuple):
    said: str
    last_line: str | None = None


class Checked:
    def __init__(
        self, batch: Batch, report: Reporter, guardian: Guardian, start: Callable[[Batch, Reporter], Execution]
    ) -> None:
        self._batch, self._report, self._guardian, self._start = batch, report, guardian, start
        self._guard = threading.Lock()
        self._tree: Tree | None = None
        self._execution: Execution | None = None
        self._stopping = False
        threading.Thread(target=self._run, name="bide-check", daemon=True).start()

    @property
    def began_at(self) -> Millis | None:
        return self._execution.began_at if self._execution else None

    def recall(self) -> None:
        """A job with a check is never claimed ahead."""

    def stop(self) -> None:
        with self._guard:
            self._stopping = True
            if self._execution:
                self._execution.stop()
            elif self._tree:
                self._tree.kill_soon()

    def kill(self) -> bool:
        self.stop()
        return self._execution.kill() if self._execution else True

    def _run(self) -> None:
        outcome = Outcome(self._batch.attempts[0].run, Ending.RELEASED)
        for check in self._batch.spec.when:
            if isinstance(check, Check) and (no := self._ask(check)):
                if not self._stopping:
                    outcome.refused_by, outcome.error, outcome.output = check.command, no.said, no.last_line
                break
        else:
            if self._begin():
                return
        self._report(Ended(self._batch.slot, [outcome], last=True))

    def _begin(self) -> bool:
        answers: SimpleQueue[Committed] = SimpleQueue()
        self._report(CommitRequest(Commit.of_beginning(self._batch), answers.put))
        is_stored = answers.get().error is None
        with self._guard:
            if is_stored and not self._stopping:
                self._execution = self._start(self._batch, self._report)
        return self._execution is not None

    def _ask(self, check: Check) -> _No | None:
        """What the check did, unless it passed. It has the folder and the variables of the job's command."""
        line = (self._batch.spec.command or Command("check")).replace(argv=check.command, shell=True)
        try:
            env = {native(name): native(value) for name, value in environment_of(line).items()}
            with self._guard:
                if self._stopping:
                    return _No("was not asked")
                self._tree = tree = Tree(
                    self._guardian,
                    arguments(line, env),
                    env,
                    cwd=native(line.cwd),
                    stdout=subprocess.PIPE,
                    stderr=subprocess.STDOUT,
                    bufsize=0,
                )
        except (ValueError, OSError) as error:
            return _No(f"could not start ({error})")
        return _verdict(tree, check)


def _verdict(tree: Tree, check: Check) -> _No | None:
    tail = Tail()

    def read() -> None:
        assert tree.process.stdout is not None
        with tree.process.stdout as pipe:
            while chunk := pipe.read(65536):
                tail.add(chunk)

    reader = threading.Thread(target=read, name="bide-output", daemon=True)
    reader.start()
    try:
        tree.process.wait(check.timeout / SECOND)
    except subprocess.TimeoutExpired:
        tree.kill()
        tree.end()
        return _No(f"gave no answer within {check.timeout}")
    code = tree.end()
    reader.join(1)
    last_line = cleaned(tail.text() or "").strip().rpartition("\n")[2][-200:]
    return _No(describe_exit(code), last_line or None) if code else None
