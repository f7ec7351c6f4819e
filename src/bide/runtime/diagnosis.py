"""What `why` says of a job besides what holds its due runs: its triggers, its other runs, and its owners."""

import shlex
from collections.abc import Callable, Iterator, Mapping

from msgspec.structs import replace

from bide.model.records import JobRecord, OwnerInfo, Reason, Timer
from bide.model.states import INACTIVE, State
from bide.model.triggers import Debounced, Startup, Timed, Watch
from bide.model.units import Millis, to_millis
from bide.model.views import RunInfo
from bide.model.work import MISFIT
from bide.rules import schedule
from bide.store import claims, history
from bide.store.base import Connection
from bide.store.meta import OwnerRecord


def unseen_on_demand(job: JobRecord) -> Iterator[Reason]:
    release, override = "a resident owner", "bide service install --resident"
    for trigger in job.spec.on:
        if isinstance(trigger, Startup):
            yield Reason("needs_resident", "a headless run fires no trigger at its start", release, override=override)
        elif isinstance(trigger, Watch):
            message = f"between headless runs, {trigger.path} is checked only every {trigger.fallback}"
            yield Reason("watch_failed", message, release, override=override)


def only_temporary(reason: Reason, owner: OwnerRecord) -> Reason:
    if reason.code != "no_owner":
        return reason
    return replace(reason, message=f"the only owner, process {owner.info.pid}, is temporary and runs nothing else")


def orphaned(db: Connection, job: JobRecord, living: list[OwnerRecord]) -> list[int]:
    return claims.running_without(db, job.id, [owner.id for owner in living])


def not_due(job: JobRecord, its_timers: list[Timer], counts: Mapping[State, int], now: Millis) -> Iterator[Reason]:
    by_hand, expected = f"bide now {shlex.quote(job.spec.name)}" if job.spec.payload else None, False
    for timer in its_timers:
        rule = timer.trigger.describe()
        if timer.wake_at is not None and timer.wake_at <= now:
            yield Reason("due", f"its time has come ({rule})", "an owner's next step", timer.due_at, None, by_hand)
        elif isinstance(timer.trigger, Debounced) and timer.due_at is not None:
            yield Reason("debouncing", f"it runs {rule}", "quiet", timer.first_sign_at, timer.due_at, by_hand)
        elif timer.due_at is not None:
            message, until = f"its time has not come: it runs {rule}", next(schedule.upcoming(timer, now), None)
            yield Reason("not_due", message, "that time coming", None, until, by_hand)
        elif isinstance(timer.trigger, Timed):
            continue
        else:
            yield Reason(
                "awaiting_trigger", f"it waits for its trigger: it runs {rule}", "its trigger", override=by_hand
            )
        expected = True
    if not expected and not any(counts.get(state) for state in (State.WAITING, State.RETRY_SCHEDULED, State.RUNNING)):
        message = "its one time has passed" if its_timers else "it has no trigger, and no run of it is queued"
        yield Reason("nothing_queued", message, "a run being enqueued or started by hand", override=by_hand)


def about_runs(
    db: Connection,
    job: JobRecord,
    counts: Mapping[State, int],
    living: list[OwnerRecord],
    count_to: int | None,
    is_discreet: Callable[[RunInfo], bool],
) -> Iterator[Reason]:
    def others(state: State) -> str:
        at_least = "at least " if counts[state] == count_to else ""
        return f" (and {at_least}{counts[state] - 1:,} more)" if counts[state] > 1 else ""

    def error(run: RunInfo) -> str | None:
        return run.gist if is_discreet(run) else run.error

    def instant(run: RunInfo) -> Millis:
        return to_millis(run.finished_at or run.started_at or run.created_at)

    if orphans := orphaned(db, job, living):
        fate = "run again" if job.spec.idempotent else "marked unknown"
        message = f"run {orphans[0]} was running when its owner died or lost touch, and will be {fate}"
        yield Reason("interrupted", message, "another owner recovering it", instant(history.run(db, orphans[0])))
    elif counts.get(State.RUNNING):
        (run,) = history.newest(db, [job.id], [State.RUNNING], 1)
        message = f"run {run.id}{others(State.RUNNING)} has started and not ended"
        yield Reason(
            "running", message, "that attempt ending", instant(run), None, f"bide cancel {run.id}", passing=True
        )
    for state in (State.RETRY_SCHEDULED, State.WAITING):
        if counts.get(state) and (next_run := history.next_due(db, job.id, state, counts[state])) and next_run.due_at:
            words = "is delayed" if state is State.WAITING else f"waits to be retried ({error(next_run)})"
            message, until = f"run {next_run.id}{others(state)} {words}", to_millis(next_run.due_at)
            code = "delayed" if state is State.WAITING else "retry_scheduled"
            waits = Reason(code, message, "that time coming", instant(next_run), until, f"bide retry {next_run.id}")
            yield _held_for_its_arguments(next_run, waits.since, is_discreet(next_run)) or waits
    for last in history.newest(db, [job.id], INACTIVE, 1):
        if last.state is State.FAILED and last.origin != "enqueue" and not counts.get(State.FAILED):
            message = f"its latest run, {last.id}, failed: {error(last)}"
            yield Reason("last_failed", message, "a run succeeding", instant(last), passing=True)
    for state in (State.UNKNOWN, State.FAILED):
        if counts.get(state):
            run = history.run(db, history.needing_attention(db, job.id, state))
            message = f"run {run.id}{others(state)} {_fate(job, state)}: {error(run)}"
            release, override = "resolving it as succeeded, failed or retry", f"bide resolve {run.id} --as retry"
            yield Reason(state.value, message, release, instant(run), None, override)


def _held_for_its_arguments(run: RunInfo, since: Millis | None, discreet: bool) -> Reason | None:
    if not (run.error or "").startswith(MISFIT):
        return None
    message = f"run {run.id} is held: {MISFIT if discreet else run.error}"
    release = "an owner whose code takes those arguments"
    return Reason("arguments_unknown", message, release, since, None, f"bide cancel {run.id}")


def _fate(job: JobRecord, state: State) -> str:
    words, partition = "may or may not have had its effect" if state is State.UNKNOWN else "failed", job.spec.partition
    if partition and partition.ordered and partition.on_failure == "hold":
        return f"{words}, and holds the later runs of its partition"
    return words


def about_definition(job: JobRecord, owners: list[OwnerRecord]) -> Iterator[Reason]:
    """An owner may have the code that this process lacks, and then holds the job for reasons that we cannot see."""
    if (problem := job.spec.unreadable) and any(job.spec.name not in owner.info.unreadable for owner in owners):
        message = (
            f"an owner can read its definition, but this process cannot, so it may not know every reason: {problem}"
        )
        yield Reason("definition_unreadable_here", message, "asking with the owner's code or release", passing=True)


def about_owner(db: Connection, job: JobRecord, owner: OwnerInfo) -> Iterator[Reason]:
    for run in owner.stuck:
        if history.job_of(db, run) == job.id:
            message = f"a thread of run {run} was told to stop and has not; it can store nothing"
            yield Reason("stuck_thread", message, "that thread or its process ending")
    for trigger in job.spec.on:
        if isinstance(trigger, Watch) and (problem := owner.unwatched.get(trigger.path)):
            message = f"{trigger.path} is checked only every {trigger.fallback}: {problem}"
            yield Reason("watch_failed", message, "the watch starting at a later check")
    for group, until in owner.wakeups_held.items():
        if not group or (job.spec.group and job.spec.group.name == group):
            message = f"{f'the group {group!r}' if group else 'the app'} has spent its wakeup budget"
            yield Reason("wakeup_budget", message, "time passing, or the owner waking for something else", until=until)
