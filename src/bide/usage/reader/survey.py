"""Finding out, without opening any of them, which of a source's files have something new."""

import os
import stat
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path

import msgspec

import bide
from bide.usage.adapter import Adapter, File
from bide.usage.reader.log_files import changed_at
from bide.usage.storage import records
from bide.usage.storage.batch import Cursor, Signature
from bide.usage.storage.records import SourceRecord

_MOST_FORGOTTEN = 10_000  # The others wait for a later survey, since a batch has a limit.
_IN_A_PART = 10_000

_Visits = dict[int, int | None]
"""By the hash of a file's key: its last visit as one number, since files can be very many. None once it is listed."""


def _packed(turn: int, finished: bytes | None) -> int:
    return turn << 64 | hash(finished) % 2**64


def _turn_of(visit: int) -> int:
    return visit >> 64


class Unread(msgspec.Struct, gc=False):
    """A file with something new. Its `turn` is 0 if it has never been visited."""

    file: File
    key: bytes
    signature: Signature | None
    turn: int
    size: int
    cursor: Cursor | None = None

    @property
    def tried_in_vain(self) -> bool:
        """Whether the file has not changed since it could not be read. Such a file is no backlog."""
        return bool(self.cursor and self.cursor.problem and self.cursor.failed_at == self.signature)

    def place(self) -> Cursor:
        return self.cursor or Cursor(os.fsencode(self.file.path))


class Survey(msgspec.Struct):
    """`unread` is in the order of reading: files never visited, the newest path first; then the longest neglected."""

    unread: list[Unread]
    last_turn: int
    gone: list[bytes] = []
    is_whole: bool = False  # It is true if this is the source's only part.

    @property
    def unread_bytes(self) -> int:
        return sum(unread.size for unread in self.unread)


def signature(file: File) -> Signature:
    found, beside = os.stat(file.path), None
    if not stat.S_ISREG(found.st_mode):
        os.scandir(file.path).close()  # If this is a folder that could not be listed, the error says why.
        raise FileNotFoundError(file.path)
    if file.companion:
        try:
            companion = os.stat(file.companion)
        except FileNotFoundError:
            pass
        else:
            beside = (companion.st_size, companion.st_mtime_ns) if companion.st_size else None
    return Signature(str(found.st_ino), found.st_size, found.st_mtime_ns, changed_at(file.path, found), beside)


def survey(
    app: bide.App, adapter: Adapter, source: SourceRecord, check: Callable[[], None] = lambda: None
) -> Iterator[Survey]:
    """In parts, so that a source of very many files is not held whole. Most have only one."""
    with app.tables.read() as sql:
        visits: _Visits = {hash(key): _packed(turn, finished) for key, finished, turn in records.visits(sql, source.id)}
    last_turn = _turn_of(max(filter(None, visits.values()), default=0))
    changed = _changed(adapter, source, visits, check)
    is_whole = True
    while len(unread := _in_order(app, source, list(islice(changed, _IN_A_PART)))) == _IN_A_PART:
        yield Survey(unread, last_turn)
        is_whole = False
        unread.clear()  # Otherwise the caller would hold two parts at a time.
    gone = []
    if any(visits.values()) and os.path.exists(source.root):  # A drive that is not mounted will be back.
        with app.tables.read() as sql:
            unseen = (key for key, _, _ in records.visits(sql, source.id) if visits.get(hash(key)))
            gone = list(islice(unseen, _MOST_FORGOTTEN))
    yield Survey(unread, last_turn, gone, is_whole)


def _changed(adapter: Adapter, source: SourceRecord, visits: _Visits, check: Callable[[], None]) -> Iterator[Unread]:
    for file in adapter.files(Path(source.root)):
        check()
        try:
            now = signature(file)
        except (FileNotFoundError, NotADirectoryError):
            continue
        except OSError:
            now = None  # Its visit reports the cause.
        key = os.fsencode(file.key)
        if visits.get(hash(key), 0) is None:  # Two files must not share a cursor.
            key = os.fsencode(file.path)
        visit, visits[hash(key)] = visits.get(hash(key)) or 0, None
        if now is None or visit != _packed(_turn_of(visit), msgspec.msgpack.encode(now)):
            yield Unread(file, key, now, _turn_of(visit), now.size if now else 0)


def _in_order(app: bide.App, source: SourceRecord, unread: list[Unread]) -> list[Unread]:
    """Each with the size of what is still to be read."""
    with app.tables.read() as sql:
        for visited in (one for one in unread if one.turn):
            cursor = visited.cursor = records.cursor(sql, source.id, visited.key)
            if visited.tried_in_vain:
                visited.size = 0
            elif cursor and cursor.offset <= visited.size:
                visited.size -= cursor.offset
    unread.sort(key=lambda one: one.file.path, reverse=True)
    unread.sort(key=lambda one: one.turn)
    return unread
