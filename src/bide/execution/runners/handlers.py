"""How a runner calls a Python handler, and what it offers the handler in return."""

from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, Protocol

import msgspec

from bide.execution.lifespan import Lifespan
from bide.model.units import Millis
from bide.model.work import Attempt, Batch, Cleaning, Commit, Committed, Outcome, Progressed

if TYPE_CHECKING:
    import asyncio


class Brief(msgspec.Struct, array_like=True, gc=False):
    """What a handler is told about its batch."""

    slot: int
    job: str
    handler: str
    version: int
    max_attempts: int
    idempotent: bool

    @classmethod
    def of(cls, batch: Batch) -> "Brief":
        spec = batch.spec
        return cls(batch.slot, spec.name, str(spec.handler), batch.version, spec.max_attempts, spec.idempotent)


class Target(msgspec.Struct):
    """How a fresh interpreter finds a handler: what to import, and which store its app is to use."""

    app: str
    handler: str
    store: str
    tenant: str | None
    modules: list[str]  # Here `__main__` stands for the owner's script.
    main_script: str | None = None
    main_module: str | None = None  # The script's name, if it was started with `python -m`.


class Link(Protocol):
    """An attempt's line to its owner."""

    brief: Brief
    isolated: bool
    lifespan: Lifespan

    @property
    def stopping(self) -> bool: ...

    def now(self) -> Millis: ...

    def awake(self) -> Millis: ...

    def sleep(self, length: Millis) -> None:
        """Returns early if the attempt is told to stop."""

    async def sleep_async(self, length: Millis) -> None: ...

    def cancelling_on_stop(self) -> AbstractContextManager["asyncio.Task[Any]"]:
        """Within the block, the current task is cancelled if the attempt is told to stop."""

    def output_not_kept(self) -> AbstractContextManager[None]:
        """What is printed within the block is no part of the attempt's output."""

    def tell(self, news: Cleaning | Progressed) -> None: ...

    def commit(self, commit: Commit) -> Committed: ...

    def commit_async(self, commit: Commit) -> "asyncio.Future[Committed]": ...


class Handler(Protocol):
    @property
    def is_async(self) -> bool: ...

    def target(self) -> Target: ...

    def call(self, attempt: Attempt, link: Link) -> Outcome:
        """Never raises."""

    async def call_async(self, attempt: Attempt, link: Link) -> Outcome: ...
