"""Trees on POSIX systems: a session each, and a guardian process that kills them if the owner dies."""

import importlib.util
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from bide.execution.runners import guardian
from bide.execution.runners.interpreter import Unavailable, frozen_command, require_python
from bide.system import descriptors, frozen

assert sys.platform != "win32"

_REPLACE_EVERY = 1.0
_INHERITED_SIGNALS = set(signal.Signals) - {signal.SIGPIPE, signal.SIGXFSZ}  # Popen itself resets these two.


class Guardian:
    """The owner's end. The guardian process lives only while there are children, and is replaced if it is killed."""

    def __init__(self, lock: int | None) -> None:
        self._lock = lock
        self._guard = threading.Lock()
        self._trees: dict[str, int | None] = {}  # Each mark has its process id, once that is known.
        self._process: subprocess.Popen[bytes] | None = None
        self._pipe = -1

    def expect(self, mark: str) -> None:
        with self._guard:
            if self._process is None:
                self._start()
            self._trees[mark] = None
            self._say(mark)

    def name(self, mark: str, pid: int) -> None:
        with self._guard:
            self._trees[mark] = pid
            self._say(f"{mark} {pid}")

    def forget(self, mark: str) -> None:
        with self._guard:
            self._say(f"-{mark}")
            self._trees.pop(mark, None)
            if not self._trees:
                self._end()

    def close(self) -> None:
        """Kill whatever is left, and wait until it is gone."""
        with self._guard:
            if self._trees and self._process is None:
                guardian.kill_trees(self._trees)
            self._end()
            self._trees.clear()

    def _start(self) -> None:
        argv = _guardian_command()
        reading, writing = os.pipe()
        try:
            self._process = subprocess.Popen(
                argv,
                env=os.environ | frozen.bootloader_variables(),
                stdin=reading,
                stdout=subprocess.DEVNULL,
                pass_fds=() if self._lock is None else (self._lock,),
                start_new_session=True,
            )
        except OSError as error:
            os.close(writing)
            raise Unavailable(f"the owner cannot start its Python, {sys.executable}: {error.strerror}") from error
        finally:
            os.close(reading)
        self._pipe = descriptors.own(writing)
        for mark, pid in self._trees.items():
            self._say(f"{mark} {pid or ''}")
        threading.Thread(target=self._replace_if_killed, args=(self._process,), name="bide-guard", daemon=True).start()

    def _replace_if_killed(self, process: "subprocess.Popen[bytes]") -> None:
        if process.wait() > 0:  # It failed by itself, as its replacement may, so that must not come at once.
            time.sleep(_REPLACE_EVERY)
        with self._guard:
            if self._process is not process:
                return
            self._end()
        while True:
            with self._guard, suppress(OSError):
                if self._trees and self._process is None:
                    self._start()
                return
            time.sleep(_REPLACE_EVERY)

    def _say(self, line: str) -> None:
        if self._process is not None:
            with suppress(BrokenPipeError):  # It has been killed, and its replacement will be told.
                os.write(self._pipe, f"{line}\n".encode())

    def _end(self) -> None:
        if self._process is not None:
            descriptors.close(self._pipe)
            self._process.wait()
            self._process = None


def _guardian_command() -> list[str]:
    if frozen.is_frozen():
        return [*frozen_command("guardian"), frozen.bundle()]
    require_python(sys.executable, guardian.__file__)
    psutil = importlib.util.find_spec("psutil")
    if psutil is None:
        raise Unavailable("psutil is no longer installed for the owner's Python: install it, or restart the owner")
    return [sys.executable, "-I", "-S", guardian.__file__, os.path.dirname(os.path.dirname(str(psutil.origin)))]


def _signal_resetter() -> Callable[[], None] | None:
    """A program inherits ignored and blocked signals, as from a script's `&`, and would be deaf to its stop signal.

    It is None if there are none, since a process starts much faster without a function to call.
    """
    ignored = [number for number in _INHERITED_SIGNALS if signal.getsignal(number) is signal.SIG_IGN]
    if not ignored and not signal.pthread_sigmask(signal.SIG_BLOCK, ()):
        return None

    def reset() -> None:
        for number in ignored:
            signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())

    return reset


class Tree:
    def __init__(self, keeper: Guardian, argv: Sequence[str], env: Mapping[str, str], **options: Any) -> None:
        self._keeper, self._mark = keeper, os.urandom(8).hex()
        options.setdefault("stdin", subprocess.DEVNULL)
        keeper.expect(self._mark)
        try:
            env = {**env, guardian.MARK_VARIABLE: self._mark}
            self.process = subprocess.Popen(
                argv,
                env=env,
                start_new_session=True,
                preexec_fn=_signal_resetter(),
                **options,
            )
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

    def end(self, keep_children: bool = False) -> int:
        """Kill what is left in the group, and return the exit code. A daemon that left the group on purpose lives."""
        if not keep_children:
            self.signal(signal.SIGKILL)
        self._ended = True
        code = self.process.wait()
        self._keeper.forget(self._mark)
        return code
