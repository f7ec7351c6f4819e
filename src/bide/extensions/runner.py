"""An extension's attempt: one thread talks to the sandbox, and another measures it and has the last word."""

import logging
import re
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from bide.execution.runners.trees import SAMPLE_EVERY, Guardian, Unavailable, describe_exit
from bide.extensions import calls, folders
from bide.extensions.assignment import ChosenElsewhere, Prepared, Unfit, prepare
from bide.extensions.broker import Broker, Overrun, Void, output_log
from bide.extensions.meter import Meter
from bide.extensions.offers import IN_FOREGROUND, Offers
from bide.extensions.sandbox.cells import Cell, Cells
from bide.extensions.sandbox.channel import FrameTooLarge
from bide.extensions.traffic import DestinationClosed, Pace
from bide.model import extras
from bide.model.clock import Clock
from bide.model.encoding import encode_other
from bide.model.errors import BideError, Denied, ErrorClass, InvalidInput, MissingExtra, RouteDown, StoreError
from bide.model.extension_views import ChangeKind, ExtensionChange
from bide.model.states import Ending
from bide.model.units import HOUR, MINUTE, SECOND, Duration, Millis, format_size
from bide.model.work import MAX_PAYLOAD, RESULT_NOT_KEPT, Batch, Changes, Ended, Outcome, Progress, Progressed, Reporter
from bide.rules import authority
from bide.store.base import Store

FOREGROUND_LASTS = HOUR
HEARTBEAT_MISSED, DAEMON_IDLE = 5 * MINUTE, 15 * MINUTE
_ERRORS = ((Denied, "denied"), (InvalidInput, "invalid"), (ConnectionError, "transport"))
log = logging.getLogger("bide")


class ExtensionRunner:
    def __init__(self, store: Store, offers: Offers, clock: Clock, guardian: Guardian, device: str) -> None:
        self.store, self.offers, self.clock, self.cells = store, offers, clock, Cells(guardian)
        self.pace, self.device = Pace(), device
        self._executions: list[Sandboxing] = []

    def start(self, batch: Batch, report: Reporter) -> "Sandboxing":
        self._executions = [other for other in self._executions if other.thread.is_alive()]
        self._executions.append(Sandboxing(self, batch, report))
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
        self._broker = Broker(runner.store, runner.offers, runner.pace, batch, report, self._over, self._time_left)
        self._outcome = Outcome(self._attempt.run, Ending.RELEASED)
        self._cell: Cell | None = None
        self._daemon = batch.spec.daemon
        self._confined = self._promoted = False
        self._began = self._heard_at = self._worked_at = self._read_at = runner.clock.awake()
        self._cpu = 0
        self._served = 0  # This is the host's CPU time on its behalf, which counts too.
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

    def _time_left(self) -> Millis:
        return max(0, (self.began_at or 0) + self._spec.timeout - self._clock.awake())

    def _tell(self, kind: ChangeKind, progress: Progress | None = None) -> None:
        change = ExtensionChange(kind, self._spec.extension or "", self._spec.name, self._attempt.run, None, progress)
        self._runner.offers.tell(change)

    def _run(self) -> None:
        started_at = self._clock.wall()
        self._attempt_in_scratch_folder()
        outcome = self._outcome
        if self._cell is None and outcome.ending is not Ending.UNAVAILABLE:  # None of its code has run.
            stopped = outcome.ending is Ending.STOPPED
            outcome = Outcome(outcome.run, Ending.RELEASED if stopped else Ending.FAILED, error=outcome.error)
        outcome.started_at, outcome.finished_at = started_at, self._clock.wall()
        outcome.used = self._broker.used(self._cpu)
        self._report(Ended(self._batch.slot, [outcome], last=True))
        if outcome.ending not in (Ending.STOPPED, Ending.RELEASED, Ending.UNAVAILABLE):
            self._runner.cells.prepare_spare()
        else:
            self._runner.cells.drop_spare()

    def _attempt_in_scratch_folder(self) -> None:
        try:
            extras.require("extensions", "an extension")
            scratch = Path(tempfile.mkdtemp(prefix="bide-extension-")).resolve()
            try:
                runner = self._runner
                self._confine(prepare(runner.store, runner.offers, self._broker, self._batch, scratch, runner.device))
            finally:
                with suppress(OSError):
                    folders.remove(scratch)
        except Void as void:
            self._end(Ending.STOPPED, str(void))
        except (MissingExtra, Unfit, Unavailable) as obstacle:
            self._end(Ending.UNAVAILABLE, str(obstacle))
        except ChosenElsewhere as obstacle:  # With a class it is tried again later, as it may be chosen here meanwhile.
            self._end(Ending.UNAVAILABLE, str(obstacle), error_class=ErrorClass.PERMISSION_DENIED)
        except folders.Unmeasurable as problem:
            self._end(Ending.FAILED, f"one of its folders {problem}")
        except Denied as denial:
            self._end(Ending.FAILED, str(denial))
        except Exception as error:
            self._end(Ending.DIED, f"its sandbox failed: {error}")

    def _confine(self, prepared: Prepared) -> None:
        cell = self._runner.cells.take()
        try:
            meter = Meter(cell.tree.process.pid, prepared.own_folder, prepared.other_folders)
            if self._over.is_set():
                return
            if sys.platform == "win32":  # Elsewhere the guest sets such limits on itself.
                memory = meter.process.memory_info().vms + self._ceiling("memory")
                cell.tree.limit(memory, self._ceiling("cpu") + 1000)
            self._cell = cell
            self._broker.folder_size = meter.own_size
            self._tell("started")
            threading.Thread(target=self._talk, args=(cell, prepared), name="bide-broker", daemon=True).start()
            self._watch(meter, prepared)
        finally:
            code = cell.end()
            if self._cell is None:
                cell.close()
        if self._outcome.ending is Ending.DIED:
            self._outcome.error = f"its process {describe_exit(code)}" if self._confined else "it could not be confined"
        # Its folders are measured once more now that it is dead, since it could write on after its last frame.
        overrun = self._overrun(meter, meter.walk)
        if overrun and self._outcome.ending in (Ending.SUCCEEDED, Ending.DEFERRED, Ending.FAILED, Ending.DIED):
            self._outcome = Outcome(self._attempt.run, Ending.OVER_BUDGET, error=overrun)

    def _watch(self, meter: Meter, prepared: Prepared) -> None:
        writes_files = bool(prepared.assignment.bounds.writable)
        while not self._over.wait(1.0 if self._daemon and not writes_files else SAMPLE_EVERY):
            if overrun := self._overrun(meter, meter.sample):
                self._end(Ending.OVER_BUDGET, overrun)
            self._mind_the_time(prepared)
            self._reread_grant(prepared.grant.digest)
        self._overrun(meter, meter.sample)

    def _reread_grant(self, digest: str) -> None:
        """The engine stops what a new policy forbids. Lower ceilings, and a daemon's new version, are noticed here."""
        awake = self._clock.awake()
        if awake - self._read_at >= SECOND:
            self._read_at = awake
            try:
                with suppress(StoreError):
                    if self._broker.authorise().digest != digest and self._daemon:
                        self._end(Ending.STOPPED, "it was updated")
            except Void as void:
                self._end(Ending.STOPPED, str(void))

    def _ceiling(self, name: str) -> int:
        return authority.ceiling(self._broker.settings, name, getattr(self._spec.budget, name))

    def _overrun(self, meter: Meter, measure: Callable[[], None]) -> str | None:
        broker = self._broker
        try:
            measure()
            self._cpu = meter.cpu + self._served
            broker.file_writes, broker.folder_size = meter.written, meter.own_size
            broker.check_writes()
        except folders.Unmeasurable as problem:
            return f"one of its folders {problem}"
        except Overrun as overrun:
            return str(overrun)
        if meter.memory > self._ceiling("memory"):
            return self._too_much_memory()
        if self._cpu > self._ceiling("cpu"):
            return f"passed its CPU budget of {Duration(self._ceiling('cpu'))}"
        # A folder that is too large already may be used and shrunk, or the extension could never recover.
        storage = authority.ceiling(broker.settings, "storage")
        with suppress(StoreError):
            if meter.own_size > meter.own_size_before and meter.own_size + broker.stored_size() > storage:
                return f"passed its storage budget of {format_size(storage)}"
        return None

    def _too_much_memory(self) -> str:
        return f"passed its memory budget of {format_size(self._ceiling('memory'))}"

    def _mind_the_time(self, prepared: Prepared) -> None:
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
            # It is done with its events, which would otherwise start it again at once.
            why = f"it was suspended after {Duration(DAEMON_IDLE)} with nothing to do"
            self._end(Ending.SUCCEEDED, why, changes=Changes(delivered=prepared.delivered))
        elif longest is not None and awake - self._began > longest:
            self._end(Ending.TIMED_OUT, f"timed out after {Duration(longest)}, a policy's limit")

    def _talk(self, cell: Cell, prepared: Prepared) -> None:
        began, channel = time.thread_time(), cell.channel
        try:
            channel.send(prepared.assignment)
            self._confined = isinstance(calls.decode(channel.receive()), calls.Confined)
            while not isinstance(call := calls.decode(channel.receive()), calls.End):
                channel.send(self._answer(call))
                self._served = round(1000 * (time.thread_time() - began))
            self._conclude(call, prepared)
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
            self.thread.join()  # Closing the socket would end the process before it has been measured.
            cell.close()

    def _answer(self, call: calls.Call | calls.Mistaken) -> dict[str, object]:
        self._heard_at = self._clock.awake()
        if not isinstance(call, calls.Heartbeat | calls.Seconds | calls.Progress):
            self._worked_at = self._heard_at
        try:
            value = self._broker.serve(call)
            if isinstance(call, calls.Promote):
                self._promote(call.reason)
            elif isinstance(call, calls.Progress) and not self._promoted:
                self._show(Progress(call.done, call.total))
            return {"value": msgspec.Raw(msgspec.json.encode(value, enc_hook=encode_other))}
        except DestinationClosed as closed:
            return {"error": "transport", "message": str(closed), "after": f"{closed.after}ms"}
        except StoreError:
            return {"error": "transport", "message": "the store is not available"}
        except (BideError, ConnectionError) as error:
            if isinstance(error, RouteDown) and self._spec.idempotent:  # This is like any lost condition.
                self._end(Ending.DEFERRED, delay=int(MINUTE // 12))
            return {
                "error": next((word for kind, word in _ERRORS if isinstance(error, kind)), ""),
                "message": str(error),
            }
        except (TypeError, UnicodeError):
            return {"error": "", "message": "the host's answer is not JSON"}

    def _promote(self, reason: str) -> None:
        """It may run for longer, in plain sight. What it may reach, and how much, stays as it was."""
        if not self._promoted and not self._daemon:
            self._promoted = True
            self.began_at = self._began + FOREGROUND_LASTS - self._spec.timeout
            log.warning("%s is running in the foreground", self._spec.name)
            self._show(Progress(message=IN_FOREGROUND + reason))

    def _show(self, progress: Progress) -> None:
        self._report(Progressed(self._batch.slot, self._attempt.run, progress))
        self._tell("progress", progress)

    def _conclude(self, end: calls.End, prepared: Prepared) -> None:
        if end.output:
            output_log.debug("%s said:\n%s", self._spec.name, end.output.rstrip())
            if self._runner.offers.bench:
                self._runner.offers.bench.printed(end.output)
        delay = Duration.optional(end.delay, "the delay")
        if end.ending == "over_budget":
            self._end(Ending.OVER_BUDGET, self._too_much_memory())
        elif end.ending == "failed":  # Its own words are not kept, since they may hold what it was working on.
            kind = f" ({end.kind})" if re.fullmatch(r"[A-Za-z]{1,40}", end.kind) else ""
            error = f"{end.error_class.replace('_', ' ')} error{kind}"
            self._end(Ending.FAILED, error, error_class=end.error_class, delay=delay and int(delay))
        elif end.ending == "deferred" and self._attempt.number >= authority.MOST_ATTEMPTS:
            raise InvalidInput(f"a run may have {authority.MOST_ATTEMPTS} attempts, deferrals included: use a schedule")
        else:
            changes = self._broker.changes(end)
            changes.delivered = prepared.delivered if end.ending == "succeeded" else None
            result, lost = self._result(end, prepared)
            self._end(Ending(end.ending), lost, result=result, delay=delay and int(delay), changes=changes)

    def _result(self, end: calls.End, prepared: Prepared) -> tuple[str | None, str | None]:
        """The result if anyone is to get it, or else why it is lost."""
        if self._attempt.step:
            return self._broker.bounded(end.result, "its result"), None
        if end.result_lost or len(end.result) > MAX_PAYLOAD:
            return None, f"{RESULT_NOT_KEPT}: it must be plain JSON of at most {format_size(MAX_PAYLOAD)}"
        if prepared.assignment.hands_over and bytes(end.result) != b"null":
            return self._broker.bounded(end.result, "its result", MAX_PAYLOAD), None
        return None, None
