"""Listeners on POSIX systems: named pipes."""

import contextlib
import errno
import os
import select
import stat
import sys
import threading
from collections.abc import Callable

from bide.system import descriptors

assert sys.platform != "win32"

_CLOSE = b"\0"


def notify(path: str, message: bytes) -> bool:
    """Whether anyone listens. An empty message only asks."""
    try:
        descriptor = os.open(path, os.O_WRONLY | os.O_NONBLOCK)
    except OSError as error:
        if error.errno in (errno.ENOENT, errno.ENXIO):
            return False
        raise
    try:
        os.write(descriptor, message)
    except BlockingIOError:
        pass  # The listener has plenty to read already.
    except BrokenPipeError:
        return False
    finally:
        os.close(descriptor)
    return True


class Listener:
    """A pipe, and a thread that is blocked on it."""

    def __init__(self, path: str, received: Callable[[bytes], None]) -> None:
        # Under another name until it has a reader, or it could be cleared away as abandoned.
        self._path, draft = path, os.path.join(os.path.dirname(path), f".{os.urandom(8).hex()}")
        os.mkfifo(draft, stat.S_IRUSR | stat.S_IWUSR)
        # It is opened for writing too, so that it never reads the pipe's end.
        self._descriptor = descriptors.own(os.open(draft, os.O_RDWR))
        os.rename(draft, path)
        self._closed = False
        self._thread = threading.Thread(target=self._listen, args=(received,), name="bide-listener", daemon=True)
        self._thread.start()

    def _listen(self, received: Callable[[bytes], None]) -> None:
        poller = select.poll()  # Under gevent this thread is a greenlet, and only a poll lets the others go on.
        poller.register(self._descriptor, select.POLLIN)
        while poller.poll() and (messages := os.read(self._descriptor, 65536)) and not self._closed:
            received(messages)

    def close(self) -> None:
        if not descriptors.is_owned(self._descriptor):
            return
        self._closed = True
        with contextlib.suppress(FileNotFoundError):
            os.unlink(self._path)
        os.write(self._descriptor, _CLOSE)
        self._thread.join()
        descriptors.close(self._descriptor)
