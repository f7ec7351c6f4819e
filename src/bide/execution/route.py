"""The anonymous route, and the sensor that says whether it is up."""

import ipaddress
from collections.abc import Callable, Mapping, Set
from urllib.parse import urlsplit

from bide.model import extras
from bide.model.device import Reading, Signal
from bide.model.errors import InvalidInput
from bide.model.settings import Settings


def parse_route(given: str) -> str:
    text = given.strip() if "://" in given else f"socks5://{given.strip()}"
    try:
        parts = urlsplit(text)
        # Looking the proxy's own name up would already be a direct request.
        address = ipaddress.ip_address("127.0.0.1" if parts.hostname == "localhost" else parts.hostname or "")
        if parts.scheme in ("socks5", "socks5h") and parts.port and "@" not in parts.netloc:
            return f"socks5h://{f'[{address}]' if address.version == 6 else address}:{parts.port}"
    except ValueError:
        pass
    raise InvalidInput("a route is a SOCKS 5 server's IP address and port, with no password: socks5://127.0.0.1:9050")


class AnonymousRouteSensor:
    def __init__(self, settings: Callable[[], Settings]) -> None:
        self._settings = settings

    def read(self, signals: Set[Signal]) -> Mapping[Signal, Reading]:
        if Signal.ANONYMOUS_PATH not in signals:
            return {}
        settings = self._settings()
        if settings.route is None:
            return {Signal.ANONYMOUS_PATH: Reading(False, "no route is set")} if settings.anonymous else {}
        if not extras.is_installed("extensions"):
            return {Signal.ANONYMOUS_PATH: Reading(False, extras.advice("extensions", "the anonymous route"))}
        up = answers(settings.route)
        return {Signal.ANONYMOUS_PATH: Reading(up, f"{settings.route} {'answers' if up else 'does not answer'}")}

    def watch(self, signals: Set[Signal], changed: Callable[[], None]) -> None:
        return None


def answers(route: str | None) -> bool:
    """Whether a SOCKS 5 server is there and will serve us."""
    import socket

    parts = urlsplit(route or "")
    try:
        with socket.create_connection((parts.hostname, parts.port or 0), timeout=2) as connection:
            connection.sendall(b"\x05\x01\x00")
            return connection.recv(2) == b"\x05\x00"
    except OSError:
        return False
