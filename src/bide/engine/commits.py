"""A checkpoint in mid-attempt, with the host's own writes, in one guarded transaction."""

from bide.engine import completion
from bide.engine.ports import Host
from bide.engine.work import Work
from bide.model.errors import BideError, Cancelled, StoreError
from bide.model.records import JobRecord
from bide.model.retry import Fail
from bide.model.units import SECOND
from bide.model.work import Attempt, Commit, Committed
from bide.store import claims

HOST_SQL_DEADLINE = 10 * SECOND
FENCED = Committed(error=Cancelled.__name__, message="this attempt is over, and may store nothing more")


def apply(work: Work, host: Host, job: JobRecord, attempt: Attempt, commit: Commit) -> Committed:
    done = claims.holds(work.db, attempt)
    if done is None or (job.spec.extension and not work.grants.holds(work, job, attempt)):
        return FENCED
    if done >= commit.number:  # it was stored, though the store's answer was lost
        return Committed()
    result = None
    if commit.batch is not None:
        with work.db.for_host(HOST_SQL_DEADLINE) as sql:
            result = host.on_commit(str(job.spec.handler), sql, commit.batch)
    completion.store_changes(work, job, attempt, commit.changes)
    if commit.effects:
        claims.add_effects(work.db, attempt, commit.effects)
    claims.count_commit(work.db, attempt, commit.number)
    return Committed(result)


def refusal(error: BaseException) -> Committed:
    if isinstance(error, Fail) and not error.error_class.retryable:
        return Committed(error=Fail.__name__, message=str(error))
    if isinstance(error, BideError):
        return Committed(error=type(error).__name__, message=str(error))
    return Committed(error=StoreError.__name__, message=f"on_commit raised {type(error).__name__}: {error}")
