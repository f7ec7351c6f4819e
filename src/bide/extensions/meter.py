"""Measuring what a sandboxed process uses, from outside it."""

import time
from collections.abc import Sequence
from contextlib import suppress

import psutil

from bide.extensions import folders
from bide.model.units import Millis

_WALK_EVERY = 0.1
_PAGES_PER_WRITE = 8


class Meter:
    """`own` is the extension's folder, and `others` are the rest that it may write in."""

    def __init__(self, pid: int, own: str | None, others: Sequence[str]) -> None:
        self.process = psutil.Process(pid)
        self.cpu: Millis = 0
        self.memory = 0
        self.own_size = self.own_size_before = folders.size(own) if own else 0
        self._own = own
        self._sizes = {folder: folders.size(folder) for folder in others}
        self._cpu_before = self._cpu()
        self._writes_before = self._counted_writes()
        self._counted = self._grown = 0
        self._next_walk = 0.0

    @property
    def written(self) -> int:
        """The system's count of bytes written, or how much its folders have grown if that is more."""
        return max(self._counted, self._grown)

    def sample(self) -> None:
        with suppress(psutil.Error):
            self.cpu = self._cpu() - self._cpu_before
            self.memory = self.process.memory_info().rss
            self._counted = self._counted_writes() - self._writes_before
        if time.monotonic() >= self._next_walk:
            self.walk()

    def walk(self) -> None:
        began = time.monotonic()
        if self._own:
            before, self.own_size = self.own_size, folders.size(self._own)
            self._grown += max(0, self.own_size - before)
        for folder, before in self._sizes.items():
            self._sizes[folder] = folders.size(folder)
            self._grown += max(0, self._sizes[folder] - before)
        # However much there is to walk, it takes at most a fifth of the host's time.
        self._next_walk = began + max(_WALK_EVERY, 5 * (time.monotonic() - began))

    def _cpu(self) -> Millis:
        return round(1000 * sum(self.process.cpu_times()[:4]))

    def _counted_writes(self) -> int:
        read_counters = getattr(self.process, "io_counters", None)  # macOS has none.
        if read_counters is None or not (self._own or self._sizes):
            return 0
        counters = read_counters()
        # Writes through a memory map show only as dirtied pages, which overstate ordinary writes several times.
        return int(max(getattr(counters, "write_chars", 0), counters.write_bytes // _PAGES_PER_WRITE))
