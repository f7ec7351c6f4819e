"""Reading a file that someone has named, which may be huge, a device or a pipe."""

import os
import stat
import sys

from bide.model import formats
from bide.model.errors import InvalidInput


def read_limited(path: str | os.PathLike[str], what: str, most: int) -> bytes:
    name = f"{what} {os.fspath(path)}"
    try:
        with open(os.path.expanduser(path), "rb", opener=_open_at_once) as file:
            content = file.read(most + 1)
            is_pipe = stat.S_ISFIFO(os.fstat(file.fileno()).st_mode)
    except OSError as error:
        raise InvalidInput(f"{name} cannot be read ({error.strerror}): check its path and mode") from None
    if len(content) > most:
        raise InvalidInput(f"{name} is too large: the limit is {formats.size(most)}")
    if is_pipe and not content:
        raise InvalidInput(f"{name} is a pipe that nothing has written to: give a file")
    return content


def _open_at_once(path: str, flags: int) -> int:
    """Opening a named pipe would otherwise wait for a writer, perhaps for ever. Reads wait only if it has one."""
    if sys.platform == "win32":
        descriptor = os.open(path, flags)
    else:
        descriptor = os.open(path, flags | os.O_NONBLOCK)
        os.set_blocking(descriptor, True)
    return descriptor
