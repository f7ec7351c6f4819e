"""What a worker process does: load handlers, and run the batches that it is sent.

It has two channels. The main thread reads the first, imports handlers, and itself calls a plain handler that has the
worker to itself. So whatever must be heard meanwhile comes down the second, which has a thread of its own.
"""

import os
import threading
import time
import traceback
from collections import deque
from collections.abc import Callable
from contextlib import AbstractContextManager
from itertools import count

from bide.execution.runners import wires, worker_signals
from bide.execution.runners.frames import (
    Answer,
    Assignment,
    Began,
    Channel,
    Dismissal,
    Farewell,
    Load,
    Loaded,
    Order,
    Question,
    ToOwner,
)
from bide.execution.runners.handlers import Handler, Target
from bide.execution.runners.logs import Forwarder
from bide.execution.runners.output import Capture, Output
from bide.execution.runners.shifts import Shift
from bide.execution.runners.threads import ThreadRunner
from bide.model.clock import Clock
from bide.model.errors import BideError
from bide.model.work import Attempt, CommitRequest, Committed, Outcome, Report

_MOST_MISSED = 32


class Undeclared(BideError):
    """The handler's modules could be imported, but that did not declare it."""


class WorkerShift(Shift):
    """It reports each outcome before it looks at the clock and starts the next attempt.

    So the owner knows which attempt a crash has cut short. And once a deadline has passed and there is nothing more to
    read, the owner knows that the attempts still waiting will not start, even if this process is frozen.
    """

    def __init__(self, assignment: Assignment, server: "Server") -> None:
        super().__init__(assignment.brief, assignment.attempts, server.report, server.clock)
        self.isolated = assignment.isolated
        self._assignment = assignment
        self._server = server
        self._output = Output(assignment.brief.slot)

    def _begin(self) -> Attempt | None:
        assignment = self._assignment
        if assignment.announced:
            self._server.send(Began(self.brief.slot))
        if assignment.begin_by is not None and time.monotonic() > assignment.begin_by:
            self.stop()
        if attempt := super()._begin():
            self._output.run = attempt.run
            self._server.capture.direct_to(self._output, self.isolated)
        return attempt

    def _next(self, outcome: Outcome) -> Attempt | None:
        if os.getpid() != self._server.pid:  # The handler forked, and its child has come back here.
            os._exit(0)
        if printed := self._server.capture.take(self._output):
            outcome.output = printed + (outcome.output or "")
        with self._guard:
            attempt = super()._next(outcome)
            if attempt is None:
                return None
            self._report_outcomes()
            if time.monotonic() > self._assignment.start_by:
                self.release()
                return None
        self._output.run = attempt.run
        return attempt

    def output_not_kept(self) -> AbstractContextManager[None]:
        return self._server.capture.muted()


class Server:
    def __init__(self, channel: Channel, load: Callable[[Target], Handler], clock: Clock) -> None:
        self.clock = clock
        self.pid = os.getpid()
        self.capture = Capture(self.send)
        self._channel = channel
        self._find = load
        self._handlers: dict[str, Handler] = {}
        self._runner = ThreadRunner()
        self._forwarder = Forwarder(self.send, self.capture.keep)
        self._questions: dict[int, Callable[[Committed], None]] = {}
        self._question_ids = count()
        self._guard = threading.Lock()
        self._isolated: WorkerShift | None = None
        self._missed: deque[Order] = deque(maxlen=_MOST_MISSED)  # These may have overtaken their assignments.

    def send(self, frame: ToOwner) -> None:
        try:  # noqa: SIM105 - `suppress` would cost each attempt more than its frame does.
            self._channel.send(frame)
        except OSError:  # The owner has gone, which ends this process.
            pass

    def report(self, report: Report) -> None:
        if isinstance(report, CommitRequest):
            id = next(self._question_ids)
            self._questions[id] = report.answer
            self.send(Question(id, report.commit))
        else:
            self.send(report)

    def serve(self) -> None:
        for frame in self._channel:
            if isinstance(frame, Assignment):
                self._run_isolated(frame)
            elif isinstance(frame, Load):
                self.send(self._load(frame))
            elif isinstance(frame, Dismissal):
                self._runner.end_lifespan_here()
                self.send(Farewell())
                if frame.to_be_killed:  # Until then, the owner can find this process's children by their parent.
                    threading.Event().wait()
                return

    def obey(self, control: Channel) -> None:
        for frame in control:
            if isinstance(frame, Assignment):
                self._runner.start(WorkerShift(frame, self), self._handlers[frame.brief.handler])
            elif isinstance(frame, Answer):
                self._questions.pop(frame.id)(frame.committed)
            elif isinstance(frame, Order):
                self._follow(frame)
        os._exit(1)  # The owner has gone.

    def _follow(self, order: Order) -> None:
        with self._guard:
            shift = self._runner.shifts.get(order.slot) or self._isolated
            if shift is None or shift.brief.slot != order.slot:
                self._missed.append(order)
                return
        getattr(shift, order.method)()

    def _run_isolated(self, assignment: Assignment) -> None:
        shift, handler = WorkerShift(assignment, self), self._handlers[assignment.brief.handler]
        with self._guard:
            self._isolated = shift
            for order in self._missed:
                if order.slot == assignment.brief.slot:
                    getattr(shift, order.method)()
        if handler.is_async:
            self._runner.start(shift, handler)
        else:
            self._runner.run_here(shift, handler)

    def _load(self, load: Load) -> Loaded:
        name = load.target.handler
        try:
            with self._forwarder.aside(load.log_levels):
                self._handlers[name] = self._find(load.target)
        except Undeclared as error:
            return Loaded(name, str(error), undeclared=True)
        except BaseException as error:
            return Loaded(name, f"a worker could not import it ({_fault(error)})")
        finally:
            worker_signals.leave_to_the_owner()  # The app's module may have set handlers meant for its main process.
        return Loaded(name)


def _fault(error: BaseException) -> str:
    """Its kind and place. The words of the app's own error may quote a secret, and this is shown and stored."""
    if isinstance(error, BideError | ImportError | SyntaxError):
        return f"{type(error).__name__}: {error}"
    place = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__} in {os.path.basename(place.filename)}, line {place.lineno}"


def serve(channel_number: int, control_number: int, load: Callable[[Target], Handler], clock: Clock) -> None:
    worker_signals.leave_to_the_owner()
    server = Server(Channel(wires.inherited(channel_number)), load, clock)
    control = Channel(wires.inherited(control_number))
    threading.Thread(target=server.obey, args=(control,), name="bide-control", daemon=True).start()
    server.capture.install()
    server.serve()
