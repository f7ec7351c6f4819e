"""What a worker process does: load handlers, and run the batches that it is sent."""

import os
import sys
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TextIO

from bide.execution.runners import wires
from bide.execution.runners.frames import STOP, Assignment, Channel, Declined, Loaded
from bide.execution.runners.handlers import Brief, Handler, Target, run_past_exits
from bide.execution.runners.tail import Tail
from bide.model.clock import Clock
from bide.model.errors import BideError
from bide.model.units import Millis
from bide.model.work import Attempt, Cleaning, Commit, Committed, Outcome, Progressed

_SHOW_OUTPUT_EVERY = 0.25


class _Tee:
    """What a handler prints goes where the owner's output does, and its end is kept with the attempt."""

    def __init__(self, stream: TextIO, keep: Callable[[str], None]) -> None:
        self._stream, self._keep = stream, keep

    def write(self, text: str) -> int:
        with suppress(OSError):  # nobody reads the owner's output any more, which is no fault of the job's
            self._stream.write(text)
        self._keep(text)
        return len(text)

    def flush(self) -> None:
        with suppress(OSError):
            self._stream.flush()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


class WorkerLink:
    brief: Brief
    isolated = True

    def __init__(self, channel: Channel, clock: Clock) -> None:
        self._channel, self.now, self.awake = channel, clock.wall, clock.awake
        self._pid = os.getpid()
        self._recalled = self._stopped = 0  # the latest slot of each order, which can arrive before its assignment
        self._ordered = threading.Condition()
        self._committing = threading.Lock()
        self._cancel: Callable[[], object] | None = None
        self._loop: Any = None
        self._run: int | None = None
        self._tail: Tail | None = None
        self._showing: threading.Timer | None = None
        self._output_guard = threading.RLock()

    @property
    def stopping(self) -> bool:
        return self._stopped == self.brief.slot

    def sleep(self, length: Millis) -> None:
        with self._ordered:
            self._ordered.wait_for(lambda: self.stopping, length / 1000)

    def tell(self, news: Cleaning | Progressed) -> None:
        if isinstance(news, Cleaning):
            self._recalled = self.brief.slot
        if self._run == (news.outcome.run if isinstance(news, Cleaning) else news.run):
            self._channel.send(news)

    def commit(self, commit: Commit) -> Committed:
        with self._committing:
            self._channel.send(commit)
            answer = self._channel.receive_one()
        assert isinstance(answer, Committed)
        return answer

    def obey(self, orders: TextIO) -> None:
        for line in orders:
            order, slot = line.split()
            with self._ordered:
                self._recalled = int(slot)
                if order == STOP:
                    self._stopped = int(slot)
                    if self._cancel and self.stopping:
                        self._cancel()
                self._ordered.notify_all()
        os._exit(1)  # the owner has gone

    def work(self, assignment: Assignment, handler: Handler) -> None:
        self.brief = assignment.brief
        for index, attempt in enumerate(assignment.attempts):
            if index and (self._recalled == self.brief.slot or time.monotonic() > assignment.start_by):
                self._channel.send(Declined())
                return
            self._run = attempt.run
            outcome = self._call_async(handler, attempt) if handler.is_async else handler.call(attempt, self)
            if os.getpid() != self._pid:  # the handler forked, and its child has come back here
                os._exit(0)
            self._run = None
            if self._tail:
                self._attach_output(outcome)
            self._channel.send(outcome)

    def _call_async(self, handler: Handler, attempt: Attempt) -> Outcome:
        import asyncio

        async def call() -> Outcome:
            task, loop = asyncio.current_task(), asyncio.get_running_loop()
            assert task is not None
            with self._ordered:
                self._cancel = lambda: loop.call_soon_threadsafe(task.cancel)
                if self.stopping:
                    self._cancel()
            try:
                return await handler.call_async(attempt, self)
            finally:
                self._cancel = None

        # One for the worker's life, as clients are bound to their loop.
        self._loop = self._loop or asyncio.Runner().get_loop()
        return run_past_exits(self._loop, call())

    def keep_output(self, text: str) -> None:
        if self._run is None or os.getpid() != self._pid:
            return
        with self._output_guard:
            self._tail = self._tail or Tail()
            self._tail.add(text.encode(errors="replace"))
            if self._showing is None:
                self._showing = threading.Timer(_SHOW_OUTPUT_EVERY, self._show_output)
                self._showing.daemon = True
                self._showing.start()

    def _show_output(self) -> None:
        with self._output_guard:
            self._showing = None
            if self._tail and (run := self._run) is not None:
                self._channel.send(Progressed(self.brief.slot, run, output=self._tail.text()))

    def _attach_output(self, outcome: Outcome) -> None:
        with self._output_guard:
            tail, self._tail = self._tail, None
        outcome.output = ((tail and tail.text()) or "") + (outcome.output or "")


def _fault(error: BaseException) -> str:
    """Its kind and place. The words of the app's own error may quote a secret, and this is shown and logged."""
    if isinstance(error, BideError | ImportError | SyntaxError):
        return f"{type(error).__name__}: {error}"
    place = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__} in {os.path.basename(place.filename)}, line {place.lineno}"


def serve(socket_number: int, orders_number: int, load: Callable[[Target], Handler], clock: Clock) -> None:
    channel, orders_number = Channel(wires.inherited(socket_number)), wires.passed_for_reading(orders_number)
    link = WorkerLink(channel, clock)
    threading.Thread(target=link.obey, args=(os.fdopen(orders_number),), daemon=True).start()
    for name in ("stdout", "stderr"):
        if stream := getattr(sys, name):
            stream.reconfigure(line_buffering=True, errors="backslashreplace")
            setattr(sys, name, _Tee(stream, link.keep_output))
    handlers: dict[str, Handler] = {}
    while True:
        try:
            frame = channel.receive_one()
        except (EOFError, OSError):
            return
        if isinstance(frame, Assignment):
            link.work(frame, handlers[frame.brief.handler])
        elif isinstance(frame, Target):
            try:
                handlers[frame.handler] = load(frame)
            except BaseException as error:
                channel.send(Loaded(f"a worker could not import it ({_fault(error)})"))
            else:
                channel.send(Loaded())
