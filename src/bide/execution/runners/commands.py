"""Running a program as an attempt."""

import errno
import os
import signal
import subprocess
import sys
import threading
import time

import msgspec

from bide.execution.runners.env_files import read_env_file
from bide.execution.runners.programs import arguments, native, was_killed
from bide.execution.runners.tail import Tail
from bide.execution.runners.trees import SAMPLE_EVERY, Guardian, Meter, Tree, Unavailable, describe_exit
from bide.model.clock import Clock
from bide.model.command import Command
from bide.model.errors import ErrorClass, InvalidInput
from bide.model.records import Cause
from bide.model.states import Ending
from bide.model.units import Millis
from bide.model.work import Batch, Ended, Outcome, Progressed, Reporter

_SCRIPT_FAULTS: dict[int | None, str] = {  # the program itself has just been found
    errno.ENOENT: "; its #! line names a missing interpreter, or ends in CRLF",
    errno.ENOEXEC: "; if it is a script, begin it with a line such as #!/bin/sh",
}


def environment_of(command: Command) -> dict[str, str]:
    """The command's variables as they are now. Raises InvalidInput if it could not start."""
    filed = read_env_file(native(command.env_file), command.inherited | command.env) if command.env_file else {}
    env = command.inherited | filed | command.env
    if not os.path.isdir(native(command.cwd)):
        raise InvalidInput(f"the working folder {command.cwd} does not exist: create it, or add the job from another")
    if sys.platform == "win32":  # where a variable's name has no case
        env = {name.upper(): value for name, value in env.items()}
    arguments(command, env)
    return env


class CommandExecution:
    def __init__(self, batch: Batch, command: Command, report: Reporter, clock: Clock, guardian: Guardian) -> None:
        self.began_at: Millis | None = clock.awake()
        self._batch, self._command, self._report, self._clock, self._guardian = batch, command, report, clock, guardian
        self._attempt = batch.attempts[0]
        self._tail = Tail()
        self._tree: Tree | None = None
        self._guard = threading.Lock()
        self._stopping = self._exited = False
        self._over = threading.Event()  # its output has ended, or it has been killed
        threading.Thread(target=self._run, name="bide-command", daemon=True).start()

    def recall(self) -> None:
        """A command is never claimed ahead."""

    def stop(self) -> None:
        with self._guard:
            self._stopping = not self._exited
            if self._tree and self._stopping:
                self._tree.signal(signal.Signals[self._command.stop_signal])

    def kill(self) -> bool:
        self._over.set()
        if self._tree:
            self._tree.kill_soon()
        return True

    def _run(self) -> None:
        outcome = Outcome(self._attempt.run, Ending.RELEASED, self._clock.wall())
        try:
            if tree := self._start():
                self._see_through(tree, outcome)
        except ValueError as error:  # InvalidInput, or a variable that the system refuses
            outcome.ending, outcome.error = Ending.FAILED, str(error)
        except Unavailable as error:
            outcome.ending, outcome.error = Ending.UNAVAILABLE, str(error)
        except OSError as error:
            cause = f"{error.strerror}{_SCRIPT_FAULTS.get(error.errno, '') if os.name == 'posix' else ''}"
            outcome.ending, outcome.error = Ending.FAILED, f"{self._command.argv[0]} could not start: {cause}"
        if outcome.ending in (Ending.FAILED, Ending.UNAVAILABLE):
            outcome.error_class = ErrorClass.INTERNAL
        outcome.output, outcome.finished_at = self._tail.text(), self._clock.wall()
        self._report(Ended(self._batch.slot, [outcome], last=True))

    def _start(self) -> Tree | None:
        command = self._command
        env = environment_of(command) | self._variables()
        argv = arguments(command, env)
        with self._guard:
            if not self._stopping:
                self._tree = Tree(
                    self._guardian,
                    argv,
                    {native(name): native(value) for name, value in env.items()},
                    cwd=native(command.cwd),
                    stdout=subprocess.PIPE,
                    stderr=subprocess.STDOUT,
                    bufsize=0,
                )
        return self._tree

    def _variables(self) -> dict[str, str]:
        attempt = self._attempt
        told = {"JOB": self._batch.spec.name, "RUN": attempt.run, "ATTEMPT": attempt.number, "KEY": attempt.key}
        cause = msgspec.json.decode(attempt.cause, type=Cause) if attempt.cause else None
        if cause and cause.alert:
            told |= {f"ALERT_{name.upper()}": value for name, value in msgspec.structs.asdict(cause.alert).items()}
        if cause and cause.scopes:
            told["SCOPES"] = "\n".join(cause.scopes)
        return {f"BIDE_{name}": str(value) for name, value in told.items() if value is not None}

    def _see_through(self, tree: Tree, outcome: Outcome) -> None:
        reader = threading.Thread(target=self._read, args=(tree,), name="bide-output", daemon=True)
        reader.start()
        overrun = self._wait(tree)
        with self._guard:
            self._exited = True
        if self._stopping:  # a shell dies of the signal at once, but what it started may still be tidying up
            self._over.wait()
        if self._stopping or overrun or was_killed(tree.process.returncode):
            tree.kill()
        code = tree.end()
        reader.join(1)  # a daemon that it started may keep the pipe open
        if overrun:
            outcome.ending, outcome.error = Ending.OVER_BUDGET, overrun
        elif self._stopping:
            outcome.ending = Ending.STOPPED
        elif code in self._command.ok_exit:
            outcome.ending, outcome.result = Ending.SUCCEEDED, str(code)
        else:
            outcome.ending, outcome.error = Ending.DIED if was_killed(code) else Ending.FAILED, describe_exit(code)

    def _wait(self, tree: Tree) -> str | None:
        if self._batch.spec.budget.metered:
            meter = Meter(tree, self._batch.spec.budget)
            while tree.process.poll() is None:
                if overrun := meter.overrun():
                    return overrun
                time.sleep(SAMPLE_EVERY)
        tree.process.wait()
        return None

    def _read(self, tree: Tree) -> None:
        assert tree.process.stdout is not None
        with tree.process.stdout as pipe:
            while chunk := pipe.read(65536):
                self._tail.add(chunk)
                if not self._exited:
                    self._report(Progressed(self._batch.slot, self._attempt.run, output=self._tail.text()))
        self._over.set()
