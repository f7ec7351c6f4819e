"""When a trigger fires next, and what happens to the times that were missed."""

from collections.abc import Callable, Iterator

from msgspec.structs import replace

from bide.model.records import Timer
from bide.model.triggers import At, Calendar, Debounced, Every, Once, Timed, Trigger
from bide.model.units import DAY, MINUTE, SECOND, Millis, to_datetime, to_millis

ON_TIME = MINUTE
"""A time that is served within this long has not been missed."""
MOST_COUNTED = 100
"""Missed calendar times are counted only this far, so that any gap costs the same."""
AFTERGLOW = SECOND
"""With no debounce, events this close to the one before are taken as a burst."""
MOST_SCOPES = 100

Random = Callable[[], float]


def next_time(trigger: Trigger, after: Millis) -> Millis | None:
    if isinstance(trigger, Every):
        return after + trigger.interval
    if isinstance(trigger, Calendar):
        return to_millis(trigger.next_after(to_datetime(after)))
    return None


def first_time(trigger: Trigger, now: Millis) -> Millis | None:
    if isinstance(trigger, Once):
        return now
    return trigger.instant if isinstance(trigger, At) else next_time(trigger, now)


def armed(timer: Timer, due_at: Millis | None, random: Random) -> Timer:
    """The timer with its window set around `due_at`. Jitter stays inside the window."""
    trigger = timer.trigger
    if due_at is None or not isinstance(trigger, Timed):
        return replace(timer, due_at=None, opens_at=None, wake_at=None)
    jitter = round(trigger.jitter * random()) if isinstance(trigger, Every) and trigger.jitter else 0
    return replace(timer, due_at=due_at, opens_at=due_at + jitter, wake_at=due_at + (trigger.flex or 0))


def parked(timer: Timer) -> Timer:
    """While its run waits, a trigger would only merge into it, so it need not wake anyone."""
    return replace(timer, opens_at=None, wake_at=None)


def pass_times(trigger: Trigger, due_at: Millis, now: Millis) -> tuple[int, Millis | None]:
    """How many of the trigger's times lie from `due_at` to `now`, and the time that comes next."""
    if due_at > now:
        return 0, due_at
    if isinstance(trigger, Every):
        count = (now - due_at) // trigger.interval + 1
        keeps_pace = count == 1 or trigger.missed == "skip"
        return count, due_at + count * trigger.interval if keeps_pace else now + trigger.interval
    count, following = 1, next_time(trigger, due_at)
    while following is not None and following <= now:
        count += 1
        following = next_time(trigger, following if count < MOST_COUNTED else now)
    return count, following


def period(trigger: Trigger, following: Millis | None) -> str | None:
    """A name for the stretch of the schedule that ends at `following`."""
    if isinstance(trigger, Every) and following is not None:
        return f"{trigger.interval} {following // trigger.interval}"
    return f"{trigger.describe()} {following}" if isinstance(trigger, Calendar | At) else None


def is_skipped(trigger: Trigger, due_at: Millis, now: Millis) -> bool:
    """Whether the trigger skips missed times, and the latest of its times was missed."""
    if not isinstance(trigger, Timed) or trigger.missed != "skip":
        return False
    slack = ON_TIME + (trigger.flex or 0)
    if isinstance(trigger, Every):
        return (now - due_at) % trigger.interval > slack
    recent = next_time(trigger, now - slack)
    return now - due_at > slack and (recent is None or recent > now)


def upcoming(timer: Timer, now: Millis) -> Iterator[Millis]:
    """The times after `now`, as things stand."""
    time = None if timer.due_at is None else pass_times(timer.trigger, timer.due_at, now)[1]
    while time is not None:
        yield time
        time = next_time(timer.trigger, time)


def signalled(timer: Timer, now: Millis, scope: str | None = None, count: int = 1) -> Timer:
    """The timer of an event or watch trigger after its source gave a sign."""
    trigger = timer.trigger
    assert isinstance(trigger, Debounced)
    first = now if timer.first_sign_at is None else timer.first_sign_at
    if trigger.debounce is not None:
        quiet: Millis = trigger.debounce
    elif timer.signs:
        quiet = 0 if timer.due_at == first else AFTERGLOW  # The sign that leads a burst stays due.
    else:
        quiet = AFTERGLOW if timer.last_run is not None and now - timer.anchored_at < AFTERGLOW else 0
    due_at = first if timer.signs and not quiet else min(now + quiet, first + trigger.max_wait)
    return replace(
        timer,
        anchored_at=now,
        due_at=due_at,
        opens_at=due_at,
        wake_at=due_at,
        signs=timer.signs + count,
        first_sign_at=first,
        scopes=merge_scopes(timer.scopes, None if scope is None else (scope,)),
    )


def merge_scopes(kept: tuple[str, ...] | None, more: tuple[str, ...] | None) -> tuple[str, ...] | None:
    if kept is None or more is None:
        return None
    merged = tuple(dict.fromkeys(kept + more))
    return merged if len(merged) <= MOST_SCOPES else None


def after_jump(timer: Timer, now: Millis, jump: Millis) -> Timer:
    """The timer once the wall clock is seen to have moved by `jump`, or by an unknown amount (0) across a restart."""
    trigger = timer.trigger
    if timer.due_at is None or isinstance(trigger, At):
        return timer
    if isinstance(trigger, Calendar):
        if timer.anchored_at - now <= DAY:  # A smaller rollback replays nothing.
            return timer
        shift = (next_time(trigger, now) or 0) - timer.due_at
    else:
        # No wait is ever longer than the one that was asked for.
        longest = trigger.interval if isinstance(trigger, Every) else timer.due_at - timer.anchored_at
        shift = min(jump, now + max(longest, 0) - timer.due_at)
    if not shift:
        return timer

    def moved(instant: Millis | None) -> Millis | None:
        return None if instant is None else instant + shift

    return replace(
        timer,
        anchored_at=min(now, timer.anchored_at + shift),
        due_at=timer.due_at + shift,
        opens_at=moved(timer.opens_at),
        wake_at=moved(timer.wake_at),
        first_sign_at=moved(timer.first_sign_at),
    )
