"""The lines of a crontab, read as Debian's cron and cronie read them."""

import random
import re
from collections.abc import Iterator
from typing import NamedTuple

from bide import InvalidInput
from bide.model.cron import FIELDS

_VARIABLE = re.compile(r"""(?:"([^"=]+)"|'([^'=]+)'|([^\s="'@*\d][^\s=]*))[ \t]*=[ \t]*(.*)""", re.DOTALL)
_COMMAND = re.compile(r"((?:[^\\%]|\\.?)*+)(?:%(.*))?", re.DOTALL)
_OPTIONS = re.compile(r"\A(?:-[nq][ \t]+)+")  # In cronie and the BSDs, these only choose what is mailed or logged.


class Comment(NamedTuple):
    text: str


class Variable(NamedTuple):
    name: str
    value: str


class Entry(NamedTuple):
    rule: str
    user: str | None
    command: str
    stdin: str | None


def numbered(text: str) -> Iterator[tuple[int, str]]:
    """Only a line feed or a carriage return ends a line, and not all that `str.splitlines` takes for one."""
    for number, line in enumerate(re.split(r"\r\n|\r|\n", text), 1):
        yield number, line.lstrip(" \t\xa0")


def parse(line: str, system: bool, is_cronie: bool) -> Comment | Variable | Entry:
    if line.startswith("#"):
        return Comment(line.removeprefix("#").removeprefix(" "))
    if variable := _VARIABLE.fullmatch(line):
        value = _unquoted(variable[4].rstrip(" \t"))
        return Variable(variable[1] or variable[2] or variable[3], value if is_cronie else _trimmed(value))
    line = line.removeprefix("-")  # It keeps cronie from logging the command.
    times = 1 if line.startswith("@") else 5
    fields = re.split(r"[ \t\xa0]+", line, maxsplit=times + system)
    if len(fields) <= times + system or not fields[-1]:
        raise InvalidInput(f"it needs five fields for the time, {'a user, ' * system}and a command")
    command, stdin = _split_input(_OPTIONS.sub("", fields[-1]), is_cronie)
    return Entry(_drawn(fields[:times], random.Random(line)), fields[times] if system else None, command, stdin)


def _drawn(times: list[str], chance: random.Random) -> str:
    """To cronie, `6~15` is one number of that range, drawn when the crontab is read."""
    rule = []
    for text, field in zip(times, FIELDS, strict=False):
        parts = text.split(",")
        for place, part in enumerate(parts):
            first, tilde, last = part.lower().partition("~")
            if tilde:
                least, most = field.number(first) if first else field.least, field.number(last) if last else field.most
                if least > most:
                    raise InvalidInput(f"the {field.name} range {part!r} runs backwards")
                parts[place] = str(chance.randint(least, most))
        rule.append(",".join(parts))
    return " ".join(rule)


def _unquoted(value: str) -> str:
    """Cron expands nothing in a value, and a `#` in it starts no comment."""
    if not value.startswith(("'", '"')):
        return value
    if value[0] in value[1:-1] or not value[1:].endswith(value[0]):
        raise InvalidInput("a quoted value must end at its closing quote")
    return value[1:-1]


def _trimmed(value: str) -> str:
    """Despite its manual, Debian's cron drops the blanks that end a quoted value, and then a second pair of quotes."""
    value = value.rstrip(" \t")
    return value[1:-1] if len(value) > 1 and value[0] == value[-1] and value[0] in "'\"" else value


def _split_input(text: str, is_cronie: bool) -> tuple[str, str | None]:
    """The first `%` ends the command, and each later one ends a line of its input."""
    parts = _COMMAND.fullmatch(text)
    assert parts is not None
    # Debian's cron makes one backslash of two, and cronie keeps both.
    command = re.sub(r"\\([\\%])", lambda pair: pair[0] if is_cronie and pair[1] != "%" else pair[1], parts[1])
    if not command.rstrip(" \t").endswith("\\"):
        command = command.rstrip(" \t")
    if not parts[2]:
        return command, None
    stdin = re.sub(r"\\?%", lambda percent: "\n" if percent[0] == "%" else "%", parts[2])
    return command, stdin if stdin.endswith("\n") else f"{stdin}\n"
