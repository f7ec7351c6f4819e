"""The hooks on which features hang. The engine calls every policy at each of them, and knows none by name."""

from collections.abc import Callable, Collection, Iterable, Sequence
from typing import TYPE_CHECKING

from bide.model.records import JobRecord, Lane, OwnerInfo, Reason
from bide.model.settings import Settings
from bide.model.spec import JobSpec
from bide.model.states import State
from bide.model.units import Millis
from bide.model.work import Attempt, Changes, NewRun, Outcome
from bide.rules.conditions import Requirement
from bide.rules.facts import Facts
from bide.rules.outcomes import Transition
from bide.store.base import Connection
from bide.store.pending import RunRef

if TYPE_CHECKING:
    from bide.engine.catalog import Catalog
    from bide.engine.slots import Slots
    from bide.engine.work import Work


class Policy:
    """A kind of limit or of job. Every hook runs inside a transaction that may yet roll back, and does nothing here."""

    # On admitting, in clients and owners alike.

    def on_admit(self, db: Connection, job: int, spec: JobSpec, runs: Sequence[NewRun], bounded: bool) -> None:
        """Amend runs that are about to be stored, or raise to refuse them. Unless `bounded`, no quota applies."""

    def on_admitted(self, db: Connection, spec: JobSpec, ids: Sequence[int], runs: Sequence[NewRun]) -> None:
        """The runs have been stored, or one has replaced the run that had its unique name."""

    def on_event(self, db: Connection, name: str, scope: str | None) -> int:
        """An event has been emitted. Return how many were listening for it."""
        return 0

    # On claiming. `why` asks the first three too, so they change nothing.

    def requirements(self, spec: JobSpec, settings: Settings) -> Iterable[Requirement]:
        return ()

    def is_limited(self, spec: JobSpec) -> bool:
        """Whether a start depends on what else has started. Such runs are claimed singly, by one owner at a time."""
        return False

    def holds(self, db: Connection, job: JobRecord, lane: Lane, facts: Facts) -> Iterable[Reason]:
        """Why the lane's next run may not start."""
        return ()

    def runs_within(self, db: Connection, runs: Collection[int]) -> Iterable[int]:
        """The other runs that must be done for these to end."""
        return ()

    def claim(self, work: "Work", job: JobRecord, lane: Lane) -> list[Attempt] | None:
        """Take the lane's turn in the engine's place, or return None to leave it the lane's first runs."""
        return None

    def on_claim(self, work: "Work", job: JobRecord, lane: Lane, attempts: list[Attempt]) -> None:
        """Count the start, and supply what the attempts need."""

    # In a commit, whether in mid-attempt or at its end.

    def may_commit(self, work: "Work", job: JobRecord, attempt: Attempt) -> bool:
        return True

    def on_commit(self, work: "Work", job: JobRecord, attempt: Attempt, changes: Changes) -> None:
        """Amend or store the changes, or raise to refuse them."""

    # On completing.

    def watches(self, job: JobRecord, attempts: Sequence[Attempt]) -> bool:
        """Whether `on_end` and the hooks before it are needed for these. Plain successes otherwise skip them all."""
        return False

    def on_outcome(self, work: "Work", job: JobRecord, attempt: Attempt, outcome: Outcome) -> Outcome:
        """Return the outcome that is to count."""
        return outcome

    def on_transition(self, work: "Work", job: JobRecord, outcome: Outcome, to: Transition) -> None:
        """Note or amend what is to become of the run, before it is stored."""

    def on_completed(
        self, work: "Work", job: JobRecord, lane: Lane, attempts: Sequence[Attempt], outcomes: Sequence[Outcome]
    ) -> None:
        """These attempts have ended in the same way, at times by this device's clock. Plain successes come here too."""

    def on_wait(self, work: "Work", job: JobRecord, attempt: Attempt) -> None:
        """The run is pending again, after an attempt or a claim that went back."""

    def on_end(self, work: "Work", run: RunRef, state: State, result: str | None, error: str | None) -> None:
        """The run has ended or become unknown, or a person has given it another ending."""

    def on_dismissed(self, work: "Work", run: RunRef) -> None:
        """A person has dealt with the failed run, which stays failed."""

    def on_request(self, work: "Work", run: RunRef, kind: str) -> bool:
        """Return True if this policy has dealt with a request to cancel, retry or resolve the run."""
        return False

    def retention(self, spec: JobSpec) -> Millis | None:
        """The longest that the job's ended runs may be kept, bar its last."""
        return None

    def on_pruned(self, work: "Work", job: int) -> None:
        """Some of the job's old runs have been deleted."""

    # On reloading.

    def on_reload(self, db: Connection, catalog: "Catalog", changed: Sequence[JobRecord]) -> bool:
        """The catalog has caught up, in an owner or for `why`. Return True if any job's holds may have changed."""
        return False

    def on_start(self, work: "Work") -> None:
        """An owner is about to load its catalog for the first time."""

    def on_jobs_changed(self, work: "Work", changed: Sequence[JobRecord]) -> None:
        """An owner has loaded these definitions, as it does all of them when it starts."""

    def on_removal(self, work: "Work", job: JobRecord) -> bool:
        """End what the engine's own clearing up leaves of a removed job. Return whether all is done."""
        return True

    def describe_owner(self, info: OwnerInfo) -> OwnerInfo:
        """Add what `why` must know about this owner."""
        return info

    def next_time(self, db: Connection) -> Millis | None:
        """When `on_step` will next have something to do, for a system that starts an owner only on demand."""
        return None

    def on_step(self, work: "Work", slots: "Slots", awake: Millis) -> None:
        """The first thing in each step, for stopping attempts that may not go on."""

    def on_step_end(self, work: "Work", busy: bool) -> None:
        """The last thing in each step. Unless the owner is `busy`, there may be no other step for a long time."""


class Policies(dict[Callable[..., object], tuple[Policy, ...]]):
    """Indexed by a hook, it gives the policies that have one of their own, so that the others cost nothing there."""

    def __init__(self, *policies: Policy) -> None:
        self._all = policies

    def __missing__(self, hook: Callable[..., object]) -> tuple[Policy, ...]:
        self[hook] = tuple(policy for policy in self._all if getattr(type(policy), hook.__name__) is not hook)
        return self[hook]
