"""The app: a set of jobs, and the store that keeps their runs."""

import os
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping, Sequence
from datetime import datetime
from functools import cached_property
from typing import TYPE_CHECKING, Any, Concatenate, Literal, ParamSpec, Protocol, TypeVar, Unpack, overload

from msgspec import structs

from bide.api import alerts, declarations, notifications, webhooks
from bide.api.declarations import FunctionOptions
from bide.api.device import Device
from bide.api.job import Job
from bide.api.run import Run
from bide.api.selection import Selection
from bide.api.tables import Tables
from bide.api.webhooks import Secret
from bide.api.workflow import Workflow
from bide.engine.clock_jumps import trusted_time
from bide.engine.ports import Limits
from bide.execution.context import Context
from bide.execution.middleware import Enqueue, as_hook
from bide.model.command import Command
from bide.model.device import Sensor
from bide.model.errors import Conflict, InvalidInput
from bide.model.limits import Wakeups, Workers
from bide.model.search import Activity, JobCounts, JobTotals, RunFilters
from bide.model.spec import JobOptions, JobSpec
from bide.model.states import State
from bide.model.triggers import OnAlert
from bide.model.units import SECOND, Duration, DurationLike, one_of, to_datetime, to_millis, valid_name, whole_number
from bide.model.value import instance_of
from bide.model.views import Arrivals, Counters, Explanation, QueueInfo, RunInfo, Status, Upcoming
from bide.rules.criteria import criteria
from bide.runtime import activity as sums
from bide.runtime import events, overview
from bide.runtime import queues as queue_states
from bide.runtime.async_forms import AsyncStop, async_form, listen_on_loop
from bide.runtime.client import Runtime
from bide.runtime.host_database import HostDatabase
from bide.runtime.location import valid_tenant
from bide.runtime.owners import EVERY_QUEUE, OwnerControl, Running, Served
from bide.runtime.status import Explainer
from bide.store import history, job_search, jobs, meta

if TYPE_CHECKING:
    from bide.api.extensions import Extensions
    from bide.api.policies import Policies, Privacy
    from bide.service.reconciler import Service

P = ParamSpec("P")
R = TypeVar("R")
QueuesLike = str | Iterable[str] | Mapping[str, int | None]
_AroundEnqueue = TypeVar("_AroundEnqueue", bound=Callable[[Enqueue], object])
_AroundAttempt = TypeVar("_AroundAttempt", bound=Callable[[Context], object])
_Lifespan = TypeVar("_Lifespan", bound=Callable[[], object])
MOST_CONCURRENCY = 1000


class _Decorator(Protocol):
    @overload
    def __call__(self, function: Callable[Concatenate[Context, P], Awaitable[R]], /) -> Job[P, R]: ...
    @overload
    def __call__(self, function: Callable[Concatenate[Context, P], R], /) -> Job[P, R]: ...


class App:
    """Making one does no I/O. Its store is in `data_dir`, else `$BIDE_HOME/<name>`, else the user's data folder."""

    def __init__(
        self,
        name: str,
        *,
        data_dir: str | os.PathLike[str] | None = None,
        store: str | HostDatabase | None = None,
        tenant: str | None = None,
        coordinator: str | None = None,
        concurrency: int | None = None,
        workers: Workers | None = None,
        max_pending: int = 1_000_000,
        history: DurationLike = "7d",
        history_rows: int = 100_000,
        wakeups: Wakeups | None = None,
        lease: DurationLike = "30s",
        sensors: Sequence[Sensor] = (),
        defaults: JobOptions | None = None,
    ) -> None:
        if {"/", ":"} & set(valid_name(name, "app")):
            raise InvalidInput(f"the app's name {name!r} names its folder too, so it cannot hold / or :")
        limits = Limits(
            _concurrency(concurrency),
            whole_number(max_pending, "max_pending"),
            Duration.parse(history, "history"),
            whole_number(history_rows, "history_rows"),
            instance_of(wakeups, Wakeups, "wakeups", "bide.Wakeups(per_hour=12)"),
            Duration.parse(lease, "lease", least=SECOND),
        )
        self.name = name
        self._runtime = Runtime(name, limits, sensors, coordinator)
        self._runtime.tenant = tenant and valid_tenant(tenant)
        if isinstance(store, HostDatabase) and data_dir is None:
            self._runtime.database = store
        else:
            self._runtime.place(data_dir, None if store is None else str(store))
        self._runtime.workers = instance_of(workers, Workers, "workers", "bide.Workers(processes=2)") or Workers()
        self._control = OwnerControl(self._runtime)
        self._workflows: dict[str, Workflow] = {}
        self.tables = Tables(self._runtime)
        self.device = Device(self._runtime)
        self._defaults = JobOptions()
        self.notifications = notifications.Notifications(self._runtime)
        self.job(name=notifications.HANDLER, template=True, portable=False)(self.notifications.send)
        self._notify = self.job(name=alerts.HANDLER, template=True, on=OnAlert(), essential=True, timeout="1m")(
            alerts.notify
        )
        self._defaults = declarations.checked_defaults(defaults)  # Only now, so that they spare the built-in job.
        self._runtime.registry.default_redaction = JobSpec("defaults", "defaults", **self._defaults).redact

    @property
    def internals(self) -> OwnerControl:
        """For Bide's own packages, such as its service and its simulator. It may change in any release."""
        return self._control

    @cached_property
    def extensions(self) -> "Extensions":
        from bide.api.extensions import Extensions

        return Extensions(self._control)

    @cached_property
    def policy(self) -> "Policies":
        from bide.api.policies import Policies

        return Policies(self._runtime)

    @cached_property
    def privacy(self) -> "Privacy":
        from bide.api.policies import Privacy

        return Privacy(self._runtime)

    @property
    def workers(self) -> Workers:
        """How this app's owners use worker processes, unless one is told otherwise."""
        return self._runtime.workers

    def configure(
        self,
        *,
        data_dir: str | os.PathLike[str] | None = None,
        store: str | None = None,
        tenant: str | None = None,
        import_path: str | None = None,
    ) -> None:
        """Before use: choose another store, or say as "module:name" where workers and other processes find the app."""
        if self._control.sessions:
            raise Conflict("the app is running: configure it before app.running()")
        if tenant is not None:
            self._runtime.tenant = valid_tenant(tenant)
            self._runtime.place(None, self._runtime.placed_at)
        if data_dir is not None or store is not None:
            self._runtime.place(data_dir, store)
        self._runtime.import_path = import_path or self._runtime.import_path

    def migrate(self) -> None:
        """Create Bide's tables or bring them up to date. SQLite does this by itself; PostgreSQL only here."""
        self._runtime.migrate()
        if self._runtime.coordinator:
            self._runtime.elections.migrate()

    @property
    def service(self) -> "Service":
        """The app's registration with the system, which runs its jobs while it is closed."""
        from bide.service.reconciler import Service

        return Service(self._runtime)

    def close(self) -> None:
        """Close idle connections. The app opens new ones if it is used again."""
        self._runtime.close()

    @overload
    def job(self, function: Callable[Concatenate[Context, P], Awaitable[R]], /) -> Job[P, R]: ...
    @overload
    def job(self, function: Callable[Concatenate[Context, P], R], /) -> Job[P, R]: ...
    @overload
    def job(self, /, **options: Unpack[FunctionOptions]) -> _Decorator: ...
    def job(self, function: Callable[..., Any] | None = None, /, **options: Unpack[FunctionOptions]) -> Any:
        """Declare a function as a job, with or without settings. See docs/reference/settings.md."""
        declarations.refuse_unknown(options, FunctionOptions.__annotations__)
        options = {**self._defaults, **options}
        if function is None:
            return lambda function: declarations.declare(self._control, function, options)
        if not callable(function):
            raise InvalidInput(f"a job's settings are given by name: @app.job(name={function!r})")
        return declarations.declare(self._control, function, options)

    def around_enqueue(self, middleware: _AroundEnqueue) -> _AroundEnqueue:
        """Add middleware: a function, plain or async, that is given a `bide.Enqueue` and yields while it is stored."""
        self._runtime.hooks.around_enqueue.append(as_hook(middleware, "around_enqueue"))
        return middleware

    def around_attempt(self, middleware: _AroundAttempt) -> _AroundAttempt:
        """Add middleware: a function, plain or async, that is given the context and yields while the handler runs."""
        self._runtime.hooks.around_attempt.append(as_hook(middleware, "around_attempt"))
        return middleware

    def lifespan(self, lifespan: _Lifespan) -> _Lifespan:
        """Add a function, plain or async, that yields a dict for `ctx.resources` in each process that runs attempts."""
        self._runtime.hooks.lifespans.append(as_hook(lifespan, "lifespan"))
        return lifespan

    def workflow(self, name: str, *, renamed_from: str | None = None, **options: Unpack[JobOptions]) -> Workflow:
        """Declare a workflow, and add its steps to what this returns. Its settings say when a run of it may begin."""
        workflow = declarations.workflow(self._control, name, renamed_from, options)
        self._workflows[workflow.name] = workflow
        return workflow

    def webhook(
        self,
        name: str,
        *,
        secret: Secret,
        on_gone: Callable[[str], object] | None = None,
        local_addresses: bool = False,
        **options: Unpack[JobOptions],
    ) -> Job[[str, Any], int]:
        """Declare a job that posts signed webhooks: `enqueue(url, body)`.

        `secret` may be a list, while keys are rotated, or a function of the URL. `on_gone` is called with a URL
        that has answered 410, which asks for no more webhooks. Addresses often come from users, so one on this device
        or a private network is refused unless `local_addresses`.
        """
        return self.job(name=name, **(webhooks.SETTINGS | options))(webhooks.sender(secret, on_gone, local_addresses))

    def add(
        self,
        name: str,
        work: Command | Job[..., Any],
        *,
        args: Mapping[str, Any] | None = None,
        replace: bool = False,
        **options: Unpack[JobOptions],
    ) -> Job[..., Any]:
        """Store a job at run time: a command, or a declared job's function with `args` and other settings.

        It lasts until it is removed. With `replace`, triggers that stay the same keep their deadlines.
        """
        return declarations.add(self._control, name, work, args or {}, replace, options)

    def get(self, name: str) -> Job[..., Any]:
        """A job by name, whoever defined it."""
        with self._runtime.read() as db:
            spec = jobs.named(db, name).spec
        return self._workflows.get(spec.name) or Job(
            self._control, spec, self._runtime.registry.handlers.get(str(spec.handler))
        )

    def remove(self, name: str, *, running: Literal["finish", "cancel"] = "finish") -> list[RunInfo]:
        """Remove a job and cancel its pending runs. Returns those running, which finish or are cancelled."""
        fate = one_of(running, "running", ("finish", "cancel"))
        if name in self._runtime.registry.declared:
            raise Conflict(f"{name!r} is declared in the app's code, and would come back: delete it there, or pause it")
        with self._runtime.write() as db:
            job = jobs.named(db, name)
            if job.spec.extension:
                raise Conflict(f"{name!r} belongs to an extension: pause it, or disable or uninstall the extension")
            jobs.remove(db, job.id, fate)
            db.notify()
            return history.newest(db, [job.id], [State.RUNNING], MOST_CONCURRENCY) if self._runtime.owners(db) else []

    def rename(self, old: str, new: str) -> None:
        """Rename a job that `add` stored. Its pending runs, deadlines and history stay with it."""
        declarations.rename(self._runtime, old, new)

    def pause(self, name: str | None = None, *, queue: str | None = None) -> None:
        """Start no more runs of a job, a queue or any job, bar manual ones. Running attempts finish, daemons aside."""
        _refuse_both(name, queue)
        with self._runtime.write() as db:
            if name is not None:
                jobs.pause(db, jobs.named(db, name).id, db.now())
            elif queue is not None:
                queue_states.set_paused(db, valid_name(queue, "queue"), True)
            else:
                meta.change_settings(db, paused_at=meta.settings(db).paused_at or db.now())
            db.notify()

    def resume(self, name: str | None = None, *, queue: str | None = None) -> None:
        """Lift a job's pause and quarantine, or the pause of a queue or of all jobs."""
        _refuse_both(name, queue)
        with self._runtime.write() as db:
            if name is not None:
                jobs.resume(db, jobs.named(db, name).id)
            elif queue is not None:
                queue_states.set_paused(db, valid_name(queue, "queue"), False)
            else:
                meta.change_settings(db, paused_at=None)
            db.notify()

    def approve(self, name: str) -> None:
        """Let a job run that was imported, or whose runs were held by `recover`."""
        declarations.approve(self._runtime, name)

    def export_bundle(self, path: str | os.PathLike[str]) -> None:
        """Write definitions and history to a new file: no grant, key, variable's value, pending run or wakeup."""
        from bide.runtime import bundles

        bundles.export(self._runtime, path)

    def import_bundle(self, path: str | os.PathLike[str]) -> Arrivals:
        """Add what a bundle has and this store lacks. None of it runs until it is approved or consented to."""
        from bide.runtime import bundles

        return bundles.import_(self._runtime, path)

    def recover(self) -> Arrivals:
        """For a store restored from a copy: void all grants and signed policies, and hold pending runs for review."""
        from bide.runtime import backups

        return backups.recover(self._runtime)

    def backup(self, path: str | os.PathLike[str]) -> None:
        """Copy a SQLite store, with the host's tables, as it is at one instant. An owner may be running."""
        from bide.runtime import backups

        backups.backup(self._runtime, path)

    def restore(self, path: str | os.PathLike[str]) -> Arrivals:
        """Replace a SQLite store with a backup, keep what it replaces, and `recover`. No owner may be running."""
        from bide.runtime import backups

        return backups.restore(self._runtime, path)

    def emit(self, event: str, *, scope: str | None = None, connection: object = None) -> int:
        """Store that an event has happened, and return how many triggers listen for it.

        With a `connection`, as for an enqueue, it counts when that commits, or never.
        """
        return events.emit(self._runtime, event, scope, connection)

    async def emit_async(self, event: str, *, scope: str | None = None, connection: object = None) -> int:
        """`emit`, without blocking the event loop. It is the form for an async connection."""
        return await events.emit_async(self._runtime, event, scope, connection)

    def notify_on_desktop(self, enabled: bool = True) -> None:
        """Show alerts as desktop notifications, through a job named "desktop-alerts"."""
        if enabled:
            self.add(alerts.JOB, self._notify, replace=True)
            return
        with self._runtime.read() as db:
            exists = jobs.find(db, alerts.JOB) is not None
        if exists:
            self.remove(alerts.JOB)

    def running(
        self,
        *,
        workers: bool | Workers = False,
        concurrency: int | None = None,
        grace: DurationLike | None = None,
        queues: QueuesLike | None = None,
    ) -> Running:
        """Run jobs in the background for the length of a `with` block, in threads or in worker processes.

        With `queues`, only the runs in those are served. A mapping gives each the most that may run at once.
        """
        return Running(
            self._control, workers, _concurrency(concurrency), Duration.optional(grace, "grace"), _served(queues)
        )

    def drain(
        self,
        *,
        workers: bool | Workers = False,
        concurrency: int | None = None,
        grace: DurationLike | None = None,
        queues: QueuesLike | None = None,
    ) -> None:
        """Run jobs, or wait on the owner that does, until nothing is running and nothing may start now."""
        self._control.drain(workers, _concurrency(concurrency), Duration.optional(grace, "grace"), _served(queues))

    def finish(
        self,
        runs: Iterable[Run[Any]],
        *,
        workers: bool | Workers = False,
        timeout: DurationLike | None = None,
        wait_for_retries: bool = True,
        on_change: Callable[[list[RunInfo]], None] | None = None,
    ) -> list[RunInfo]:
        """Wait until each run has ended or is held. If no owner is running, run these, and nothing else, here.

        `on_change` is called from another thread whenever one of them moves on or shows progress.
        Without `wait_for_retries`, a run that is put off until later counts as held. At the `timeout`, an attempt
        that runs here is stopped as at any shutdown.
        """
        ids, limit = [run.id for run in runs], Duration.optional(timeout, "timeout")
        return self._control.finish(ids, workers, limit, wait_for_retries, on_change)

    def run(self, id: int) -> Run[Any]:
        """A run by its id."""
        run = Run[Any](self._control, whole_number(id, "a run's id"))
        run.info()
        return run

    def runs(
        self,
        job: str | None = None,
        *,
        state: str | Collection[str] | None = None,
        limit: int = 50,
        before: int | None = None,
        **filters: Unpack[RunFilters],
    ) -> list[RunInfo]:
        """The runs that match every filter, newest first. For the next page, pass the last id as `before`."""
        asked = criteria(job, state, filters, lambda: to_millis(self.time()))
        return Selection(self._control, asked if filters else structs.replace(asked, with_extensions=True)).runs(
            limit, before
        )

    def select(
        self, job: str | None = None, *, state: str | Collection[str] | None = None, **filters: Unpack[RunFilters]
    ) -> Selection:
        """The runs that match every filter, to count, group or act on. An extension's are found only by `job`."""
        return Selection(self._control, criteria(job, state, filters, lambda: to_millis(self.time())))

    def find_jobs(
        self, text: str = "", *, that: str = "all", queue: str | None = None, after: str | None = None, limit: int = 50
    ) -> list[str]:
        """A page of the names of the host's jobs that contain `text`. For the next page, pass the last as `after`.

        `that` is all, scheduled, running, due, paused or troubled. Pass the names to `status` for the rest.
        """
        standing = one_of(that, "that", list(job_search.STANDINGS))
        if not f"{text}{queue}{after}".isprintable():
            raise InvalidInput("a job's or a queue's name is one line of text")
        with self._runtime.read() as db:
            return job_search.names(db, text, standing, queue, after or "", whole_number(limit, "limit"))

    def activity(
        self, within: DurationLike = "24h", *, job: str | None = None, queue: str | None = None
    ) -> list[Activity]:
        """The host's attempts in each minute of up to 2 hours, each hour of up to 7 days, or each day of up to 90."""
        with self._runtime.read() as db:
            return sums.activity(db, Duration.parse(within, "within", least=SECOND), job, queue)

    def job_counts(self) -> list[JobCounts]:
        """Every job's switches and exact counts of runs. With thousands of jobs it is far quicker than `status`."""
        with self._runtime.read() as db:
            return job_search.counts(db)

    def job_totals(self) -> list[JobTotals]:
        """The host's attempts over the store's whole life, by job and queue, with how long they waited and ran."""
        with self._runtime.read() as db:
            return sums.totals(db)

    def definitions(self) -> list[JobSpec]:
        """Every job's definition, by name."""
        with self._runtime.read() as db:
            return sorted((job.spec for job in jobs.current(db)), key=lambda s: s.name)

    def status(self, *, only: Collection[str] | None = None, count_to: int | None = None) -> Status:
        """The owners, and where each job stands, or `only` some. Each count stops at `count_to`, if that is given."""
        return Explainer(self._runtime, _count_to(count_to)).status(only)

    def queues(self, *, count_to: int | None = None) -> list[QueueInfo]:
        """Each queue's depth and longest wait, by name. Each depth stops at `count_to`, if that is given."""
        return Explainer(self._runtime, _count_to(count_to)).queues()

    def why(self, name: str, *, count_to: int | None = None, discreet: bool = False) -> Explanation:
        """Every reason why the job is not running now. If `discreet`, it gives only the gist of each error."""
        return Explainer(self._runtime, _count_to(count_to)).why(name, discreet)

    def upcoming(self, within: DurationLike = "24h", *, limit: int | None = None) -> list[Upcoming]:
        """What falls due within that time, soonest first. A job's times are thinned to one in each 96th of it."""
        return overview.upcoming(
            self._runtime,
            Duration.parse(within, "within", least=SECOND),
            None if limit is None else whole_number(limit, "limit"),
        )

    def counters(self) -> Counters:
        """Totals that pruning does not lower, with nothing about any one job or run."""
        return overview.counters(self._runtime)

    def follow(self, changed: Callable[[], None]) -> Callable[[], None]:
        """Call `changed`, from another thread, when jobs, runs or owners may have changed. Returns how to stop."""
        return self._runtime.followers.follow(changed)

    async def follow_async(self, changed: Callable[[], object]) -> AsyncStop:
        """`follow`, with `changed` called on this event loop. To stop, call and await what it returns."""
        return await listen_on_loop(self._runtime, self.follow, changed)

    def check_store(self) -> list[str]:
        """What is wrong with the store, if anything. It reads all of it."""
        return self._runtime.store.check()

    def time(self, *, trusted: bool = False) -> datetime:
        """The store's time. To judge what is old enough to delete, use the `trusted` one, which lags a clock's leap."""
        with self._runtime.store.read() as db:
            return to_datetime(trusted_time(meta.timeline(db), db.now()) if trusted else db.now())

    queues_async = async_form(queues)
    migrate_async = async_form(migrate)
    add_async = async_form(add)
    get_async = async_form(get)
    remove_async = async_form(remove)
    rename_async = async_form(rename)
    pause_async = async_form(pause)
    resume_async = async_form(resume)
    approve_async = async_form(approve)
    export_bundle_async = async_form(export_bundle)
    import_bundle_async = async_form(import_bundle)
    recover_async = async_form(recover)
    close_async = async_form(close)
    notify_on_desktop_async = async_form(notify_on_desktop)
    run_async = async_form(run)
    runs_async = async_form(runs)
    select_async = async_form(select)
    find_jobs_async = async_form(find_jobs)
    activity_async = async_form(activity)
    job_counts_async = async_form(job_counts)
    job_totals_async = async_form(job_totals)
    definitions_async = async_form(definitions)
    status_async = async_form(status)
    why_async = async_form(why)
    upcoming_async = async_form(upcoming)
    counters_async = async_form(counters)
    check_store_async = async_form(check_store)
    time_async = async_form(time)
    backup_async = async_form(backup)
    restore_async = async_form(restore)
    drain_async = async_form(drain, waits=True)
    finish_async = async_form(finish, waits=True)


def _concurrency(given: int | None) -> int | None:
    return None if given is None else whole_number(given, "concurrency", most=MOST_CONCURRENCY)


def _served(given: QueuesLike | None) -> Served:
    if given is None:
        return EVERY_QUEUE
    limits = given if isinstance(given, Mapping) else dict.fromkeys([given] if isinstance(given, str) else given)
    if not limits:
        raise InvalidInput("queues is empty, so the owner would serve nothing: name a queue, or leave it out")
    return {
        valid_name(name, "queue"): None
        if limit is None
        else whole_number(limit, f"the limit of the queue {name!r}", most=MOST_CONCURRENCY)
        for name, limit in limits.items()
    }


def _refuse_both(job: str | None, queue: str | None) -> None:
    if job is not None and queue is not None:
        raise InvalidInput("give either a job or a queue, not both")


def _count_to(given: int | None) -> int | None:
    return None if given is None else whole_number(given, "count_to")
