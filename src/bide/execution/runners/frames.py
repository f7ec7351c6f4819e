"""The framed protocol between an owner and a worker: a kind, a length, and MessagePack."""

import os
import struct
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, Literal

import msgspec

from bide.execution.runners import wires
from bide.execution.runners.handlers import Brief, Target
from bide.execution.runners.logs import Logged
from bide.model.work import MAX_BATCH, Attempt, Cleaning, Commit, Committed, Ended, Progressed

LARGEST_FRAME = 3 * MAX_BATCH


class Load(msgspec.Struct):
    """Import a handler, and log at the owner's levels, which are given by each logger's name."""

    target: Target
    log_levels: dict[str, int]


class Loaded(msgspec.Struct):
    handler: str
    error: str | None = None
    undeclared: bool = False  # Its modules were imported, and did not declare it.


class Assignment(msgspec.Struct, array_like=True, gc=False):
    """Its deadlines are instants of `time.monotonic`. Past them, the owner may have given the attempts to another."""

    brief: Brief
    attempts: list[Attempt]
    isolated: bool
    announced: bool  # The worker sends Began before it calls the handler.
    begin_by: float | None  # This is for the first attempt.
    start_by: float  # This is for each of the others.


class Began(msgspec.Struct, array_like=True):
    slot: int


class Order(msgspec.Struct):
    """A call of the Execution method of that name."""

    slot: int
    method: Literal["recall", "stop", "kill"]


class Question(msgspec.Struct):
    id: int
    commit: Commit


class Answer(msgspec.Struct):
    id: int
    committed: Committed


class Dismissal(msgspec.Struct):
    """End the lifespan and say farewell. Then exit, or wait to be killed together with any children."""

    to_be_killed: bool


class Farewell(msgspec.Struct):
    """Closing the channel would not say this, since on Windows a virtual environment's launcher holds it open too."""


ToWorker = Load | Assignment | Order | Answer | Dismissal
ToOwner = Loaded | Began | Ended | Cleaning | Progressed | Question | Logged | Farewell
Frame = ToWorker | ToOwner

_KINDS: tuple[type, ...] = Frame.__args__
_NUMBERS = {kind: number for number, kind in enumerate(_KINDS)}
_DECODERS: list[Any] = [msgspec.msgpack.Decoder(kind).decode for kind in _KINDS]
_HEADER = struct.Struct("!BI")
_encode = msgspec.msgpack.Encoder().encode


def _packed(frame: Frame) -> bytes:
    body = _encode(frame)
    return _HEADER.pack(_NUMBERS[type(frame)], len(body)) + body


class Channel:
    """A worker writes with `send`, and its owner with `post`."""

    def __init__(self, wire: wires.Wire) -> None:
        self._wire = wire
        self._received = bytearray()
        self._sending = threading.RLock()
        self._backlog: deque[bytes] = deque()
        self._pid = os.getpid()
        self.has_news = wires.readiness(wire)

    def send(self, frame: Frame) -> None:
        """Once this has returned, the other side can read the frame, even if this process dies."""
        if os.getpid() != self._pid:  # A forked child may have been born with the lock taken.
            return
        packed = _packed(frame)
        with self._sending:
            self._wire.sendall(packed)

    def post(self, frame: Frame) -> bool:
        """Send without blocking, since a worker may be frozen. False if it is known that the frame will not arrive."""
        packed = _packed(frame)
        with self._sending:
            if self._backlog:
                self._backlog.append(packed)
                return True
            try:
                sent = wires.send_some(self._wire, packed)
            except OSError:
                return False
            if sent < len(packed):
                self._backlog.append(packed[sent:])
                threading.Thread(target=self._send_backlog, name="bide-send", daemon=True).start()
        return True

    def _send_backlog(self) -> None:
        while True:
            with suppress(OSError):  # The worker has died, which its reader will find.
                self._wire.sendall(self._backlog[0])
            with self._sending:
                self._backlog.popleft()
                if not self._backlog:
                    return

    def receive(self) -> list[Frame]:
        """The whole frames that one read brings. Raises EOFError if the other side has gone or makes no sense."""
        chunk = self._wire.recv(65536)
        if not chunk:
            raise EOFError
        data = self._received
        data += chunk
        frames, start = [], 0
        while len(data) - start >= _HEADER.size:
            kind, length = _HEADER.unpack_from(data, start)
            if kind >= len(_KINDS) or length > LARGEST_FRAME:
                raise EOFError
            end = start + _HEADER.size + length
            if end > len(data):
                break
            try:
                frames.append(_DECODERS[kind](data[start + _HEADER.size : end]))
            except (ValueError, RecursionError):
                raise EOFError from None
            start = end
        del data[:start]
        return frames

    def __iter__(self) -> Iterator[Frame]:
        """Each frame, until the other side has gone."""
        while True:
            try:
                frames = self.receive()
            except (EOFError, OSError):
                return
            yield from frames

    def close(self) -> None:
        self._wire.close()
