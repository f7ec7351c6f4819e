"""A name for a job, from its line of shell."""

import os
import re

_PRELIMINARIES = {"cd", "test", "[", "[[", "sleep", "source", ".", "export", "set", "umask", "command", "mountpoint"}
_PRELIMINARIES |= {"on_ac_power", "pgrep"}
_WRAPPERS = re.compile(
    r"flock|timeout|nice|ionice|chronic|cronic|run-one|nohup|env|exec|sudo|time|setsid|(ba|da|z)?sh"
    r"|python[0-9.]*|php[0-9.]*|perl|ruby|node"
)
_WITH_SUBCOMMANDS = {"restic", "borg", "git", "docker", "podman", "rclone", "certbot", "systemctl", "apt-get", "manage"}


def name_for(line: str) -> str:
    """The first program that does the work, past `cd`, variables and wrappers such as `nice`."""
    commands = [re.findall(r"""[^\s'"(){}]+""", each) for each in re.split(r"&&|\|\||[;|]", line[:1000])]
    for words in commands:
        if words and os.path.basename(words[0]) not in _PRELIMINARIES and (name := _program(words)):
            return name
    return "job"


def _program(words: list[str]) -> str:
    awaits_lock_file = False
    for place, word in enumerate(words):
        base = os.path.basename(word)
        if re.match(r"[-<>&$]\w*$|[-<>&]|\w+=|[0-9.]+[smhd]?$|[A-Z]+$|2>", word):
            continue
        if awaits_lock_file or _WRAPPERS.fullmatch(base):
            awaits_lock_file = base == "flock"
            continue
        name = _tidy(os.path.splitext(base)[0])
        following = words[place + 1 : place + 2]
        if name == "run-parts":
            return _tidy(os.path.basename(words[-1])) or name
        if name in _WITH_SUBCOMMANDS and following and re.fullmatch(r"[a-z][a-z_-]*", following[0]):
            return _tidy(f"{name}-{following[0]}")
        return name
    return ""


def _tidy(text: str) -> str:
    return re.sub(r"\W+", "-", text)[:40].strip("-_")
