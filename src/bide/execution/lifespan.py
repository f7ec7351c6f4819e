"""What the attempts of one process share: an event loop, and the resources that the app's lifespans yield."""

import logging
import threading
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from contextvars import Context
from types import MappingProxyType
from typing import Any

from bide.execution.loops import EventLoop
from bide.execution.middleware import Hook
from bide.model.errors import InvalidInput

EXIT_PATIENCE = 10.0
"""The seconds that a process's lifespans get to end."""


class Lifespan:
    """It begins before the first attempt, so that a process which runs none opens nothing."""

    def __init__(self, loop: EventLoop) -> None:
        self.loop = loop
        self.entered = 0
        self._resources: dict[str, Any] = {}
        self.resources: Mapping[str, Any] = MappingProxyType(self._resources)
        self._stack = ExitStack()
        self._variables = Context()  # A lifespan ends in another thread, and may reset a context variable there.
        self._guard = threading.Lock()

    def enter(self, hooks: Sequence[Hook]) -> None:
        """Enter those that have not been entered. It blocks, so it is never called on the loop."""
        with self._guard:
            for hook in hooks[self.entered :]:
                self._variables.run(self._enter, hook)
                self.entered += 1

    def _enter(self, hook: Hook) -> None:
        with ExitStack() as stack:
            yielded = stack.enter_context(self.loop.as_plain(hook()))
            if not isinstance(yielded, Mapping | None):
                raise InvalidInput(f"a lifespan yields a dict of resources or nothing, not a {type(yielded).__name__}")
            self._resources.update(yielded or {})
            self._stack.push(stack.pop_all())

    def close(self) -> None:
        with self._guard:
            try:
                self._variables.run(self._stack.close)
            except Exception:
                logging.getLogger("bide").exception("a lifespan failed as it ended")
        self.loop.close()
