"""What a host offers its extensions: permissions of its own, brokered calls and events."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from bide.model.extension_views import ExtensionChange
from bide.model.units import Millis

SENSITIVE = ("camera", "microphone", "clipboard", "local-discovery")
FOREGROUND = "foreground"
NOTICES = "notices"
IN_FOREGROUND = "in the foreground: "
ANY_EVENT = "*"

if TYPE_CHECKING:
    from bide.execution.http import Response


class Permission(NamedTuple):
    phrase: str
    background: bool


class Call(NamedTuple):
    invoke: Callable[[str, str], Any]  # It is given the extension's id, and its arguments as JSON.
    needs: str
    timeout: Millis | None = None


class OfferedEvent(NamedTuple):
    phrase: str
    data: Callable[[str], Any] | None
    needs: str | None


class Bench(Protocol):
    """The surroundings of an extension that its author is trying out."""

    secrets: dict[str, str]

    def refused(self, message: str) -> None: ...

    def printed(self, text: str) -> None: ...

    def answer(self, method: str, url: str, headers: dict[str, str], content: bytes) -> "Response | None":
        """An answer in place of the network's, or None to let the request out."""


class Offers:
    def __init__(self) -> None:
        self.permissions: dict[str, Permission] = {}
        self.calls: dict[str, Call] = {}
        self.events: dict[str, OfferedEvent] = {}
        self.version: str | None = None
        self.listeners: list[Callable[[ExtensionChange], None]] = []
        self.bench: Bench | None = None

    def tell(self, change: ExtensionChange) -> None:
        for listener in list(self.listeners):
            listener(change)
