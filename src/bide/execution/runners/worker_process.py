"""One worker process, and the owner's lines to it."""

import json
import os
import subprocess
import sys
import time
from contextlib import suppress

from bide.execution.runners import programs, wires
from bide.execution.runners.frames import Channel, Loaded
from bide.execution.runners.handlers import Handler
from bide.execution.runners.trees import Guardian, Tree
from bide.system import descriptors

_START = "import json, sys; sys.path[:] = json.loads(sys.argv[1]); from bide.runtime.worker import main; main()"
_LOAD_PATIENCE = 120.0
_LINGER = (5.0, 60.0)  # an idle worker stays for this long: the longer, the more it cost to start


class Worker:
    def __init__(self, guardian: Guardian) -> None:
        if hasattr(sys, "getandroidapilevel"):
            raise OSError("an Android app has no Python program to start")
        ours, theirs = wires.pair()
        reading, writing = os.pipe()
        self.channel, self._orders = Channel(ours), descriptors.own(writing)
        self.loaded: set[str] = set()
        self.linger = _LINGER[0]
        self._wire, passed = ours, (theirs.fileno(), wires.passable(reading))
        path = json.dumps([os.path.abspath(entry) for entry in sys.path])
        argv = [programs.python(), "-c", _START, path, *map(str, passed)]
        try:
            self.tree = Tree(guardian, argv, os.environ, pass_fds=passed)
        except OSError:
            ours.close()
            descriptors.close(writing)
            raise
        finally:
            theirs.close()
            os.close(reading)

    def has_news(self, within: float) -> bool:
        return wires.is_readable(self._wire, max(0.0, within))

    def order(self, order: str, slot: int) -> None:
        with suppress(OSError):  # it has died, which Windows reports as EINVAL
            os.write(self._orders, f"{order} {slot}\n".encode())

    def load(self, handler: Handler) -> str | None:
        """Return what went wrong, if the worker cannot find the handler."""
        began, target = time.monotonic(), handler.target()
        self.channel.send(target)
        if not self.has_news(_LOAD_PATIENCE):
            return f"a worker did not import it within {_LOAD_PATIENCE:.0f} s"
        answer = self.channel.receive_one()
        if not isinstance(answer, Loaded):
            raise EOFError
        self.loaded.add(target.handler)
        self.linger = max(self.linger, min(_LINGER[1], 30 * (time.monotonic() - began)))
        return answer.error

    def end(self, kill: bool) -> int:
        if kill:
            self.tree.kill()
        self.channel.close()
        with suppress(subprocess.TimeoutExpired):
            self.tree.process.wait(2)
        descriptors.close(self._orders)
        return self.tree.end()
