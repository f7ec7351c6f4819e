"""Starting a guest, and the frames that pass between it and the host."""

import os
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import msgspec

from bide.execution.runners import wires
from bide.system import frozen

LARGEST_FRAME = 4 * 1024 * 1024
FOLDER = os.path.dirname(__file__)
_NOTHING = msgspec.Raw(b"{}")


class FrameTooLarge(Exception):
    pass


class Bounds(msgspec.Struct):
    """What one attempt may touch and use, besides what every guest may."""

    readable: list[str]
    writable: list[str]
    cpu_seconds: float
    memory: int
    largest_file: int = 0


class Assignment(msgspec.Struct):
    """What a guest is to run, and what its context starts with."""

    code: str
    entry: str
    bounds: Bounds
    variables: dict[str, str] = {}
    arguments: msgspec.Raw = _NOTHING
    state: msgspec.Raw = _NOTHING
    job_state: msgspec.Raw = _NOTHING
    results: msgspec.Raw = _NOTHING
    settings: dict[str, Any] = {}
    key: str = ""
    job: str = ""
    attempt: int = 1
    last_attempt: bool = True
    in_workflow: bool = False
    hands_over: bool = False
    event: str | None = None
    handles: list[str] = []
    rescan: bool = False
    folder: str | None = None
    folders: dict[str, str] = {}


class Launch(NamedTuple):
    """How to start a fresh interpreter, which has none of the host's memory, variables or descriptors."""

    argv: list[str]
    env: dict[str, str]
    options: dict[str, Any]
    started: Any  # It is to be called with the new process's id.


class Channel:
    def __init__(self, timeout: float | None = None) -> None:
        self._socket, self._theirs = socket.socketpair()
        self._socket.settimeout(timeout)  # The app may have set a default timeout.
        self._reader = self._socket.makefile("rb")

    @contextmanager
    def launch(self) -> Iterator[Launch]:
        env = {"SYSTEMROOT": os.environ["SYSTEMROOT"]} if sys.platform == "win32" else {}
        interpreter = os.path.realpath(getattr(sys, "_base_executable", sys.executable))
        command = [interpreter, "-I", "-S", "-B", "-X", "utf8", os.path.join(FOLDER, "guest.py")]
        if frozen.is_frozen():
            command = frozen.command("sandbox")
            env |= frozen.bootloader_variables()
        with self._theirs, wires.handed_over(self._theirs) as (number, started):
            options = {"cwd": os.sep, "pass_fds": (number,), "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
            yield Launch([*command, str(number)], env, options, started)

    def send(self, value: object) -> None:
        body = msgspec.json.encode(value)
        self._socket.sendall(len(body).to_bytes(4) + body)

    def receive(self) -> bytes:
        """One frame, whose length is checked before it is read. Raises EOFError once the process is gone."""
        header = self._reader.read(4)
        if len(header) < 4:
            raise EOFError
        length = int.from_bytes(header)
        if length > LARGEST_FRAME:
            raise FrameTooLarge
        body = self._reader.read(length)
        if len(body) < length:
            raise EOFError
        return body

    def hang_up(self) -> None:
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self._reader.close()
        self._socket.close()
