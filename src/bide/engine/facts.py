"""Gathering what the eligibility rule looks at. The engine and `why` both come here."""

from collections.abc import Mapping

from bide.engine.catalog import Catalog
from bide.model.device import Signal
from bide.model.grants import Account
from bide.model.records import JobRecord, OwnerInfo, Sensed
from bide.model.settings import Settings
from bide.model.units import HOUR, Millis
from bide.rules import readings
from bide.rules.eligibility import Facts, Usage
from bide.rules.throttles import Circuit, Window
from bide.store import claims, extensions, meta
from bide.store.base import Connection

_UNUSED = Usage()


def facts_at(
    now: Millis, settings: Settings, sensed: Mapping[Signal, Sensed], owner: OwnerInfo | None, busy: int
) -> Facts:
    overrides = readings.in_force(settings.overrides, sensed, now)
    since = {signal: entry.since for signal, entry in sensed.items()}
    since |= {signal: override.since for signal, override in overrides.items()}
    return Facts(now, settings, readings.effective(overrides, sensed), since, owner, busy)


def usage_of(db: Connection, catalog: Catalog, job: JobRecord) -> Usage:
    spec = job.spec
    if not spec.limited:
        return _UNUSED
    pool, breaker = spec.pool, spec.breaker
    circuit = meta.document(db, f"breaker {breaker.name}", Circuit) if breaker else Circuit()
    return Usage(
        running=claims.count_running(db, [job.id]) if spec.most_at_once else 0,
        pool_running=claims.count_running(db, catalog.pools[pool.name]) if pool else 0,
        starts=meta.document(db, f"job {spec.name}", Window) if spec.rate else Window(),
        pool_starts=meta.document(db, f"pool {pool.name}", Window)
        if pool and (pool.rate or spec.extension)
        else Window(),
        circuit=circuit,
        probing=bool(breaker and circuit.opened_at and claims.count_running(db, catalog.breakers[breaker.name])),
        grant=catalog.grants.get(spec.extension or ""),
        account=extensions.account(db, spec.extension) if spec.extension else Account(),
    )


def count_start(db: Connection, job: JobRecord, usage: Usage, now: Millis) -> None:
    spec = job.spec
    if spec.rate:
        meta.save_document(db, f"job {spec.name}", usage.starts.counted(spec.rate.per, now))
    if spec.pool and (spec.pool.rate or spec.extension):
        per = spec.pool.rate.per if spec.pool.rate else HOUR
        meta.save_document(db, f"pool {spec.pool.name}", usage.pool_starts.counted(per, now))
