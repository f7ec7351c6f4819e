"""A run that any of a user's devices may do: it executes only on the one that is elected."""

import hashlib
import logging
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING

import msgspec

from bide.model.clock import Clock
from bide.model.errors import Cancelled, StoreError
from bide.model.records import Cause
from bide.model.states import Ending
from bide.model.units import SECOND, Millis
from bide.model.work import Batch, CommitRequest, Committed, Ended, Execution, Outcome, Report, Reporter
from bide.store.history import USER_UNIQUE

if TYPE_CHECKING:
    from bide.store.postgres.elections import Elections

_RETRY_COORDINATOR = 30 * SECOND
_SURELY_NO_EFFECT = (Ending.FAILED, Ending.DEFERRED, Ending.RELEASED, Ending.UNAVAILABLE)


def occasion(app: str, batch: Batch) -> str | None:
    """What makes runs on different devices the same run: a unique name, or a period of the job's schedule."""
    attempt = batch.attempts[0]
    named = attempt.unique if attempt.unique and attempt.unique.startswith(USER_UNIQUE) else None
    same = named or (msgspec.json.decode(attempt.cause, type=Cause).period if attempt.cause else None)
    return same and hashlib.sha256(f"{app}\0{batch.spec.name}\0{same}".encode()).hexdigest()


class Elected:
    def __init__(
        self,
        elections: "Elections",
        name: str,
        lease: Millis,
        clock: Clock,
        batch: Batch,
        report: Reporter,
        start: Callable[[Batch, Reporter], Execution],
    ) -> None:
        self._elections, self._name, self._lease, self._clock = elections, name, lease, clock
        self._batch, self._report, self._start = batch, report, start
        self._inner: Execution | None = None
        self._token, self._stopping = 0, False
        self._guard, self._ended = threading.Lock(), threading.Event()
        self._outcomes: list[Outcome] = []
        threading.Thread(target=self._run, name="bide-election", daemon=True).start()

    @property
    def began_at(self) -> Millis | None:
        return self._inner.began_at if self._inner else None

    def recall(self) -> None:
        """Such a run is never claimed ahead."""

    def stop(self) -> None:
        with self._guard:
            self._stopping = True
            if self._inner:
                self._inner.stop()

    def kill(self) -> bool:
        return self._inner.kill() if self._inner else True

    def _run(self) -> None:
        attempt, now = self._batch.attempts[0], self._clock.wall()
        try:
            # A run that is not idempotent has been interrupted only if someone has since said to retry it.
            vote = self._elections.stand(self._name, self._batch.spec.idempotent or attempt.interruptions > 0)
        except StoreError as error:
            logging.getLogger("bide").warning("%s waits: %s", self._batch.spec.name, error)
            outcome = Outcome(attempt.run, Ending.DEFERRED, now, now, error=str(error), delay=_RETRY_COORDINATOR)
        else:
            self._token, attempt.key = vote.token, vote.key
            outcome = (
                self._execute()
                if vote.result == "won"
                else {
                    "done": Outcome(attempt.run, Ending.SUCCEEDED, now, now, effects=["done by another device"]),
                    "taken": Outcome(
                        attempt.run, Ending.DEFERRED, now, now, error="another device is running it", delay=vote.wait
                    ),
                    "doubtful": Outcome(
                        attempt.run, Ending.INTERRUPTED, now, now, error="a device was lost while running it"
                    ),
                }[vote.result]
            )
        self._report(Ended(self._batch.slot, [outcome], last=True))

    def _execute(self) -> Outcome:
        run, renewed_at = self._batch.attempts[0].run, self._clock.awake()
        with self._guard:
            self._inner = None if self._stopping else self._start(self._batch, self._relay)
        while self._inner and not self._ended.wait(self._lease / 4000):
            asked_at = self._clock.awake()
            holds = self._tell("leased", renew=not self._stopping)
            renewed_at = asked_at if holds else renewed_at
            if holds is False or asked_at - renewed_at >= self._lease // 2:
                self.stop()
            if holds is False or asked_at - renewed_at >= self._lease * 3 // 4:
                self._inner.kill()
        outcome = self._outcomes[0] if self._outcomes else Outcome(run, Ending.RELEASED)
        state = (
            "done"
            if outcome.ending is Ending.SUCCEEDED
            else "free"
            if outcome.ending in _SURELY_NO_EFFECT
            else "leased"
        )
        if self._tell(state) is False:
            return Outcome(
                run, Ending.STOPPED, outcome.started_at, outcome.finished_at, error="another device took over"
            )
        return outcome

    def _tell(self, state: str, renew: bool = False) -> bool | None:
        try:
            return self._elections.report(self._name, self._token, state, renew)
        except StoreError:
            return None

    def _relay(self, report: Report) -> None:
        if isinstance(report, Ended):
            self._outcomes += report.outcomes
            if report.last:
                self._ended.set()
        elif isinstance(report, CommitRequest) and not self._tell("leased", renew=True):
            report.answer(Committed(error=Cancelled.__name__, message="this device is no longer the one elected"))
        else:
            self._report(report)
