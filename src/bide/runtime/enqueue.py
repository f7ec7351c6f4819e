"""Storing the runs that a client enqueues, in a transaction of Bide's own or of the caller's."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from functools import partial

from bide.engine.definitions import define_missing
from bide.model.errors import NotFound
from bide.model.spec import DEFAULT_QUEUE, JobSpec
from bide.model.work import NewRun
from bide.rules.admission import Admission
from bide.runtime.client import Admitted, Runtime
from bide.store.base import Arrival, Connection, Query
from bide.store.callers import Caller, caller_of, caller_of_async
from bide.store.callers.postgres import PostgresCaller
from bide.store.callers.tables import TablesTransaction
from bide.system.relay import Wait, relay


def enqueue(runtime: Runtime, spec: JobSpec, runs: Sequence[NewRun], connection: object = None) -> Admitted:
    runtime.refuse_while_importing()
    database = runtime.database
    if database and runtime.hooks.has_async_around_enqueue and not database.on_event_loop():
        # The middleware may await the framework's queries, which need the very thread that is calling.
        async def within_middleware() -> Admitted:
            async with runtime.hooks.enqueueing_async(runs):
                store = partial(_enqueue, runtime, spec, runs, connection)
                offloaded = database.offload(store)
                return await offloaded if offloaded else store()

        return database.block_on(within_middleware)
    with runtime.hooks.enqueueing(runs):
        return _enqueue(runtime, spec, runs, connection)


async def enqueue_async(runtime: Runtime, spec: JobSpec, runs: Sequence[NewRun], connection: object) -> Admitted:
    runtime.refuse_while_importing()
    async with runtime.hooks.enqueueing_async(runs):
        if connection is None:
            return await runtime.offload(partial(_enqueue, runtime, spec, runs, None))
        caller = await caller_of_async(connection)
        if isinstance(caller, PostgresCaller) and (shortcut := _shortcut(runtime, spec, runs, caller)):
            for id, _ in (await caller.execute_async(*shortcut)).rows:
                return [id], Admission.ADMIT

        def join(wait: Wait) -> Admitted:
            caller.wait = wait
            return _join(runtime, spec, runs, caller)

        return await relay(join)


def _enqueue(runtime: Runtime, spec: JobSpec, runs: Sequence[NewRun], connection: object) -> Admitted:
    if connection is None and runtime.database is not None:
        connection = runtime.connection_to_join()
    if connection is None or isinstance(connection, TablesTransaction):
        return _store(runtime, spec, runs, connection)
    caller = caller_of(connection)
    if isinstance(caller, PostgresCaller) and (shortcut := _shortcut(runtime, spec, runs, caller)):
        for id, _ in caller.execute(*shortcut).rows:
            return [id], Admission.ADMIT
    return _join(runtime, spec, runs, caller)


def _shortcut(runtime: Runtime, spec: JobSpec, runs: Sequence[NewRun], caller: PostgresCaller) -> Query | None:
    """One statement that stores a plain run, or stores nothing if what earlier enqueues found is no longer so."""
    if runtime.instead_of_joining or not runtime.has_opened_store or not _is_plain(spec, runs):
        return None
    store = runtime.store  # It comes first, since a store that has moved has a new admitter.
    draft = runtime.admitter.draft(spec, runs[0])
    return draft and store.shortcut(caller, draft, _arrival(spec, runs[0], 0))


def _join(runtime: Runtime, spec: JobSpec, runs: Sequence[NewRun], caller: Caller) -> Admitted:
    if runtime.instead_of_joining is None:
        return _store(runtime, spec, runs, caller)
    return runtime.instead_of_joining(caller, runs, partial(_store, runtime, spec, runs, None))


def _store(
    runtime: Runtime, spec: JobSpec, runs: Sequence[NewRun], caller: Caller | TablesTransaction | None
) -> Admitted:
    store, is_plain = runtime.store, _is_plain(spec, runs)
    if caller is None and is_plain and not store.shared:
        draft = runtime.admitter.draft(spec, runs[0], runtime.clock.wall())
        if draft and (id := store.insert_draft(draft)):
            return [id], Admission.ADMIT
    if caller is not None and store.shared:
        runtime.store_declarations()  # In the caller's transaction, this would hold up every owner.
    transaction: AbstractContextManager[Connection]
    if isinstance(caller, TablesTransaction):
        transaction = caller.joined(store)
    else:
        transaction = store.write() if caller is None else store.joined(caller, "insert" if is_plain else "write")
    with transaction as db:
        ids, admission = _admit(runtime, db, spec, runs)
        if is_plain:
            db.notify_one(_arrival(spec, runs[0], ids[0]))
        else:
            db.notify()
    return ids, admission


def _admit(runtime: Runtime, db: Connection, spec: JobSpec, runs: Sequence[NewRun]) -> Admitted:
    registry, now = runtime.registry, db.now()
    if registry.declares(spec.name):
        runtime.require_own(db)
    try:
        return runtime.admitter.admit(db, spec, runs, now)
    except NotFound:
        if spec.declared and spec.name not in registry.declared and spec.name in registry.handlers:
            raise NotFound(f"{spec.name} is only a template: make a job of it with app.add") from None
        if spec.name not in registry.declared:
            raise
    define_missing(db, registry.declared.values(), now, runtime.random)
    return runtime.admitter.admit(db, spec, runs, now)


def _is_plain(spec: JobSpec, runs: Sequence[NewRun]) -> bool:
    return len(runs) == 1 and runs[0].unique is None and isinstance(spec.handler, str)


def _arrival(spec: JobSpec, run: NewRun, id: int) -> Arrival:
    return Arrival(id, run.queue or spec.queue or DEFAULT_QUEUE, str(spec.handler))
