"""The batch that a scan is filling, and the one before it on its way to the writer."""

import threading

import msgspec

import bide
from bide.usage.reader.call_buffer import CallBuffer
from bide.usage.storage.batch import Batch, Cursor, Standing

BATCH_SIZE = 8000
_COMMIT_EVERY = 2.0


class NotStored(BaseException):
    """Carries the store's error past the code that blames errors on files."""


class Outbox:
    """In a worker, parsing goes on while the owner writes. Batches still go one at a time and in order."""

    def __init__(self, ctx: bide.Context, source: int, standing: Standing) -> None:
        self._ctx, self._standing = ctx, standing
        self.batch, self._size, self._sent_at = Batch(source, standing), 0, 0.0
        self._sending: threading.Thread | None = None
        self._error: BaseException | None = None
        self.round_is_complete = False

    def put(self, key: bytes, cursor: Cursor, found: CallBuffer) -> None:
        self.batch.cursors[key] = cursor
        self._size += found.move_to(self.batch) + 2
        if self._size >= BATCH_SIZE or self._ctx.elapsed - self._sent_at >= _COMMIT_EVERY:
            self.send(wait=not self._ctx.isolated)

    def send(self, *, wait: bool) -> None:
        self.settle()
        self._ctx.check()
        full = msgspec.structs.replace(self.batch, standing=msgspec.structs.replace(self._standing))
        self.batch, self._size = Batch(full.source, self._standing), 0
        if wait:
            self._commit(full)
            self.settle()
        else:
            self._sending = threading.Thread(target=self._commit, args=(full,), name="usage commit")
            self._sending.start()
        self._sent_at = self._ctx.elapsed

    def _commit(self, batch: Batch) -> None:
        try:
            self.round_is_complete = self._ctx.commit(batch)
        except (Exception, bide.Cancelled) as error:
            self._error = error

    def settle(self) -> None:
        """Wait for the batch on its way. If it was refused, no later one may follow: its cursors would skip calls."""
        if self._sending:
            self._sending.join()
        if self._error:
            raise NotStored(self._error)
