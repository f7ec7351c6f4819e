"""What a host's function can learn of the extension's call that it is answering."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import timedelta

from bide.model.errors import Cancelled, Conflict
from bide.model.units import Duration, DurationLike, Millis

_current: ContextVar["HostCall"] = ContextVar("bide_host_call")


class HostCall:
    """An extension's call on its host. Once it is `stopping`, whatever the function returns is refused."""

    def __init__(self, extension: str, length: Millis, over: threading.Event) -> None:
        self.extension = extension
        self._ends_at = time.monotonic() + length / 1000
        self._over = over

    @property
    def time_left(self) -> timedelta:
        """How long it is until the call's deadline: its own timeout, or the attempt's if that comes first."""
        return timedelta(seconds=max(0.0, self._ends_at - time.monotonic()))

    @property
    def stopping(self) -> bool:
        """Whether the deadline has passed, the attempt has ended or the grant has been withdrawn."""
        return self._over.is_set() or not self.time_left

    def check(self) -> None:
        """Raise Cancelled if the call should stop."""
        if self.stopping:
            raise Cancelled

    def sleep(self, length: DurationLike) -> None:
        """Wait, and raise Cancelled as soon as the call should stop."""
        self._over.wait(min(Duration.parse(length, "the sleep") / 1000, self.time_left.total_seconds()))
        self.check()


@contextmanager
def answering(call: HostCall) -> Iterator[None]:
    token = _current.set(call)
    try:
        yield
    finally:
        _current.reset(token)


def current() -> HostCall:
    call = _current.get(None)
    if call is None:
        raise Conflict("no extension is calling: use current_call() in a function that is offered to extensions")
    return call
