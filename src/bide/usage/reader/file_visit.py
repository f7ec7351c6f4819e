"""One turn at one file: going on from its cursor, unless the file has been replaced."""

import os
import sqlite3
from _blake2 import blake2b  # This is hashlib's own, without the time that hashlib takes to load OpenSSL.
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from itertools import chain
from typing import Any, Protocol, TypeVar

import msgspec

from bide.usage.adapter import Call, File, NotUnderstood
from bide.usage.reader import documents, lines, zstandard
from bide.usage.reader.call_buffer import CallBuffer
from bide.usage.reader.lines import BAD_JSON, READ, Block, Buffer, Stream
from bide.usage.reader.log_files import open_database, open_log
from bide.usage.reader.survey import signature
from bide.usage.storage.batch import Cursor
from bide.usage.views import Limit

T = TypeVar("T")
WINDOW = 32 * 1024 * 1024
LONGEST_DOCUMENT = 512 * 1024 * 1024
_HELD_WHOLE = 4 * 1024 * 1024
_MOST_SIGHTINGS = 5000
_MOST_WITHOUT_CHECKPOINT = 20_000
_ANCHOR = 4096
_SQL_CHECK_EVERY = 1000
_OTHER_COMPRESSION = (".gz", ".bz2", ".xz", ".lz4", ".br", ".zip", ".zstd")


class Control(Protocol):
    """What a visit needs of the attempt that makes it."""

    @property
    def elapsed(self) -> float: ...

    @property
    def stopping(self) -> bool: ...

    def check(self) -> None: ...

    def is_paused(self) -> bool: ...


class Paused(BaseException):
    """Ends the visit to a file that cannot be left halfway. It is no fault of the file's."""


class FileVisit:
    """`keep` is called at each checkpoint. What has been found since the last one is lost if the visit is cut short."""

    def __init__(
        self,
        control: Control,
        found: CallBuffer,
        file: File,
        cursor: Cursor,
        deadline: float,
        keep: Callable[[Cursor, CallBuffer], None],
        may_map: bool,
    ) -> None:
        self._control, self._deadline, self._may_map = control, deadline, may_map
        self._found, self._keep = found, keep
        self._path, self._signature = file.path, signature(file)
        self._before = self._kept = cursor
        self._cursor = msgspec.structs.replace(
            cursor, path=os.fsencode(file.path), signature=self._signature, problem=None
        )
        self._finished = True
        self._added = self._near = 0
        self._descriptor: int | None = None
        self.state: dict[str, Any] = _copy(cursor.state)

    def add(self, call: Call) -> None:
        if not self._found.add(call):
            self.malformed()
        self._added += 1
        if self._added % _MOST_WITHOUT_CHECKPOINT == 0:  # Calls may be stored ahead of their cursor.
            self._keep(msgspec.structs.replace(self._kept, done=False), self._found)

    def link(self, one: str, other: str) -> None:
        self._found.link(one, other)

    def limit(self, reading: Limit) -> None:
        if not self._found.limit(reading):
            self.malformed()

    def malformed(self) -> None:
        self._cursor.malformed += 1
        self._note_place()

    def _note_place(self) -> None:
        if self._cursor.near is None:
            self._cursor.near = self._near

    def checkpoint(self) -> bool:
        self._control.check()
        self._hand_over(done=False)
        self._finished = not self._turn_is_over()
        return self._finished

    def _turn_is_over(self) -> bool:
        return self._control.elapsed >= self._deadline or self._control.is_paused()

    def _check_in_document(self) -> None:
        self._control.check()
        if self._control.is_paused():
            raise Paused

    def end(self) -> bool:
        """Returns whether the file has been read to its end."""
        self._hand_over(self._finished)
        return self._finished

    def _hand_over(self, done: bool) -> None:
        if self._descriptor is not None:
            self._cursor.anchor = _anchor(self._descriptor, self._cursor.offset)
        self._kept, self._added = msgspec.structs.replace(self._cursor, state=_copy(self.state), done=done), 0
        self._keep(self._kept, self._found)

    def _start_over(self) -> None:
        self._cursor = Cursor(self._cursor.path, self._signature)
        self.state.clear()

    def _was_rewritten(self, compressed: bool) -> bool:
        old, new = self._before.signature, self._signature
        if old is None or old.inode != new.inode or new.size < old.size:
            return True
        if new.size > old.size:
            return compressed
        # With no growth, only a move explains a change: a copy can keep the inode, the size and the modified time.
        moved = self._before.path != self._cursor.path
        return new.modified != old.modified or (new.changed != old.changed and not moved)

    def lines(self, kind: type[T], markers: tuple[bytes, ...], cut_after: bytes | None = None) -> Iterator[T]:
        if self._path.endswith(_OTHER_COMPRESSION):
            raise NotUnderstood("it is compressed in a way that the collector does not read: unpack it")
        return chain.from_iterable(self._records(kind, markers, cut_after))

    def _records(self, kind: type[T], markers: tuple[bytes, ...], cut_after: bytes | None) -> Iterator[list[T]]:
        """When this resumes, the adapter has dealt with all that it was given, so its state fits the offset."""
        compressed, decode = self._path.endswith(".zst"), lines.decoder(kind).decode_lines
        with self._opened(compressed, cut_after) as blocks:
            cursor = self._cursor
            window_end = cursor.offset + WINDOW
            for what, block, pieces in blocks:
                self._near = cursor.offset
                if what == "lines" or what == "unfinished":
                    try:
                        records = list(chain.from_iterable(map(decode, pieces))) if pieces else decode(block)
                    except BAD_JSON:
                        if (salvaged := self._salvage(block, kind, markers, what == "unfinished")) is None:
                            return  # The agent may still be writing this line.
                        records = salvaged
                    yield records
                    cursor.in_long_line = False
                else:
                    cursor.too_long += what == "too long"
                    cursor.in_long_line = block[-1] != ord("\n")
                    self._note_place()
                cursor.offset += len(block)
                # To go on in a compressed file means to unpack all that came before, so it keeps its turn.
                if self._turn_is_over() or (cursor.offset >= window_end and not compressed):
                    self._finished = False
                    return
                if len(self._found) >= _MOST_SIGHTINGS:
                    self._hand_over(done=False)

    def _salvage(self, block: Buffer, kind: type[T], markers: tuple[bytes, ...], unfinished: bool) -> list[T] | None:
        records, start = list[T](), self._cursor.offset
        for offset, line in lines.each_line(block):
            try:
                records += lines.decoder(kind).decode_lines(line)
            except BAD_JSON:
                is_object = _is_object(line)
                if unfinished and not is_object:
                    # No more bytes could make a record of a line that starts like this.
                    if line[:100].lstrip()[:1] not in (b"{", b"", lines.BOM[:1]):
                        self._cursor.problem = "it ends in something that is not JSON"
                    return None
                if not is_object or any(marker in line for marker in markers):
                    self._near = start + offset
                    self.malformed()
        return records

    @contextmanager
    def _opened(self, compressed: bool, cut_after: bytes | None) -> Iterator[Iterator[Block]]:
        with ExitStack() as stack:
            raw = stack.enter_context(open_log(self._path))
            offset = self._cursor.offset
            if self._was_rewritten(compressed) or (
                not compressed and _anchor(raw.fileno(), offset) != self._before.anchor
            ):
                self._start_over()
            in_long_line, check = self._cursor.in_long_line, self._control.check
            if compressed:
                yield lines.blocks(self._unpacking(stack, raw), in_long_line, check)
                return
            raw.seek(self._cursor.offset)
            self._descriptor = raw.fileno()
            try:
                mapped = self._may_map and not in_long_line
                yield lines.mapped_blocks(raw, check, cut_after) if mapped else lines.blocks(raw, in_long_line, check)
                self._cursor.anchor = _anchor(raw.fileno(), self._cursor.offset)
            finally:
                self._descriptor = None

    def _unpacking(self, stack: ExitStack, raw: Any) -> Stream:
        stream = stack.enter_context(zstandard.unpacked(raw))
        left, began = self._cursor.offset, self._control.elapsed
        while left and (skipped := stream.read(min(left, READ))):
            self._control.check()
            left -= len(skipped)
        self._deadline += self._control.elapsed - began  # Otherwise a large file would never get further.
        return stream

    def _begin_document(self) -> None:
        self._start_over()
        if self._signature.size > LONGEST_DOCUMENT:
            raise NotUnderstood(f"it is one JSON value of over {LONGEST_DOCUMENT >> 20} MiB, which is the limit")

    def pieces(self, kind: type[T], key: str) -> Iterator[T]:
        if self._signature.size <= _HELD_WHOLE:  # Decoding it at once is many times quicker.
            if (whole := self.document(kind)) is not None:
                yield whole
            return
        self._begin_document()
        with open_log(self._path) as stream:
            # It takes two passes, since what the items depend on may follow them.
            if (rest := self.decode(documents.without_items(stream, key, self._check_in_document), kind)) is None:
                return
            yield rest
            stream.seek(0)
            for item in documents.items(stream, key, self._check_in_document):
                if (decoded := self.decode(item, kind)) is not None:
                    yield decoded

    def items(self, kind: type[T]) -> Iterator[T]:
        if self._signature.size <= _HELD_WHOLE:
            records = (memoryview(raw) for raw in self.document(list[msgspec.Raw]) or ())
            yield from (decoded for record in records if (decoded := self.decode(record, kind)) is not None)
            return
        self._begin_document()
        with open_log(self._path) as stream:
            if self.decode(documents.without_items(stream, None, self._check_in_document), list[Any]) is None:
                return
            stream.seek(0)
            for item in documents.items(stream, None, self._check_in_document):
                if (decoded := self.decode(item, kind)) is not None:
                    yield decoded

    def document(self, kind: type[T]) -> T | None:
        self._begin_document()
        data = bytearray()
        with open_log(self._path) as stream:
            while len(data) <= LONGEST_DOCUMENT and (chunk := stream.read(READ)):
                self._check_in_document()
                data += chunk
        return self.decode(data, kind)

    def decode(self, record: Buffer, kind: type[T]) -> T | None:
        decode: Callable[[Buffer], T] = lines.decoder(kind).decode
        try:
            try:
                return decode(record)
            except BAD_JSON:
                return decode(lines.mended(record if isinstance(record, bytearray) else bytearray(record)))
        except BAD_JSON:
            self.malformed()
            return None

    @contextmanager
    def database(self) -> Iterator[sqlite3.Connection]:
        old = self._before.signature
        if old is None or old.inode != self._signature.inode:
            self._start_over()
        elif not self._before.done and self._before.problem is None:
            self._cursor.signature = old  # What has changed behind this pass must call for another.
        with closing(open_database(self._path)) as db:
            db.set_progress_handler(lambda: self._control.stopping, _SQL_CHECK_EVERY)
            try:
                yield db
            except sqlite3.Error:
                self._control.check()  # An interrupted query is no fault of the file's.
                raise


class _AnyObject(msgspec.Struct):
    pass


def _is_object(line: bytearray) -> bool:
    try:
        lines.decoder(_AnyObject).decode(line)
    except BAD_JSON:
        return False
    return True


def _anchor(descriptor: int, offset: int) -> bytes:
    length, position = min(offset, _ANCHOR), os.lseek(descriptor, 0, os.SEEK_CUR)
    anchor = blake2b(digest_size=16)
    for start in (0, offset - length):
        os.lseek(descriptor, start, os.SEEK_SET)
        anchor.update(os.read(descriptor, length))
    os.lseek(descriptor, position, os.SEEK_SET)
    return anchor.digest()


def _copy(state: dict[str, Any]) -> dict[str, Any]:
    copied: dict[str, Any] = msgspec.msgpack.decode(msgspec.msgpack.encode(state)) if state else {}
    return copied
