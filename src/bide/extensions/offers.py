"""What a host offers its extensions: permissions of its own, brokered calls and events."""

from collections.abc import Callable
from typing import Any, NamedTuple

SENSITIVE = ("camera", "microphone", "clipboard", "local-discovery")
FOREGROUND = "foreground"
IN_FOREGROUND = "in the foreground: "
ANY_EVENT = "*"


class Permission(NamedTuple):
    phrase: str
    background: bool


class Call(NamedTuple):
    invoke: Callable[[str, str], Any]  # given the extension's id, and its arguments as JSON
    needs: str


class OfferedEvent(NamedTuple):
    phrase: str
    data: Callable[[str], Any] | None
    needs: str | None


class Offers:
    def __init__(self) -> None:
        self.permissions: dict[str, Permission] = {}
        self.calls: dict[str, Call] = {}
        self.events: dict[str, OfferedEvent] = {}
