"""Reading a jobs file. Every error names its line and its key."""

import datetime
import os
import re
import shlex
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from bide import InvalidInput
from bide.cli.config import with_setting
from bide.cli.jobs_file.spelling import HIDDEN, with_home
from bide.cli.options import OPTIONS, BadOption, Given, about, overlaid
from bide.extensions.files import NESTING, TOML_TOKEN, parse_toml
from bide.model.settings import Config
from bide.model.spec import JobSpec
from bide.model.units import did_you_mean
from bide.runtime.added_jobs import BadJob
from bide.system.files import read_limited

LARGEST = 1024 * 1024
MOST_JOBS = 1000
_TABLES = ("settings", "defaults", "jobs")


def read(file: str, folder: str | None = None) -> "JobsFile":
    """Paths in it count from `folder`, or else from its own."""
    path = os.path.expanduser(file)
    if os.path.exists(path) and not os.path.isfile(path):
        raise InvalidInput(f"{file} is no regular file: jobs belong to their file and run in its folder, so save one")
    return JobsFile(file, read_limited(file, "the jobs file", LARGEST), folder)


class JobsFile:
    def __init__(self, file: str, content: bytes, folder: str | None) -> None:
        self.path = os.path.realpath(os.path.expanduser(file))
        self._file, self._folder = file, folder or os.path.dirname(self.path)
        document = _parsed(content, file)
        self._text = content.decode("utf-8-sig")
        for key in document:
            if key not in _TABLES:
                raise self._error(
                    (key,), f"a jobs file has only [settings], [defaults] and [jobs.NAME]{did_you_mean(key, _TABLES)}"
                )
        self.jobs = self._table(document.get("jobs", {}), "jobs")
        if len(self.jobs) > MOST_JOBS:
            raise InvalidInput(f"{file} has {len(self.jobs):,} jobs, and the limit is {MOST_JOBS:,}: split it")
        self._defaults = self._options(document.get("defaults", {}), "defaults")
        self.config = self._config(self._table(document["settings"], "settings")) if "settings" in document else None

    def options(self, name: str, old: JobSpec | None) -> Given:
        """The job's options over the defaults. A hidden value is the one that `old` has."""
        given = overlaid({"cwd": self._folder} | self._defaults, self._options(self.jobs[name], "jobs", name))
        if "command" not in given:
            raise InvalidInput('it needs a command, such as command = ["restic", "backup", "~/notes"]')
        with about("command"):
            given["command"] = _words(given["command"], given.get("shell", False))
        command = old.command if old else None
        if given.get("ping") == HIDDEN:
            given["ping"] = _revealed(command.ping if command else None, "ping")
        given["env"] = {
            key: _revealed(command.env.get(key) if command else None, "env") if value == HIDDEN else with_home(value)
            for key, value in given.get("env", {}).items()
        }
        return given

    @contextmanager
    def about_job(self, name: str) -> Iterator[None]:
        try:
            yield
        except _Located:
            raise
        except BadOption as error:
            raise self._error(self._place_of(name, error.option), str(error)) from None
        except InvalidInput as error:
            raise self._error(("jobs", name), str(error)) from None

    @contextmanager
    def about_jobs(self) -> Iterator[None]:
        """For what is wrong only among several jobs, such as a cycle."""
        try:
            yield
        except BadJob as error:
            raise self._error(self._place_of(error.job, error.option), str(error)) from None

    def _place_of(self, job: str, option: str) -> tuple[str, ...]:
        own = option in map(_spelling, self.jobs.get(job, ()))
        return ("defaults", option) if not own and option in self._defaults else ("jobs", job, option)

    def _table(self, value: object, *place: str) -> dict[str, Any]:
        if not isinstance(value, dict):
            raise self._error(place, "it must be a table, such as [jobs.backup], with its keys on the lines below")
        return value

    def _config(self, table: dict[str, Any]) -> Config:
        config = Config()
        for key, value in table.items():
            try:
                config = with_setting(config, key, _text(value))
            except InvalidInput as error:
                raise self._error(("settings", key), str(error)) from None
        return config

    def _options(self, table: object, *place: str) -> Given:
        given: Given = {}
        for key, value in self._table(table, *place).items():
            option = _spelling(key)
            try:
                if option in given:
                    raise InvalidInput("it is given twice, in different spellings")
                given[option] = self._with_paths(option, _typed(option, value))
            except InvalidInput as error:
                raise self._error((*place, key), str(error)) from None
        return given

    def _with_paths(self, option: str, value: Any) -> Any:
        def absolute(path: str) -> str:
            return os.path.join(self._folder, os.path.expanduser(path))

        if value is None:
            return self._folder if option == "cwd" else None
        if option in ("cwd", "env-file"):
            return absolute(value)
        if option == "watch":
            return [*map(absolute, value)]
        if option == "when":
            mount = re.compile(r"(?i)(mounted:)\s*([^,]+)")
            return [mount.sub(lambda found: found[1] + absolute(found[2]), text) for text in value]
        return value

    def _error(self, place: tuple[str, ...], problem: str) -> InvalidInput:
        key = ".".join(part[:60] for part in place)
        problem = re.sub(r"(?<!\S)--(?=([a-z-]+))", lambda dashes: "" if dashes[1] in OPTIONS else "--", problem)
        return _Located(f"{self._file}, line {_line_of(self._text, place)}, {key}: {problem}")


class _Located(InvalidInput):
    """Its message names its line already."""


def _parsed(content: bytes, file: str) -> dict[str, Any]:
    """The parser names only the line. Its text is not quoted, since it may hold a secret."""
    try:
        return parse_toml(content, file)
    except InvalidInput as error:
        place = re.search(r"at line ([0-9]+), column", str(error))
        line = content.decode("utf-8-sig").split("\n")[int(place[1]) - 1] if place else ""
        if unquoted := re.match(r"""\s*([\w-]{1,60})\s*=\s*(?!true\b|false\b|[0-9]+\s*$)[^\s"'[{]""", line):
            raise InvalidInput(f'{error}: put the value of {unquoted[1]} in straight quotes, "like this"') from None
        raise


def _spelling(key: str) -> str:
    return key.lower().replace("_", "-")


def _revealed(stored: str | None, option: str) -> str:
    if stored is None:
        raise BadOption(option, f"it has {HIDDEN} for a value: write the real one, which `bide show --secrets` prints")
    return stored


def _text(value: object) -> str:
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, bool) or not isinstance(value, str | int):
        raise InvalidInput("it must be text in quotes")
    if "\0" in str(value):
        raise InvalidInput("it holds a NUL character: remove it")
    return str(value)


def _typed(option: str, value: Any) -> Any:
    """The value as the command line would give it. `false` unsets a default."""
    if option == "command":
        return [*map(_text, value)] if isinstance(value, list) else _text(value)
    if option not in OPTIONS:
        raise InvalidInput(f"there is no such option{did_you_mean(option, ['command', *OPTIONS])}")
    kind = OPTIONS[option].kind
    if kind == "flag":
        if not isinstance(value, bool):
            raise InvalidInput("it must be true or false, without quotes")
        return value
    if value is False:
        return None
    if kind == "table":
        if not isinstance(value, dict):
            raise InvalidInput('it must be a table, such as { LEVEL = "3" }')
        return {name: _text(each) for name, each in value.items()}
    if kind == "list":
        return _listed(option, value)
    return int(value) if kind == "number" and re.fullmatch("[0-9]{1,9}", _text(value)) else _text(value)


def _listed(option: str, value: object) -> list[str]:
    if option == "on-alert" and value is True:
        return ["any"]
    texts = [*map(_text, value if isinstance(value, list) else [value])]
    if option == "at" and not all(re.match(r"\s*[0-9]{4}-", text) for text in texts):
        raise InvalidInput("in a file a time needs its date, as in '2030-01-31 09:00', or each apply would move it")
    return texts


def _words(command: str | list[str], shell: bool) -> list[str]:
    if shell:
        return [command] if isinstance(command, str) else command
    if isinstance(command, list):
        return [*map(with_home, command)]
    unquoted = re.sub(r"""'[^']*'|"[^"$`]*"|\\.""", "_", command)
    if special := re.search(r"[|&;<>$`*\n]|(?<!\S)#", unquoted.strip()):
        raise InvalidInput(f"only a shell understands its {special[0]!r}: add shell = true, or give a list of words")
    try:
        return [*map(with_home, shlex.split(command, posix=os.name == "posix"))]
    except ValueError:
        raise InvalidInput("it has a quote that is never closed, or ends in a backslash") from None


def _line_of(text: str, place: tuple[str, ...]) -> int:
    """The first line that defines `place`, or as much of it as any line does. `tomllib` keeps no positions."""
    best, deepest = 1, 0
    table: tuple[str, ...] = ()
    for line, statement in _statements(text):
        parsed = tomllib.loads(statement)
        if statement.lstrip().startswith("["):
            table = ()
            inner = parsed
            while isinstance(inner, dict) and inner:
                ((key, inner),) = inner.items()
                table += (key,)
        else:
            for key in reversed(table):
                parsed = {key: parsed}
        depth = _depth(parsed, place)
        if depth > deepest:
            best, deepest = line, depth
    return best


def _depth(parsed: Any, place: tuple[str, ...]) -> int:
    """How many of the place's keys lead into what was parsed."""
    for depth, wanted in enumerate(place):
        keys = [key for key in parsed if wanted in (key, _spelling(key))] if isinstance(parsed, dict) else []
        if not keys:
            return depth
        parsed = parsed[keys[0]]
    return len(place)


def _statements(text: str) -> Iterator[tuple[int, str]]:
    """Each header, assignment or comment of valid TOML, with the number of its first line."""
    start, line, open_brackets = 0, 1, 0
    text += "\n"
    for token in TOML_TOKEN.finditer(text):
        open_brackets += NESTING.get(token[0], 0)
        if token[0] == "\n" and not open_brackets:
            statement = text[start : token.end()]
            yield line, statement
            start, line = token.end(), line + statement.count("\n")
