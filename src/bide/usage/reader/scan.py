"""One attempt at one source: visiting its files in turn, and committing what they hold in batches."""

import errno
import gc
import os
import sqlite3
import traceback
from collections import deque
from collections.abc import Iterator
from functools import partial
from itertools import chain

import msgspec

import bide
from bide.usage.adapter import Adapter, NotUnderstood
from bide.usage.reader import zstandard
from bide.usage.reader.call_buffer import CallBuffer
from bide.usage.reader.file_visit import FileVisit, Paused
from bide.usage.reader.outbox import NotStored, Outbox
from bide.usage.reader.survey import Unread, survey
from bide.usage.storage import records
from bide.usage.storage.batch import Cursor, Standing
from bide.usage.storage.records import SourceRecord

_PROGRESS_EVERY = 0.1
_YOUNG_OBJECTS = 100_000
_LEAST_TURN = 0.25
_ASK_EVERY = 0.1
_PAUSES = {"paused", "automation_paused", "energy_saver"}
_BUSY_ERRNOS = (errno.EAGAIN, errno.EBUSY, errno.EIO, errno.EINTR, errno.ESTALE, errno.ETIMEDOUT)
_WINDOWS_SHARING = (32, 33)
_BUSY_SQLITE = (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_PROTOCOL)


class _Control:
    """An attempt's context, which can also tell whether the user has paused automatic collection meanwhile."""

    def __init__(self, app: bide.App, ctx: bide.Context, automatic: bool) -> None:
        self._app, self._ctx, self._automatic = app, ctx, automatic
        self._asked_at, self._paused = 0.0, False

    @property
    def elapsed(self) -> float:
        return self._ctx.elapsed

    @property
    def stopping(self) -> bool:
        return self._ctx.stopping

    def check(self) -> None:
        self._ctx.check()

    def is_paused(self) -> bool:
        if self._automatic and not self._paused and self.elapsed - self._asked_at >= _ASK_EVERY:
            self._paused = not _PAUSES.isdisjoint(self._app.why(self._ctx.job, count_to=1).codes)
            self._asked_at = self.elapsed
        return self._paused


class Scan:
    """`seconds` is how long it may read, and `began` when its round did, unless it is manual.

    Afterwards, `standing` says how far it came.
    """

    def __init__(
        self,
        app: bide.App,
        ctx: bide.Context,
        adapter: Adapter,
        source: SourceRecord,
        seconds: float,
        began: int | None,
    ) -> None:
        self._app, self._ctx, self._adapter, self._source, self._deadline = app, ctx, adapter, source, seconds
        self._control = _Control(app, ctx, automatic=began is not None)
        self.standing = Standing("behind", round_began=began)
        self.busy = self.round_is_complete = False
        self._outbox = Outbox(ctx, source.id, self.standing)
        self._errors: list[str] = []
        self._shown_at = 0.0
        self._turn = self._total = 0
        with app.tables.read() as sql:
            self._machine = records.own_machine(sql)
        # A mapped file can kill the process, and on Windows it gets in the agent's way. After any trouble, just read.
        endings = (receipt.ending for receipt in app.run(ctx.run_id).receipts())
        self._may_map = (
            ctx.isolated and os.name == "posix" and all(one in (None, bide.Ending.DEFERRED) for one in endings)
        )

    @property
    def has_new_error(self) -> bool:
        """Whether any attempt of this run has met an error that the user has not been told of."""
        return bool(self._ctx.state.get("new_error"))

    def run(self) -> None:
        usual = gc.get_threshold()
        if self._ctx.isolated:  # A batch is many small values and no cycles, so looking for those is time lost.
            gc.set_threshold(_YOUNG_OBJECTS)
        try:
            try:
                self._visit_in_turn()
                self._outbox.send(wait=True)
            finally:
                self._outbox.settle()
        except NotStored as error:
            raise error.args[0] from None
        finally:
            gc.set_threshold(*usual)
        self.round_is_complete = self._outbox.round_is_complete

    def _visit_in_turn(self) -> None:
        unfinished = deque[Unread]()
        for turn, unread in enumerate(chain(self._surveyed(), _emptying(unfinished))):
            if turn and (self._deadline - self._ctx.elapsed < _LEAST_TURN or self._control.is_paused()):
                return
            if not self._visit(unread):
                unfinished.append(unread)
            else:
                unread.cursor = None  # The survey holds on to its files, and their cursors are the larger part.
        self._conclude(os.path.exists(self._source.root))

    def _surveyed(self) -> Iterator[Unread]:
        asked_at = self._ctx.elapsed
        for found in survey(self._app, self._adapter, self._source, self._ctx.check):
            self._deadline += self._ctx.elapsed - asked_at  # Otherwise a source that is slow to list is never read.
            self._turn, self._outbox.batch.gone = max(self._turn, found.last_turn), found.gone
            self._total += found.unread_bytes
            self.standing.unread_bytes += found.unread_bytes
            yield from found.unread
            asked_at = self._ctx.elapsed

    def _conclude(self, exists: bool) -> None:
        standing = self.standing
        standing.round_began = None
        if self._errors:
            others = f" (and {len(self._errors) - 1} more)" if self._errors[1:] else ""
            standing.state, standing.error = "failed", self._errors[0] + others
        else:
            standing.state, standing.unread_bytes = "current" if exists else "missing", 0
            standing.collected_at = records.millis(self._app.time())

    def _visit(self, unread: Unread) -> bool:
        """Returns whether the file needs no further turn in this attempt."""
        self._ctx.check()
        self._turn += 1
        now = self._ctx.elapsed
        deadline = now + (self._deadline - now) / 2  # The other half is for the commit, and for other files.
        found, keep = CallBuffer(self._adapter.name, self._machine), partial(self._keep, unread)
        had_failed = unread.tried_in_vain
        try:
            visit = FileVisit(self._control, found, unread.file, unread.place(), deadline, keep, self._may_map)
            self._adapter.read(unread.file, visit)
            return visit.end()
        except Paused:
            return False
        except FileNotFoundError:  # The agent has moved or deleted it since the survey.
            return True
        except Exception as error:
            self._blame(unread, error, had_failed)
            return True

    def _blame(self, unread: Unread, error: Exception, had_failed: bool) -> None:
        problem = records.shown(_in_words(error)[:200])
        if not isinstance(error, NotUnderstood):
            self._errors.append(f"{records.shown(unread.file.path)}: {problem}")
            self.busy |= _is_busy(error)
            if not had_failed:
                self._ctx.state["new_error"] = True
        cursor = msgspec.structs.replace(unread.place(), done=False, problem=problem, failed_at=unread.signature)
        self._keep(unread, cursor, CallBuffer(self._adapter.name, self._machine))

    def _keep(self, unread: Unread, cursor: Cursor, found: CallBuffer) -> None:
        cursor.turn = unread.turn = self._turn
        unread.cursor = cursor
        size = cursor.signature.size if cursor.signature else unread.size
        left = 0 if cursor.done else max(0, min(unread.size, size - cursor.offset))
        self.standing.unread_bytes -= unread.size - left
        unread.size, now = left, self._ctx.elapsed
        if now - self._shown_at >= _PROGRESS_EVERY:
            self._shown_at = now
            self._ctx.progress(self._total - self.standing.unread_bytes, self._total)
        self._outbox.put(unread.key, cursor, found)


def _emptying(queue: deque[Unread]) -> Iterator[Unread]:
    while queue:
        yield queue.popleft()


def _in_words(error: Exception) -> str:
    if isinstance(error, NotUnderstood | OSError | sqlite3.Error) or zstandard.is_damage(error):
        return getattr(error, "strerror", None) or str(error)
    frame = traceback.extract_tb(error.__traceback__)[-1]  # The message is left out, since it could quote a log.
    return f"{type(error).__name__} in {os.path.basename(frame.filename)}, line {frame.lineno}"


def _is_busy(error: Exception) -> bool:
    if isinstance(error, OSError):
        return error.errno in _BUSY_ERRNOS or getattr(error, "winerror", None) in _WINDOWS_SHARING
    return getattr(error, "sqlite_errorcode", 0) & 0xFF in _BUSY_SQLITE
