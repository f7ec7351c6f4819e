"""A Job Object: a tree of processes that none can leave, and that Windows kills when its owner has gone."""

import ctypes
import os
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from ctypes import c_int64, c_size_t
from typing import Any

import psutil

assert sys.platform == "win32"

from bide.system import frozen
from bide.system.win32.kernel import BOOL, DWORD, HANDLE, POINTER, close, declare, has_console, kernel32

_LIMIT_TIME, _LIMIT_MEMORY, _NO_CRASH_DIALOG, _KILL_ON_CLOSE = 0x4, 0x200, 0x400, 0x2000
_PROCESS_IDS, _EXTENDED_LIMITS = 3, 9
_SUSPENDED = 0x4
_PATIENCE = 5.0
# Only a process on the same console can send it, and a process has one console at a time.
_SEND_BREAK = """import ctypes, sys
kernel, group = ctypes.windll.kernel32, int(sys.argv[1])
kernel.FreeConsole()
kernel.AttachConsole(group) and kernel.GenerateConsoleCtrlEvent(1, group)"""

_create = declare(kernel32.CreateJobObjectW, HANDLE, POINTER, POINTER)
_configure = declare(kernel32.SetInformationJobObject, BOOL, HANDLE, ctypes.c_int, POINTER, DWORD)
_query = declare(kernel32.QueryInformationJobObject, BOOL, HANDLE, ctypes.c_int, POINTER, DWORD, POINTER)
_assign = declare(kernel32.AssignProcessToJobObject, BOOL, HANDLE, HANDLE)
_terminate = declare(kernel32.TerminateJobObject, BOOL, HANDLE, ctypes.c_uint)


class _BasicLimits(ctypes.Structure):
    _fields_ = (
        *(("process_time", c_int64), ("job_time", c_int64), ("flags", DWORD), ("working_set", c_size_t * 2)),
        *(("processes", DWORD), ("affinity", c_size_t), ("priority", DWORD), ("scheduling", DWORD)),
    )


class _Limits(ctypes.Structure):
    _fields_ = (
        *(("basic", _BasicLimits), ("io", c_int64 * 6)),
        *(("process_memory", c_size_t), ("job_memory", c_size_t), ("peaks", c_size_t * 2)),
    )


class _Members(ctypes.Structure):
    _fields_ = (("assigned", DWORD), ("listed", DWORD), ("ids", c_size_t * 1024))


class Job:
    def __init__(self) -> None:
        self._guard = threading.Lock()
        self._handle: int | None = _create(None, None)
        self._set(_Limits(), 0)

    def limit(self, memory: int, cpu_milliseconds: int) -> None:
        limits = _Limits(job_memory=memory)
        limits.basic.job_time = cpu_milliseconds * 10_000
        self._set(limits, _LIMIT_MEMORY | _LIMIT_TIME)

    def _set(self, limits: _Limits, flags: int) -> None:
        limits.basic.flags = _KILL_ON_CLOSE | _NO_CRASH_DIALOG | flags
        _configure(self._handle, _EXTENDED_LIMITS, ctypes.byref(limits), ctypes.sizeof(limits))

    def start(
        self, argv: Sequence[str], env: Mapping[str, str], pass_fds: Sequence[int] = (), **options: Any
    ) -> "subprocess.Popen[bytes]":
        """`pass_fds` are handles. The process is suspended until it is in the job, so that no child of it escapes."""
        for handle in pass_fds:
            os.set_handle_inheritable(handle, True)
        if sys.stdout is None:  # Under pythonw, a child would get pipes that nobody reads, and fail when it prints.
            options = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, **options}
        startup = subprocess.STARTUPINFO(lpAttributeList={"handle_list": list(pass_fds)})
        shares_console = "stdout" not in options and has_console()
        flags = (
            _SUSPENDED | subprocess.CREATE_NEW_PROCESS_GROUP | (0 if shares_console else subprocess.CREATE_NO_WINDOW)
        )
        options.setdefault("stdin", subprocess.DEVNULL)
        process = subprocess.Popen(argv, env=env, startupinfo=startup, creationflags=flags, **options)
        try:
            _assign(self._handle, int(vars(process)["_handle"]))
            psutil.Process(process.pid).resume()
        except BaseException:
            with process:
                process.kill()
            raise
        return process

    def kill(self) -> None:
        """Return once its processes have gone."""
        with self._guard:
            if self._handle is None:
                return
            # Not the job's count of active processes, which includes a dead one for as long as we hold its handle.
            members, processes = _Members(), []
            with suppress(OSError):  # The job may have more processes than fit, and those are not waited for.
                _query(self._handle, _PROCESS_IDS, ctypes.byref(members), ctypes.sizeof(members), None)
            for pid in members.ids[: members.listed]:
                with suppress(psutil.Error):
                    processes.append(psutil.Process(pid))
            _terminate(self._handle, 1)
        with suppress(psutil.Error):
            psutil.wait_procs(processes, _PATIENCE)

    def close(self) -> None:
        self.kill()
        with self._guard:
            if self._handle is not None:
                close(self._handle)
                self._handle = None


def send_break(group: int) -> None:
    """Ctrl+Break is the one request to stop that Windows can address to a process group."""
    python = frozen.command("break") if frozen.is_frozen() else [sys.executable, "-I", "-S", "-c", _SEND_BREAK]
    argv, nowhere = [*python, str(group)], subprocess.DEVNULL
    subprocess.run(argv, stdin=nowhere, stdout=nowhere, stderr=nowhere, creationflags=subprocess.CREATE_NO_WINDOW)
