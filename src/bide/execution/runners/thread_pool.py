"""The threads that plain handlers run in."""

import logging
import threading
from collections import deque
from collections.abc import Callable

Task = Callable[[], None]


class ThreadPool:
    """Daemon threads, unlike the standard pool's, so that one which will not stop cannot keep the process alive.

    Waking a thread costs more than a short task does. So only one is summoned at a time, and it summons the next before
    it begins a task that others wait behind. No task waits for another to end, unless the system refuses a thread.
    """

    def __init__(self) -> None:
        self._tasks: deque[Task] = deque()
        self._idle: list[threading.Lock] = []  # Each thread sleeps on a lock of its own.
        self._summoned = self._closed = False
        self._guard = threading.Lock()

    def submit(self, task: Task) -> None:
        with self._guard:
            self._tasks.append(task)
            self._summon()

    def close(self) -> None:
        with self._guard:
            self._closed = True
            while self._idle:
                self._idle.pop().release()

    def _summon(self) -> None:
        if self._summoned:
            return
        if self._idle:
            self._idle.pop().release()
        else:
            try:
                threading.Thread(target=self._serve, name="bide-attempt", daemon=True).start()
            except RuntimeError as error:
                logging.getLogger("bide").warning("an attempt waits for a thread: %s", error)
                return
        self._summoned = True

    def _serve(self) -> None:
        asleep = threading.Lock()
        asleep.acquire()
        while True:
            with self._guard:
                self._summoned = False
            while task := self._take(asleep):
                task()
                del task  # An idle thread must not keep its last attempt's objects alive.
            if self._closed:
                return
            asleep.acquire()

    def _take(self, asleep: threading.Lock) -> Task | None:
        with self._guard:
            if not self._tasks:
                if not self._closed:
                    self._idle.append(asleep)
                return None
            task = self._tasks.popleft()
            if self._tasks:
                self._summon()
            return task
