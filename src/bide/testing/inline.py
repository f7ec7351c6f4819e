"""Handlers that run in the test's own thread, and so on its connections and in its transaction."""

from collections.abc import Awaitable, Callable
from typing import Protocol

from bide.model.units import Millis
from bide.testing.lockstep import Turn


class Stage(Protocol):
    """What an inline turn needs of the test that it runs in."""

    def block_on(self, call: Callable[[], Awaitable[None]]) -> None: ...

    def run_until(self, reached: Callable[[], bool]) -> None:
        """Step the engine, and let time pass, from within a handler."""

    def undo_rolled_back(self) -> None:
        """Take back what was enqueued or emitted in a transaction that has been rolled back."""


class InlineTurn(Turn):
    """It cannot give the thread back in mid-attempt, so while it waits it drives the simulator itself."""

    stage: Stage

    def _start_thread(self) -> None:
        """It has none."""

    def take_turn(self) -> None:
        self.may_go_on = lambda: False
        try:
            if self._handler.is_async:
                self.stage.block_on(self._work_on_own_loop)
            else:
                self._work_in_this_thread()
        finally:
            self.done = True
        self.stage.undo_rolled_back()

    def pause(self, until: Callable[[], bool], wake_at: Millis | None = None) -> None:
        self.wake_at = wake_at
        self.stage.run_until(until)
        self.wake_at = None

    def unwind(self) -> None:
        self.done = True
