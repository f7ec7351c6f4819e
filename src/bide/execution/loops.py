"""The event loop on which a process runs async handlers, middleware and lifespans."""

import threading
from collections import deque
from collections.abc import Coroutine, Iterator
from contextlib import AbstractAsyncContextManager, AbstractContextManager, contextmanager, suppress
from contextvars import Context, copy_context
from typing import TYPE_CHECKING, Any

from bide.model.errors import InvalidInput

if TYPE_CHECKING:
    import asyncio
    from concurrent.futures import Future

_UNSET = object()


class EventLoop:
    """The host's loop if it has given one, or else our own, which starts in a thread when it is first needed."""

    def __init__(self, hosts: "asyncio.AbstractEventLoop | None" = None) -> None:
        self.is_own = hosts is None
        self._loop = hosts
        self._guard = threading.Lock()
        self._ended: asyncio.Future[None] | None = None
        self._submitted: set[object] = set()  # A loop keeps only weak references to its tasks.
        self._to_launch: deque[Coroutine[Any, Any, None]] = deque()
        self._launch_is_due = False

    def submit(self, coroutine: Coroutine[Any, Any, Any]) -> "Future[Any]":
        import asyncio

        future = asyncio.run_coroutine_threadsafe(coroutine, self._loop or self._start())
        self._submitted.add(future)
        future.add_done_callback(self._submitted.discard)
        return future

    def launch(self, coroutine: Coroutine[Any, Any, None]) -> None:
        """The same with no future to wait on. Coroutines that come together wake the loop only once."""
        self._to_launch.append(coroutine)
        if not self._launch_is_due:
            self._launch_is_due = True
            loop = self._loop or self._start()
            try:
                loop.call_soon_threadsafe(self._launch_all, loop)
            except RuntimeError:  # The host's loop has closed, which the next caller must hear too.
                self._launch_is_due = False
                raise

    def _launch_all(self, loop: "asyncio.AbstractEventLoop") -> None:
        self._launch_is_due = False  # It comes first, so that one which is added meanwhile is not left behind.
        while self._to_launch:
            task = loop.create_task(self._to_launch.popleft())
            self._submitted.add(task)
            task.add_done_callback(self._submitted.discard)

    def running_task(self) -> "asyncio.Task[Any] | None":
        """The task that has the loop at this instant, as another thread sees it."""
        import asyncio

        return asyncio.current_task(self._loop) if self._loop else None

    def as_plain(self, manager: Any) -> AbstractContextManager[Any]:
        """A context manager of either kind, for use in a thread other than the loop's."""
        if isinstance(manager, AbstractContextManager):
            return manager
        if isinstance(manager, AbstractAsyncContextManager):
            return self._held(manager)
        raise InvalidInput(f"a hook must yield once or return a context manager, but one returned {manager!r:.50}")

    @contextmanager
    def _held(self, manager: AbstractAsyncContextManager[Any]) -> Iterator[Any]:
        """One task enters and leaves the manager, as task groups and context variables require."""
        import asyncio
        from concurrent.futures import FIRST_COMPLETED, Future, wait

        entered: Future[tuple[Any, Context]] = Future()
        left: Future[BaseException | None] = Future()

        async def hold() -> tuple[BaseException | None, Context]:
            try:
                async with manager as value:
                    entered.set_result((value, copy_context()))
                    if error := await asyncio.shield(asyncio.wrap_future(left)):
                        raise error
            except BaseException as error:  # It is returned, since a SystemExit in a task would stop the loop.
                return error, copy_context()
            return None, copy_context()

        holding, tokens = self.submit(hold()), []
        wait([entered, holding], return_when=FIRST_COMPLETED)
        if entered.done():
            value, variables = entered.result()
            tokens = [each.set(setting) for each, setting in variables.items() if each.get(_UNSET) is not setting]
            try:
                yield value
            except BaseException as error:
                left.set_result(error)
            else:
                left.set_result(None)
        failure, variables = holding.result()
        for token in tokens:  # What the manager has undone in its task must not linger in this thread.
            if token.var in variables:
                token.var.set(variables[token.var])
            else:
                token.var.reset(token)
        if failure:
            raise failure

    def _start(self) -> "asyncio.AbstractEventLoop":
        import asyncio

        with self._guard:
            if self._loop is None:
                loop = asyncio.new_event_loop()
                self._ended = loop.create_future()
                threading.Thread(target=_serve, args=(loop, self._ended), name="bide-loop", daemon=True).start()
                self._loop = loop
            return self._loop

    def close(self) -> None:
        """End our own loop, and cancel the tasks that handlers have left on it."""
        ended, self._ended = self._ended, None
        if ended is not None:
            ended.get_loop().call_soon_threadsafe(ended.set_result, None)


def _serve(loop: "asyncio.AbstractEventLoop", ended: "asyncio.Future[None]") -> None:
    import asyncio

    with asyncio.Runner(loop_factory=lambda: loop) as runner:
        while not ended.done():
            # `sys.exit` in any task stops its loop. Once that goes on, whoever awaits the task gets the exception.
            with suppress(SystemExit, KeyboardInterrupt):
                runner.get_loop().run_until_complete(ended)
