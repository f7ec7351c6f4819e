"""How a guest binds itself, for good. Like the guest, it runs with nothing but the standard library."""

import binascii
import ctypes
import math
import os
import struct
import sys
import time

TYPE_CHECKING = False  # importing `typing` would slow each start
if TYPE_CHECKING:
    from typing import Any

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_READ_FILE, _READ_DIR = 1 << 2, 1 << 3
_FILE_RIGHTS = {1: 13, 2: 14, 3: 15, 4: 15}  # how many each version of Landlock knows; later ones, at least 16
_NO_NEW_PRIVS, _SET_SECCOMP, _SECCOMP_FILTER = 38, 22, 2


class Jail:
    """Making it does the slow part, while a spare process has time. `enter` does the rest."""

    def __init__(self, plan: "dict[str, Any]") -> None:
        self._plan = plan
        if "abi" in plan:
            self._libc = ctypes.CDLL(None, use_errno=True)
            abi = plan["abi"]
            # From version 4 it also refuses TCP, and from 6 signals and abstract sockets. seccomp does so on all.
            handled = struct.pack("QQQ", (1 << _FILE_RIGHTS.get(abi, 16)) - 1, 3 * (abi >= 4), 3 * (abi >= 6))
            self._ruleset = self._call("syscall", _CREATE_RULESET, handled, len(handled), 0)
            for path in plan["listable"]:
                self._allow(path, _READ_DIR)
            for path in plan["readable"]:
                self._allow(path, _READ_FILE | (_READ_DIR if os.path.isdir(path) else 0))

    def enter(self, code: str, cpu_seconds: float, memory: int) -> None:
        _set_limits(cpu_seconds, memory)
        if "seatbelt" in self._plan:
            _enter_seatbelt(self._plan["seatbelt"], os.path.realpath(code))
        if "abi" in self._plan:
            self._allow(code, _READ_FILE | _READ_DIR)
            self._call("prctl", _NO_NEW_PRIVS, 1, 0, 0, 0)
            self._call("syscall", _RESTRICT_SELF, self._ruleset, 0)
            os.close(self._ruleset)
            program = ctypes.create_string_buffer(instructions := binascii.a2b_base64(self._plan["seccomp"]))
            described = struct.pack("HP", len(instructions) // 8, ctypes.addressof(program))
            self._call("prctl", _SET_SECCOMP, _SECCOMP_FILTER, described, 0, 0)

    def _allow(self, path: str, rights: int) -> None:
        if sys.platform != "linux":
            raise OSError("only Linux has Landlock")
        descriptor = os.open(path, os.O_PATH)
        self._call("syscall", _ADD_RULE, self._ruleset, 1, struct.pack("=Qi", rights, descriptor), 0)
        os.close(descriptor)

    def _call(self, name: str, *arguments: int | bytes) -> int:
        result: int = getattr(self._libc, name)(*(ctypes.c_long(a) if isinstance(a, int) else a for a in arguments))
        if result < 0:
            raise OSError(ctypes.get_errno(), f"{name} {arguments[0]!r} failed")
        return result


def _set_limits(cpu_seconds: float, memory: int) -> None:
    """The host's meter acts sooner. These hold even if it is slow to look."""
    if sys.platform == "win32":
        return
    import resource

    limits = {
        resource.RLIMIT_CPU: math.ceil(time.process_time() + cpu_seconds) + 1,
        resource.RLIMIT_CORE: 0,
        resource.RLIMIT_FSIZE: 0,
        resource.RLIMIT_NOFILE: 32,
    }
    if sys.platform == "linux":
        with open("/proc/self/statm") as sizes:
            limits[resource.RLIMIT_AS] = int(sizes.read().split()[0]) * resource.getpagesize() + memory
    for kind, limit in limits.items():
        hard = resource.getrlimit(kind)[1]
        lowest = limit if hard == resource.RLIM_INFINITY else min(limit, hard)
        resource.setrlimit(kind, (lowest, lowest))


def _enter_seatbelt(profile: str, code: str) -> None:
    parameters, error = (ctypes.c_char_p * 3)(b"CODE", os.fsencode(code), None), ctypes.c_char_p()
    sandbox_init = ctypes.CDLL(None).sandbox_init_with_parameters
    if sandbox_init(profile.encode(), ctypes.c_uint64(0), parameters, ctypes.byref(error)):
        raise OSError(f"Seatbelt refused the profile: {error.value!r}")
