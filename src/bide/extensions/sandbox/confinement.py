"""What a sandboxed process may touch. The host works it out, and the guest binds itself before it loads any code."""

import base64
import errno
import functools
import os
import socket
import sys
import sysconfig
import tempfile
from typing import Any

from bide.model import extras

# Everything else fails with EPERM. A name that an architecture lacks is passed over.
_ALLOWED_CALLS = """
    read readv pread64 write writev lseek close dup dup2 dup3 pipe pipe2 getdents64 getcwd
    fstat stat lstat newfstatat statx fstat64 stat64 lstat64 fstatat64 _llseek
    readlink readlinkat access faccessat faccessat2
    mmap mmap2 munmap mremap mprotect madvise brk futex futex_time64 getrandom
    rt_sigaction rt_sigprocmask rt_sigreturn sigreturn sigaltstack restart_syscall exit exit_group
    clock_gettime clock_gettime64 clock_getres clock_nanosleep clock_nanosleep_time64 nanosleep gettimeofday time times
    getpid gettid getuid geteuid getgid getegid getrusage sched_yield
    poll ppoll select pselect6 epoll_create1 epoll_ctl epoll_wait epoll_pwait eventfd2 sendto recvfrom getsockname
"""
_DATA = ("/etc/ld.so.cache", "/etc/mime.types", "/usr/share/zoneinfo", "/dev/null", "/dev/urandom")
_PACKAGES = ("site-packages", "dist-packages")
LANDLOCK_CREATE_RULESET = 444


@functools.cache
def obstacle() -> str | None:
    """Why this system cannot confine an extension, or None if it can."""
    if not extras.is_installed("extensions"):
        return extras.advice("extensions", "the sandbox")
    if sys.platform == "darwin":
        return None
    if sys.platform != "linux":
        return "it has no sandbox that Bide can use"
    if landlock_abi() < 1:
        return "its kernel has no Landlock"
    try:
        _seccomp_filter()
    except (ImportError, OSError, RuntimeError):
        return "libseccomp is not installed"
    return None


def landlock_abi() -> int:
    import ctypes

    abi: int = ctypes.CDLL(None).syscall(LANDLOCK_CREATE_RULESET, None, ctypes.c_size_t(0), 1)
    return abi


def plan() -> dict[str, Any]:
    """What is the same for every extension. The guest adds the folder of the code that it is to run."""
    if obstacle():
        return {}
    if sys.platform == "darwin":
        return {"seatbelt": seatbelt_profile(sys.base_prefix)}
    libraries = {os.path.realpath(sysconfig.get_path(name, vars=_BASE)) for name in ("stdlib", "platstdlib")}
    return {
        "abi": landlock_abi(),
        "listable": sorted(libraries),
        "readable": _runtime_files(frozenset(libraries)),
        "seccomp": base64.b64encode(_seccomp_filter()).decode(),
    }


_BASE = {"base": sys.base_prefix, "platbase": sys.base_exec_prefix}


@functools.cache
def _runtime_files(libraries: frozenset[str]) -> list[str]:
    """The standard library and the shared objects that it loads. One by one, to leave site-packages out."""
    found = [entry.path for folder in libraries for entry in os.scandir(folder) if entry.name not in _PACKAGES]
    with open("/proc/self/maps") as maps:
        libc = {
            os.path.dirname(line.split(maxsplit=5)[-1].strip()) for line in maps if "/libc.so" in line or "/ld-" in line
        }
    for folder in libc | {os.path.dirname(library) for library in libraries}:
        if not any(library.startswith(folder + os.sep) for library in libraries):
            found.append(folder)
        else:
            found += (entry.path for entry in os.scandir(folder) if ".so" in entry.name and entry.is_file())
    return [path for path in (*found, *_DATA) if os.path.exists(path)]


@functools.cache
def _seccomp_filter() -> bytes:
    if sys.platform != "linux":
        raise OSError("only Linux has seccomp")
    import fcntl
    import termios

    import pyseccomp as seccomp

    rules = seccomp.SyscallFilter(seccomp.ERRNO(errno.EPERM))

    def allow(name: str, *tests: Any) -> None:
        if seccomp.resolve_syscall(seccomp.Arch.NATIVE, name) >= 0:
            rules.add_rule(seccomp.ALLOW, name, *tests)

    def masked(argument: int, mask: int, value: int) -> Any:
        return seccomp.Arg(argument, seccomp.MASKED_EQ, mask, value)

    for name in _ALLOWED_CALLS.split():
        allow(name)
    # Before its third version Landlock lets a file that may be read be truncated.
    writing = os.O_ACCMODE | os.O_TRUNC | os.O_CREAT
    allow("open", masked(1, writing, 0))
    allow("openat", masked(2, writing, 0))
    # A connected stream, for asyncio. A datagram pair could send to any socket by its path.
    allow("socketpair", masked(0, 0xFFFFFFFF, socket.AF_UNIX), masked(1, 0xF, socket.SOCK_STREAM))
    # Not F_SETOWN, by which the kernel would signal another process, nor locks, which could hold up the store.
    for command in (fcntl.F_GETFD, fcntl.F_SETFD, fcntl.F_GETFL, fcntl.F_DUPFD_CLOEXEC):
        allow("fcntl", masked(1, 0xFFFFFFFF, command))
    allow("fcntl", masked(1, 0xFFFFFFFF, fcntl.F_SETFL), masked(2, os.O_ASYNC, 0))
    for request in (termios.FIONBIO, termios.FIOCLEX):
        allow("ioctl", masked(1, 0xFFFFFFFF, request))
    with tempfile.TemporaryFile() as file:
        rules.export_bpf(file)
        file.seek(0)
        return file.read()


def seatbelt_profile(prefix: str) -> str:
    """The guest passes its code's folder as the parameter CODE."""

    def quoted(path: str) -> str:
        return '"' + os.path.realpath(path).replace("\\", "\\\\").replace('"', '\\"') + '"'

    runtime = (os.path.join(prefix, "lib"), "/usr/lib", "/System/Library", "/usr/share/zoneinfo")
    return f"""(version 1)
(deny default)
(allow file-read-metadata)
(allow file-read* (subpath (param "CODE")) {" ".join(f"(subpath {quoted(path)})" for path in runtime)}
    (literal "/dev/null") (literal "/dev/urandom"))
(deny file-read-data (regex #"/site-packages(/|$)"))
"""
