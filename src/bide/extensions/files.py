"""Reading the files that people hand us, and writing those that they ask for."""

import os
import tomllib
from typing import Any

from bide.model.errors import InvalidInput


def read_limited(path: str | os.PathLike[str], what: str, most: int) -> bytes:
    try:
        with open(os.path.expanduser(path), "rb") as file:
            content = file.read(most + 1)
    except OSError as error:
        raise InvalidInput(f"{what} {os.fspath(path)} cannot be read ({error.strerror}): check its path") from None
    if len(content) > most:
        raise InvalidInput(f"{what} {os.fspath(path)} is too large: the limit is {most // 1024:,} KiB")
    return content


def write_new(path: str | os.PathLike[str], what: str, content: bytes) -> None:
    """Only this user can read it, and it replaces nothing."""
    try:
        with open(os.path.expanduser(path), "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(content)
    except OSError as error:
        raise InvalidInput(f"{what} cannot be written to {path} ({error.strerror}): choose a new file") from None


def parse_toml(content: bytes, what: str) -> dict[str, Any]:
    try:
        return tomllib.loads(content.decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise InvalidInput(f"{what} is not UTF-8 text: save it as UTF-8") from None
    except (ValueError, RecursionError) as error:
        raise InvalidInput(f"{what} is not valid TOML: {error}") from None
