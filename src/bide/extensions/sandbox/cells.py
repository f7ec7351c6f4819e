"""Sandboxed processes, from the host's side. Each serves one attempt, and a spare is kept ready for a while."""

import os
import socket
import subprocess
import sys
import threading
from contextlib import suppress

import msgspec

from bide.execution.runners import wires
from bide.execution.runners.trees import Guardian, Tree
from bide.extensions.sandbox import confinement

LARGEST_FRAME = 4 * 1024 * 1024
_SPARE_LINGERS = 5.0
_GUEST = os.path.join(os.path.dirname(__file__), "guest.py")


class FrameTooLarge(Exception):
    pass


class Cell:
    """A fresh interpreter: it has none of the host's memory, variables or descriptors."""

    def __init__(self, guardian: Guardian) -> None:
        self._socket, theirs = socket.socketpair()
        self._socket.setblocking(True)  # whatever default timeout the app has set
        env = {"SYSTEMROOT": os.environ["SYSTEMROOT"]} if sys.platform == "win32" else {}
        interpreter = os.path.realpath(getattr(sys, "_base_executable", sys.executable))
        with theirs, wires.handed_over(theirs) as (number, started):
            argv = [interpreter, "-I", "-S", "-B", "-X", "utf8", _GUEST, str(number)]
            nowhere = subprocess.DEVNULL
            self.tree = Tree(guardian, argv, env, cwd=os.sep, pass_fds=(number,), stdout=nowhere, stderr=nowhere)
            started(self.tree.process.pid)
        self._reader = self._socket.makefile("rb")
        with suppress(OSError):  # that it has died shows when it is used
            self.send(confinement.plan())

    def send(self, value: object) -> None:
        body = msgspec.json.encode(value)
        self._socket.sendall(len(body).to_bytes(4) + body)

    def receive(self) -> bytes:
        """One frame, whose length is checked before it is read. Raises EOFError once the process is gone."""
        length = int.from_bytes(header := self._reader.read(4))
        if len(header) == 4 and length > LARGEST_FRAME:
            raise FrameTooLarge
        body = self._reader.read(length)
        if len(header) < 4 or len(body) < length:
            raise EOFError
        return body

    def kill(self) -> None:
        if confinement.obstacle():  # unconfined, it may have started others
            self.tree.kill_soon()
        with suppress(OSError):
            self.tree.process.kill()

    def end(self) -> int:
        self.kill()
        code = self.tree.end()
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        return code

    def close(self) -> None:
        self._reader.close()
        self._socket.close()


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
