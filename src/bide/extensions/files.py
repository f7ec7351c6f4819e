"""Parsing the TOML that people hand us, and writing the files that they ask for."""

import os
import re
import tomllib
from typing import Any

from bide.model.errors import InvalidInput

_DEEPEST, _LONGEST_WORD = 32, 1000
# A string that is never closed is one token too, so that no text is scanned twice.
TOML_TOKEN = re.compile(
    r'''"""(?:[^"\\]|\\.?|"(?!""))*+"{0,5}|"(?:[^"\\\n]|\\.?)*+"?'''
    r"""|'''(?:[^']|'(?!''))*+'{0,5}|'[^'\n]*+'?|#[^\n]*+|[\w-]++|[\[\]{}=,.\n]""",
    re.DOTALL,
)
NESTING = {"[": 1, "{": 1, "]": -1, "}": -1}


def write_new(path: str | os.PathLike[str], what: str, content: bytes) -> None:
    """Only this user can read it, and it replaces nothing."""
    try:
        with open(os.path.expanduser(path), "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(content)
    except OSError as error:
        raise InvalidInput(f"{what} cannot be written to {path} ({error.strerror}): choose a new file") from None


def parse_toml(content: bytes, what: str) -> dict[str, Any]:
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise InvalidInput(f"{what} is not UTF-8 text: save it as UTF-8") from None
    _check_shape(text, what)
    try:
        return tomllib.loads(text)
    except ValueError as error:
        unseen = "; it has no-break spaces, as text from a web page does: retype them" if "\xa0" in text else ""
        raise InvalidInput(f"{what} is not valid TOML: {error}{unseen}") from None


def _check_shape(text: str, what: str) -> None:
    """The memory that `tomllib` takes grows with the square of a key's dots, so that 64 KiB can cost gigabytes."""
    brackets = dots = 0
    for found in TOML_TOKEN.finditer(text):
        token = found[0]
        brackets += NESTING.get(token, 0)
        dots = 0 if token in ("=", ",", "\n") else dots + (token == ".")
        if max(brackets, dots) > _DEEPEST:
            problem = f"is nested more than {_DEEPEST} deep"
        elif len(token) > _LONGEST_WORD and not token.startswith(('"', "'", "#")):
            problem = f"has a key or a number of over {_LONGEST_WORD:,} characters"
        else:
            continue
        line = text.count("\n", 0, found.start()) + 1
        raise InvalidInput(f"{what}: line {line} {problem}")
