"""Reading files outside any attempt, for the two cases in which starting the engine first would take too long.

It only ever saves a job work: a file with any problem is left as it is, for its source's job to read and report.
"""

import math
import time
from collections.abc import Callable

from bide.usage.adapter import Adapter
from bide.usage.reader import outbox
from bide.usage.reader.call_buffer import CallBuffer
from bide.usage.reader.file_visit import FileVisit
from bide.usage.reader.survey import Unread
from bide.usage.storage.batch import Batch, Cursor


class _NotSent(BaseException):
    """Carries the error of `send` past the code that blames errors on files."""


class DirectReader:
    """`send` is given each full batch, and the last one by `flush`. Reading stops after `seconds`."""

    stopping = False

    def __init__(
        self, machine: int, send: Callable[[Batch], object], seconds: float = math.inf, may_map: bool = False
    ) -> None:
        self._machine, self._send, self._seconds, self._may_map = machine, send, seconds, may_map
        self._began = time.monotonic()
        self._batch, self._size = Batch(0), 0

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._began

    @property
    def is_out_of_time(self) -> bool:
        return self.elapsed >= self._seconds

    def check(self) -> None:
        """There is no attempt that could be cancelled."""

    def is_paused(self) -> bool:
        return False

    def read(self, adapter: Adapter, source: int, unread: Unread, turn: int) -> bool:
        """Returns whether the file has been read to its end."""
        if source != self._batch.source:
            self.flush()
            self._batch.source = source

        def keep(cursor: Cursor, found: CallBuffer) -> None:
            cursor.turn = turn
            unread.cursor = self._batch.cursors[unread.key] = cursor
            self._size += found.move_to(self._batch) + 2
            if self._size >= outbox.BATCH_SIZE:
                try:
                    self.flush()
                except Exception as error:
                    raise _NotSent(error) from None

        try:
            while not self.is_out_of_time:
                found = CallBuffer(adapter.name, self._machine)
                visit = FileVisit(self, found, unread.file, unread.place(), self._seconds, keep, self._may_map)
                adapter.read(unread.file, visit)
                if visit.end():
                    return True
        except _NotSent as error:
            raise error.args[0] from None
        except Exception:
            return False
        return False

    def flush(self) -> None:
        full, self._batch, self._size = self._batch, Batch(self._batch.source), 0
        if full.cursors:
            self._send(full)
