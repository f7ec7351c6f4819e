"""Checkpoints in mid-attempt, each with the host's own writes, in a guarded transaction of its own."""

from collections import deque
from collections.abc import Callable

from bide.engine import completion
from bide.engine.policy import Policy
from bide.engine.ports import Host
from bide.engine.slots import Slots
from bide.engine.work import Work
from bide.model.clock import Clock
from bide.model.errors import Cancelled, StoreBusy, StoreError
from bide.model.records import JobRecord
from bide.model.units import SECOND, Millis
from bide.model.work import Attempt, Commit, CommitRequest, Committed
from bide.store import claims
from bide.store.base import Connection, Store

HOST_SQL_DEADLINE = 10 * SECOND
LOCK_PATIENCE = 10 * SECOND
"""How long a commit may keep meeting a lock while the store takes every other write."""
FENCED = Committed(error=Cancelled.__name__, message="this attempt is over, and may store nothing more")
_LONGEST_TURN: Millis = 50


class _Waiting:
    def __init__(self, request: CommitRequest) -> None:
        self.request = request
        self.try_at: Millis = 0
        self.failing_since: Millis | None = None
        self.error: StoreError | None = None


class Commits:
    """A commit that the store will not take waits and is tried again, while the steps go on without it."""

    def __init__(self, slots: Slots) -> None:
        self._slots = slots
        self._waiting: deque[_Waiting] = deque()

    def add(self, request: CommitRequest) -> None:
        self._waiting.append(_Waiting(request))

    def apply(self, store: Store, begin: Callable[[Connection], Work], host: Host, clock: Clock) -> None:
        """Slow commits leave the rest for after the next step, so that they keep no other work waiting."""
        began = clock.awake()
        for _ in range(len(self._waiting)):
            waiting, awake = self._waiting.popleft(), clock.awake()
            slot = self._slots.active.get(waiting.request.commit.slot)
            attempt = slot.open.get(waiting.request.commit.run) if slot else None
            if slot is None or attempt is None:
                waiting.request.answer(FENCED)
            elif awake < waiting.try_at:
                self._waiting.append(waiting)
            else:
                self._try(waiting, awake, store, begin, host, slot.job, attempt)
                if clock.awake() - began > _LONGEST_TURN:
                    return

    def _try(
        self,
        waiting: _Waiting,
        awake: Millis,
        store: Store,
        begin: Callable[[Connection], Work],
        host: Host,
        job: JobRecord,
        attempt: Attempt,
    ) -> None:
        since = awake if waiting.failing_since is None else waiting.failing_since
        hopeless = waiting.error if isinstance(waiting.error, StoreBusy) and awake - since >= LOCK_PATIENCE else None
        try:
            with store.step() as db:
                answer = _store(begin(db), host, job, attempt, waiting.request.commit, hopeless)
        except _HostError as error:
            answer = Committed.refusal(error.raised)
        except StoreError as error:
            waiting.error, waiting.failing_since = error, since
            waiting.try_at = awake + min(SECOND, 20 + (awake - since) // 2)
            self._waiting.append(waiting)
            return
        except BaseException as error:
            answer = Committed.refusal(error)
        waiting.request.answer(answer)

    def due_in(self, awake: Millis) -> Millis | None:
        return max(0, min(waiting.try_at for waiting in self._waiting.copy()) - awake) if self._waiting else None

    def note_outage(self) -> None:
        """The store has refused a step too, so what the commits have met is not their own fault."""
        for waiting in self._waiting.copy():
            waiting.failing_since, waiting.try_at = None, 0

    def refuse_all(self) -> None:
        while self._waiting:
            self._waiting.popleft().request.answer(FENCED)


class _HostError(Exception):
    """Carries a StoreError that the host's function raised past the code that waits for the store."""

    def __init__(self, raised: StoreError) -> None:
        self.raised = raised


def _store(
    work: Work, host: Host, job: JobRecord, attempt: Attempt, commit: Commit, hopeless: StoreError | None
) -> Committed:
    if work.db.shared and any(policy.watches(job, [attempt]) for policy in work.policies[Policy.watches]):
        work.db.exclusive()  # It comes before any run's row, as everywhere, or two owners could deadlock.
    done = claims.holds(work.db, attempt)
    if done is None or not all(policy.may_commit(work, job, attempt) for policy in work.policies[Policy.may_commit]):
        return FENCED
    if done >= commit.number:  # It was stored, though the store's answer was lost.
        return Committed()
    if hopeless:
        return Committed.refusal(StoreBusy(f"its commit kept meeting a lock, and nothing was stored: {hopeless}"))
    result = None
    if commit.batch is not None:
        with work.db.for_host(HOST_SQL_DEADLINE) as sql:
            try:
                result = host.on_commit(str(job.spec.handler), sql, commit.batch)
            except StoreError as error:
                raise _HostError(error) from error
    completion.store_changes(work, job, attempt, commit.changes)
    if commit.effects:
        claims.add_effects(work.db, attempt, commit.effects)
    claims.count_commit(work.db, attempt, commit.number)
    return Committed(result)
