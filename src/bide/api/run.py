"""A run, in the hands of whoever enqueued it or looked it up."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, Generic, Literal, TypeVar, cast

import msgspec

from bide.model.errors import Conflict, InvalidInput, NotFound, RunFailed
from bide.model.output import Output
from bide.model.search import RunDetails
from bide.model.states import ACTIVE, PENDING, Ending, State
from bide.model.units import Duration, DurationLike, one_of, whole_number
from bide.model.views import Receipt, RunInfo, StepInfo
from bide.rules.admission import Admission
from bide.runtime import listings, output
from bide.runtime.async_forms import async_form
from bide.runtime.client import Runtime
from bide.runtime.details import details_of
from bide.runtime.owners import OwnerControl
from bide.store import extensions, flows, history, jobs, lookups, pending
from bide.store.base import Connection
from bide.store.meta import CANCEL
from bide.workflows import decisions
from bide.workflows.views import steps_of

R = TypeVar("R")
Verdict = Literal["succeeded", "failed", "retry"]
VERDICTS = ("succeeded", "failed", "retry")


class Run(Generic[R]):
    """`admission` says whether enqueueing admitted it, delayed it, or merged with a run that was there."""

    __slots__ = ("_control", "_handed_over", "_key", "admission", "id")

    def __init__(
        self, control: OwnerControl, id: int, admission: Admission | None = None, key: str | None = None
    ) -> None:
        """It has the run's `key` if its enqueue may be rolled back, after which SQLite gives the id to another run."""
        self._control = control
        self._key = key
        self.id = id
        self.admission = admission
        self._handed_over: str | None = None

    def __repr__(self) -> str:
        return f"<bide.Run {self.id}>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Run) and (other._control, other.id) == (self._control, self.id)

    def __hash__(self) -> int:
        return self.id

    @property
    def _runtime(self) -> Runtime:
        return self._control.runtime

    @contextmanager
    def _reading(self) -> Iterator[Connection]:
        with self._runtime.read_runs() as db:
            if self._key and lookups.key(db, self.id) not in (self._key, None):
                raise NotFound(f"run {self.id} was rolled back with its transaction, and another run has its id now")
            yield db

    def _require_not_rolled_back(self) -> None:
        if self._key:
            with self._reading():
                pass

    def info(self) -> RunInfo:
        with self._reading() as db:
            return listings.annotated(self._runtime, db, [history.run(db, self.id)])[0]

    @property
    def state(self) -> State:
        with self._reading() as db:
            return history.run(db, self.id).state

    def details(self) -> RunDetails:
        """Its arguments, checkpoint and result as text, less what its job redacts. Raises Denied if that is all."""
        with self._reading() as db:
            return details_of(self._runtime.registry, db, history.run(db, self.id))

    def receipts(self) -> list[Receipt]:
        """One for each attempt, oldest first."""
        with self._reading() as db:
            return history.receipts(db, self.id)

    def output(self, attempt: int | None = None, *, start: int = 0, limit: int = 2**31) -> Output:
        """The output of an attempt, or of the latest, safe to show. `start` and `limit` count its bytes.

        A command's is whole on the machine that ran it, within the bounds of `bide config`. Of any other,
        the last 64 KiB are kept.
        """
        start, limit = whole_number(start, "start", 0), whole_number(limit, "limit", 1024)
        self._require_not_rolled_back()
        return output.read(self._runtime, self.id, attempt, start, limit)

    def steps(self) -> list[StepInfo]:
        """Where each step stands, if this is a workflow's run."""
        with self._reading() as db:
            return steps_of(db, self.id)

    def arguments(self) -> dict[str, Any] | None:
        """The arguments that it was given, by name. None once it has succeeded, and for an extension's run."""
        with self._reading() as db:
            info, (payload, version) = history.run(db, self.id), history.payload(db, self.id)
            job = jobs.by_id(db, history.job_of(db, self.id) or 0)
        if payload is None or info.extension:
            return None
        handler = self._runtime.registry.handlers.get(str(job.spec.handler))
        if handler and version in handler.signature.versions:
            with suppress(msgspec.ValidationError):  # Newer code may have given an argument that this has not.
                return handler.signature.decode(payload, version)
        plain: dict[str, Any] = msgspec.json.decode(payload)
        return plain

    def wait(self, timeout: DurationLike | None = None) -> RunInfo:
        """Block until some owner has brought the run to an end. Raises TimeoutError."""
        limit = Duration.optional(timeout, "timeout")
        self._require_reachable()
        if not self._control.driver.follow(self._has_ended, limit):
            raise self._too_long(self.info(), limit)
        return self.info()

    async def wait_async(self, timeout: DurationLike | None = None) -> RunInfo:
        """`wait`, without blocking the event loop. Any number of waiters share one listener."""
        limit = Duration.optional(timeout, "timeout")
        if self._runtime.database or self._key:
            await self._runtime.offload(self._require_reachable)
        ended = await self._control.driver.await_run(self.id, limit)
        info = await self.info_async()
        if not ended and info.state in ACTIVE:
            raise self._too_long(info, limit)
        return info

    def _has_ended(self) -> bool:
        with self._runtime.store.read() as db:
            return not history.active_among(db, [self.id])

    def _require_reachable(self) -> None:
        self._require_not_rolled_back()
        in_the_way = self._runtime.in_hosts_transaction() and self.state in ACTIVE
        if in_the_way and (self._runtime.holds_write_lock() or self._has_ended()) and self.state in ACTIVE:
            raise Conflict(f"run {self.id} cannot start while your transaction is open: wait for it after the commit")

    def result(self, timeout: DurationLike | None = None) -> R:
        """Wait, and return what the handler returned. Raises RunFailed if the run did not succeed."""
        return self._result_of(self.wait(timeout))

    async def result_async(self, timeout: DurationLike | None = None) -> R:
        """`result`, without blocking the event loop."""
        info = await self.wait_async(timeout)
        return await self._runtime.offload(lambda: self._result_of(info))

    def _result_of(self, info: RunInfo) -> R:
        runtime = self._runtime
        with self._reading() as db:
            stored, job = history.result(db, self.id), jobs.find(db, info.job)
            last = history.receipts(db, self.id)[-1:]
        lost = any(receipt.ending is Ending.SUCCEEDED and receipt.error for receipt in last)
        if info.state is not State.SUCCEEDED or lost:
            cause = f": {info.error}" if info.error else ""
            raise RunFailed(f"run {self.id} of {info.job} ended as {info.state}{cause}", info.state)
        if info.extension and stored is not None:
            stored = self._take_result()
        handler = runtime.registry.handlers.get(str(job.spec.handler)) if job else None
        value: Any = handler.signature.decode_result(stored) if handler else msgspec.json.decode(stored or "null")
        return cast(R, value)

    def _take_result(self) -> str:
        """An extension's result leaves the store as it is read."""
        if self._handed_over is None:
            with self._runtime.store.write() as db:
                self._handed_over = extensions.take_result(db, self.id)
        if self._handed_over is None:
            raise Conflict(f"the result of run {self.id} is gone: an extension's is handed over once, and not kept")
        return self._handed_over

    def _too_long(self, info: RunInfo, limit: Duration | None) -> TimeoutError:
        return TimeoutError(f"run {self.id} is still {info.state} after {limit}: app.why({info.job!r}) says why")

    def cancel(self, *, wait: bool = True) -> bool:
        """Cancel the run, stopping its attempt if it has one. It undoes no effect, and does nothing to an ended run.

        Like `retry` and `resolve`, it returns False if the request is stored but no owner has carried it out yet,
        as within a framework's transaction, which the request joins.
        """
        if self.state not in (*ACTIVE, State.UNKNOWN):
            return True
        return self._control.request(CANCEL, self.id, wait)

    def retry(self) -> bool:
        """Run it again, with the same key and a fresh set of attempts; or, if it is waiting, now."""
        state = self.state
        if state not in (*pending.REOPENABLE, *PENDING):
            raise Conflict(f"run {self.id} is {state}, so there is nothing to retry: start a new run of its job")
        with self._reading() as db:
            if obstacle := _obstacle_to_retry(db, self.info()):
                raise Conflict(f"run {self.id} cannot be retried: {obstacle}")
            if state not in PENDING:
                job, awaiting = (
                    jobs.by_id(db, history.job_of(db, self.id) or 0),
                    int(history.run(db, self.id).needs_attention),
                )
                self._runtime.admitter.check_room_for_retry(db, job.id, job.spec, awaiting, 1 - awaiting)
        return self._control.request("retry", self.id, True)

    def resolve(self, verdict: Verdict) -> bool:
        """Say what became of an `unknown` run, or that a failed one has been dealt with."""
        word, state = one_of(verdict, "the verdict", VERDICTS), self.state
        if state not in (State.UNKNOWN, State.FAILED) and state != word:
            raise Conflict(f"run {self.id} is {state}, and only an unknown or failed run can be resolved")
        return self.retry() if word == "retry" else self._control.request(word, self.id, True)

    details_async = async_form(details)
    info_async = async_form(info)
    receipts_async = async_form(receipts)
    output_async = async_form(output)
    steps_async = async_form(steps)
    arguments_async = async_form(arguments)
    cancel_async = async_form(cancel, waits=True)
    retry_async = async_form(retry, waits=True)
    resolve_async = async_form(resolve, waits=True)


def _obstacle_to_retry(db: Connection, info: RunInfo) -> str | None:
    if jobs.is_removed(db, history.job_of(db, info.id)):
        return "its job has been removed"
    if info.step and info.state not in (*PENDING, State.UNKNOWN):
        return f"it is a step of a workflow, so retry that, run {info.parent}"
    if not decisions.may_retry(flows.steps(db, info.id)):
        return "its finished steps have been compensated, so start the workflow afresh"
    return None if history.has_payload(db, info.id) else "its arguments were not kept, so start a new run"


def checked_verdict(verdict: object) -> str | None:
    """What a reconcile function returned."""
    if verdict is not None and verdict not in VERDICTS:
        raise InvalidInput(f"a reconcile function returns one of {', '.join(VERDICTS)}, or None, not {verdict!r}")
    return verdict if isinstance(verdict, str) else None
