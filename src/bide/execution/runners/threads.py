"""Running handlers in this process: plain ones in threads, and async ones on an event loop."""

import logging
import threading
from typing import TYPE_CHECKING

from bide.execution.lifespan import EXIT_PATIENCE, Lifespan
from bide.execution.loops import EventLoop
from bide.execution.runners.handlers import Handler
from bide.execution.runners.shifts import Shift
from bide.execution.runners.thread_pool import ThreadPool

if TYPE_CHECKING:
    import asyncio

BEGIN_PATIENCE = 5.0
"""The seconds after which an attempt that has not begun is taken from its blocked loop or worker."""


class ThreadRunner:
    """If a handler blocks our event loop, later attempts get another, with a lifespan of its own."""

    def __init__(self, loop: "asyncio.AbstractEventLoop | None" = None) -> None:
        self.shifts: dict[int, Shift] = {}  # They are keyed by slot.
        self._lifespan = Lifespan(EventLoop(loop))
        self._retired: set[Lifespan] = set()  # Each ends with the last of its shifts.
        self._threads = ThreadPool()
        self._on_loop: set[Shift] = set()
        self._watchdog: threading.Timer | None = None
        self._guard = threading.RLock()

    def start(self, shift: Shift, handler: Handler) -> None:
        with self._guard:
            self._admit(shift)
            if not handler.is_async:
                self._threads.submit(lambda: self._work(shift, handler))
                return
            self._on_loop.add(shift)
            if shift.lifespan.loop.is_own:
                shift.when_stuck = self._leave_loop_if_blocked
                self._watch()
        shift.lifespan.loop.launch(self._work_async(shift, handler))

    def run_here(self, shift: Shift, handler: Handler) -> None:
        """Work through a plain handler's shift in the calling thread."""
        with self._guard:
            self._admit(shift)
        self._work(shift, handler)

    def _admit(self, shift: Shift) -> None:
        shift.lifespan = self._lifespan
        self.shifts[shift.brief.slot] = shift

    def _work(self, shift: Shift, handler: Handler) -> None:
        try:
            shift.work(handler)
        finally:
            self._forget(shift)

    async def _work_async(self, shift: Shift, handler: Handler) -> None:
        try:
            await shift.work_async(handler)
        finally:
            self._on_loop.discard(shift)
            self._forget(shift)

    def _forget(self, shift: Shift) -> None:
        del self.shifts[shift.brief.slot]
        if self._retired:
            self._end_unused_lifespans()

    def _watch(self) -> None:
        """Look again later at the shifts that have not begun, if another could be what keeps them waiting."""
        waiting = [shift for shift in self._on_loop.copy() if shift.began_at is None] if self._watchdog is None else []
        if waiting and len(self._on_loop) > 1:
            self._watchdog = threading.Timer(BEGIN_PATIENCE, self._look_at, args=(waiting,))
            self._watchdog.daemon = True
            self._watchdog.start()

    def _look_at(self, waiting: list[Shift]) -> None:
        with self._guard:
            self._watchdog = None
            if late := [shift for shift in waiting if shift.began_at is None and not shift.stopping]:
                self._replace_loop(late[0].lifespan)
            self._watch()

    def _leave_loop_if_blocked(self, stuck: Shift) -> None:
        """A handler that will not stop may be blocking its loop, and with it the attempts beside it."""
        with self._guard:
            task = stuck.task
            if task is None or task.done():
                return
            is_blocker = stuck.lifespan.loop.running_task() is task
            if is_blocker or not task.cancelling():  # A loop that is turning would have delivered the stop.
                self._replace_loop(stuck.lifespan)
            if not is_blocker:
                return
            # A task cannot move to another loop. Those that may not be repeated wait, and finish if the loop is freed.
            for shift in self._beside(stuck.lifespan):
                if shift is not stuck and shift.brief.idempotent:
                    shift.give_up(f"{stuck.brief.job} blocked its event loop")

    def _replace_loop(self, blocked: Lifespan) -> None:
        if blocked is not self._lifespan:
            return
        task, shifts = blocked.loop.running_task(), self._beside(blocked)
        blocker = next((shift.brief.job for shift in shifts if task is not None and shift.task is task), "a handler")
        logging.getLogger("bide").warning("%s blocks the event loop, so later async attempts get another", blocker)
        self._lifespan = Lifespan(EventLoop())
        self._retired.add(blocked)
        for shift in shifts:
            shift.release_unless_begun()

    def _beside(self, lifespan: Lifespan) -> list[Shift]:
        return [shift for shift in self._on_loop.copy() if shift.lifespan is lifespan]

    def _end_unused_lifespans(self) -> None:
        with self._guard:
            unused = self._retired - {shift.lifespan for shift in self.shifts.copy().values()}
            self._retired -= unused
        for lifespan in unused:
            _end_in_background(lifespan)

    def close(self) -> None:
        """A lifespan that stuck attempts still use ends when they do."""
        self._threads.close()
        if watchdog := self._watchdog:
            watchdog.cancel()
        if any(shift.lifespan is self._lifespan and not shift.is_over for shift in self.shifts.copy().values()):
            with self._guard:
                self._retired.add(self._lifespan)
            self._end_unused_lifespans()
        else:
            _end_in_background(self._lifespan).join(EXIT_PATIENCE)

    def end_lifespan_here(self) -> None:
        """For a worker, where a lifespan may have made something that only the main thread may close."""
        self._lifespan.close()


def _end_in_background(lifespan: Lifespan) -> threading.Thread:
    """Ending blocks, and may need the very loop that asks for it."""
    thread = threading.Thread(target=lifespan.close, name="bide-lifespan", daemon=True)
    thread.start()
    return thread
