"""The slips that people make in `bide add`, each answered with the command that was meant."""

import difflib
import os
import re
import shlex
import shutil
from collections.abc import Sequence
from contextlib import suppress
from typing import NoReturn

import click

from bide import InvalidInput
from bide.cli.options import OPTIONS
from bide.cli.target import Target

_WORDS = "bide.words"
_OPERATORS = {"|", "||", "&&", ">", ">>", "<", "2>", "2>>", "&>", "2>&1", "&"}
_REDIRECTION = r"[12&]?>>?([\w~.-]*/[\w./-]+|[\w-]+\.[a-z]+)"  # It must look like a file, as `>5` does not.
_ASSIGNMENT = r"[A-Za-z_]\w*="
_BUILT_IN = ("cd", "source", ".", "export")
_MOST_WORDS = {"--cron": 5, "--every": 2, "--weekly": 2, "--daily": 2, "--at": 2}
_SECOND_WORD = r"[0-9]+:[0-9:]+|[0-9.]+[a-z]{1,3}|[ap]m|(sec|second|min|minute|hour|day|week)s?"
_USUAL_FOLDERS = ("~/.local/bin", "~/bin", "/usr/local/bin", "/usr/local/sbin", "/usr/sbin", "/sbin")


class JobCommand(click.Command):
    """A command that takes a job's name, its options, and after `--` its program."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.meta[_WORDS] = words = list(args)
        if ctx.resilient_parsing:
            return super().parse_args(ctx, args)
        if ctx.info_name == "add" and "--" in words[:-1] and not _has_name(words):
            program = os.path.basename(words[words.index("--") + 1].partition(" ")[0])
            _refuse(ctx, "the job's name comes first", [os.path.splitext(program)[0], *words])
        if meant := _with_rule_quoted(words):
            _refuse(ctx, "a rule of several words needs quotes", meant)
        try:
            return super().parse_args(ctx, args)
        except click.UsageError:
            start = _program_start(words)
            if "--" not in words and any(word.startswith("-") for word in words[start:]):
                _refuse(ctx, "the program goes after --", [*words[:start], "--", *words[start:]])
            raise


def _refuse(ctx: click.Context, problem: str, meant: Sequence[str]) -> NoReturn:
    target: Target = ctx.obj
    raise InvalidInput(f"{problem}. Did you mean: {target.hint(shlex.join(['bide', str(ctx.info_name), *meant]))}")


def _has_name(words: list[str]) -> bool:
    """Without one, the program would be taken for the name, and its first argument would be run."""
    before = words[: words.index("--")]
    # After a name, one more word would start the program.
    return "--help" in before or "-h" in before or _program_start([*before, "--replace", "word"]) <= len(before) + 1


def _program_start(words: Sequence[str]) -> int:
    """The place of the first word that is no option, no option's value, and not the job's name."""
    place, named = 0, False
    while place < len(words):
        word = words[place]
        if word == "--":
            return place + 1
        if not word.startswith("-"):
            if named:
                return place
            named = True
        option = OPTIONS.get(word.removeprefix("--")) if word.startswith("--") else None
        takes_value = word in ("--unset", "--rename") or (option is not None and option.kind != "flag")
        following = words[place + 1 : place + 2]
        place += 2 if takes_value and not (following and following[0].startswith("--")) else 1
    return len(words)


def _with_rule_quoted(words: list[str]) -> list[str] | None:
    place = _program_start(words)
    if not 2 <= place <= len(words) or (flag := words[place - 2]) not in _MOST_WORDS or words[place - 1] == "--":
        return None
    end = next((index for index in range(place, len(words)) if words[index].startswith("--")), len(words))
    fields = _with_stars_restored(words[place - 1 : end]) if flag == "--cron" else words[place - 1 : end]
    rule, rest = fields[: _MOST_WORDS[flag]], [*fields[_MOST_WORDS[flag] :], *words[end:]]
    if len(rule) < _MOST_WORDS[flag] or " " in rule[0] or rule[0].startswith("@"):
        return None
    # Without `--`, the second word may well be the program, as in `--daily 2:30 backup`.
    if flag != "--cron" and not re.fullmatch(_SECOND_WORD, rule[1], re.IGNORECASE):
        return None
    separator = [] if "--" in rest or not rest or rest[0].startswith("-") else ["--"]
    return [*words[: place - 1], " ".join(rule), *separator, *rest]


def _with_stars_restored(words: list[str]) -> list[str]:
    """The shell has put the folder's files in place of each `*`."""
    files = {name for name in os.listdir() if not name.startswith(".")}
    restored, place = [], 0
    while place < len(words):
        if words[place] in files and set(words[place : place + len(files)]) == files:
            restored.append("*")
            place += len(files)
        else:
            restored.append(words[place])
            place += 1
    return restored


def _options_typed(ctx: click.Context, program: Sequence[str]) -> list[str] | None:
    """The words before the program, or None if options followed it."""
    words: list[str] = ctx.meta[_WORDS]
    if words[-len(program) :] != list(program):
        return None
    return [word for word in words[: -len(program)] if word != "--"]


def refuse_shell_syntax(ctx: click.Context, program: Sequence[str]) -> None:
    """With no shell, an operator would reach the program as a plain argument."""
    before = _options_typed(ctx, program)
    if before is None:
        return
    if len(program) == 1 and " " in program[0].strip() and not os.path.exists(program[0]):
        _refuse(ctx, "that is a line of shell, so use --shell", [*before, "--shell", "--", program[0]])
    if not shutil.which(program[0]) and (program[0] in _BUILT_IN or re.match(_ASSIGNMENT, program[0])):
        problem = f"only a shell understands {program[0].partition('=')[0]}{'=' * ('=' in program[0])}, so use --shell"
        _refuse(ctx, problem, [*before, "--shell", "--", _as_line(program)])
    for place, word in enumerate(program[1:], 1):
        is_value = program[place - 1] in ("-d", "-F", "-t", "-s", "-e")  # As in `cut -d '|'`.
        is_operator = word in _OPERATORS and (place < len(program) - 1 or word in ("&", "2>&1"))
        if not is_value and (is_operator or re.fullmatch(_REDIRECTION, word)):
            problem = f"only a shell understands {word}, so use --shell (or --no-shell, if it is an argument)"
            _refuse(ctx, problem, [*before, "--shell", "--", _as_line(program)])


def _as_line(program: Sequence[str]) -> str:
    words = [word if word in _OPERATORS or re.fullmatch(_REDIRECTION, word) else shlex.quote(word) for word in program]
    if re.match(_ASSIGNMENT, program[0]):  # A shell takes it for a program if the name is quoted too.
        name, _, value = program[0].partition("=")
        words[0] = f"{name}={shlex.quote(value)}"
    return " ".join(words)


def suggest_program(ctx: click.Context, program: Sequence[str], problem: str) -> None:
    """Refuse with the program that was meant, if one is near by or is spelt alike."""
    before, name = _options_typed(ctx, program), program[0]
    if before is None or os.path.dirname(name) or shutil.which(name):
        return
    places = (os.path.join(os.path.expanduser(folder), name) for folder in (".", *_USUAL_FOLDERS))
    found = [place for place in places if os.path.isfile(place)] or difflib.get_close_matches(name, _programs(), 1, 0.8)
    if found:
        _refuse(ctx, problem.partition(": ")[0], [*before, "--", found[0], *program[1:]])


def _programs() -> list[str]:
    names = []
    for folder in os.get_exec_path():
        with suppress(OSError):
            names += os.listdir(folder)
    return names
