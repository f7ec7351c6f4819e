"""Sandboxed processes, from the host's side. Each serves one attempt, and a spare is kept ready for a while."""

import threading
from contextlib import suppress

from bide.execution.runners.interpreter import require_python
from bide.execution.runners.trees import Guardian, Tree
from bide.extensions.sandbox import confinement
from bide.extensions.sandbox.channel import FOLDER, Channel

_SPARE_LINGERS = 5.0


class Cell:
    def __init__(self, guardian: Guardian) -> None:
        plan = confinement.plan()
        self._may_have_children = confinement.obstacle() is not None
        self.channel = Channel()
        with self.channel.launch() as launch:
            require_python(launch.argv[0], FOLDER)
            self.tree = Tree(guardian, launch.argv, launch.env, **launch.options)
            launch.started(self.tree.process.pid)
        with suppress(OSError):  # If it has died, that shows when it is used.
            self.channel.send(plan)

    def kill(self) -> None:
        if self._may_have_children:
            self.tree.kill_soon()
        with suppress(OSError):
            self.tree.process.kill()

    def end(self) -> int:
        self.kill()
        code = self.tree.end()
        self.channel.hang_up()
        return code

    def close(self) -> None:
        self.channel.close()


class Cells:
    def __init__(self, guardian: Guardian) -> None:
        self._guardian = guardian
        self._guard = threading.Lock()
        self._spare: tuple[Cell, threading.Timer] | None = None
        self._closed = False

    def take(self) -> Cell:
        cell = self._take_spare()
        if cell and cell.tree.process.poll() is None:
            return cell
        _discard(cell)
        return Cell(self._guardian)

    def prepare_spare(self) -> None:
        with self._guard, suppress(OSError):
            if self._spare is None and not self._closed:
                timer = threading.Timer(_SPARE_LINGERS, self.drop_spare)
                timer.daemon = True
                self._spare = (Cell(self._guardian), timer)
                timer.start()

    def drop_spare(self) -> None:
        _discard(self._take_spare())

    def _take_spare(self) -> Cell | None:
        with self._guard:
            spare, self._spare = self._spare, None
        if spare is None:
            return None
        spare[1].cancel()
        return spare[0]

    def close(self) -> None:
        self._closed = True
        self.drop_spare()


def _discard(cell: Cell | None) -> None:
    if cell:
        cell.end()
        cell.close()
