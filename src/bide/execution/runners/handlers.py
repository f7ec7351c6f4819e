"""How a runner calls a Python handler, and what it offers the handler in return."""

from collections.abc import Coroutine
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

import msgspec

from bide.model.units import Millis
from bide.model.work import Attempt, Batch, Cleaning, Commit, Committed, Outcome, Progressed

if TYPE_CHECKING:
    import asyncio

T = TypeVar("T")


class Brief(msgspec.Struct, array_like=True):
    """What a handler is told about its batch."""

    slot: int
    job: str
    handler: str
    version: int
    max_attempts: int

    @classmethod
    def of(cls, batch: Batch) -> "Brief":
        return cls(batch.slot, batch.spec.name, str(batch.spec.handler), batch.version, batch.spec.max_attempts)


class Target(msgspec.Struct):
    """How a fresh interpreter finds a handler: what to import, and which store its app is to use."""

    app: str
    handler: str
    store: str
    tenant: str | None
    modules: list[str]
    main_script: str | None = None
    main_package: str | None = None


class Link(Protocol):
    """An attempt's line to its owner."""

    brief: Brief
    isolated: bool

    @property
    def stopping(self) -> bool: ...

    def now(self) -> Millis: ...

    def awake(self) -> Millis: ...

    def sleep(self, length: Millis) -> None:
        """Returns early if the attempt is told to stop."""

    def tell(self, news: Cleaning | Progressed) -> None: ...

    def commit(self, commit: Commit) -> Committed: ...


class Handler(Protocol):
    @property
    def is_async(self) -> bool: ...

    def target(self) -> Target: ...

    def call(self, attempt: Attempt, link: Link) -> Outcome:
        """Never raises."""

    async def call_async(self, attempt: Attempt, link: Link) -> Outcome: ...


def run_past_exits(loop: "asyncio.AbstractEventLoop", coroutine: Coroutine[Any, Any, T]) -> T:
    """`sys.exit` in any task stops its loop. Once that goes on, whoever awaits the task gets it as an exception."""
    task = loop.create_task(coroutine)
    while not task.done():
        with suppress(SystemExit, KeyboardInterrupt):
            loop.run_until_complete(task)
    return task.result()
