"""One worker from the owner's side: what it has been given, and the thread that listens to it."""

import logging
import threading
import time
from functools import partial
from typing import Protocol

from bide.execution.lifespan import EXIT_PATIENCE
from bide.execution.runners import logs
from bide.execution.runners.assignments import Method, WorkerExecution
from bide.execution.runners.frames import Answer, Began, Dismissal, Frame, Load, Loaded, Order, Question
from bide.execution.runners.trees import SAMPLE_EVERY, Guardian, Meter, describe_exit
from bide.execution.runners.worker_process import WorkerProcess
from bide.model.limits import Workers
from bide.model.states import Ending
from bide.model.work import RESERVATION, Cleaning, CommitRequest, Committed, Ended, Outcome, Progressed

_GATHER = 0.0005  # The outcomes of a batch are read together, and not with one wakeup each.
_LOAD_PATIENCE = 120.0
_LOOK_EVERY = 1.0
_QUICK = 0.25  # A handler is quick if its attempts take fewer milliseconds than this, on average.
_MOST_QUEUED = 8
_JUST_NOW = 0.002
_ALERT = 0.1  # For so many seconds after an attempt, others may be queued, and the thread must notice their deadlines.
_LINGER = (5.0, 60.0)  # An idle worker stays for between these many seconds: the longer, the more it cost to start.


class Pool(Protocol):
    guard: threading.RLock
    guardian: Guardian
    settings: Workers
    undeclared: set[str]

    def has_room_again(self) -> None: ...

    def remove(self, worker: "Worker") -> None: ...


class Worker:
    """The pool's guard is held for every public call, and taken by the thread whenever it changes anything."""

    def __init__(self, pool: Pool) -> None:
        self.executions: dict[int, WorkerExecution] = {}  # They are keyed by slot.
        self.accepting = True
        self.isolated = False  # What it was last given has it to itself.
        self.thread = threading.Thread(target=self._run, name="bide-worker", daemon=True)
        self._pool = pool
        self._process: WorkerProcess | None = None
        self._loaded: set[str] = set()
        self._loading: dict[str, float] = {}  # Each handler has the time at which it was asked for.
        self._watched: set[WorkerExecution] = set()  # These may have a deadline.
        self._metered: tuple[WorkerExecution, Meter] | None = None
        self._unreported: list[WorkerExecution] = []  # These have ended, and wait for those queued behind them.
        self._runs = 0
        self._paced: str | None = None
        self._pace = 1.0  # That handler's attempts take about so many milliseconds.
        self._linger = _LINGER[0]
        self._idle_since = time.monotonic()
        self._dismissed_at: float | None = None
        self._to_be_killed = False
        self._had_stop = False  # An attempt has ended after a stop, and may have left children.

    def take(self, execution: WorkerExecution) -> None:
        execution.queued = execution.isolated and bool(self.executions)
        self.executions[execution.slot] = execution
        self.isolated = execution.isolated
        if (max_runs := self._pool.settings.max_runs) is not None:
            execution.release_reservations(keep=max_runs - self._runs)
            self._runs += len(execution.open)
            self.accepting = self._runs < max_runs
        if execution.needs_fresh_worker:
            self.accepting = False
        self._send(execution)

    def is_about_to_finish(self, handler: str) -> bool:
        """Whether it has just been given quick attempts of this handler, so that one more should wait behind them.

        That saves waking another process, which costs more than such an attempt does.
        """
        if not (self.accepting and self._pace < _QUICK and 0 < len(self.executions) < _MOST_QUEUED):
            return False
        first, now = next(iter(self.executions.values())), time.monotonic()
        if first.handler_name != handler or handler != self._paced or not first.may_queue or not first.assignment:
            return False
        sent_at = first.assignment.start_by - RESERVATION / 1000
        return now < sent_at + _JUST_NOW and now < self._idle_since + _ALERT / 2

    def order(self, execution: WorkerExecution, method: Method) -> None:
        if execution.assignment is None and method == "recall":
            execution.release_reservations()
        elif execution.assignment is None:
            self._finish(execution)
        elif self._process:
            if method == "kill":
                execution.killed = True
                self.retire(kill=True)
            self._process.control.post(Order(execution.slot, method))

    def retire(self, *, kill: bool = False) -> None:
        """Take no more, and end once the attempts in hand have. `kill` is for what they may have left running."""
        self.accepting = False
        self._to_be_killed |= kill
        self._end_if_due()

    def _end_if_due(self) -> None:
        if self.accepting or self._process is None:
            return
        unfinished = [execution for execution in self.executions.values() if execution.open]
        if any(not execution.killed for execution in unfinished):
            return
        if unfinished or self._loading:
            self._process.tree.kill_soon()
        elif self._dismissed_at is None:
            self._dismissed_at = time.monotonic()
            self._process.channel.post(Dismissal(self._to_be_killed))

    def _send(self, execution: WorkerExecution) -> None:
        process, name = self._process, execution.handler_name
        if process is None or name in self._loading:
            return
        if name not in self._loaded:
            self._loading[name] = time.monotonic()
            process.channel.post(Load(execution.handler.target(), logs.levels()))
            return
        assignment = execution.assign()
        if assignment.announced or execution.queued:
            self._watched.add(execution)
        if not (process.channel if execution.isolated else process.control).post(assignment):
            self.accepting = False  # It died while idle, which is no fault of this run.
            self._finish(execution)

    def _finish(
        self,
        execution: WorkerExecution,
        ending: Ending = Ending.RELEASED,
        error: str | None = None,
        may_pass: bool = False,
    ) -> None:
        del self.executions[execution.slot]
        self._watched.discard(execution)
        if self._metered and self._metered[0] is execution:
            self._metered = None
        self._idle_since = time.monotonic()
        self._report_ended()
        execution.finish(ending, error, may_pass)
        self._end_if_due()
        self._pool.has_room_again()

    # The rest runs in the worker's thread.

    def _run(self) -> None:
        try:
            process = WorkerProcess(self._pool.guardian)
        except OSError as error:
            self._lose(Ending.UNAVAILABLE, f"no worker could be started: {error}")
            return
        with self._pool.guard:
            self._process = process
            for execution in list(self.executions.values()):
                self._send(execution)
            self._end_if_due()
        ending, problem = Ending.DIED, None
        try:
            ending, problem = self._listen(process)
        except (EOFError, OSError):
            pass
        except Exception as fault:  # Whatever it was, the engine must hear that the batches are over.
            problem = f"its worker failed: {fault!r}"
        with self._pool.guard:
            self.accepting = False
            self._process = None
        code = process.end(kill=self._to_be_killed or self._dismissed_at is None)
        self._lose(ending, problem or f"its worker {describe_exit(code)}")

    def _lose(self, ending: Ending, problem: str) -> None:
        """The process and its children are gone, so whatever it had may now run elsewhere."""
        with self._pool.guard:
            self.accepting = False
            self._report_ended()
            for execution in list(self.executions.values()):
                if execution.began_at is not None:
                    self._finish(
                        execution, Ending.OVER_BUDGET if ending is Ending.OVER_BUDGET else Ending.DIED, problem
                    )
                elif execution.handler_name in self._loaded:
                    self._finish(execution)
                else:
                    self._finish(execution, Ending.UNAVAILABLE, problem, may_pass=True)
            self._pool.remove(self)

    def _listen(self, process: WorkerProcess) -> tuple[Ending, str | None]:
        """Returns if the worker is to be killed, and raises EOFError if it has gone."""
        while True:
            now = time.monotonic()
            if self._metered and (overrun := self._metered[1].overrun()):
                return Ending.OVER_BUDGET, overrun
            if self._watched and any(len(execution.open) > 1 for execution in self._watched.copy()):
                time.sleep(_GATHER)
            if process.channel.has_news(self._patience(now)):
                self._take_frames(process, process.channel.receive())
            elif self._loading and now > min(self._loading.copy().values()) + _LOAD_PATIENCE:
                return Ending.UNAVAILABLE, f"a worker did not import it within {_LOAD_PATIENCE:.0f} s"
            elif self._dismissed_at is not None and now > self._dismissed_at + EXIT_PATIENCE:
                return Ending.DIED, None
            else:
                self._after_silence(now)

    def _patience(self, now: float) -> float:
        """Other threads send assignments meanwhile, so a worker that could miss one is looked at now and then."""
        if self._metered:
            return SAMPLE_EVERY
        longest = self._linger if self.isolated and self.accepting and not self._loading else _LOOK_EVERY
        if self._unreported or (self._pace < _QUICK and now < self._idle_since + _ALERT):
            longest = RESERVATION / 1000
        if not self._watched:
            return longest
        deadlines = (execution.deadline() for execution in self._watched.copy())
        return min([longest, *(deadline - now for deadline in deadlines if deadline is not None)])

    def _after_silence(self, since: float) -> None:
        """There was nothing to read after `since`, so the worker has missed each deadline before it."""
        with self._pool.guard:
            self._report_ended()
            for execution in list(self._watched):
                deadline = execution.deadline()
                if deadline is None:
                    self._watched.discard(execution)
                elif deadline < since and (len(execution.open) > 1 or execution.began_at is not None):
                    execution.release_reservations()
                elif deadline < since:
                    self._release_unbegun(execution, since)
            if not self.executions and time.monotonic() >= self._idle_since + self._linger:
                self.retire()

    def _release_unbegun(self, execution: WorkerExecution, since: float) -> None:
        assert execution.assignment is not None
        execution.release_reservations()
        if execution.queued:  # The attempt before it has proved slow.
            self._pace = 1.0
            self._finish(execution)
        elif (execution.assignment.begin_by or since) < since:  # A handler is blocking the whole process, or its loop.
            self.accepting = False
            self._finish(execution)

    def _take_frames(self, process: WorkerProcess, frames: list[Frame]) -> None:
        max_memory = self._pool.settings.max_memory
        has_ending = max_memory and any(isinstance(frame, Ended) for frame in frames)
        if max_memory and has_ending and process.resident_memory() > max_memory:
            self.accepting = False
        for frame in frames:  # These go first and without the guard, since the host's log handlers may be slow.
            if isinstance(frame, logs.Logged):
                _deliver(frame)
        with self._pool.guard:
            for frame in frames:
                if not isinstance(frame, Ended):  # An attempt with other news may talk for long without a pause.
                    self._report_ended()
                self._take_frame(process, frame)
        if self._had_stop:
            self._had_stop = False
            if process.has_children():
                with self._pool.guard:
                    self.retire(kill=True)

    def _take_frame(self, process: WorkerProcess, frame: Frame) -> None:
        if isinstance(frame, (Ended, Began, Progressed, Cleaning)):
            if execution := self.executions.get(frame.slot):  # Otherwise it has been released, or is over.
                self._take_news(process, execution, frame)
        elif isinstance(frame, Question):
            answer = partial(_answer, process, frame.id)
            if execution := self.executions.get(frame.commit.slot):
                execution.report(CommitRequest(frame.commit, answer))
            else:
                answer(Committed(error="Cancelled"))
        elif isinstance(frame, Loaded):
            self._take_loaded(frame)
        elif not isinstance(frame, logs.Logged):  # It is a farewell, or makes no sense.
            raise EOFError

    def _take_news(
        self, process: WorkerProcess, execution: WorkerExecution, news: Ended | Began | Progressed | Cleaning
    ) -> None:
        if isinstance(news, Ended):
            execution.take(news.outcomes)
            if not execution.open:
                self._take_end(execution, news.outcomes[-1])
        elif isinstance(news, Began):
            execution.begin()
            if execution.deadline() is None:
                self._watched.discard(execution)
            if execution.batch.spec.budget.metered:
                self._metered = (execution, Meter(process.tree, execution.batch.spec.budget))
        else:
            if isinstance(news, Cleaning):
                execution.release_reservations()
            elif news.output and news.run in execution.open:
                execution.output = news.output
            execution.report(news)

    def _take_end(self, execution: WorkerExecution, last: Outcome) -> None:
        following = None
        if execution.isolated:
            self._note_pace(execution.handler_name, last)
            # The next that is queued begins at once, and from now on a crash is laid at its door.
            if following := next((each for each in self.executions.values() if each.open), None):
                following.begin()
        if execution.stopping and execution.isolated:  # It is reported once any children that it left are gone.
            self._watched.discard(execution)
            self.retire(kill=True)
        elif following:  # Reported together, they share one step of the engine, and its sync.
            self._watched.discard(execution)
            self._unreported.append(self.executions.pop(execution.slot))
        else:
            self._had_stop |= execution.stopping
            self._finish(execution)

    def _report_ended(self) -> None:
        while self._unreported:
            self._unreported.pop(0).finish()

    def _note_pace(self, handler: str, outcome: Outcome) -> None:
        if handler != self._paced or outcome.ending is not Ending.SUCCEEDED:
            self._paced, self._pace = handler, 1.0
        else:
            self._pace += (outcome.finished_at - outcome.started_at - self._pace) / 10

    def _take_loaded(self, loaded: Loaded) -> None:
        took = time.monotonic() - self._loading.pop(loaded.handler)
        self._linger = max(self._linger, min(_LINGER[1], 30 * took))
        waiting = [each for each in self.executions.values() if each.handler_name == loaded.handler]
        if loaded.error is None:
            self._loaded.add(loaded.handler)
            for execution in waiting:
                self._send(execution)
            return
        if loaded.undeclared:
            self._pool.undeclared.add(loaded.handler)
        else:
            self.accepting = False  # A module may be half imported.
        for execution in waiting:
            if loaded.undeclared and not execution.batch.spec.needs_worker:
                self._finish(execution)  # It will run in one of the owner's threads instead.
            else:
                self._finish(execution, Ending.UNAVAILABLE, loaded.error)
        self._end_if_due()


def _answer(process: WorkerProcess, id: int, committed: Committed) -> None:
    process.control.post(Answer(id, committed))


def _deliver(logged: logs.Logged) -> None:
    try:
        logs.deliver(logged)
    except Exception:  # A fault in the host's logging must not cost the worker its attempts.
        logging.getLogger("bide").debug("a worker's log record could not be handled", exc_info=True)
