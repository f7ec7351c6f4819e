"""Linux's netlink sockets: asking the kernel for a table, and hearing of changes."""

import errno
import os
import socket
import struct
from collections.abc import Callable, Iterator, Set

from bide.model.device import Signal, Subscription
from bide.system.sensors.listener import Listener

ROUTE, UEVENT = 0, 15  # These are netlink protocols.

_AF_NETLINK = 16
_HEADER = struct.Struct("=IHHII")  # It holds the length, kind, flags, sequence and port.
_ATTRIBUTE = struct.Struct("=HH")  # It holds the length and kind.
_ERROR, _DONE = 2, 3
_DUMP_REQUEST = 0x301
_BUFFER_BYTES = 65536
_TIMEOUT_SECONDS = 0.5


def dump(kind: int, request: bytes) -> list[bytes]:
    """Every entry of one of the kernel's routing tables. No packet leaves the machine."""
    entries: list[bytes] = []
    with socket.socket(_AF_NETLINK, socket.SOCK_RAW, ROUTE) as channel:
        channel.settimeout(_TIMEOUT_SECONDS)
        channel.send(_HEADER.pack(_HEADER.size + len(request), kind, _DUMP_REQUEST, 1, 0) + request)
        while True:
            for reply_kind, body in messages(channel.recv(_BUFFER_BYTES)):
                if reply_kind == _DONE:
                    return entries
                if reply_kind == _ERROR:
                    code = -struct.unpack_from("=i", body)[0]
                    raise OSError(code, os.strerror(code))
                entries.append(body)


def messages(data: bytes) -> Iterator[tuple[int, bytes]]:
    return _records(data, _HEADER)


def attributes(data: bytes) -> dict[int, bytes]:
    return dict(_records(data, _ATTRIBUTE))


def _records(data: bytes, header: struct.Struct) -> Iterator[tuple[int, bytes]]:
    offset = 0
    while offset + header.size <= len(data):
        length, kind, *_ = header.unpack_from(data, offset)
        if length < header.size:
            return
        yield kind, data[offset + header.size : offset + length]
        offset += (length + 3) & ~3


def subscribe(
    protocol: int, groups: int, signals: Set[Signal], matters: Callable[[bytes], bool], changed: Callable[[], None]
) -> Subscription | None:
    """Call `changed` for each broadcast that matters. None where netlink is forbidden."""
    try:
        channel = socket.socket(_AF_NETLINK, socket.SOCK_RAW, protocol)
    except OSError:
        return None
    try:
        channel.bind((0, groups))
    except OSError:
        channel.close()
        return None

    def listen(listener: Listener) -> None:
        with channel:
            while listener.wait(channel):
                try:
                    relevant = matters(channel.recv(_BUFFER_BYTES))
                except OSError as error:
                    if error.errno != errno.ENOBUFS:
                        raise
                    relevant = True  # The kernel dropped broadcasts that we were too slow for.
                if relevant:
                    changed()

    return Subscription(frozenset(signals), Listener("bide-netlink", listen).close)
