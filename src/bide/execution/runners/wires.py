"""The two-way stream under a Channel: a socket pair, or on Windows, where sockets are not inherited, a pipe."""

import os
import socket
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Protocol


class Wire(Protocol):
    def sendall(self, data: bytes, /) -> None: ...

    def recv(self, most: int, /) -> bytes: ...

    def fileno(self) -> int:
        """What a child is passed, and gives to `inherited`."""

    def close(self) -> None: ...


if sys.platform == "win32":
    import msvcrt
    from multiprocessing.connection import Pipe, PipeConnection

    class _Pipe:
        def __init__(self, connection: "PipeConnection[bytes, bytes]") -> None:
            self.connection = connection

        def fileno(self) -> int:
            return self.connection.fileno()

        def close(self) -> None:
            self.connection.close()

        def sendall(self, data: bytes, /) -> None:
            self.connection.send_bytes(data)

        def recv(self, most: int, /) -> bytes:
            """A whole message, which the Channel limits once it has read the header."""
            try:
                return self.connection.recv_bytes()
            except EOFError:
                return b""

    def pair() -> tuple[Wire, Wire]:
        ours, theirs = Pipe()
        return _Pipe(ours), _Pipe(theirs)

    def inherited(number: int) -> Wire:
        os.set_handle_inheritable(number, False)
        return _Pipe(PipeConnection(number))

    def readiness(wire: Wire) -> Callable[[float], bool]:
        """A function that waits for so many seconds until there is something to read."""
        assert isinstance(wire, _Pipe)

        def is_readable(within: float) -> bool:
            try:
                return wire.connection.poll(max(0.0, within))
            except BrokenPipeError:  # The end of the stream can be read too.
                return True

        return is_readable

    def send_some(wire: Wire, data: bytes) -> int:
        """How many bytes could be sent without blocking. Any write to a pipe may block."""
        return 0

    @contextmanager
    def handed_over(end: socket.socket) -> Iterator[tuple[int, Callable[[int], object]]]:
        """For a child that needs a real socket: what to pass it, and what to call with its process id."""
        reading, writing = os.pipe()
        with open(reading, "rb"), open(writing, "wb") as pipe:
            yield msvcrt.get_osfhandle(reading), lambda pid: pipe.write(end.share(pid))

else:
    import select

    def pair() -> tuple[Wire, Wire]:
        ours, theirs = socket.socketpair()
        ours.setblocking(True)  # The application may have called `socket.setdefaulttimeout`.
        return ours, theirs

    def inherited(number: int) -> Wire:
        """The other side learns of this process's death from the end of the stream, so no child may hold it open."""
        os.set_inheritable(number, False)
        wire = socket.socket(fileno=number)
        wire.setblocking(True)
        os.register_at_fork(after_in_child=wire.close)
        return wire

    def readiness(wire: Wire) -> Callable[[float], bool]:
        poller = select.poll()
        poller.register(wire, select.POLLIN)
        return lambda within: bool(poller.poll(max(0.0, within) * 1000))

    def send_some(wire: Wire, data: bytes) -> int:
        assert isinstance(wire, socket.socket)
        if sys.platform == "darwin":  # There, a send may block in spite of MSG_DONTWAIT.
            poller = select.poll()
            poller.register(wire, select.POLLOUT)
            return wire.send(data[: select.PIPE_BUF]) if poller.poll(0) else 0
        try:
            return wire.send(data, socket.MSG_DONTWAIT)
        except BlockingIOError:
            return 0

    @contextmanager
    def handed_over(end: socket.socket) -> Iterator[tuple[int, Callable[[int], object]]]:
        yield end.fileno(), lambda pid: None
