"""The async form of a method, with the same arguments and result."""

from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from functools import partial, wraps
from typing import Any, Concatenate, ParamSpec, TypeVar

from bide.runtime.client import Runtime

P = ParamSpec("P")
R = TypeVar("R")
Self = TypeVar("Self")
AsyncStop = Callable[[], Awaitable[None]]


def async_form(
    method: Callable[Concatenate[Self, P], R], *, waits: bool = False
) -> Callable[Concatenate[Self, P], Coroutine[Any, Any, R]]:
    """Its class keeps the app's `_runtime`. If the method `waits` for an owner, the class keeps `_control` too."""

    @wraps(method)
    async def form(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> R:
        call = partial(getattr(self, method.__name__), *args, **kwargs)
        result: R = await (self._control.offload_wait(call) if waits else self._runtime.offload(call))
        return result

    form.__name__, form.__qualname__ = f"{method.__name__}_async", f"{method.__qualname__}_async"
    form.__doc__ = f"`{method.__name__}`, without blocking the event loop."
    return form


async def listen_on_loop(
    runtime: Runtime, listen: Callable[[Callable[..., None]], Callable[[], None]], listener: Callable[..., object]
) -> AsyncStop:
    """The async form of a method that calls a listener from another thread, and returns how to stop."""
    import asyncio

    loop = asyncio.get_running_loop()

    def pass_on(*news: object) -> None:
        with suppress(RuntimeError):  # The loop has closed, which must not keep the news from other listeners.
            loop.call_soon_threadsafe(listener, *news)

    starting = asyncio.ensure_future(runtime.offload(partial(listen, pass_on)))
    try:
        stop = await asyncio.shield(starting)
    except asyncio.CancelledError:  # Nobody else will learn how to stop it.
        await runtime.offload(await starting)
        raise
    return partial(runtime.offload, stop)
