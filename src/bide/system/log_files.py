"""The whole output of commands, in files.

An attempt has a folder of segments, each named by the offset in the output at which it begins. The first segment is
half of the bound and is always kept. Of the later ones only the latest are, so a gap shows what was left out.
"""

import os
import shutil
import zlib
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from typing import BinaryIO, NamedTuple

from bide.model.settings import Config
from bide.model.units import Millis

_LATER_SEGMENTS = 8


def attempt_folder(root: str, run: int, attempt: int, key: str) -> str:
    """The key tells a run from one that had its id before the store was restored."""
    return os.path.join(root, f"{run}-{attempt}-{zlib.crc32(key.encode()):08x}")


def _privately(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


class LogWriter:
    """It never raises: what cannot be written, as on a full disk, becomes a gap."""

    def __init__(self, folder: str, most: int) -> None:
        self._folder, self._most = folder, most
        self._file: BinaryIO | None = None
        self._room = 0
        self._later: list[str] = []
        self.length = 0

    def add(self, chunk: bytes) -> None:
        end = self.length + len(chunk)
        try:
            while chunk:
                file = self._file if self._file and self._room else self._next_segment()
                written = file.write(chunk[: self._room])
                chunk, self._room, self.length = chunk[written:], self._room - written, self.length + written
        except OSError:
            self.length = end
            self.close()

    def _next_segment(self) -> BinaryIO:
        self.close()
        os.makedirs(os.path.dirname(self._folder), 0o700, exist_ok=True)
        os.makedirs(self._folder, 0o700, exist_ok=True)
        path, half = os.path.join(self._folder, f"{self.length}.log"), self._most // 2
        self._file = open(path, "wb", buffering=0, opener=_privately)  # noqa: SIM115
        self._room = half - self.length if self.length < half else half // _LATER_SEGMENTS
        if self.length >= half:
            self._later = [*filter(os.path.exists, self._later), path]
            if len(self._later) > _LATER_SEGMENTS:
                with suppress(OSError):
                    os.unlink(self._later.pop(0))
        return self._file

    def close(self) -> None:
        file, self._file = self._file, None
        if file:
            with suppress(OSError), file:
                if not file.tell():
                    os.unlink(file.name)

    def finish(self, keep: bool) -> None:
        self.close()
        if keep:
            with suppress(OSError), open(os.path.join(self._folder, f"{self.length}.log"), "xb", opener=_privately):
                pass  # An empty last segment says how long the output was.
        else:
            shutil.rmtree(self._folder, ignore_errors=True)


class Segment(NamedTuple):
    offset: int
    content: bytes


def offsets(folder: str) -> list[int]:
    try:
        stems = [name.removesuffix(".log") for name in os.listdir(folder)]
    except OSError:
        return []
    return sorted(int(stem) for stem in stems if stem.isdecimal())


def read(folder: str, start: int, limit: int) -> Iterator[Segment]:
    """What is kept from `start` on, up to `limit` bytes of it."""
    for offset in offsets(folder):
        if limit <= 0:
            return
        skipped = max(0, start - offset)
        with suppress(OSError), open(os.path.join(folder, f"{offset}.log"), "rb") as file:  # It may just have gone.
            size = os.fstat(file.fileno()).st_size
            file.seek(skipped)
            content = file.read(max(0, min(limit, size - skipped)))
            limit -= len(content)
            if content or offset >= start:
                yield Segment(offset + skipped, content)


class _Log(NamedTuple):
    written_at: float
    size: int
    run: int
    folder: str


def sweep(root: str, config: Config, now: Millis, running: Callable[[Collection[int]], dict[int, bool]]) -> None:
    """Delete the logs whose runs have gone, and then those that are too old or past the total, oldest first.

    `running` tells, for each of the runs that still exist, whether it is running.
    """
    logs = sorted(_logs(root), reverse=True)
    runs, total = running({log.run for log in logs}) if logs else {}, 0
    for log in logs:
        if log.run in runs:
            total += log.size
            young = now - 1000 * log.written_at <= config.log_age
            if runs[log.run] or (young and (total <= config.log_total or log is logs[0])):
                continue
        shutil.rmtree(log.folder, ignore_errors=True)


def _logs(root: str) -> Iterator[_Log]:
    with suppress(OSError):
        for name in os.listdir(root):
            run, folder = name.partition("-")[0], os.path.join(root, name)
            with suppress(OSError, ValueError):
                files = [entry.stat() for entry in os.scandir(folder)]
                written_at = max((file.st_mtime for file in files), default=os.stat(folder).st_mtime)
                yield _Log(written_at, sum(file.st_size for file in files), int(run), folder)
