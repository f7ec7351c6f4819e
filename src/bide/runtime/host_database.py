"""A framework's database as an app's store."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from typing import TypeVar

T = TypeVar("T")


class HostDatabase(ABC):
    """Give one as `App(store=...)`, and every enqueue joins the framework's open transaction by itself."""

    @abstractmethod
    def address(self) -> str:
        """The store's address. It is asked at each use, since a test runner may point the framework elsewhere."""

    @abstractmethod
    def connection(self) -> object:
        """The calling thread's connection, of a plain kind that `options(connection=...)` takes."""

    @abstractmethod
    def in_transaction(self) -> bool:
        """Whether the calling code has a transaction open on that connection."""

    def holds_store(self) -> bool:
        """False if the address is a stand-in for a database that other connections cannot reach."""
        return True

    def keeps_connections(self) -> bool:
        """Whether Bide may keep idle connections open. They would keep a test runner from dropping its database."""
        return True

    def on_event_loop(self) -> bool:
        """Whether the calling code runs on an event loop, where `block_on` cannot be used."""
        import asyncio

        try:
            asyncio.get_running_loop()
        except RuntimeError:
            return False
        return True

    def offload(self, function: Callable[[], T]) -> Awaitable[T] | None:
        """For async code: call `function` in the thread that has its transaction. With None, any thread will do."""
        return None

    def block_on(self, call: Callable[[], Awaitable[T]]) -> T:
        """Await `call()` from plain code, so that it shares this thread's transaction."""
        import asyncio

        async def awaited() -> T:
            return await call()

        return asyncio.run(awaited())
