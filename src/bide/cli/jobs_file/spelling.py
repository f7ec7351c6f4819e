"""How values are written in a jobs file."""

import os
import re

HIDDEN = "<hidden>"
"""It stands for a value that `bide show` keeps back, and that stays as it is stored."""
_SPECIAL = rf"(~/|~\Z|{HIDDEN}\Z)"
_ESCAPES = {'"': '\\"', "\\": "\\\\", "\n": "\\n", "\t": "\\t", "\r": "\\r"}


def with_home(word: str) -> str:
    """A word that is `~`, or begins with `~/`, starts at the home folder. A backslash before it keeps it as it is."""
    if re.match(rf"\\+{_SPECIAL}", word):
        return word[1:]
    return os.path.expanduser(word) if re.match(r"~(/|\Z)", word) else word


def literally(word: str) -> str:
    """What `with_home` turns into this very word."""
    return f"\\{word}" if re.match(rf"\\*{_SPECIAL}", word) else word


def from_home(path: str) -> str:
    home = os.path.expanduser("~")
    return f"~{path.removeprefix(home)}" if len(home) > 1 and f"{path}/".startswith(f"{home}/") else path


def toml(value: object) -> str:
    """On one line, and with nothing in it that could steer a terminal."""
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, list):
        return f"[{', '.join(map(toml, value))}]"
    if isinstance(value, dict):
        return f"{{ {', '.join(f'{key(name)} = {toml(each)}' for name, each in value.items())} }}"
    if not isinstance(value, str):
        return str(value)
    if value.isprintable() and "'" not in value and ('"' in value or "\\" in value):
        return f"'{value}'"
    return f'"{"".join(map(_escaped, value))}"'


def _escaped(character: str) -> str:
    return _ESCAPES.get(character) or (character if character.isprintable() else f"\\U{ord(character):08X}")


def key(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else toml(name)


def comment(text: str) -> str:
    shown = "".join(each if each.isprintable() else " " if each.isspace() else "\ufffd" for each in text)
    return f"# {shown}".rstrip()
