"""How blocking code uses an async connection."""

from collections.abc import Awaitable, Callable
from typing import Any, NoReturn

from bide.model.errors import InvalidInput
from bide.system.relay import Wait


def refuse_async(call: Callable[[], Awaitable[Any]] | None = None, /) -> NoReturn:
    raise InvalidInput("that connection is async: use `await job.options(connection=...).enqueue_async(...)`")


class Driven:
    wait: Wait = staticmethod(refuse_async)
    """The thread that is to use an async connection sets this first."""
