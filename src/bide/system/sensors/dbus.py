"""A blocking D-Bus connection on which every wait has a deadline and every failure is an OSError.

jeepney's own connection greets the bus without a timeout, so a stuck bus would hang the caller.
"""

import os
import time
from typing import Any, NamedTuple, Self
from urllib.parse import unquote

PROPERTIES = "org.freedesktop.DBus.Properties"


class BusObject(NamedTuple):
    service: str
    path: str
    interface: str


class BusSignal(NamedTuple):
    path: str
    member: str
    body: tuple[Any, ...]


class BusError(OSError):
    """The bus or a service answered with an error."""


DAEMON = BusObject("org.freedesktop.DBus", "/org/freedesktop/DBus", "org.freedesktop.DBus")


def find_socket(address: str) -> str | None:
    """The first local socket in a bus address that may exist. Cheap, so that jeepney is loaded only when of use."""
    for entry in address.split(";"):
        transport, _, rest = entry.partition(":")
        if transport != "unix":
            continue
        for option in rest.split(","):
            key, _, value = option.partition("=")
            if key == "abstract":
                return "\0" + unquote(value)
            if key == "path" and os.path.exists(path := unquote(value)):
                return path
    return None


class Bus:
    def __init__(self, socket_path: str, timeout: float) -> None:
        try:
            from jeepney import Parser
            from jeepney.io.blocking import prep_socket

            self.socket = prep_socket(socket_path, timeout=timeout)
        except (ImportError, ValueError) as error:  # ValueError: authentication was refused
            raise OSError(str(error)) from error
        self._timeout = timeout
        self._parser = Parser()
        self._serial = 0
        self._signals: list[BusSignal] = []
        try:
            self.call(DAEMON, "Hello")
        except OSError:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.socket.close()

    def call(
        self, target: BusObject, method: str, signature: str = "", *arguments: object, start_service: bool = False
    ) -> tuple[Any, ...]:
        from jeepney import DBusAddress, HeaderFields, MessageFlag, MessageType, new_method_call

        address = DBusAddress(target.path, target.service, target.interface)
        request = new_method_call(address, method, signature or None, arguments)
        if not start_service:
            request.header.flags |= MessageFlag.no_auto_start
        self._serial += 1
        deadline = time.monotonic() + self._timeout
        self.socket.settimeout(self._timeout)
        self.socket.sendall(request.serialise(serial=self._serial))
        while True:
            for reply in self._receive(deadline - time.monotonic()):
                if reply.header.fields.get(HeaderFields.reply_serial) != self._serial:
                    continue  # This is a late answer to a call that timed out.
                if reply.header.message_type is MessageType.error:
                    raise BusError(reply.header.fields[HeaderFields.error_name])
                return tuple(reply.body)

    def get(self, target: BusObject, name: str) -> object:
        [(_signature, value)] = self.call(target._replace(interface=PROPERTIES), "Get", "ss", target.interface, name)
        return value

    def subscribe(self, **rule: str) -> None:
        self.call(DAEMON, "AddMatch", "s", ",".join(f"{k}='{v}'" for k, v in {"type": "signal", **rule}.items()))

    def receive_signals(self) -> None:
        """Take in what has arrived. For when the socket is readable."""
        self._receive(self._timeout)

    def take_signals(self) -> list[BusSignal]:
        signals, self._signals = self._signals, []
        return signals

    def _receive(self, timeout: float) -> list[Any]:
        """Read once from the socket, keep the signals, and return the other messages."""
        from jeepney import HeaderFields, MessageType

        if timeout <= 0:
            raise TimeoutError("timed out")
        self.socket.settimeout(timeout)
        data = self.socket.recv(65536)
        if not data:
            raise ConnectionResetError("the bus closed the connection")
        others = []
        for message in self._parser.feed(data):
            fields = message.header.fields
            if message.header.message_type is not MessageType.signal:
                others.append(message)
            elif HeaderFields.destination not in fields:
                # Any peer may address a signal to us, past our match rules; the services we follow broadcast.
                self._signals.append(BusSignal(fields[HeaderFields.path], fields[HeaderFields.member], message.body))
        return others
