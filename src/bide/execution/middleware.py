"""An app's hooks: middleware around each enqueue and each attempt, and the lifespans of its processes."""

import inspect
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    AsyncExitStack,
    ExitStack,
    asynccontextmanager,
    closing,
    contextmanager,
    nullcontext,
)
from typing import Any

import msgspec

from bide.execution.loops import EventLoop
from bide.model.errors import InvalidInput
from bide.model.units import format_size
from bide.model.work import NewRun

MAX_METADATA = 4096
Hook = Callable[..., Any]
"""It returns a context manager, plain or async."""

_NO_MIDDLEWARE = nullcontext()


class Enqueue:
    """Runs of one job that are about to be stored. What middleware puts in `metadata` is stored with each."""

    def __init__(self, runs: Sequence[NewRun]) -> None:
        self.job = runs[0].job
        self.count = len(runs)
        self.metadata: dict[str, str] = {}


class Hooks:
    """In each list, the hook that was added first is the outermost."""

    def __init__(self) -> None:
        self.around_enqueue: list[Hook] = []
        self.around_attempt: list[Hook] = []
        self.lifespans: list[Hook] = []

    @property
    def has_async_lifespan(self) -> bool:
        return _any_is_async(self.lifespans)

    @property
    def has_async_around_enqueue(self) -> bool:
        return _any_is_async(self.around_enqueue)

    def enqueueing(self, runs: Sequence[NewRun]) -> AbstractContextManager[None]:
        """The runs are to be stored within this block, which first gives them their metadata."""
        return self._enqueueing(runs) if self.around_enqueue else _NO_MIDDLEWARE

    def enqueueing_async(self, runs: Sequence[NewRun]) -> AbstractAsyncContextManager[None]:
        """The same for an async caller, in whose task the middleware runs."""
        return self._enqueueing_async(runs) if self.around_enqueue else _NO_MIDDLEWARE

    @contextmanager
    def _enqueueing(self, runs: Sequence[NewRun]) -> Iterator[None]:
        enqueue, failure = Enqueue(runs), _Failure()
        with failure.raised_again(), closing(EventLoop()) as loop, ExitStack() as stack, failure.noted():
            for hook in self.around_enqueue:
                stack.enter_context(loop.as_plain(hook(enqueue)))
            _attach(enqueue.metadata, runs)
            yield

    @asynccontextmanager
    async def _enqueueing_async(self, runs: Sequence[NewRun]) -> AsyncIterator[None]:
        enqueue, failure = Enqueue(runs), _Failure()
        with failure.raised_again():
            async with AsyncExitStack() as stack:
                with failure.noted():
                    for hook in self.around_enqueue:
                        await _enter(stack, hook(enqueue))
                    _attach(enqueue.metadata, runs)
                    yield

    def attempt(self, ctx: object, loop: EventLoop, call: Callable[[], object]) -> object:
        """Call a plain handler within the middleware. Async middleware runs on `loop` meanwhile."""
        with ExitStack() as stack:
            for hook in self.around_attempt:
                stack.enter_context(loop.as_plain(hook(ctx)))
            return call()
        return None  # Middleware has swallowed the handler's exception.

    async def attempt_async(self, ctx: object, call: Callable[[], Awaitable[object]]) -> object:
        async with AsyncExitStack() as stack:
            for hook in self.around_attempt:
                await _enter(stack, hook(ctx))
            return await call()
        return None


class _Failure:
    """Middleware may swallow an enqueue's exception, but the caller must learn that nothing was stored."""

    def __init__(self) -> None:
        self._error: BaseException | None = None

    @contextmanager
    def noted(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            self._error = error
            raise

    @contextmanager
    def raised_again(self) -> Iterator[None]:
        yield
        if self._error is not None:
            raise self._error


def as_hook(function: Callable[..., Any], what: str) -> Hook:
    """From a generator function that yields once, plain or async, or a function that returns a context manager."""
    if not callable(function) or inspect.iscoroutinefunction(function):
        raise InvalidInput(f"{what} takes a function that yields once, and {function!r} does not: add a `yield`")
    if inspect.isasyncgenfunction(function):
        return asynccontextmanager(function)
    return contextmanager(function) if inspect.isgeneratorfunction(function) else function


def _any_is_async(hooks: Sequence[Hook]) -> bool:
    return any(inspect.isasyncgenfunction(inspect.unwrap(hook)) for hook in hooks)


async def _enter(stack: AsyncExitStack, manager: Any) -> None:
    if hasattr(manager, "__aenter__"):
        await stack.enter_async_context(manager)
    else:
        stack.enter_context(manager)


def _attach(metadata: dict[str, str], runs: Sequence[NewRun]) -> None:
    if not metadata:
        return
    for name, value in metadata.items():
        if not isinstance(name, str) or not isinstance(value, str):
            raise InvalidInput(f"metadata maps text to text, but {name!r} has a {type(value).__name__}: use str()")
    if sum(len(name) + len(value) for name, value in metadata.items()) > MAX_METADATA:
        raise InvalidInput(f"a run's metadata may be {format_size(MAX_METADATA)}: pass more than that as an argument")
    encoded = msgspec.json.encode(metadata).decode()
    for run in runs:
        run.metadata = encoded
