"""How a guest binds itself, for good. Like the guest, it runs with nothing but the standard library."""

import binascii
import ctypes
import math
import os
import struct
import sys
import time

TYPE_CHECKING = False  # Importing `typing` would slow each start.
if TYPE_CHECKING:
    from typing import Any

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_READ_FILE, _READ_DIR = 1 << 2, 1 << 3
_WRITE_FILE, _REMOVE_DIR, _REMOVE_FILE = 1 << 1, 1 << 4, 1 << 5
_MAKE_DIR, _MAKE_FILE, _MOVE, _TRUNCATE = 1 << 7, 1 << 8, 1 << 13, 1 << 14
_WRITING = _WRITE_FILE | _REMOVE_DIR | _REMOVE_FILE | _MAKE_DIR | _MAKE_FILE | _MOVE | _TRUNCATE
# This is how many rights each version of Landlock knows. Later versions know at least 16.
_FILE_RIGHTS = {1: 13, 2: 14, 3: 15, 4: 15}
_NO_NEW_PRIVS, _SET_SECCOMP, _SECCOMP_FILTER = 38, 22, 2


class Jail:
    """Making it does the slow part, while a spare process has time. `enter` does the rest."""

    def __init__(self, plan: "dict[str, Any]") -> None:
        self._plan = plan
        if "abi" in plan:
            self._libc = ctypes.CDLL(None, use_errno=True)
            abi = plan["abi"]
            self._known_rights = (1 << _FILE_RIGHTS.get(abi, 16)) - 1
            # From version 4 it also refuses TCP, and from 6 signals and abstract sockets. seccomp does so on all.
            handled = struct.pack("QQQ", self._known_rights, 3 * (abi >= 4), 3 * (abi >= 6))
            self._ruleset = self._call("syscall", _CREATE_RULESET, handled, len(handled), 0)
            for path in plan["listable"]:
                self._allow(_open(path), _READ_DIR)
            for path in plan["readable"]:
                self._allow(_open(path), _READ_FILE | (_READ_DIR if os.path.isdir(path) else 0))

    def enter(self, bounds: "dict[str, Any]") -> None:
        _set_limits(bounds)
        if "seatbelt" in self._plan:
            _enter_seatbelt(self._plan["seatbelt"], bounds["readable"], bounds["writable"])
        if "abi" in self._plan:
            self._enter_landlock(bounds["readable"], bounds["writable"])
            self._enter_seccomp(self._plan["seccomp_for_writing" if bounds["writable"] else "seccomp"])

    def _enter_landlock(self, readable: list[str], writable: list[str]) -> None:
        for folder in readable:
            self._allow(_open_without_links(folder), _READ_FILE | _READ_DIR)
        for folder in writable:
            self._allow(_open_without_links(folder), (_READ_FILE | _READ_DIR | _WRITING) & self._known_rights)
        self._call("prctl", _NO_NEW_PRIVS, 1, 0, 0, 0)
        self._call("syscall", _RESTRICT_SELF, self._ruleset, 0)
        os.close(self._ruleset)

    def _enter_seccomp(self, encoded: str) -> None:
        instructions = binascii.a2b_base64(encoded)
        program = ctypes.create_string_buffer(instructions)
        described = struct.pack("HP", len(instructions) // 8, ctypes.addressof(program))
        self._call("prctl", _SET_SECCOMP, _SECCOMP_FILTER, described, 0, 0)

    def _allow(self, descriptor: int, rights: int) -> None:
        self._call("syscall", _ADD_RULE, self._ruleset, 1, struct.pack("=Qi", rights, descriptor), 0)
        os.close(descriptor)

    def _call(self, name: str, *arguments: int | bytes) -> int:
        result: int = getattr(self._libc, name)(*(ctypes.c_long(a) if isinstance(a, int) else a for a in arguments))
        if result < 0:
            raise OSError(ctypes.get_errno(), f"{name} {arguments[0]!r} failed")
        return result


def _open(path: str, inside: int | None = None) -> int:
    """With `inside`, it must be a folder in that one, and no link."""
    if sys.platform != "linux":
        raise OSError("only Linux has Landlock")
    return os.open(path, os.O_PATH | (0 if inside is None else os.O_DIRECTORY | os.O_NOFOLLOW), dir_fd=inside)


def _open_without_links(folder: str) -> int:
    """The host has checked this real path. A link that has come into it since could lead anywhere."""
    descriptor = _open("/")
    for name in folder.split("/")[1:]:
        above, descriptor = descriptor, _open(name, inside=descriptor)
        os.close(above)
    return descriptor


def _set_limits(bounds: "dict[str, Any]") -> None:
    """The host's meter acts sooner. These hold even if it is slow to look."""
    if sys.platform == "win32":
        return
    import resource

    limits = {
        resource.RLIMIT_CPU: math.ceil(time.process_time() + bounds["cpu_seconds"]) + 1,
        resource.RLIMIT_CORE: 0,
        resource.RLIMIT_FSIZE: bounds["largest_file"],
        resource.RLIMIT_NOFILE: 32,
    }
    if sys.platform == "linux":
        with open("/proc/self/statm") as sizes:
            limits[resource.RLIMIT_AS] = int(sizes.read().split()[0]) * resource.getpagesize() + bounds["memory"]
    for kind, limit in limits.items():
        hard = resource.getrlimit(kind)[1]
        lowest = limit if hard == resource.RLIM_INFINITY else min(limit, hard)
        resource.setrlimit(kind, (lowest, lowest))


def _enter_seatbelt(profile: str, readable: list[str], writable: list[str]) -> None:
    """Each path is passed as a parameter, so it needs no quoting. Rules match real paths, so none follows a link."""
    named: list[bytes] = []
    for number, folder in enumerate([*readable, *writable]):
        named += [f"FOLDER{number}".encode(), os.fsencode(folder)]
        below = f'(subpath (param "FOLDER{number}"))'
        profile += f"(allow file-read* {below})\n"
        if folder in writable:
            profile += f"(allow file-write-data file-write-create file-write-unlink {below})\n"
    profile += "(deny file-write-create (vnode-type SYMLINK))\n"
    parameters = (ctypes.c_char_p * (len(named) + 1))(*named, None)
    error = ctypes.c_char_p()
    sandbox_init = ctypes.CDLL(None).sandbox_init_with_parameters
    if sandbox_init(profile.encode(), ctypes.c_uint64(0), parameters, ctypes.byref(error)):
        raise OSError(f"Seatbelt refused the profile: {error.value!r}")
