"""Trees on POSIX systems: a session each, and a guardian process that kills them if the owner dies."""

import importlib.util
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from bide.execution.runners import guardian
from bide.system import descriptors

assert sys.platform != "win32"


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
