"""The owner's loop: stand by until the store is ours, then step and wait, in a thread of its own."""

import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from queue import Empty, SimpleQueue

from bide.engine.step import GATHER, Engine, Step
from bide.engine.work import log
from bide.model.errors import StoreBusy, StoreError
from bide.model.units import MINUTE, SECOND, Millis
from bide.store.base import Ownership, Stop, Store

Wake = Callable[[], None]
Goal = Callable[[Step | None], bool]
"""Whether the caller has what it came for. It is given each step, or None when another owner has made a change."""

_RETRY_STORE_AFTER = 5 * SECOND
_LONGEST_WAIT = 24 * 60 * MINUTE


class Doorbell:
    """Any thread or signal handler may ring it."""

    def __init__(self) -> None:
        self._rings: SimpleQueue[None] = SimpleQueue()

    def ring(self) -> None:
        self._rings.put(None)

    def wait(self, longest: Millis | None) -> None:
        with suppress(Empty):
            if longest != 0:
                self._rings.get(timeout=None if longest is None else min(longest, _LONGEST_WAIT) / 1000)
            for _ in range(self._rings.qsize()):
                self._rings.get_nowait()


class Owner:
    def __init__(
        self,
        store: Store,
        build: Callable[[Ownership, Wake], Engine],
        watch_clock: Callable[[Wake], Stop | None],
        goal: Goal | None,
    ) -> None:
        self._store, self._build, self._watch_clock, self._goal = store, build, watch_clock, goal
        self._ownership = store.ownership()
        self._bell = Doorbell()
        self._grace: Millis | None = None
        self._error: BaseException | None = None
        self._done = threading.Event()
        self._started = threading.Event()
        self.standing_by = not self._ownership.take()

    def start(self) -> None:
        """Return once the owner has made its first step, or is standing by."""
        threading.Thread(target=self._run, name="bide-owner", daemon=True).start()
        self._started.wait()

    def stop(self, grace: Millis) -> None:
        self._grace = grace if self._grace is None else min(grace, self._grace)
        self._bell.ring()

    def wake(self) -> None:
        self._bell.ring()

    def wait(self, seconds: float | None = None) -> bool:
        """Wait for the owner to finish, and raise what ended it, if that was an error."""
        done = self._done.wait(seconds)
        if done and self._error:
            raise self._error
        return done

    def _run(self) -> None:
        try:
            if not self.standing_by or self._stand_by():
                self._own()
        except BaseException as error:
            if self._started.is_set() and self._goal is None:
                log.error("the owner has stopped: %s", error)
            self._error = error
        finally:
            self._ownership.release()
            self._done.set()
            self._started.set()

    def _stand_by(self) -> bool:
        def taken() -> None:
            self.standing_by = False
            self._bell.ring()

        with ExitStack() as stack:
            if self._goal:
                stack.callback(self._store.follow(self._bell.ring))
            self._ownership.stand_by(taken)
            self._started.set()
            while self._grace is None and not (self._goal and self._goal(None)):
                if not self.standing_by:
                    return True
                self._bell.wait(None)
        return False

    def _own(self) -> None:
        with ExitStack() as stack:
            engine = self._build(self._ownership, self._bell.ring)
            stack.callback(engine.close)
            self._ownership.listen(self._bell.ring)  # before the first step, so that no nudge falls between
            stop_watching = self._watch_clock(self._bell.ring)
            if stop_watching:
                stack.callback(stop_watching)
            self._loop(engine, told_of_sleep=stop_watching is not None)
            with suppress(StoreError):
                engine.leave()

    def _loop(self, engine: Engine, told_of_sleep: bool) -> None:
        stepped, complaint, failures_while_stopping = False, None, 0
        while True:
            stopping = self._grace is not None
            if self._grace is not None:
                engine.stop(self._grace)
            self._ownership.give_way()
            try:
                step = engine.step()
            except StoreError as error:
                busy = isinstance(error, StoreBusy)
                if not busy and (self._goal or not stepped):
                    raise
                if not busy and str(error) != complaint:
                    log.error("%s; trying again", complaint := str(error))
                self._started.set()
                failures_while_stopping += stopping and not engine.slots.active
                if failures_while_stopping > 20:
                    return  # the next owner will recover what could not be settled
                self._bell.wait(50 if busy or stopping else _RETRY_STORE_AFTER)
                continue
            stepped, complaint = True, None
            self._started.set()
            self._ownership.announce()
            if stopping and not engine.slots.active and not engine.slots.finished:
                if not engine.slots.stuck:
                    return
                self._done.set()  # the caller may go on, but the lock stays until those threads have ended
            elif not stopping and self._goal and self._goal(step):
                self.stop(_LONGEST_WAIT)
            # Without word of a resume, a wait that does not count sleep must be checked now and then.
            self._bell.wait(step.wait if told_of_sleep or step.wait is None else min(step.wait, MINUTE))
            while engine.expects_more():
                self._bell.wait(GATHER)
