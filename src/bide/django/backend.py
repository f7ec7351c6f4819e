"""A backend for Django's Tasks API. The tasks of each alias in TASKS are the runs of one job."""

import json
import os
import socket
import traceback
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

from django.conf import settings
from django.utils import timezone
from django.utils.module_loading import import_string

import bide
from bide.django.project import app
from bide.django.tasks_api import BaseTaskBackend, base, exceptions, normalize_json, signals

_WORKER, _RAISED = "worker ", "raised "  # These begin the notes that an attempt leaves on its receipt.
_STATUSES = {
    bide.State.WAITING: "READY",
    bide.State.READY: "READY",
    bide.State.RETRY_SCHEDULED: "READY",
    bide.State.RUNNING: "RUNNING",
    bide.State.SUCCEEDED: "SUCCESSFUL",
}


@dataclass
class Call:
    """`token` is part of the result's id, since SQLite gives a rolled-back run's id to the next."""

    path: str
    args: list[Any]
    kwargs: dict[str, Any]
    priority: int
    queue: str
    run_after: datetime | None
    token: str


@dataclass
class Returned:
    """A run's arguments go when it succeeds, but a task's result still has them."""

    call: Call
    value: Any


class Backend(BaseTaskBackend):  # type: ignore[misc]
    """Its OPTIONS are the settings of its job, such as `retry` and `timeout`."""

    supports_defer = True
    supports_async_task = True
    supports_get_result = True
    supports_priority = True

    def __init__(self, alias: str, params: dict[str, Any]) -> None:
        super().__init__(alias, params)
        self._declared: bide.Job[[str, Call], Returned] | None = None
        self.problem = ""
        try:
            options: Any = {str(name).lower(): value for name, value in self.options.items()}
            self._declared = _job_of(alias, options)
        except (bide.InvalidInput, TypeError) as error:
            self.problem = f"TASKS[{alias!r}]['OPTIONS'] is wrong: {error}"

    @property
    def _job(self) -> bide.Job[[str, Call], Returned]:
        if self._declared is None:
            raise bide.InvalidInput(self.problem)
        return self._declared

    def enqueue(self, task: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        self.validate_task(task)
        run_after = task.run_after
        if run_after is not None and timezone.is_naive(run_after):
            run_after = timezone.make_aware(run_after)
        call = Call(
            path=task.module_path,
            args=_as_json(args),
            kwargs=_as_json(kwargs),
            priority=int(task.priority),
            queue=task.queue_name,
            run_after=run_after,
            token=os.urandom(8).hex(),
        )
        enqueuer = self._job.options(at=run_after, precedence=call.priority, queue=call.queue)
        run = enqueuer.enqueue(self.alias, call)
        result = _result(task, call, run.id, "READY", timezone.now())
        signals.task_enqueued.send(type(self), task_result=result)
        return result

    def get_result(self, result_id: str) -> Any:
        number, _, token = str(result_id).partition("-")
        try:
            run = app.run(int(number))
            arguments, info = run.arguments(), run.info()  # In this order, since success takes the arguments away.
            returned = run.result() if info.state is bide.State.SUCCEEDED and info.job == self._job.name else None
            receipts = run.receipts()
        except (ValueError, bide.NotFound, bide.RunFailed):
            raise exceptions.TaskResultDoesNotExist(result_id) from None
        call = returned.call if returned else (arguments or {}).get("call")
        if info.job != self._job.name or call is None or call.token != token:
            raise exceptions.TaskResultDoesNotExist(result_id)
        result = _recorded(_task_of(call, self.alias), call, info, receipts)
        object.__setattr__(result, "_return_value", returned and returned.value)
        return result


_jobs: dict[str, tuple[dict[str, Any], bide.Job[[str, Call], Returned]]] = {}


def _job_of(alias: str, options: Any) -> bide.Job[[str, Call], Returned]:
    """Django makes a backend for each thread and attempt, and each declaration would have the store read afresh."""
    if alias not in _jobs or _jobs[alias][0] != options:
        _jobs[alias] = options, app.job(name="tasks" if alias == "default" else f"tasks.{alias}", **options)(run_task)
    return _jobs[alias][1]


def run_task(ctx: bide.Context, alias: str, call: Call) -> Returned:
    """Run a task of Django's Tasks API."""
    ctx.progress(message=call.path)
    try:
        task = _task_of(call, alias)
    except ImportError as error:  # In a rolling deploy, newer code has it.
        ctx.progress(message=f"{call.path} is held, since it cannot be imported: {error}")
        raise bide.Defer("1m") from error
    worker = f"{socket.gethostname()}-{os.getpid()}"
    ctx.effect(_WORKER + worker)
    run = app.run(ctx.run_id)
    earlier = [receipt for receipt in run.receipts() if receipt.attempt < ctx.attempt]
    result = _recorded(task, call, run.info(), earlier)
    result.worker_ids.append(worker)
    now = timezone.now()
    result = replace(result, started_at=result.started_at or now, last_attempted_at=now)
    sender = type(task.get_backend())
    signals.task_started.send(sender, task_result=result)
    try:
        context = [base.TaskContext(task_result=result)] if task.takes_context else []
        value = normalize_json(task.call(*context, *call.args, **call.kwargs))
    except bide.Defer:
        raise
    except (Exception, SystemExit) as error:
        path = f"{type(error).__module__}.{type(error).__qualname__}"
        ctx.effect(_RAISED + path)
        if ctx.last_attempt or _is_permanent(error, alias):
            result.errors.append(base.TaskError(exception_class_path=path, traceback=traceback.format_exc()))
            _finish(result, "FAILED", None)
        raise
    _finish(result, "SUCCESSFUL", value)
    return Returned(call, value)


def _is_permanent(error: BaseException, alias: str) -> bool:
    options, _ = _jobs[alias]
    if isinstance(error, options.get("permanent", ())):
        return True
    return isinstance(error, bide.Fail) and not error.error_class.retryable


def _finish(result: Any, status: str, value: object) -> None:
    """A receiver that raises must not turn a task that has had its effect into a failure."""
    finished = replace(result, status=base.TaskResultStatus[status], finished_at=timezone.now())
    object.__setattr__(finished, "_return_value", value)
    signals.task_finished.send_robust(type(result.task.get_backend()), task_result=finished)


def _task_of(call: Call, alias: str) -> Any:
    declared = import_string(call.path)
    if not isinstance(declared, base.Task):
        raise ImportError(f"{call.path} is not a task")
    return declared.using(
        priority=call.priority, queue_name=call.queue, run_after=_local(call.run_after), backend=alias
    )


def _result(task: Any, call: Call, run: int, status: str, enqueued_at: datetime | None) -> Any:
    return base.TaskResult(
        task=task,
        id=f"{run}-{call.token}",
        status=base.TaskResultStatus[status],
        enqueued_at=enqueued_at,
        started_at=None,
        finished_at=None,
        last_attempted_at=None,
        args=call.args,
        kwargs=call.kwargs,
        backend=task.backend,
        errors=[],
        worker_ids=[],
    )


def _recorded(task: Any, call: Call, info: bide.RunInfo, receipts: list[bide.Receipt]) -> Any:
    status = _STATUSES.get(info.state, "FAILED")
    # An attempt that only found the task missing left no note, and does not count.
    attempts = [each for each in receipts if each.effects or each.ending is not bide.Ending.DEFERRED]
    errors = [_error(each) for each in attempts if each.error]
    if status == "FAILED" and not errors:
        errors = [base.TaskError(exception_class_path="bide.RunFailed", traceback=f"the run ended as {info.state}")]
    return replace(
        _result(task, call, info.id, status, _local(info.created_at)),
        started_at=_local(attempts[0].started_at) if attempts else None,
        last_attempted_at=_local(attempts[-1].started_at) if attempts else None,
        finished_at=None if status in ("READY", "RUNNING") else _local(info.finished_at),
        errors=errors,
        worker_ids=[_note(each, _WORKER) or "unknown" for each in attempts],
    )


def _error(receipt: bide.Receipt) -> Any:
    path = _note(receipt, _RAISED) or "bide.RunFailed"
    return base.TaskError(exception_class_path=path, traceback=receipt.output or receipt.error)


def _note(receipt: bide.Receipt, prefix: str) -> str | None:
    return next((note.removeprefix(prefix) for note in receipt.effects if note.startswith(prefix)), None)


def _local(instant: datetime | None) -> datetime | None:
    return instant if instant is None or settings.USE_TZ else timezone.make_naive(instant)


def _as_json(value: Any) -> Any:
    """Django's documentation has a task's arguments go through JSON and back, which turns each key into text."""
    return json.loads(json.dumps(normalize_json(value)))
