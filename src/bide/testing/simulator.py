"""The simulator."""

import os
import random
import tempfile
import threading
from collections.abc import Awaitable, Callable
from contextlib import ExitStack, suppress
from datetime import UTC, datetime
from functools import partial
from typing import Any, Self, TypeVar

from bide.api.app import App
from bide.engine.owner import Goal
from bide.engine.ports import Purpose
from bide.engine.step import Engine, Step
from bide.extensions.witness import Witness
from bide.model.device import Level, Signal
from bide.model.errors import Conflict, StoreError
from bide.model.units import DAY, Duration, DurationLike, Millis, one_of, to_datetime, to_millis
from bide.rules.admission import earliest
from bide.rules.readings import parse_levels
from bide.runtime.wiring import surroundings
from bide.store import history, meta
from bide.testing.lockstep import LockstepRunner, Relay, Turn
from bide.testing.world import SimClock, SimFiles, SimSensor

T = TypeVar("T")
_MOST_STEPS_AT_ONE_INSTANT = 200_000
_LONGEST_WAIT = 30 * DAY


class Simulator:
    """Takes over an app's store, clock and sensors, and is its owner. Nothing happens between calls.

    The device starts on mains power, online and unmetered. `wakeups` counts how often a timer has woken the owner.
    """

    def __init__(
        self,
        app: App,
        *,
        start: datetime = datetime(2030, 1, 1, tzinfo=UTC),
        seed: int = 0,
        store: str | None = None,
        workers: bool = False,
    ) -> None:
        self.app, self.wakeups, self._workers = app, 0, workers
        self._clock, self.sensor = SimClock(to_millis(start)), SimSensor()
        self._files = SimFiles(self._clock)
        self._turns: list[Turn | Relay] = []
        self._engine: Engine | None = None
        self._owning = ExitStack()
        self._down = self._woken = self._dying = False
        self._step_at: Millis | None = None
        self._last = Step(None, True)
        self._folder = tempfile.TemporaryDirectory(prefix="bide-")
        runtime = self._runtime = app.internals.runtime
        self._before = (runtime.clock, runtime.random, runtime.system_sensors, runtime.own_sensors, runtime.placed_at)
        runtime.clock, runtime.random = self._clock, random.Random(seed).random
        runtime.system_sensors, runtime.own_sensors = [self.sensor], ()
        self._witness, runtime.witness = runtime.witness, Witness(self._folder.name)
        runtime.place(None if store else self._folder.name, store)
        app.internals.driver = _Driver(self._start_session, self._until, self._has_ended, self._in_thread)
        if runtime.database and not store:
            runtime.instead_of_joining = lambda caller, runs, store: store()
        runtime.store.migrate()
        runtime.migrate_tables()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Give the app back as it was."""
        self.crash()
        for turn in self._turns:
            turn.unwind()
        runtime = self._runtime
        runtime.clock, runtime.random, runtime.system_sensors, runtime.own_sensors, store = self._before
        runtime.witness, runtime.instead_of_joining = self._witness, None
        runtime.place(None, store)
        self.app.internals.driver = None
        self._folder.cleanup()

    @property
    def now(self) -> datetime:
        return to_datetime(self._clock.now)

    def run(self) -> None:
        """Do all that can be done without time passing."""
        if self._engine is None and not self._down:
            self._boot(Purpose())
        self._woken = True
        self._settle()

    def advance(self, length: DurationLike) -> None:
        """Let time pass with the device awake."""
        end = self._clock.waked + Duration.parse(length)
        self.run()
        while self._clock.waked < end:
            self._leap(end)

    def suspend(self, length: DurationLike) -> None:
        """Put the device to sleep, and wake it."""
        self.run()
        slept = Duration.parse(length)
        self._clock.now += slept
        self._clock.slept += slept
        self.run()

    def set_clock(self, instant: datetime) -> None:
        """Set the wall clock, forward or back. No time passes."""
        self.run()
        self._clock.now = to_millis(instant)
        self.run()

    def set(self, **levels: Level | None) -> None:
        """Change what the sensors read, such as `power="battery", battery=15`. None makes a reading unknown."""
        network = levels.pop("network_id", None)
        changes: dict[Signal, Level | None] = {} if network is None else {Signal.NETWORK_ID: network}
        changes |= {
            Signal(one_of(name, "a reading", list(Signal))): None for name, level in levels.items() if level is None
        }
        changes |= parse_levels({name: level for name, level in levels.items() if level is not None})
        self.sensor.change(changes)
        if self._engine is not None:
            self._readings.forget()  # A test need not wait for the last readings to grow old.
            self._settle()

    def touch(self, path: str | os.PathLike[str]) -> None:
        """Change a file, as far as Watch triggers can tell."""
        self._files.touch(os.path.abspath(path))
        self._settle()

    def break_watches(self, problem: str | None = "the queue of changes overflowed") -> None:
        """Make every file watch fail, until this is called with None."""
        self._files.break_watches(problem)
        self._settle()

    def crash(self) -> None:
        """Kill the owner. Time can then pass with none, until `restart`."""
        for turn in self._turns:
            turn.alive = False
        self._owning.close()
        if self._engine and self._runtime.store.shared:
            with self._runtime.store.write() as db:  # The wait for the dead owner's lease is left out.
                meta.set_lease(db, self._engine.lease.id or 0, None)
        self._engine, self._step_at, self._down = None, None, True

    def stop(self, grace: DurationLike | None = None) -> None:
        """Shut the owner down cleanly. Time passes for as long as that takes."""
        if engine := self._engine:
            engine.stop(Duration.optional(grace, "grace"))
            self.run()
            while engine.slots.active and self._engine:
                self._leap(None)
            if self._engine:
                with suppress(StoreError):  # A real owner also leaves when it cannot sign off.
                    engine.leave()
        self.crash()

    def restart(self) -> None:
        """Start a new owner, after crashing the old one if it is still there."""
        self.crash()
        self._down = False
        self.run()

    def block(self, length: DurationLike) -> None:
        """In a handler: be busy for so long, deaf to any request to stop."""
        self._current_turn().block(Duration.parse(length))

    def die(self) -> None:
        """In a handler: kill the process that it runs in, which is a worker or else the owner."""
        turn = self._current_turn()
        self._dying = not turn.kill()
        turn.pause(lambda: False)

    def _current_turn(self) -> Turn:
        turn = next((turn for turn in self._turns if turn.thread is threading.current_thread()), None)
        if not isinstance(turn, Turn):
            raise Conflict("only a handler that the simulator is running can call this")
        return turn

    def _boot(self, purpose: Purpose) -> None:
        runtime = self._runtime
        ownership = runtime.store.ownership()
        if not ownership.take():
            raise Conflict("another owner has the simulator's store")
        self._owning.callback(ownership.release)
        ownership.listen(lambda: None)
        self._readings = runtime.readings()
        runner = LockstepRunner(runtime, self._workers, self._turns, self._new_turn)
        around = surroundings(runtime, runner, self._readings, self._files, ownership.presence)
        self._engine = Engine(runtime.store, around, runtime.limits, purpose, self._notify)
        self._owning.callback(self._engine.close)

    def _new_turn(self, *arguments: Any) -> Turn:
        return Turn(*arguments)

    async def _in_thread(self, function: Callable[[], T]) -> T:
        """Simulated waits take no real time, so they need no thread."""
        return function()

    def _has_ended(self, run: int) -> bool:
        with self._runtime.store.read() as db:
            return not history.active_among(db, [run])

    def _notify(self) -> None:
        self._woken = True

    def _settle(self) -> None:
        for _ in range(_MOST_STEPS_AT_ONE_INSTANT):
            if self._engine is None:
                return
            if turn := next((turn for turn in self._turns if turn.alive and not turn.done and turn.may_go_on()), None):
                turn.take_turn()
                self._turns[:] = [turn for turn in self._turns if not turn.done]
                if self._dying:
                    self._dying = False
                    self.crash()
            elif self._woken or (self._step_at is not None and self._step_at <= self._clock.waked):
                self._woken = False
                self._last = step = self._engine.step()
                self._step_at = None if step.wait is None else self._clock.waked + step.wait
            else:
                return
        raise Conflict("the jobs never come to rest: does a handler always raise Continue, or enqueue itself?")

    def _leap(self, limit: Millis | None) -> bool:
        """Move on to the next thing that happens, or to `limit`. False if nothing ever will."""
        target = earliest(limit, self._step_at, *(turn.wake_at for turn in self._turns if turn.alive))
        if target is None:
            return False
        self._clock.now += target - self._clock.waked
        self._clock.waked = target
        self.wakeups += target == self._step_at and self._last.idle
        self._settle()
        return True

    def _until(self, reached: Callable[[], bool], timeout: Millis | None) -> bool:
        end = self._clock.waked + (_LONGEST_WAIT if timeout is None else timeout)
        self.run()
        while not reached():
            if self._clock.waked >= end:
                return False
            self._leap(end)
        return True

    def _start_session(self, purpose: Purpose, goal: Goal | None) -> "_Session":
        """The session is the owner if the simulator has none, and otherwise waits on the simulator's."""
        is_owner = self._engine is None and (self._down or goal is None)
        if is_owner:
            self._boot(purpose)
            self.run()

        def reached() -> bool:
            if goal is None:
                return True
            if is_owner:
                return goal(self._last)
            if goal(None):
                return True
            self.run()  # The goal may have made a request.
            return goal(None)

        return _Session(
            self.stop if is_owner else None, None if goal is None else partial(self._until, reached), self._hurry
        )

    def _hurry(self) -> None:
        if self._engine:
            self._engine.slots.hurried = True


class _Driver:
    """Whatever waits in the app lets simulated time pass."""

    def __init__(
        self,
        start: Callable[[Purpose, Goal | None], "_Session"],
        until: Callable[[Callable[[], bool], Millis | None], bool],
        has_ended: Callable[[int], bool],
        in_thread: Callable[[Callable[[], Any]], Awaitable[Any]],
    ) -> None:
        self._start, self._until, self._has_ended, self._in_thread = start, until, has_ended, in_thread

    def start(self, purpose: Purpose, goal: Goal | None, *_: object, **__: object) -> "_Session":
        return self._start(purpose, goal)

    def follow(self, reached: Callable[[], bool], timeout: Millis | None) -> bool:
        return self._until(reached, timeout)

    async def await_run(self, run: int, timeout: Millis | None) -> bool:
        return await self.call_waiting(lambda: self._until(lambda: self._has_ended(run), timeout))

    async def call_waiting(self, function: Callable[[], T]) -> T:
        result: T = await self._in_thread(function)
        return result


class _Session:
    standing_by = False

    def __init__(
        self,
        stop_owner: Callable[[Duration | None], None] | None,
        reach_goal: Callable[[Millis | None], bool] | None,
        hurry: Callable[[], None],
    ) -> None:
        self._stop_owner, self._reach_goal, self._hurry = stop_owner, reach_goal, hurry

    def stop(self, grace: Millis | None) -> None:
        if self._stop_owner:
            self._stop_owner(None if grace is None else Duration(grace))
        self._reach_goal = None

    def hurry(self) -> None:
        self._hurry()

    def notify(self) -> None:
        """The simulator steps whenever it is called."""

    def wait(self, seconds: float | None = None) -> bool:
        if self._reach_goal is None:
            return True
        done = self._reach_goal(None if seconds is None else round(seconds * 1000))
        if done:
            self.stop(0)
        return done
