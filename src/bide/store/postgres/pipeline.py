"""Sending many statements in one round trip. It uses libpq's pipeline directly, at a fraction of a cursor's cost."""

from collections import deque
from collections.abc import Generator, Sequence
from itertools import count

from psycopg import errors
from psycopg.adapt import PyFormat, Transformer
from psycopg.pq import ExecStatus
from psycopg.pq.abc import PGresult
from psycopg.waiting import Ready, Wait

from bide.store.base import Row
from bide.store.postgres.server import BoundedConnection

_MOST_PREPARED = 256
_FINE = (ExecStatus.COMMAND_OK, ExecStatus.TUPLES_OK)
_Key = tuple[bytes, tuple[int, ...]]  # A statement is known by its text and the types of its values.
_Sent = tuple[bytes, Sequence[object]]


class Pipeline:
    def __init__(self, raw: BoundedConnection) -> None:
        self._raw = raw
        self._transformer = Transformer(raw)
        self._queued: list[_Sent] = []
        self._prepared: dict[_Key, bytes] = {}
        self._seen: set[_Key] = set()
        self._numbers = count()

    def __len__(self) -> int:
        return len(self._queued)

    def queue(self, statement: bytes, values: Sequence[object] = ()) -> None:
        self._queued.append((statement, values))

    def discard(self) -> None:
        self._queued = []

    def sync(self) -> list[PGresult]:
        """Send what is queued, and return a result for each. The server skips whatever follows an error."""
        queued, self._queued = self._queued, []
        pgconn = self._raw.pgconn
        try:
            pgconn.enter_pipeline_mode()
            expected = self._send(queued)
            pgconn.pipeline_sync()
            received = self._raw.wait(self._exchange())
            pgconn.exit_pipeline_mode()
        except BaseException:
            self._raw.close()  # Answers may still be on their way.
            raise
        results = []
        for result in received:
            if result.status not in _FINE:
                raise errors.error_from_result(result)
            purpose = expected.popleft()
            if purpose is True:
                results.append(result)
            elif purpose:
                key, name = purpose
                self._prepared[key] = name
        return results

    def rows(self, result: PGresult) -> list[Row]:
        if not result.ntuples:
            return []
        self._transformer.set_pgresult(result)
        return self._transformer.load_rows(0, result.ntuples, tuple)

    def _send(self, queued: list[_Sent]) -> deque[bool | tuple[_Key, bytes]]:
        """Returns what each answer will be: a statement's result (True), a preparation, or of no interest (False)."""
        pgconn, transformer = self._raw.pgconn, self._transformer
        expected = deque[bool | tuple[_Key, bytes]]()
        preparing: dict[_Key, bytes] = {}
        if len(self._seen) > _MOST_PREPARED and queued[0][0].startswith(b"BEGIN"):
            self._seen, self._prepared = set(), {}
            if not self._raw.pooled:
                pgconn.send_query_params(b"DEALLOCATE ALL", None)
                expected.append(False)
        for statement, values in queued:
            dumped = transformer.dump_sequence(values, [PyFormat.AUTO] * len(values))
            key = (statement, transformer.types or ())
            name = self._prepared.get(key) or preparing.get(key)
            # Behind a pooler, the next connection may not know a prepared statement.
            if name is None and key in self._seen and not self._raw.pooled:
                preparing[key] = name = b"bide_%d" % next(self._numbers)
                pgconn.send_prepare(name, statement, transformer.types)
                expected.append((key, name))
            if name is None:
                self._seen.add(key)
                pgconn.send_query_params(statement, dumped, transformer.types, transformer.formats)
            else:
                pgconn.send_query_prepared(name, dumped, transformer.formats)
            expected.append(True)
        return expected

    def _exchange(self) -> Generator[Wait, Ready | int, list[PGresult]]:
        pgconn, received = self._raw.pgconn, list[PGresult]()
        try:
            while pgconn.flush():  # The server stops reading while its answers are not read.
                if (yield Wait.RW) & Ready.R:
                    pgconn.consume_input()
            ended = 0
            while ended < 2:  # Each statement's results end in one None, and a lost connection gives nothing else.
                while pgconn.is_busy():
                    if (yield Wait.R):
                        pgconn.consume_input()
                result = pgconn.get_result()
                ended = ended + 1 if result is None else 0
                if result is not None and result.status == ExecStatus.PIPELINE_SYNC:
                    return received
                if result is not None:
                    received.append(result)
            raise errors.OperationalError("the connection was lost")
        except errors.OperationalError:
            for result in received:  # The server may have said why it hung up.
                if result.status == ExecStatus.FATAL_ERROR:
                    raise errors.error_from_result(result) from None
            raise
