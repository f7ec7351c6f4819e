"""Blocking code that runs in a thread for an async caller, and can have that caller await things for it."""

import threading
from collections.abc import Awaitable, Callable
from contextvars import copy_context
from queue import SimpleQueue
from typing import Any, Protocol, TypeVar

T = TypeVar("T")


class Wait(Protocol):
    def __call__(self, call: Callable[[], Awaitable[T]], /) -> T:
        """Have the async caller await `call()`, and block until it has."""


async def relay(function: Callable[[Wait], T], on_cancel: Callable[[], object] | None = None) -> T:
    """Call `function` in a thread of its own, since one from a pool could be waiting for a lock of the caller's.

    What it waits for is awaited in the caller's own task, and so never after the caller has gone on. If the caller
    is cancelled, `on_cancel` is called, the function's next wait raises, and the function is still seen to its end.
    """
    import asyncio

    loop = asyncio.get_running_loop()
    requests: asyncio.Queue[Callable[[], Awaitable[Any]] | None] = asyncio.Queue()
    answers: SimpleQueue[Callable[[], Any]] = SimpleQueue()

    def wait(call: Callable[[], Awaitable[Any]], /) -> Any:
        loop.call_soon_threadsafe(requests.put_nowait, call)
        return answers.get()()

    def work() -> None:
        try:
            answers.put(_returning(function(wait)))
        except BaseException as error:
            answers.put(_raising(error))
        loop.call_soon_threadsafe(requests.put_nowait, None)

    threading.Thread(target=copy_context().run, args=(work,), name="bide-relay", daemon=True).start()
    cancellation, delivered = None, False
    while True:
        try:
            request = await requests.get()
        except asyncio.CancelledError as error:
            if cancellation is None and on_cancel:
                on_cancel()
            cancellation = error
            continue
        if request is None:
            break
        if cancellation and not delivered:
            answers.put(_raising(cancellation))
            delivered = True
        else:
            answers.put(await _outcome_of(request))
    if cancellation:
        raise cancellation
    result: T = answers.get()()
    return result


async def _outcome_of(call: Callable[[], Awaitable[T]]) -> Callable[[], T]:
    try:
        return _returning(await call())
    except GeneratorExit:
        raise
    except BaseException as error:
        return _raising(error)


def _returning(value: T) -> Callable[[], T]:
    return lambda: value


def _raising(error: BaseException) -> Callable[[], Any]:
    def throw() -> None:
        raise error

    return throw
