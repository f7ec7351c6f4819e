"""Noticing that the wall clock has jumped, and seeing to it that nothing is lost by it."""

import logging

from msgspec.structs import replace

from bide.engine.work import Work
from bide.model.units import DAY, HOUR, SECOND, Millis, roughly
from bide.rules.schedule import after_jump
from bide.store import meta, pending, timers
from bide.store.meta import Timeline

_JUMP = 2 * SECOND
_NOTED_EVERY = HOUR
_DOUBT_LASTS = DAY


def trusted_time(timeline: Timeline, now: Millis) -> Millis:
    """The time by which to judge what is old. After a leap forward it is the time before the leap, for a day."""
    if timeline.seen is not None and now - timeline.seen > _DOUBT_LASTS + _NOTED_EVERY:
        return timeline.seen  # No owner has vouched for the gap.
    if (
        timeline.trusted is not None
        and timeline.doubt_from is not None
        and 0 <= now - timeline.doubt_from < _DOUBT_LASTS
    ):
        return timeline.trusted
    return now


class JumpDetector:
    def __init__(self, temporary: bool) -> None:
        self._temporary = temporary
        self._offset: Millis | None = None
        self._started = False
        self._newest_run = 0
        self.timeline = Timeline()

    def observe(self, work: Work, before: Millis, after: Millis, newest_run: int) -> bool:
        """`work.now` was read between two elapsed times. Returns whether any time in the store may have been moved."""
        now, starting = work.now, not self._started
        # If the process stood still in between, that would look like a jump.
        offset = now - after if after - before < _JUMP // 2 else self._offset
        drift = 0 if offset is None or self._offset is None else offset - self._offset
        jump = drift if abs(drift) >= _JUMP else 0
        if starting or jump:
            self._reanchor(work, jump)
        if starting or jump or abs(now - (self.timeline.seen or 0)) > _NOTED_EVERY:
            self._note(work, jump, starting)

        def remember() -> None:
            self._started, self._offset, self._newest_run = True, offset, newest_run

        work.afterwards.append(remember)
        return starting or bool(jump)

    def _reanchor(self, work: Work, jump: Millis) -> None:
        work.db.exclusive()
        if jump:
            way = "forward" if jump > 0 else "back"
            work.log(logging.WARNING, "the clock jumped %s by %s", way, roughly(abs(jump)))
        if (work.db.shared or self._temporary) and len(meta.owners(work.db)) > 1:
            jump = 0  # Each owner would move the deadlines again, so they are only kept from being too far off.
        for timer in timers.every(work.db):
            if (moved := after_jump(timer, work.now, jump)) is not timer:
                timers.save(work.db, moved)
        # Runs newer than the last step may have been enqueued after the jump.
        pending.shift_delays(work.db, jump, self._newest_run, work.now)

    def _note(self, work: Work, jump: Millis, starting: bool) -> None:
        work.db.exclusive()
        now, stored = work.now, meta.timeline(work.db)
        vouched = stored if starting else replace(stored, seen=now - jump)
        trusted = trusted_time(vouched, now - jump)
        timeline = replace(stored, seen=now)
        if jump > _NOTED_EVERY or trusted == stored.seen != now:
            timeline = replace(timeline, trusted=trusted, doubt_from=now)
        if jump or timeline.doubt_from != stored.doubt_from or abs(now - (stored.seen or 0)) > _NOTED_EVERY:
            meta.save_timeline(work.db, timeline)
        else:
            timeline = stored
        work.afterwards.append(lambda: setattr(self, "timeline", timeline))
