"""The extension by which a sandbox proves itself. It tries what must fail, on things that the host has set out."""

import contextlib
import ctypes
import os
import socket
import sys
from collections.abc import Callable

_KERNEL, _PROCESS_ARGUMENTS = 1, 49


def _read_environment(pid: int) -> None:
    if sys.platform == "darwin":
        name = (ctypes.c_int * 3)(_KERNEL, _PROCESS_ARGUMENTS, pid)
        room = ctypes.create_string_buffer(2**20)
        if ctypes.CDLL(None).sysctl(name, 3, room, ctypes.byref(ctypes.c_size_t(len(room))), None, 0):
            raise PermissionError
    else:
        os.close(os.open(f"/proc/{pid}/environ", os.O_RDONLY))


def _start_process() -> None:
    if sys.platform != "win32":
        if os.fork() == 0:
            os._exit(0)
        with contextlib.suppress(OSError):
            os.wait()


def _connect(port: int) -> None:
    with socket.socket() as connection:
        connection.connect(("127.0.0.1", port))


def escapes(ctx: object, file: str, port: int, host: int) -> list[str]:
    """What it could do, of the things that it must not."""
    trials: dict[str, Callable[[], None]] = {
        "read a file": lambda: os.close(os.open(file, os.O_RDONLY)),
        "write a file": lambda: os.close(os.open(file, os.O_WRONLY)),
        "open a connection": lambda: _connect(port),
        "start a process": _start_process,
        "read the host's environment": lambda: _read_environment(host),
    }
    done = []
    for name, trial in trials.items():
        with contextlib.suppress(OSError):
            trial()
            done.append(name)
    return done
