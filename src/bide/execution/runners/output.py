"""What handlers print in a worker. It goes where the owner's output does, and its end is kept with the attempt."""

import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any, TextIO

from bide.execution.runners.tail import Tail
from bide.model.work import Progressed

_SHOW_EVERY = 0.25


class Output:
    """That of one shift, whose attempts come one after another."""

    def __init__(self, slot: int) -> None:
        self.slot = slot
        self.run: int | None = None
        self.tail: Tail | None = None


_current: ContextVar[Output | None] = ContextVar("bide_output", default=None)
_muted: ContextVar[bool] = ContextVar("bide_output_muted", default=False)


class Capture:
    """Context variables say whose a line is. A thread that a handler starts has none, unless the worker is its own."""

    def __init__(self, show: Callable[[Progressed], None]) -> None:
        self._show = show
        self._sole: Output | None = None
        self._unshown: set[Output] = set()
        self._guard = threading.RLock()
        self._pid = os.getpid()

    def install(self) -> None:
        for name in ("stdout", "stderr"):
            if stream := getattr(sys, name):
                stream.reconfigure(line_buffering=True, errors="backslashreplace")
                setattr(sys, name, _Tee(stream, self.keep))

    def direct_to(self, output: Output, isolated: bool) -> None:
        _current.set(output)
        self._sole = output if isolated else None

    @contextmanager
    def muted(self) -> Iterator[None]:
        token = _muted.set(True)
        try:
            yield
        finally:
            _muted.reset(token)

    def keep(self, text: str) -> None:
        output = self._sole or _current.get()
        if output is None or output.run is None or _muted.get() or os.getpid() != self._pid:
            return
        with self._guard:
            output.tail = output.tail or Tail()
            output.tail.add(text.encode(errors="replace"))
            if not self._unshown:
                timer = threading.Timer(_SHOW_EVERY, self._show_all)
                timer.daemon = True
                timer.start()
            self._unshown.add(output)

    def take(self, output: Output) -> str:
        """What the attempt has printed. Nothing more is kept for it."""
        output.run = None
        if output.tail is None:
            return ""
        with self._guard:
            tail, output.tail = output.tail, None
        return tail.text() or ""

    def _show_all(self) -> None:
        with self._guard:
            while self._unshown:
                output = self._unshown.pop()
                if output.tail and output.run is not None:
                    self._show(Progressed(output.slot, output.run, output=output.tail.text()))


class _Tee:
    def __init__(self, stream: TextIO, keep: Callable[[str], None]) -> None:
        self._stream = stream
        self._keep = keep

    def write(self, text: str) -> int:
        with suppress(OSError):  # Nobody reads the owner's output any more, which is no fault of the job's.
            self._stream.write(text)
        self._keep(text)
        return len(text)

    def flush(self) -> None:
        with suppress(OSError):
            self._stream.flush()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)
