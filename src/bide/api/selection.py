"""The runs that match a search, and acting on them all."""

from collections.abc import Collection, Mapping, Sequence
from datetime import datetime
from functools import partial
from typing import Literal, NamedTuple

import msgspec
from msgspec.structs import replace

from bide.api.run import VERDICTS, Verdict
from bide.model.errors import InvalidInput
from bide.model.search import Criteria, FailureGroup
from bide.model.states import ACTIVE, State
from bide.model.units import one_of, to_millis, whole_number
from bide.model.views import RunInfo
from bide.runtime import listings
from bide.runtime.async_forms import async_form
from bide.runtime.owners import OwnerControl
from bide.store import bulk, jobs
from bide.store.base import Connection
from bide.store.search import Search

Action = Literal["retry", "cancel", "succeeded", "failed"]
_BATCH = 500
_FAILURES = (State.FAILED, State.UNKNOWN)


class _Scope(NamedTuple):
    """The states that an action takes unasked, the states that it takes if they are named, and a test in SQL."""

    usual: tuple[State, ...]
    if_named: tuple[State, ...]
    test: str


_SCOPES = {
    "retry": _Scope(
        (State.FAILED,),
        (State.UNKNOWN, State.CANCELLED, State.EXPIRED, State.WAITING, State.RETRY_SCHEDULED),
        bulk.RETRYABLE,
    ),
    "cancel": _Scope(ACTIVE, (State.UNKNOWN,), "TRUE"),
    "succeeded": _Scope((State.FAILED,), (State.UNKNOWN,), bulk.RESOLVABLE),
    "failed": _Scope((State.FAILED,), (State.UNKNOWN,), f"({bulk.RESOLVABLE}) AND {bulk.UNRESOLVED}"),
}


class BulkResult(msgspec.Struct, frozen=True):
    """Of the runs that matched: those `done`, those `stored` for an owner to do, and those that had `moved_on`."""

    done: int
    stored: int
    moved_on: int


class Selection:
    """The runs that match the filters of `App.select`. Each call searches afresh, unless it is `frozen`.

    An action takes only the runs that it suits, and never an `unknown` one unless that state or the run was named.
    """

    def __init__(
        self, control: OwnerControl, criteria: Criteria, test: str = "TRUE", snapshot: Mapping[int, int] | None = None
    ) -> None:
        self._control, self._criteria, self._test = control, criteria, test
        self._runtime = control.runtime
        self._snapshot = snapshot  # How many attempts each run had had when the selection was frozen.

    def runs(self, limit: int = 50, before: int | None = None) -> list[RunInfo]:
        """Newest first. For the next page, pass the last id as `before`."""
        whole_number(limit, "limit")
        with self._runtime.read_runs(self._criteria.job) as db:
            if self._snapshot is None:
                ids = Search(db, self._criteria, self._test).newest(limit, before)
            else:
                ids = sorted((id for id in self._snapshot if before is None or id < before), reverse=True)[:limit]
            return listings.runs(self._runtime, db, ids)

    def count(self, count_to: int | None = None) -> int:
        """How many match. The count stops at `count_to`, if that is given."""
        most = None if count_to is None else whole_number(count_to, "count_to")
        if self._snapshot is not None:
            return min(len(self._snapshot), most or len(self._snapshot))
        with self._runtime.read_runs(self._criteria.job) as db:
            return len(Search(db, self._criteria, self._test).all(most))

    def failures(self, limit: int = 50) -> list[FailureGroup]:
        """The failed and unknown ones, by job and kind of error. The group that failed last comes first."""
        states = tuple(state for state in _FAILURES if state in self._criteria.states)
        with self._runtime.read_runs(self._criteria.job) as db:
            return Search(db, replace(self._criteria, states=states), self._test).failures(whole_number(limit, "limit"))

    def suited_to(self, action: Action) -> "Selection":
        """Those that `retry` or `cancel` would take, or `resolve` with the verdict "succeeded" or "failed"."""
        return Selection(self._control, *self._narrowed(action), self._snapshot)

    def _narrowed(self, action: str) -> tuple[Criteria, str]:
        scope, criteria = _SCOPES[one_of(action, "the action", list(_SCOPES))], self._criteria
        named = criteria.ids is not None or len(criteria.states) < len(State)
        possible = (*scope.usual, *scope.if_named) if named else scope.usual
        states = tuple(state for state in criteria.states if state in possible)
        if not states and criteria.states:
            verb = action if action in ("retry", "cancel") else "resolve"
            raise InvalidInput(f"{verb} is for runs that are {', '.join(possible)}, not {', '.join(criteria.states)}")
        test = self._test if scope.test in self._test else f"({self._test}) AND ({scope.test})"
        return replace(criteria, states=states), test

    def as_of(self, instant: datetime) -> "Selection":
        """Those that matched then, and still do. For a program that asks a person, and keeps nothing meanwhile."""
        criteria, time = self._criteria, to_millis(instant, "the instant")
        # A run that has only gone from one active state to another has matched all along.
        steady = criteria.error is None and set(criteria.states) == set(ACTIVE)
        criteria = replace(criteria, created_by=time, unchanged_since=None if steady else time)
        return Selection(self._control, criteria, self._test, self._snapshot)

    def frozen(self) -> "Selection":
        """Just the runs that match now, so that an action takes none but those that were counted."""
        return Selection(self._control, self._criteria, self._test, self._matching(self._criteria, self._test))

    def retry(self) -> BulkResult:
        """Retry the failed ones, or those in the states that were named. One that is waiting starts now."""
        return self._request_all("retry")

    def cancel(self) -> BulkResult:
        """Cancel those that are pending or running."""
        return self._request_all("cancel")

    def resolve(self, verdict: Verdict) -> BulkResult:
        """Say that the failed ones have been dealt with or, if that state was named, what became of the unknown."""
        word = one_of(verdict, "the verdict", VERDICTS)
        return self.suited_to("succeeded").retry() if word == "retry" else self._request_all(word)

    def _matching(self, criteria: Criteria, test: str) -> Mapping[int, int]:
        if self._snapshot is not None:
            return self._snapshot
        with self._runtime.read_runs(self._criteria.job) as db:
            ids, snapshot = Search(db, criteria, test).all(), dict[int, int]()
            for start in range(0, len(ids), 20 * _BATCH):
                snapshot |= bulk.attempts(db, ids[start : start + 20 * _BATCH])
        return snapshot

    def _request_all(self, kind: str) -> BulkResult:
        """Each batch is one short transaction, and is seen done before the next, for as long as an owner answers."""
        runtime, (criteria, test) = self._runtime, self._narrowed(kind)
        snapshot, joined = self._matching(criteria, test), runtime.joins_transaction()
        # A cancel begins with the newest, so that it does not chase an owner that is starting the oldest.
        ids, requested, unanswered = sorted(snapshot, reverse=kind == "cancel"), 0, list[int]()
        for start in range(0, len(ids), _BATCH):
            with runtime.write_requests() as db:
                still = Search(db, criteria, test).among(ids[start : start + _BATCH])
                requests = self._request(db, kind, {run: snapshot[run] for run in sorted(still)})
            requested += len(requests)
            if requests and (joined or unanswered or not self._control.see_done(partial(_are_done, requests))):
                unanswered += requests
        with runtime.read_runs() as db:
            stored = bulk.count_standing(db, unanswered)
        return BulkResult(done=requested - stored, stored=stored, moved_on=len(ids) - requested)

    def _request(self, db: Connection, kind: str, attempts: Mapping[int, int]) -> Sequence[int]:
        guards: dict[int, int | None] = dict.fromkeys(attempts)
        if kind != "cancel":  # A run that has had another attempt is no longer the one that was meant.
            present = bulk.attempts(db, attempts)
            guards = {run: count for run, count in attempts.items() if present.get(run) == count}
        if not guards:
            return ()
        if kind == "retry":
            self._check_room(db, guards)
        db.notify()
        return bulk.request(db, kind, guards)

    def _check_room(self, db: Connection, runs: Collection[int]) -> None:
        """The app's limit is checked for the whole batch, and a job's own only if it could be passed."""
        ended, admitter = bulk.ended_by_job(db, runs), self._runtime.admitter
        total = sum(awaiting + others for _, awaiting, others in ended)
        for job, _, others in [each for each in ended if each[2]] or ended[:1]:
            admitter.check_room_for_retry(db, job, jobs.by_id(db, job).spec, total - others, others)

    runs_async = async_form(runs)
    count_async = async_form(count)
    failures_async = async_form(failures)
    frozen_async = async_form(frozen)
    retry_async = async_form(retry, waits=True)
    cancel_async = async_form(cancel, waits=True)
    resolve_async = async_form(resolve, waits=True)


def _are_done(requests: Sequence[int], db: Connection) -> bool:
    return not bulk.count_standing(db, requests)
