"""Turning functions and commands into jobs."""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any, TypedDict

import msgspec

from bide.api.job import Job
from bide.api.run import checked_verdict
from bide.api.workflow import Workflow
from bide.execution import scripts
from bide.execution.context import Context
from bide.execution.handler import Handler, OnCommit, RetryDelay
from bide.execution.payloads import Migration, Signature
from bide.model.command import Command
from bide.model.errors import Conflict, InvalidInput
from bide.model.graphs import Graph
from bide.model.spec import JobOptions, JobSpec
from bide.model.units import did_you_mean, valid_name
from bide.runtime import added_jobs
from bide.runtime.client import Runtime
from bide.runtime.owners import OwnerControl
from bide.store import jobs
from bide.store.base import as_json
from bide.system.clock import SystemClock

_WORKFLOW_SETTINGS = {
    "on",
    "when",
    "essential",
    "concurrency",
    "rate",
    "max_pending",
    "expires",
    "on_expiry",
    "overdue",
    "tag_by",
    "redact",
    "stale",
}


class _CodeOptions(TypedDict, total=False):
    name: str
    renamed_from: str
    version: int
    migrate: Mapping[int, Migration]
    reconcile: Callable[..., Any]
    on_commit: OnCommit
    permanent: tuple[type[BaseException], ...]
    retry_delay: RetryDelay
    template: bool
    portable: bool


class FunctionOptions(JobOptions, _CodeOptions, total=False):
    """The settings that `App.job` takes."""


def refuse_unknown(options: Mapping[str, object], known: Mapping[str, object]) -> None:
    for name in options.keys() - known.keys():
        raise InvalidInput(f"a job has no setting {name!r}{did_you_mean(name, known)}")


def checked_defaults(given: JobOptions | None) -> JobOptions:
    defaults = JobOptions(**given or {})
    refuse_unknown(defaults, JobOptions.__annotations__)
    for setting in defaults.keys() & {"on", "partition", "tag_by"}:
        raise InvalidInput(f"{setting} belongs to one job, so it cannot be a default: give it to each job")
    JobSpec("defaults", "defaults", **defaults)  # A bad value is refused here, and not at some later job.
    return defaults


def declare(control: OwnerControl, function: Callable[..., Any], given: FunctionOptions) -> Job[Any, Any]:
    runtime = control.runtime
    options = dict[str, Any](given)
    name = valid_name(options.pop("name", None) or getattr(function, "__name__", ""), "job")
    template, reconcile = options.pop("template", False), options.pop("reconcile", None)
    old_name = options.pop("renamed_from", None)
    code = {key: options.pop(key) for key in _CodeOptions.__annotations__ if key in options}
    reconciler = f"{name}.reconcile" if reconcile else None
    spec = JobSpec(
        name,
        name,
        declared=True,
        version=code.get("version", 1),
        reconciler=reconciler,
        renamed_from=old_name,
        **options,
    )
    handler = Handler(name, function, runtime, **code)
    is_simulated = not isinstance(runtime.clock, SystemClock)  # The simulator's workers import nothing.
    if spec.needs_worker and not is_simulated and (cause := scripts.why_no_import_declares(function)):
        raise InvalidInput(
            f"{name} must run in a worker, which finds a job by importing its module, but {cause}: "
            "declare it at a module's top level"
        )
    spec = _with_tags_checked(_with_partition_checked(spec, handler), handler)
    if required := handler.signature.required:
        if spec.on and not template:
            raise InvalidInput(f"{name} has a trigger, which cannot supply {required[0]!r}: give it a default")
        spec = spec.replace(payload="")
    if reconcile:
        _declare_reconciler(runtime, spec, handler.signature, reconcile, code)
    if spec.renamed_from:
        runtime.registry.keep_old_name(spec.renamed_from, handler)
    runtime.registry.declare(handler, None if template else spec)
    runtime.registry.redactions[name] = spec.redact
    for session in control.sessions.copy():
        session.notify()
    return Job(control, spec, handler)


def _with_partition_checked(spec: JobSpec, handler: Handler | None) -> JobSpec:
    """A stored payload leaves out defaults, so the one that decides a run's partition is kept in the definition."""
    if spec.partition is None:
        return spec
    if handler is None:
        raise InvalidInput(f"{spec.name} cannot have a partition, since a command has no arguments")
    argument, names = spec.partition.argument, handler.signature.names
    if argument not in names:
        raise InvalidInput(
            f"{spec.name} is partitioned by {argument!r}, which it does not take{did_you_mean(argument, names)}"
        )
    return spec.replace(partition_default=handler.signature.encoded_default(argument))


def _with_tags_checked(spec: JobSpec, handler: Handler | None) -> JobSpec:
    """The defaults of the arguments that give tags are kept in the definition, as a partition's is."""
    if not spec.tag_by:
        return spec
    names = handler.signature.names if handler else []
    for name in set(spec.tag_by).difference(names):
        raise InvalidInput(f"{spec.name} is tagged by {name!r}, which it does not take{did_you_mean(name, names)}")
    defaults = {name: handler.signature.encoded_default(name) for name in spec.tag_by if handler}
    return spec.replace(tag_defaults=as_json({name: msgspec.Raw(text) for name, text in defaults.items() if text}))


def _declare_reconciler(
    runtime: Runtime, spec: JobSpec, takes: Signature, reconcile: Callable[..., Any], code: Mapping[str, Any]
) -> None:
    """It is a job of its own, so that it waits for the same conditions and is retried in the same way."""
    if spec.idempotent:
        raise InvalidInput(f"{spec.name} is idempotent, so it is never unknown and needs no reconcile function")

    @functools.wraps(reconcile)
    def plain(ctx: Context, /, **arguments: Any) -> str | None:
        return checked_verdict(reconcile(ctx, **arguments))

    @functools.wraps(reconcile)
    async def awaiting(ctx: Context, /, **arguments: Any) -> str | None:
        return checked_verdict(await reconcile(ctx, **arguments))

    name, function = str(spec.reconciler), awaiting if inspect.iscoroutinefunction(reconcile) else plain
    shared = {
        key: getattr(spec, key)
        for key in ("version", "when", "retry", "timeout", "isolation", "group", "redact", "queue")
    }
    shared["renamed_from"] = spec.renamed_from and f"{spec.renamed_from}.reconcile"
    handler = Handler(name, function, runtime, **code)
    its = handler.signature
    for misfit in set(takes.names).difference(its.names) | set(its.required).difference(takes.required):
        raise InvalidInput(f"the reconcile function of {spec.name} gets its arguments: make both take {misfit!r} alike")
    runtime.registry.declare(handler, JobSpec(name, name, declared=True, payload="", idempotent=True, **shared))


def add(
    control: OwnerControl,
    name: str,
    work: Command | Job[Any, Any],
    args: Mapping[str, Any],
    replace: bool,
    options: JobOptions,
) -> Job[Any, Any]:
    runtime, handler = control.runtime, None
    refuse_unknown(options, JobOptions.__annotations__)
    if isinstance(work, Command) and not args:
        from bide.execution.runners.commands import environment_of

        environment_of(work)
        if options.get("routed"):
            raise InvalidInput("Bide cannot route a command's traffic: only a function that uses ctx.http is routed")
        spec = JobSpec(name, work, **options)
    elif isinstance(work, Job) and (handler := work.handler):
        changes = {
            "name": name,
            "declared": False,
            "renamed_from": None,
            "payload": handler.signature.encode((), args),
            **options,
        }
        spec = work.spec.replace(**{"on": None if work.name in runtime.registry.declared else work.spec.on, **changes})
    else:
        raise InvalidInput("add takes a bide.Command, or a job of this app together with its args")
    spec = _with_tags_checked(_with_partition_checked(spec, handler), handler)
    runtime.registry.check_scope(spec)
    with runtime.write() as db:
        db.exclusive()
        old = jobs.find(db, spec.name)
        is_ours = old and not old.spec.extension and name not in runtime.registry.declared
        if old and is_ours and old.spec != spec and not replace:
            raise Conflict(f"there is already a different job named {name!r}: use replace to change it")
        added_jobs.store(db, runtime, added_jobs.Plan([(old.spec if old else None, spec)]))
    return Job(control, spec, handler)


def rename(runtime: Runtime, old: str, new: str) -> None:
    with runtime.write() as db:
        db.exclusive()
        job = jobs.named(db, old)
        if job.spec.declared:
            raise Conflict(f"{old!r} is declared in the app's code: rename it there, with renamed_from={old!r}")
        if job.spec.extension:
            raise Conflict(f"{old!r} is a job of the extension {job.spec.extension}, whose manifest names it")
        if job.spec.unreadable:
            raise Conflict(f"the definition of {old!r} cannot be read here: rename it with the code that stored it")
        if new == old:
            raise Conflict(f"there is already a job named {new!r}: remove it, or choose another name")
        added_jobs.store(db, runtime, added_jobs.Plan([(job.spec, job.spec.replace(name=new))]))


def workflow(control: OwnerControl, name: str, renamed_from: str | None, options: JobOptions) -> Workflow:
    refuse_unknown(options, JobOptions.__annotations__)
    for setting in options.keys() - _WORKFLOW_SETTINGS:
        raise InvalidInput(f"{setting} is a setting of each step's job, not of the workflow {name!r}")
    return Workflow(control, JobSpec(name, Graph(), declared=True, renamed_from=renamed_from, **options))


def approve(runtime: Runtime, name: str) -> None:
    with runtime.write() as db:
        job = jobs.named(db, name)
        if job.spec.command:
            from bide.execution.runners.commands import environment_of

            environment_of(job.spec.command)
        jobs.set_review(db, job.id, None)
        db.notify()
