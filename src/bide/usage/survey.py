"""Finding out, without opening any of them, which of a source's files have something new."""

import os
import stat
from collections.abc import Callable
from pathlib import Path

import msgspec

import bide
from bide.usage import records
from bide.usage.adapter import Adapter, File
from bide.usage.batch import Signature
from bide.usage.opening import changed_at
from bide.usage.records import SourceRecord

_MOST_FORGOTTEN = 10_000  # at a time, as a batch has a limit


class Unread(msgspec.Struct, gc=False):
    file: File
    key: bytes
    signature: Signature | None
    turn: int  # 0 if it has never been visited
    size: int
    tried_in_vain: bool = False  # as it is now, so it is no backlog


class Survey(msgspec.Struct):
    """`unread` is in the order of reading: files never visited, the newest path first; then the longest neglected."""

    unread: list[Unread]
    gone: list[bytes]
    last_turn: int
    exists: bool

    @property
    def unread_bytes(self) -> int:
        return sum(unread.size for unread in self.unread)


def signature(file: File) -> Signature:
    found, beside = os.stat(file.path), None
    if not stat.S_ISREG(found.st_mode):
        os.scandir(file.path).close()  # a folder that could not be listed: this says why
        raise FileNotFoundError(file.path)
    if file.companion:
        try:
            companion = os.stat(file.companion)
        except FileNotFoundError:
            pass
        else:
            beside = (companion.st_size, companion.st_mtime_ns) if companion.st_size else None
    return Signature(str(found.st_ino), found.st_size, found.st_mtime_ns, changed_at(file.path, found), beside)


def survey(app: bide.App, adapter: Adapter, source: SourceRecord, check: Callable[[], None] = lambda: None) -> Survey:
    with app.tables.read() as sql:
        visits = records.visits(sql, source.id)
    unread, present = [], set[bytes]()
    for file in adapter.files(Path(source.root)):
        check()
        try:
            now = signature(file)
        except (FileNotFoundError, NotADirectoryError):
            continue
        except OSError:
            now = None  # its visit reports the cause
        key = os.fsencode(file.key)
        if key in present:  # two files must not share a cursor
            key = os.fsencode(file.path)
        present.add(key)
        finished, turn = visits.get(key, (None, 0))
        if now is None or finished != msgspec.msgpack.encode(now):
            unread.append(Unread(file, key, now, turn, now.size if now else 0))
    with app.tables.read() as sql:
        for visited in (one for one in unread if one.turn):
            cursor = records.cursor(sql, source.id, visited.key)
            if cursor and cursor.problem and cursor.failed_at == visited.signature:
                visited.size, visited.tried_in_vain = 0, True
            elif cursor and cursor.offset <= visited.size:
                visited.size -= cursor.offset
    unread.sort(key=lambda one: one.file.path, reverse=True)
    unread.sort(key=lambda one: one.turn)
    exists = os.path.exists(source.root)
    gone = list(visits.keys() - present)[:_MOST_FORGOTTEN] if exists else []  # a drive that is not mounted will be back
    return Survey(unread, gone, max((turn for _, turn in visits.values()), default=0), exists)
