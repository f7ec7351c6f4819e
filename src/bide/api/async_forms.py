"""The async form of a method, with the same arguments and result."""

from collections.abc import Callable, Coroutine
from functools import partial, wraps
from typing import Any, Concatenate, ParamSpec, TypeVar

P = ParamSpec("P")
R = TypeVar("R")
Self = TypeVar("Self")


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
