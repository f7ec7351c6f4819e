"""The small files beside a log that name its project."""

import os
from typing import TypeVar

import msgspec

from bide.usage.reader import lines
from bide.usage.reader.log_files import open_log

Record = TypeVar("Record", bound=msgspec.Struct)
_LONGEST = 16 * 1024 * 1024


def read(path: str | os.PathLike[str], kind: type[Record]) -> Record:
    """A blank record if the file is missing or damaged, since a call counts even without its labels."""
    try:
        if not os.path.isfile(path):  # Opening a named pipe would wait for ever.
            return kind()
        with open_log(os.fspath(path)) as file:
            return lines.decoder(kind).decode(lines.mended(bytearray(file.read(_LONGEST))))
    except (OSError, *lines.BAD_JSON):
        return kind()
