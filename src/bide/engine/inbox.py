"""What running attempts report, from any thread, kept until a step has stored it."""

from collections import deque
from collections.abc import Callable

from bide.engine.commits import Commits
from bide.engine.slots import Slot, Slots
from bide.engine.unloadable import Unloadable
from bide.engine.work import Work
from bide.model.units import Millis
from bide.model.work import Attempt, Cleaning, CommitRequest, Ended, Progressed, Report
from bide.store import claims
from bide.store.base import as_json

_PROGRESS_EVERY = 250


class Inbox:
    def __init__(self, slots: Slots, notify: Callable[[], None]) -> None:
        self.slots, self._notify = slots, notify
        self._reports: deque[Ended | Cleaning] = deque()
        self.commits = Commits(slots)
        self._progress: dict[tuple[int, bool], Progressed] = {}  # Only the latest of each kind is kept for a run.
        self._progress_at = 0
        self._closed = False
        self.unloadable = Unloadable()

    @property
    def reports(self) -> int:
        return len(self._reports)

    def post(self, report: Report) -> None:
        if isinstance(report, Progressed):
            expected = bool(self._progress)
            self._progress[report.run, report.output is None] = report
            if expected:
                return
        elif isinstance(report, CommitRequest):
            self.commits.add(report)
            if self._closed:
                self.close()
        else:
            self._reports.append(report)
        self._notify()

    def sort(self, awake: Millis) -> list[Slot]:
        """Hand outcomes to their slots, and return the slots that are now free."""
        freed = []
        while self._reports:
            report = self._reports.popleft()
            slot = self.slots.active.get(report.slot)
            if isinstance(report, Cleaning):
                if slot:
                    slot.clean_up(report.outcome, awake)
                continue
            if slot and report.outcomes:
                self.unloadable.note(slot.job.spec, report.outcomes[0], awake)
            if done := self.slots.take(report):
                freed.append(done)
        return freed

    def store_progress(self, work: Work, awake: Millis) -> None:
        if not self._progress or (awake < self._progress_at and not self.slots.finished):
            return
        self._progress_at = awake + _PROGRESS_EVERY
        for key in list(self._progress):
            report = self._progress.pop(key)
            self._progress_at += len(report.output or "") // 16  # A long tail is written less often, to spare the disk.
            if attempt := self._attempt(report):
                claims.show_progress(
                    work.db, attempt, as_json(report.progress) if report.progress else None, report.output
                )

    def progress_due_in(self, awake: Millis) -> Millis | None:
        return max(1, self._progress_at - awake) if self._progress else None

    def _attempt(self, report: Progressed) -> Attempt | None:
        slot = self.slots.active.get(report.slot)
        if slot and report.run in slot.open:
            return slot.open[report.run]
        ended = (attempt for finished in self.slots.finished for attempt in finished.attempts)
        return next((attempt for attempt in ended if attempt.run == report.run), None)

    def reopen(self) -> None:
        self._closed = False

    def close(self) -> None:
        self._closed = True
        self.commits.refuse_all()
