"""Running a program as an attempt."""

import errno
import logging
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import msgspec

from bide.execution.runners import leftovers
from bide.execution.runners.env_files import read_env_file
from bide.execution.runners.pings import Pings
from bide.execution.runners.programs import arguments, native, was_killed
from bide.execution.runners.tail import Tail
from bide.execution.runners.trees import SAMPLE_EVERY, Guardian, Meter, Tree, Unavailable, describe_exit
from bide.model.clock import Clock
from bide.model.command import Command
from bide.model.errors import ErrorClass, InvalidInput, StoreError
from bide.model.records import Cause
from bide.model.settings import Config, Settings
from bide.model.states import Ending
from bide.model.units import Millis
from bide.model.work import Batch, Ended, Outcome, Progressed, Reporter
from bide.system import log_files

# The program has just been found, so these errors are about what it needs in order to start.
_SCRIPT_FAULTS: dict[int | None, str] = {
    errno.ENOENT: "; its #! line names a missing interpreter, or ends in CRLF",
    errno.ENOEXEC: "; if it is a script, begin it with a line such as #!/bin/sh",
}


def environment_of(command: Command) -> dict[str, str]:
    """The command's variables as they are now. Raises InvalidInput if it could not start."""
    filed = read_env_file(native(command.env_file), command.inherited | command.env) if command.env_file else {}
    env = command.inherited | filed | command.env
    if not os.path.isdir(native(command.cwd)):
        raise InvalidInput(f"the working folder {command.cwd} does not exist: create it, or add the job from another")
    if sys.platform == "win32" and command.keep_children:
        raise InvalidInput("on Windows, what a command starts always ends with it: leave out keep-children")
    if sys.platform == "win32":  # On Windows a variable's name has no case.
        env = {name.upper(): value for name, value in env.items()}
    arguments(command, env)
    return env


class Place(NamedTuple):
    """What an owner gives each of its commands."""

    clock: Clock
    guardian: Guardian
    log_folder: str
    settings: Callable[[], Settings]


class CommandExecution:
    def __init__(self, batch: Batch, command: Command, report: Reporter, place: Place) -> None:
        self.began_at: Millis | None = place.clock.awake()
        self._batch, self._command, self._report = batch, command, report
        self._place, self._clock = place, place.clock
        self._attempt = batch.attempts[0]
        self._tail = Tail()
        self._log: log_files.LogWriter | None = None
        self._keeping = threading.Lock()
        self._closed = False  # Later output, from what it has left running, is read and dropped.
        self._tree: Tree | None = None
        self._guard = threading.Lock()
        self._stopping = self._exited = False
        self._over = threading.Event()  # It is set once the output has ended, or the program has been killed.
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
        pings = Pings(self._command.ping, self._batch.spec.name, self._may_ping) if self._command.ping else None
        try:
            if tree := self._start():
                if pings:
                    pings.started()
                self._see_through(tree, outcome)
        except ValueError as error:  # InvalidInput, or a variable that the system refuses
            outcome.ending, outcome.error = Ending.FAILED, str(error)
        except Unavailable as error:
            outcome.ending, outcome.error = Ending.UNAVAILABLE, str(error)
        except OSError as error:
            cause = f"{error.strerror}{_SCRIPT_FAULTS.get(error.errno, '') if os.name == 'posix' else ''}"
            outcome.ending, outcome.error = Ending.FAILED, f"{self._command.argv[0]} could not start: {cause}"
        except Exception as error:  # Without an outcome, the run would be running for ever.
            logging.getLogger("bide").exception("%s: its command was lost track of", self._batch.spec.name)
            outcome.ending, outcome.error = Ending.DIED, f"Bide lost track of it ({type(error).__name__})"
            self.kill()
        if outcome.ending in (Ending.FAILED, Ending.UNAVAILABLE):
            outcome.error_class = outcome.error_class or ErrorClass.INTERNAL
        self._close_output()
        if pings:
            self._ping_ending(pings, outcome)
        outcome.output, outcome.finished_at = self._tail.text(), self._clock.wall()
        self._report(Ended(self._batch.slot, [outcome], last=True))

    def _may_ping(self) -> bool:
        return not self._place.settings().anonymous

    def _ping_ending(self, pings: Pings, outcome: Outcome) -> None:
        """The monitor hears of no failure that Bide itself is about to make good."""
        spec, ending = self._batch.spec, outcome.ending
        timed_out = self._clock.awake() - (self.began_at or 0) >= spec.timeout
        resumed = spec.idempotent and ending is Ending.STOPPED and not timed_out
        may_repeat = spec.idempotent or (ending is Ending.FAILED and outcome.error_class is ErrorClass.INTERNAL)
        retried = may_repeat and self._attempt.spent + 1 < spec.max_attempts
        if ending is Ending.SUCCEEDED:
            pings.succeeded()
        elif not (resumed or retried or ending in (Ending.RELEASED, Ending.UNAVAILABLE)):
            pings.failed()

    def _start(self) -> Tree | None:
        command = self._command
        env = environment_of(command) | self._variables()
        argv = arguments(command, env)
        with self._guard:
            if not self._stopping:
                self._tree = Tree(
                    self._place.guardian,
                    argv,
                    {native(name): native(value) for name, value in env.items()},
                    cwd=native(command.cwd),
                    stdin=subprocess.PIPE if command.stdin else subprocess.DEVNULL,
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
            details = msgspec.structs.asdict(cause.alert) | {"title": cause.alert.title, "text": cause.alert.text}
            told |= {f"ALERT_{name.upper()}": value for name, value in details.items()}
        if cause and cause.scopes:
            told["SCOPES"] = "\n".join(cause.scopes)
        return {f"BIDE_{name}": str(value).replace("\0", "") for name, value in told.items() if value is not None}

    def _see_through(self, tree: Tree, outcome: Outcome) -> None:
        reader = threading.Thread(target=self._read, args=(tree,), name="bide-output", daemon=True)
        reader.start()
        if self._command.stdin:
            threading.Thread(target=self._feed, args=(tree,), name="bide-input", daemon=True).start()
        overrun = self._wait(tree)
        with self._guard:
            self._exited = True
        if self._stopping:  # A shell dies of the signal at once, but what it started may still be tidying up.
            self._over.wait()
        if self._stopping or overrun or was_killed(tree.process.returncode):
            tree.kill()
        left = [] if self._command.keep_children else leftovers.in_group(tree.process.pid)
        code = tree.end(keep_children=bool(self._command.keep_children))
        reader.join(1)  # A daemon that it started may keep the pipe open.
        if left and not (self._stopping or overrun):
            names = ", ".join(sorted(set(left))[:10])
            self._keep(
                f"[killed, since the command had exited: {names}; wait for them, or use keep-children]\n".encode()
            )
        if overrun:
            outcome.ending, outcome.error = Ending.OVER_BUDGET, overrun
        elif self._stopping:
            outcome.ending = Ending.STOPPED
        elif code in self._command.ok_exit:
            outcome.ending, outcome.result = Ending.SUCCEEDED, str(code)
        elif code == -signal.SIGTERM and not self._batch.spec.idempotent:
            # Some supervisors ask every process of a service to end. That is no crash, and no reason for a repeat.
            outcome.ending, outcome.error_class = Ending.FAILED, ErrorClass.PERMANENT
            outcome.error = "was ended by a SIGTERM that Bide did not send"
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
                self._keep(chunk)
                if not self._exited:
                    self._report(Progressed(self._batch.slot, self._attempt.run, output=self._tail.text()))
        self._over.set()

    def _feed(self, tree: Tree) -> None:
        assert tree.process.stdin is not None
        rest = (self._command.stdin or "").encode()
        with suppress(OSError), tree.process.stdin as pipe:  # The command need not read it.
            while rest:
                rest = rest[pipe.write(rest) :]

    def _keep(self, chunk: bytes) -> None:
        with self._keeping:
            if not self._closed:
                self._log = self._log or self._open_log()
                self._log.add(chunk)
                self._tail.add(chunk)

    def _open_log(self) -> log_files.LogWriter:
        config, attempt = Config(), self._attempt
        with suppress(StoreError):  # The usual bound is better than no log.
            config = self._place.settings().config
        folder = log_files.attempt_folder(self._place.log_folder, attempt.run, attempt.number, attempt.key)
        return log_files.LogWriter(folder, config.log_size)

    def _close_output(self) -> None:
        with self._keeping:
            self._closed = True
            if self._log:
                self._log.finish(keep=not self._tail.is_exact)  # Otherwise the receipt has all of it.
