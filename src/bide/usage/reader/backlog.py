"""Parsing a large backlog in two forks of this process, which stores what they send.

A fork starts at once, while a worker must first start Python. And both forks take files from one list, so they end
together even if one source has most of the bytes. It is for Linux alone, since macOS does not fork safely.
"""

import gc
import os
import select
import signal
import struct
import sys
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, suppress
from typing import NamedTuple, NoReturn

assert sys.platform == "linux"

import fcntl

import msgspec

import bide
from bide.usage.adapter import Adapter
from bide.usage.reader.direct import DirectReader
from bide.usage.reader.survey import Survey, Unread
from bide.usage.storage import records, schema
from bide.usage.storage.batch import Batch, Standing
from bide.usage.storage.records import SourceRecord

_PARSERS = 2
_MOST_SHARES = 256
"""The number of a share is one byte, so that a read from a pipe takes exactly one."""
_LAST_SHARES = 6
_PIPE_SIZE = 1024 * 1024
_LENGTH = struct.Struct("<Q")


class _Task(NamedTuple):
    adapter: Adapter
    source: int
    unread: Unread
    turn: int


class _Message(msgspec.Struct, array_like=True):
    """`finished` has the source and the size of each file that has been read to its end since the last message."""

    batch: Batch | None
    finished: list[tuple[int, int]]


def is_possible(app: bide.App) -> bool:
    """A fork is safe only with no other thread. An owner that is running does the collecting itself."""
    return threading.active_count() == 1 and not app.status(only=()).owners


def read(
    app: bide.App,
    adapters: Mapping[str, Adapter],
    surveys: Mapping[SourceRecord, Survey],
    on_progress: Callable[[dict[str, bide.Progress]], None] | None,
) -> set[int]:
    """Returns the sources whose surveys have been read whole."""
    with ExitStack() as stack:
        lock = os.open(os.path.dirname(str(schema.store_path(app))), os.O_RDONLY)  # The store's folder serves as one.
        stack.callback(os.close, lock)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:  # Another command is at it. When it has finished, these surveys are out of date.
            fcntl.flock(lock, fcntl.LOCK_EX)
            return set()
        except OSError:  # Some file systems cannot lock a folder. The jobs need no such lock.
            return set()
        tasks = [
            _Task(adapters[source.agent], source.id, unread, survey.last_turn + 1)
            for source, survey in surveys.items()
            for unread in survey.unread
        ]
        files, sizes = Counter[int](), Counter[int]()
        for message in _messages(_start_parsers(app, tasks, stack)):
            if message.batch:
                with app.tables.write() as sql:
                    records.accept(sql, message.batch)
            for id, size in message.finished:
                files[id] += 1
                sizes[id] += size
            if on_progress:
                on_progress(_progress(surveys, sizes))
    done = [source for source, survey in surveys.items() if survey.is_whole and files[source.id] == len(survey.unread)]
    now = records.millis(app.time())
    with app.tables.write() as sql:
        for source in done:
            standing = Standing("current" if os.path.exists(source.root) else "missing", collected_at=now)
            records.accept(sql, Batch(source.id, standing, gone=surveys[source].gone))
    return {source.id for source in done}


def _progress(surveys: Mapping[SourceRecord, Survey], sizes: Counter[int]) -> dict[str, bide.Progress]:
    totals = {source: survey.unread_bytes for source, survey in surveys.items()}
    return {
        source.name: bide.Progress(sizes[source.id], total, None)
        for source, total in totals.items()
        if sizes[source.id] < total
    }


def _shares(tasks: list[_Task]) -> list[list[_Task]]:
    """Runs of neighbouring files with about equal sizes. Copies of a call mostly lie near it, and so share a batch."""
    size = sum(task.unread.size for task in tasks) // (_MOST_SHARES - 1) + 1
    shares, passed = [list[_Task]() for _ in range(_MOST_SHARES)], 0
    for task in tasks:
        shares[passed // size].append(task)
        passed += task.unread.size
    return [share for share in shares if share]


def _start_parsers(app: bide.App, tasks: list[_Task], stack: ExitStack) -> list[int]:
    """Returns the pipes from them. If none can be started, the jobs do all the work."""
    with app.tables.read() as sql:
        machine = records.own_machine(sql)
    shares, pipes = _shares(tasks), list[int]()
    numbers, filling = os.pipe()
    stack.callback(os.close, numbers)
    os.write(filling, bytes(range(len(shares))))
    os.close(filling)
    for _ in range(_PARSERS):
        reading, writing = os.pipe()
        stack.callback(os.close, reading)
        with suppress(OSError):  # With room for a whole batch, a parser need not wait for the store.
            fcntl.fcntl(writing, fcntl.F_SETPIPE_SZ, _PIPE_SIZE)
        with suppress(OSError):
            if not (parser := os.fork()):
                _parse(machine, shares, numbers, writing, [*pipes, reading])
            stack.callback(_end, parser)
            pipes.append(reading)
        os.close(writing)
    return pipes


def _parse(machine: int, shares: list[list[_Task]], numbers: int, pipe: int, not_its_own: list[int]) -> NoReturn:
    """The life of a fork. It must neither use nor close the connections to the store that it has inherited."""
    try:
        for descriptor in not_its_own:  # Its writes then fail if the parent dies.
            os.close(descriptor)
        gc.disable()  # Batches hold no cycles, and a search for some would copy every page that the parent shares.
        finished: list[tuple[int, int]] = []
        with open(pipe, "wb") as stream:

            def send(batch: Batch | None) -> None:
                data = msgspec.msgpack.encode(_Message(batch, finished))
                stream.writelines((_LENGTH.pack(len(data)), data))
                stream.flush()
                finished.clear()

            reader = DirectReader(machine, send, may_map=True)
            while number := os.read(numbers, 1):
                for task in shares[number[0]]:
                    if reader.read(*task):
                        finished.append((task.source, task.unread.size))
                if number[0] >= len(shares) - _LAST_SHARES:  # Then little is left to store when the parsing ends.
                    reader.flush()
            reader.flush()
            send(None)
    finally:
        os._exit(0)


def _messages(pipes: list[int]) -> Iterator[_Message]:
    """A message that a parser's death has cut short is dropped."""
    decode = msgspec.msgpack.Decoder(_Message).decode
    while pipes:
        for pipe in select.select(pipes, [], [])[0]:
            head = _exactly(pipe, _LENGTH.size)
            if data := head and _exactly(pipe, _LENGTH.unpack(head)[0]):
                yield decode(data)
            else:
                pipes.remove(pipe)


def _exactly(pipe: int, length: int) -> bytearray | None:
    data = bytearray()
    while len(data) < length:
        if not (chunk := os.read(pipe, length - len(data))):
            return None
        data += chunk
    return data


def _end(parser: int) -> None:
    with suppress(ProcessLookupError, ChildProcessError):  # A host that ignores SIGCHLD leaves none to wait for.
        os.kill(parser, signal.SIGKILL)
        os.waitpid(parser, 0)
