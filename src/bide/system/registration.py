"""What a system must supply so that it can start Bide, and what is the same on all of them."""

import os
import subprocess
import sys
import time
from abc import ABC, abstractmethod
from contextlib import suppress
from typing import NamedTuple

from bide.model.errors import ServiceError
from bide.model.service import Actual, Form
from bide.model.units import Millis
from bide.system import frozen

STOP_PATIENCE = 30
"""The seconds in which an owner stops if all its attempts may be repeated: their grace, and then their own."""
LONGEST_STOP = 7 * 24 * 3600
"""The seconds that a system is to allow an owner that waits for other attempts. Their own timeouts end them sooner."""
_SHARING_PATIENCE = 2.0


class Launch(NamedTuple):
    """One form of one store's service. The program is given `folder` after its `arguments`, and nothing else."""

    form: Form
    name: str
    marker: str
    python: str
    arguments: tuple[str, ...]
    folder: str
    time_limit: Millis

    @property
    def argv(self) -> list[str]:
        return [self.python, *self.arguments, self.folder]


class Found(NamedTuple):
    actual: Actual
    detail: str | None = None


class Registration(ABC):
    """Its methods raise ServiceError. The reconciler never registers over, or removes, what `look` calls foreign."""

    system: str
    precision: str

    def __init__(self, launch: Launch) -> None:
        self.launch = launch

    @abstractmethod
    def look(self) -> Found:
        """What the system has under our name. It changes nothing."""

    @abstractmethod
    def register(self) -> None: ...

    @abstractmethod
    def remove(self) -> None: ...

    def register_in_place(self) -> None:
        """Like `register`, but a process that is still finishing its attempts must be left alone."""
        self.register()

    def remove_in_place(self) -> None:
        """Like `remove`, and with the same care."""
        self.remove()

    def arm(self, at: Millis, now: Millis) -> None:  # noqa: B027
        """Ask for a start at this time. A system that starts one each minute need not be told."""


def call(*argv: str, check: bool = True) -> subprocess.CompletedProcess[str]:
    try:
        done = subprocess.run(
            argv,
            env=frozen.for_other_programs(os.environ),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=3 * STOP_PATIENCE,
        )
    except FileNotFoundError:
        raise ServiceError(f"this system has no {argv[0]}: start `bide run` with its own service manager") from None
    except (OSError, subprocess.TimeoutExpired) as error:
        raise ServiceError(f"{argv[0]} did not answer ({error}): try again") from error
    if check and done.returncode:
        raise ServiceError(f"`{' '.join(argv[:3])}` failed: {done.stderr.strip() or f'exit code {done.returncode}'}")
    return done


def write_whole(path: str, content: bytes) -> None:
    """A reader sees the old content or the new, also after a power cut. Only this user can read it."""
    folder, name = os.path.split(path)
    draft = os.path.join(folder, f".{name}.{os.urandom(4).hex()}")
    with open(draft, "xb", opener=lambda file, flags: os.open(file, flags, 0o600)) as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
        if sys.platform == "darwin":  # On macOS, fsync lets the drive store the rename before the content.
            import fcntl

            with suppress(OSError):  # Not every file system supports this call.
                fcntl.fcntl(file, fcntl.F_FULLFSYNC)
    deadline = time.monotonic() + _SHARING_PATIENCE
    while True:
        try:
            os.replace(draft, path)
            return
        except PermissionError:  # Windows refuses for as long as a reader or a virus scanner has either file open.
            if time.monotonic() > deadline:
                os.unlink(draft)
                raise
            time.sleep(0.01)
