"""The engine's side of a grant: the epoch at commit, budgets, strikes, and keeping little history."""

import logging

from msgspec.structs import replace

from bide.engine import triggers
from bide.engine.work import Work
from bide.extensions import grant_changes
from bide.extensions.witness import Witness
from bide.model.errors import InvalidInput
from bide.model.grants import Use
from bide.model.records import JobRecord
from bide.model.states import ENDED, Ending
from bide.model.units import HOUR, to_datetime
from bide.model.work import Attempt, Changes, Outcome
from bide.rules import authority
from bide.store import extensions, history, meta, pending, retention

_COARSE = HOUR


class Accountant:
    def __init__(self, witness: Witness) -> None:
        self._witness = witness

    def arrive(self, work: Work) -> None:
        work.db.exclusive()
        for what in grant_changes.void_what_was_restored(work.db, self._witness):
            work.log(logging.WARNING, "this store is an older copy, so %s in it is void", what)

    def unconfined(self) -> str | None:
        from bide.extensions.sandbox.confinement import obstacle

        return obstacle()

    def holds(self, work: Work, job: JobRecord, attempt: Attempt) -> bool:
        db, id = work.db, job.spec.extension or ""
        db.exclusive()  # a revocation takes it too, so one of the two comes wholly first
        grant = extensions.grant(db, id)
        if grant is None or grant.epoch != attempt.epoch:
            return False
        return not authority.denials(job.spec, grant, meta.settings(db), work.now)

    def check_changes(self, work: Work, job: JobRecord, attempt: Attempt, changes: Changes) -> None:
        settings = work.catalog.settings
        if not changes.children:
            return
        # Counted in the store, so that a run cannot start afresh by deferring itself.
        most, deepest = authority.ceiling(settings, "children"), authority.ceiling(settings, "depth")
        if pending.count_children(work.db, attempt.run, len(changes.children)) > most or attempt.depth >= deepest:
            raise InvalidInput(f"an extension's run may have {most} child runs, nested {deepest} deep")
        for child in changes.children:
            if child.delay:
                child.delay = authority.coarse_delay(child.delay, work.now, settings)

    def account(self, work: Work, job: JobRecord, outcome: Outcome) -> None:
        db, id = work.db, job.spec.extension or ""
        db.exclusive()
        grant, overran = extensions.grant(db, id), outcome.ending is Ending.OVER_BUDGET
        if grant is None:
            return
        account = authority.charged(extensions.account(db, id), outcome.used or Use(), overran, work.now)
        extensions.save_account(db, id, account)
        if overran and account.strikes >= authority.STRIKES and grant.standing in ("enabled", "disabled"):
            work.catalog.grants[id] = quarantined = replace(grant, standing="quarantined", since=work.now)
            grant_changes.save(db, self._witness, quarantined)
            message = f"the extension {id} is quarantined after {account.strikes} overruns; the last: {outcome.error}"
            triggers.raise_alert(work, "quarantined", job, message, outcome.run)
            work.log(logging.ERROR, "%s", message)

    def run_ended(self, work: Work, job: JobRecord, run: int) -> None:
        """Keep its status and rough time. Of earlier runs, keep only this hour's that someone may be waiting on."""
        retention.coarsen(work.db, run, _COARSE)
        this_hour = to_datetime(work.now // _COARSE * _COARSE)
        earlier = history.newest(work.db, [job.id], ENDED, 300)[1:]
        awaited = {
            info.id
            for info in earlier
            if info.origin != "trigger" and info.parent is None and info.finished_at == this_hour
        }
        retention.delete(work.db, [info.id for info in earlier if info.id != run and info.id not in awaited])
