"""An extension's attempt: one thread talks to the sandbox, and another measures it and has the last word."""

import logging
import re
import sys
import tempfile
import threading
import time
from contextlib import suppress
from typing import Any

import msgspec
import psutil

from bide.execution.runners.trees import SAMPLE_EVERY, Guardian, describe_exit
from bide.extensions import calls
from bide.extensions.broker import Broker, Overrun, Void
from bide.extensions.offers import FOREGROUND, IN_FOREGROUND, Offers
from bide.extensions.packages import Package
from bide.extensions.sandbox.cells import Cell, Cells, FrameTooLarge
from bide.model import extras
from bide.model.clock import Clock
from bide.model.encoding import encode_other
from bide.model.errors import BideError, Denied, ErrorClass, InvalidInput, MissingExtra, RouteDown, StoreError
from bide.model.grants import Use
from bide.model.states import Ending
from bide.model.units import HOUR, MINUTE, SECOND, Duration, Millis, format_size
from bide.model.work import Batch, Ended, Outcome, Progress, Progressed, Reporter
from bide.rules import authority
from bide.store import extensions
from bide.store.base import Store

FOREGROUND_LASTS = HOUR
HEARTBEAT_MISSED, DAEMON_IDLE = 5 * MINUTE, 15 * MINUTE
_ERRORS = ((Denied, "denied"), (InvalidInput, "invalid"), (ConnectionError, "transport"))
log = logging.getLogger("bide")
output_log = logging.getLogger("bide.extensions.output")
output_log.setLevel(output_log.level or logging.INFO)  # it may quote secrets, so DEBUG on a parent must not let it out


class ExtensionRunner:
    def __init__(self, store: Store, offers: Offers, clock: Clock, guardian: Guardian) -> None:
        self.store, self.offers, self.clock, self.cells = store, offers, clock, Cells(guardian)
        self._executions: list[Sandboxing] = []

    def start(self, batch: Batch, report: Reporter) -> "Sandboxing":
        self._executions = [
            *(other for other in self._executions if other.thread.is_alive()),
            Sandboxing(self, batch, report),
        ]
        return self._executions[-1]

    def close(self) -> None:
        self.cells.close()
        for execution in self._executions:
            execution.thread.join(5)


class Sandboxing:
    def __init__(self, runner: ExtensionRunner, batch: Batch, report: Reporter) -> None:
        self.began_at: Millis | None = runner.clock.awake()
        self._runner, self._batch, self._report, self._clock = runner, batch, report, runner.clock
        self._spec, self._attempt = batch.spec, batch.attempts[0]
        self._over, self._guard = threading.Event(), threading.Lock()
        self._broker = Broker(runner.store, runner.offers, batch, report, self._over.is_set)
        self._outcome = Outcome(self._attempt.run, Ending.RELEASED)
        self._cell: Cell | None = None
        self._daemon = batch.spec.daemon
        self._confined = self._promoted = False
        self._began = self._heard_at = self._worked_at = self._read_at = runner.clock.awake()
        self._cpu_before = self._cpu = 0
        self._served = 0  # the host's CPU time on its behalf, which counts too
        self.thread = threading.Thread(target=self._run, name="bide-extension", daemon=True)
        self.thread.start()

    def recall(self) -> None:
        """An extension's run is never claimed ahead."""

    def stop(self) -> None:
        self._end(Ending.STOPPED)
        if self._cell:
            self._cell.kill()

    def kill(self) -> bool:
        self.stop()
        return True

    def _end(self, ending: Ending, error: str | None = None, **details: Any) -> None:
        """The first to speak decides."""
        with self._guard:
            if not self._over.is_set():
                self._outcome = Outcome(self._attempt.run, ending, error=error, **details)
                self._over.set()

    def _run(self) -> None:
        started_at = self._clock.wall()
        try:
            with tempfile.TemporaryDirectory(prefix="bide-extension-", ignore_cleanup_errors=True) as folder:
                self._confine_and_watch(folder)
        except Void as void:
            self._end(Ending.STOPPED, str(void))
        except MissingExtra as missing:
            self._end(Ending.UNAVAILABLE, str(missing))
        except Exception as error:
            self._end(Ending.DIED, f"its sandbox failed: {error}")
        outcome = self._outcome
        if self._cell is None and outcome.ending is not Ending.UNAVAILABLE:  # None of its code has run.
            stopped = outcome.ending is Ending.STOPPED
            outcome = Outcome(outcome.run, Ending.RELEASED if stopped else Ending.FAILED, error=outcome.error)
        outcome.started_at, outcome.finished_at = started_at, self._clock.wall()
        outcome.used = Use(self._cpu, self._broker.network, self._broker.writes)
        self._report(Ended(self._batch.slot, [outcome], last=True))
        if outcome.ending not in (Ending.STOPPED, Ending.RELEASED, Ending.UNAVAILABLE):
            self._runner.cells.prepare_spare()
        else:
            self._runner.cells.drop_spare()

    def _confine_and_watch(self, folder: str) -> None:
        extras.require("extensions", "an extension")
        grant = self._broker.authorise()
        with self._runner.store.read() as db:
            package = Package.from_archive(extensions.code(db, grant.id, grant.digest))
        if package.digest != grant.digest:
            raise InvalidInput("its stored code is not what was consented to")
        package.unpack(folder)
        cell = self._runner.cells.take()
        try:
            if self._over.is_set():
                return
            self._cell, process = cell, psutil.Process(cell.tree.process.pid)
            self._cpu_before = _cpu_of(process)
            if sys.platform == "win32":  # elsewhere the guest sets such limits on itself
                cell.tree.limit(process.memory_info().vms + self._ceiling("memory"), self._ceiling("cpu") + 1000)
            threading.Thread(target=self._talk, args=(cell, folder), name="bide-broker", daemon=True).start()
            while not self._over.wait(1.0 if self._daemon else SAMPLE_EVERY):
                if overrun := self._overrun(process):
                    self._end(Ending.OVER_BUDGET, overrun)
                self._mind_the_time()
                self._reread_policy()
            if self._outcome.changes and (overrun := self._overrun(process)):
                self._outcome = Outcome(self._attempt.run, Ending.OVER_BUDGET, error=overrun)
        finally:
            code = cell.end()
            if self._cell is None:
                cell.close()
        if self._outcome.ending is Ending.DIED:
            self._outcome.error = f"its process {describe_exit(code)}" if self._confined else "it could not be confined"

    def _reread_policy(self) -> None:
        """The engine stops what a new policy forbids. Its lower ceilings are noticed here."""
        if (awake := self._clock.awake()) - self._read_at >= SECOND:
            self._read_at = awake
            with suppress(StoreError):
                self._broker.authorise()

    def _ceiling(self, name: str) -> int:
        return authority.ceiling(self._broker.settings, name, getattr(self._spec.budget, name))

    def _overrun(self, process: psutil.Process) -> str | None:
        with suppress(psutil.Error):
            self._cpu = _cpu_of(process) - self._cpu_before + self._served
            if process.memory_info().rss > self._ceiling("memory"):
                return self._too_much_memory()
        return (
            f"passed its CPU budget of {Duration(self._ceiling('cpu'))}" if self._cpu > self._ceiling("cpu") else None
        )

    def _too_much_memory(self) -> str:
        return f"passed its memory budget of {format_size(self._ceiling('memory'))}"

    def _mind_the_time(self) -> None:
        """The engine keeps the job's own timeout. A policy's, and a daemon's, are kept here."""
        awake, settings = self._clock.awake(), self._broker.settings
        longest = (
            authority.signed_timeout(settings)
            if self._daemon or self._promoted
            else authority.ceiling(settings, "timeout")
        )
        if self._daemon and awake - self._heard_at > HEARTBEAT_MISSED:
            self._end(Ending.TIMED_OUT, f"it sent no heartbeat for {Duration(HEARTBEAT_MISSED)}")
        elif self._daemon and awake - self._worked_at > DAEMON_IDLE:
            self._end(Ending.SUCCEEDED, f"it was suspended after {Duration(DAEMON_IDLE)} with nothing to do")
        elif longest is not None and awake - self._began > longest:
            self._end(Ending.TIMED_OUT, f"timed out after {Duration(longest)}, a policy's limit")

    def _talk(self, cell: Cell, folder: str) -> None:
        began = time.thread_time()
        try:
            cell.send(self._assignment(folder))
            self._confined = isinstance(calls.decode(cell.receive()), calls.Confined)
            while not isinstance(call := calls.decode(cell.receive()), calls.End):
                cell.send(self._answer(call))
                self._served = round(1000 * (time.thread_time() - began))
            self._conclude(call)
        except Overrun as overrun:
            self._end(Ending.OVER_BUDGET, str(overrun))
        except Void as void:
            self._end(Ending.STOPPED, str(void))
        except InvalidInput as error:
            self._end(Ending.FAILED, str(error), error_class=ErrorClass.INVALID_INPUT)
        except (FrameTooLarge, ValueError, RecursionError):
            self._end(Ending.OVER_BUDGET, "sent the host something too large or malformed")
        except (EOFError, OSError):
            self._end(Ending.DIED)
        except Exception:
            log.exception("the broker of %s failed", self._spec.name)
        finally:
            self._end(Ending.FAILED, "its broker failed")
            self.thread.join()  # closing the socket would end the process before it has been measured
            cell.close()

    def _assignment(self, folder: str) -> dict[str, object]:
        attempt, code = self._attempt, self._spec.sandboxed
        assert code is not None
        stored = {
            "arguments": attempt.payload,
            "state": attempt.checkpoint,
            "job_state": attempt.job_state,
            "results": attempt.results,
        }
        return {name: msgspec.Raw((value or "{}").encode()) for name, value in stored.items()} | {
            "code": folder,
            "entry": code.entry,
            "cpu": self._ceiling("cpu") / 1000,
            "memory": self._ceiling("memory"),
            "key": attempt.key,
            "job": self._spec.name,
            "attempt": attempt.number,
            "last_attempt": attempt.spent + 1 >= self._spec.max_attempts,
            "in_workflow": attempt.step is not None,
            "event": self._broker.event,
            "handles": list(self._broker.handles),
        }

    def _answer(self, call: calls.Call | calls.Mistaken) -> dict[str, object]:
        self._heard_at = self._clock.awake()
        if not isinstance(call, calls.Heartbeat | calls.Seconds | calls.Progress):
            self._worked_at = self._heard_at
        try:
            value = self._broker.serve(call)
            if isinstance(call, calls.Promote):
                self._promote(call.reason)
            elif isinstance(call, calls.Progress) and not self._promoted:
                self._report(Progressed(self._batch.slot, self._attempt.run, Progress(call.done, call.total)))
            return {"value": msgspec.Raw(msgspec.json.encode(value, enc_hook=encode_other))}
        except StoreError:
            return {"error": "transport", "message": "the store is not available"}
        except (BideError, ConnectionError) as error:
            if isinstance(error, RouteDown) and self._spec.idempotent:  # like any lost condition
                self._end(Ending.DEFERRED, delay=int(MINUTE // 12))
            return {
                "error": next((word for kind, word in _ERRORS if isinstance(error, kind)), ""),
                "message": str(error),
            }
        except (TypeError, UnicodeError):
            return {"error": "", "message": "the host's answer is not JSON"}

    def _promote(self, reason: str) -> None:
        """It may run for longer, in plain sight. What it may reach, and how much, stays as it was."""
        self._broker.need(FOREGROUND)
        if not self._promoted and not self._daemon:
            self._promoted, self.began_at = True, self._began + FOREGROUND_LASTS - self._spec.timeout
            log.warning("%s is running in the foreground", self._spec.name)
            self._report(Progressed(self._batch.slot, self._attempt.run, Progress(message=IN_FOREGROUND + reason)))

    def _conclude(self, end: calls.End) -> None:
        if end.output:
            output_log.debug("%s said:\n%s", self._spec.name, end.output.rstrip())
        delay = Duration.optional(end.delay, "the delay")
        if end.ending == "over_budget":
            self._end(Ending.OVER_BUDGET, self._too_much_memory())
        elif end.ending == "failed":  # its own words are not kept, since they may hold what it was working on
            kind = f" ({end.kind})" if re.fullmatch(r"[A-Za-z]{1,40}", end.kind) else ""
            error = f"{end.error_class.replace('_', ' ')} error{kind}"
            self._end(Ending.FAILED, error, error_class=end.error_class, delay=delay and int(delay))
        elif end.ending == "deferred" and self._attempt.number >= authority.MOST_ATTEMPTS:
            raise InvalidInput(f"a run may have {authority.MOST_ATTEMPTS} attempts, deferrals included: use a schedule")
        else:
            result = self._broker.bounded(end.result, "its result") if self._attempt.step else None
            self._end(Ending(end.ending), result=result, delay=delay and int(delay), changes=self._broker.changes(end))


def _cpu_of(process: psutil.Process) -> Millis:
    return round(1000 * sum(process.cpu_times()[:4]))
