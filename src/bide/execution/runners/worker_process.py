"""One worker process, and the owner's two channels to it."""

import json
import os
import subprocess
import sys
from contextlib import ExitStack, closing, suppress

from bide.execution.runners import programs, wires
from bide.execution.runners.frames import Channel
from bide.execution.runners.interpreter import frozen_command, require_python
from bide.execution.runners.trees import Guardian, Tree
from bide.system import frozen

_START = "import json, sys; sys.path[:] = json.loads(sys.argv[1]); from bide.runtime.worker import main; main()"
_EXIT_PATIENCE = 3


class WorkerProcess:
    def __init__(self, guardian: Guardian) -> None:
        if hasattr(sys, "getandroidapilevel"):
            raise OSError("an Android app has no Python program to start")
        if frozen.is_frozen():
            command = frozen_command("worker")
        else:
            require_python(programs.python(), __file__)
            command = [programs.python(), "-c", _START]
        with ExitStack() as theirs, ExitStack() as ours:
            channels, passed = [], []
            for _ in range(2):
                our_end, their_end = wires.pair()
                channels.append(Channel(ours.enter_context(closing(our_end))))
                passed.append(theirs.enter_context(closing(their_end)).fileno())
            path = json.dumps([os.path.abspath(entry) for entry in sys.path])
            argv = [*command, path, *map(str, passed)]
            self.tree = Tree(guardian, argv, os.environ | frozen.bootloader_variables(), pass_fds=passed)
            ours.pop_all()
        self.channel, self.control = channels

    def resident_memory(self) -> int:
        import psutil

        with suppress(psutil.Error):
            return psutil.Process(self.tree.process.pid).memory_info().rss
        return 0

    def has_children(self) -> bool:
        import psutil

        with suppress(psutil.Error):
            return bool(psutil.Process(self.tree.process.pid).children())
        return False

    def end(self, kill: bool) -> int:
        if kill:
            self.tree.kill()
        with suppress(subprocess.TimeoutExpired):
            self.tree.process.wait(_EXIT_PATIENCE)
        code = self.tree.end()
        self.channel.close()
        self.control.close()
        return code
