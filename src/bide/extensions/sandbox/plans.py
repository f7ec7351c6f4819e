"""What a sandboxed process may touch. The host works it out, and the guest binds itself before it loads any code."""

import errno
import functools
import os
import socket
import stat
import sys
import sysconfig
import tempfile
import zoneinfo
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from bide.model import extras
from bide.system import frozen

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
# These are for a job that has a folder to write in. Landlock decides which paths they work on. There is no call that
# makes a link or changes a mode, an owner or a time, since Landlock does not cover most of those.
_WRITING_CALLS = """
    pwrite64 ftruncate ftruncate64 fsync fdatasync unlink unlinkat rmdir rename renameat renameat2
"""
_DATA = ("/etc/ld.so.cache", "/etc/mime.types", "/dev/null", "/dev/urandom")
_PACKAGES = ("site-packages", "dist-packages")
_WORD = 0xFFFFFFFF
LANDLOCK_CREATE_RULESET = 444


def lack() -> str | None:
    """What this system lacks for a sandbox, as far as can be told without trying one."""
    if not extras.is_installed("extensions"):
        return extras.advice("extensions", "the sandbox")
    if sys.platform == "darwin":
        return None
    if sys.platform != "linux":
        return "it has no sandbox that Bide can use"
    if landlock_abi() < 1:
        return "its kernel has no Landlock"
    try:
        _seccomp_filter(writing=False)
    except (ImportError, OSError, RuntimeError):
        return "libseccomp is not installed"
    return None


def landlock_abi() -> int:
    import ctypes

    abi: int = ctypes.CDLL(None).syscall(LANDLOCK_CREATE_RULESET, None, ctypes.c_size_t(0), 1)
    return abi


def plan() -> dict[str, Any]:
    """What is the same for every extension. The guest adds the folders of its own attempt."""
    if sys.platform == "darwin":
        runtime = _frozen_files() if frozen.is_frozen() else [os.path.join(sys.base_prefix, "lib")]
        return {"seatbelt": seatbelt_profile(runtime, zone_folders())}
    libraries = {os.path.realpath(sysconfig.get_path(name, vars=_BASE)) for name in ("stdlib", "platstdlib")}
    if frozen.is_frozen():
        libraries = set()
    return {
        "abi": landlock_abi(),
        "listable": sorted(libraries),
        "readable": [*_runtime_files(frozenset(libraries)), *_frozen_files(), *zone_folders()],
        "seccomp": _seccomp_filter(writing=False),
        "seccomp_for_writing": _seccomp_filter(writing=True),
    }


def _frozen_files() -> list[str]:
    """A frozen app's standard library and the shared objects that it loads, and none of the app's code or data."""
    if not frozen.is_frozen():
        return []
    bundle = Path(frozen.bundle())
    found = [Path(__file__).with_name("stdlib.zip"), *bundle.glob("lib*.so*"), *bundle.glob("lib*.dylib")]
    found += (Path(entry) for entry in sys.path if entry.endswith("lib-dynload"))
    return [str(path) for path in found if path.exists()]


def zone_folders() -> list[str]:
    """Wherever this process finds time zones: on its search path, and then in the tzdata package."""
    tzdata = find_spec("tzdata")
    packaged = [os.path.join(os.path.dirname(tzdata.origin), "zoneinfo")] if tzdata and tzdata.origin else []
    return [os.path.realpath(folder) for folder in (*zoneinfo.TZPATH, *packaged) if os.path.isdir(folder)]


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


class _Rules:
    """A seccomp filter that refuses whatever has not been allowed."""

    def __init__(self) -> None:
        import pyseccomp

        self._library = pyseccomp
        self._filter = pyseccomp.SyscallFilter(pyseccomp.ERRNO(errno.EPERM))

    def allow(self, name: str, *tests: tuple[int, int, int]) -> None:
        """Each test is the position of an argument, a mask, and the value that the masked argument must have."""
        library = self._library
        if library.resolve_syscall(library.Arch.NATIVE, name) >= 0:
            arguments = (library.Arg(position, library.MASKED_EQ, mask, value) for position, mask, value in tests)
            self._filter.add_rule(library.ALLOW, name, *arguments)

    def compiled(self) -> bytes:
        with tempfile.TemporaryFile() as file:
            self._filter.export_bpf(file)
            file.seek(0)
            return file.read()


@functools.cache
def _seccomp_filter(writing: bool) -> bytes:
    if sys.platform != "linux":
        raise OSError("only Linux has seccomp")
    import fcntl
    import termios

    rules = _Rules()
    for name in _ALLOWED_CALLS.split():
        rules.allow(name)
    # Before its third version, Landlock lets a file that may be read be truncated as it is opened.
    changing = os.O_ACCMODE | os.O_TRUNC | os.O_CREAT
    rules.allow("open", (1, changing, 0))
    rules.allow("openat", (2, changing, 0))
    # asyncio needs a connected stream. A datagram pair could send to any socket by its path.
    rules.allow("socketpair", (0, _WORD, socket.AF_UNIX), (1, 0xF, socket.SOCK_STREAM))
    for name in ("fcntl", "fcntl64"):
        # F_SETOWN is left out, because by it the kernel would signal another process.
        for command in (fcntl.F_GETFD, fcntl.F_SETFD, fcntl.F_GETFL, fcntl.F_DUPFD_CLOEXEC):
            rules.allow(name, (1, _WORD, command))
        rules.allow(name, (1, _WORD, fcntl.F_SETFL), (2, os.O_ASYNC, 0))
        # SQLite needs locks. They cannot hold up the store, since no folder that holds it is ever granted.
        for command in (fcntl.F_GETLK, fcntl.F_SETLK, fcntl.F_SETLKW) if writing else ():
            rules.allow(name, (1, _WORD, command))
    for request in (termios.FIONBIO, termios.FIOCLEX):
        rules.allow("ioctl", (1, _WORD, request))
    if writing:
        _allow_writing(rules)
    return rules.compiled()


def _allow_writing(rules: _Rules) -> None:
    if sys.platform != "linux":
        raise OSError("only Linux has seccomp")
    for name in _WRITING_CALLS.split():
        rules.allow(name)
    unnamed = os.O_TMPFILE & ~os.O_DIRECTORY  # Such a file could not be found and measured.
    special = stat.S_ISUID | stat.S_ISGID | stat.S_ISVTX
    for name, flags in (("open", 1), ("openat", 2)):
        for access in (os.O_WRONLY, os.O_RDWR):
            rules.allow(name, (flags, os.O_ACCMODE | unnamed | os.O_CREAT, access))
            rules.allow(name, (flags, os.O_ACCMODE | unnamed, access), (flags + 1, special, 0))
    # A folder that its owner could not list would hide what is put in it.
    for name, mode in (("mkdir", 1), ("mkdirat", 2)):
        rules.allow(name, (mode, special | stat.S_IRWXU, stat.S_IRWXU))


def seatbelt_profile(runtime: Sequence[str], zones: Sequence[str]) -> str:
    """The guest adds a rule for each folder of its attempt. A later rule overrides an earlier one."""

    def below(paths: Sequence[str]) -> str:
        escaped = (os.path.realpath(path).replace("\\", "\\\\").replace('"', '\\"') for path in paths)
        return " ".join(f'(subpath "{path}")' for path in escaped)

    # `deny default` alone leaves another process's arguments and environment readable.
    return f"""(version 1)
(deny default)
(deny process-info*)
(deny file-link)
(allow file-read-metadata)
(allow file-read* {below([*runtime, "/usr/lib", "/System/Library"])} (literal "/dev/urandom"))
(deny file-read-data (regex #"/site-packages(/|$)"))
(allow file-read* {below(zones)} (literal "/dev/null"))
"""
