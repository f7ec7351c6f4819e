"""The framed protocol between an owner and a worker: a kind, a length, and MessagePack."""

import struct
import threading
from typing import Any

import msgspec

from bide.execution.runners.handlers import Brief, Target
from bide.execution.runners.wires import Wire
from bide.model.work import MAX_BATCH, Attempt, Cleaning, Commit, Committed, Outcome, Progressed

LARGEST_FRAME = 3 * MAX_BATCH
RECALL, STOP = "recall", "stop"
"""Orders go down a pipe of their own, with the slot's number, since a handler keeps the main thread busy."""


class Loaded(msgspec.Struct):
    error: str | None = None


class Assignment(msgspec.Struct, array_like=True):
    """The worker starts no attempt but the first after `start_by`, an instant of `time.monotonic`."""

    brief: Brief
    start_by: float
    attempts: list[Attempt]


class Declined(msgspec.Struct):
    """The worker will start no more of its assignment."""


Frame = Target | Loaded | Assignment | Outcome | Declined | Cleaning | Progressed | Commit | Committed

_KINDS: tuple[type, ...] = Frame.__args__
_NUMBERS = {kind: number for number, kind in enumerate(_KINDS)}
_DECODERS: list[Any] = [msgspec.msgpack.Decoder(kind).decode for kind in _KINDS]
_HEADER = struct.Struct("!BI")
_encode = msgspec.msgpack.Encoder().encode


class Channel:
    def __init__(self, connection: Wire) -> None:
        self._socket = connection
        self._received = bytearray()
        self._sending = threading.Lock()

    def send(self, frame: Frame) -> None:
        body = _encode(frame)
        with self._sending:
            self._socket.sendall(_HEADER.pack(_NUMBERS[type(frame)], len(body)) + body)

    def receive(self) -> list[Frame]:
        """The whole frames that one read brings. Raises EOFError if the other side has gone or makes no sense."""
        chunk = self._socket.recv(65536)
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

    def receive_one(self) -> Frame:
        """For the side that is sent one frame at a time."""
        while not (frames := self.receive()):
            pass
        return frames[0]

    def fileno(self) -> int:
        return self._socket.fileno()

    def close(self) -> None:
        self._socket.close()
