"""The options of a command job. They are the flags of `add` and `set`, and the keys of a jobs file."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Literal, NamedTuple, TypeVar

import click

from bide import InvalidInput

F = TypeVar("F", bound=Callable[..., Any])
Given = dict[str, Any]
"""The options that have been given, by name. The program and its arguments are under "command"."""


class Option(NamedTuple):
    kind: Literal["text", "list", "number", "flag", "table"]
    metavar: str
    help: str


OPTIONS = {
    "every": Option("list", "D", "Run once in each interval, such as 15m or '90 minutes'."),
    "daily": Option("list", "HH:MM", "Run each day at this time."),
    "weekly": Option("list", "DAY@HH:MM", "Run each week, such as mon@02:30."),
    "cron": Option("list", "EXPR", "Run by a five-field cron rule, or @daily and its kin."),
    "at": Option("list", "TIME", "Run once: '2030-01-31 09:00', 09:00 or 'in 2h'."),
    "watch": Option("list", "DIR", "Run when something in a folder has changed."),
    "after": Option("list", "JOB[:failed|:either]", "Run when that job has succeeded, or failed, or either."),
    "on-event": Option("list", "EVENT", "Run after `bide emit EVENT`."),
    "on-alert": Option("list", "[KINDS]", "Run when another job needs attention."),
    "at-start": Option("flag", "", "Run whenever an owner starts."),
    "at-boot": Option("flag", "", "Run once after each start of the machine."),
    "once": Option("flag", "", "Run once, as soon as it may. The default with a condition and no trigger."),
    "tz": Option("text", "ZONE", "The rule's time zone. Default: the local one, kept from now on."),
    "flex": Option("text", "D", "It may run this much later, to share a wakeup."),
    "missed": Option("text", "merge|skip", "Missed times become one run (the default), or none."),
    "debounce": Option("text", "D", "Wait for this much quiet after a change or an event."),
    "scope": Option("text", "SCOPE", "Only events in this scope."),
    "about": Option("list", "JOB", "Only alerts about this job."),
    "repeat": Option("text", "D", "Merge the alerts of one kind about one job that come within this long."),
    "when": Option(
        "list",
        "LIST",
        "Wait for: mains, charging, online, unmetered, local-network, idle, 'battery>40', 'thermal<hot', "
        "mounted:PATH, interface:NAME.",
    ),
    "if-unknown": Option("text", "run|wait", "What to do while the device cannot read a condition."),
    "if": Option("list", "COMMAND", "Wait until this line of shell exits with 0."),
    "if-every": Option("text", "D", "How often that check is asked again. Default: 1m."),
    "if-timeout": Option("text", "D", "How long that check may take. Default: 30s."),
    "large-transfer": Option("flag", "", "Wait for an unmetered network, unless the device policy allows any."),
    "essential": Option("flag", "", "Run even in energy saver, in heat and at critical battery."),
    "priority": Option("text", "CLASS", "security, core, interactive, normal, background or maintenance."),
    "concurrency": Option("number", "N", "How many of its runs may overlap. Default: 1."),
    "pool": Option("text", "NAME[:N]", "Run at most N jobs of this pool at once (1 unless given)."),
    "timeout": Option("text", "D|never", "Stop an attempt after this long. Default: 24h."),
    "attempts": Option("number", "N", "Try this many times in all. Default: 1."),
    "backoff": Option("text", "D..D", "The first and the longest wait between attempts. Default: 10s..1h."),
    "idempotent": Option("flag", "", "It is safe to run again after being cut short."),
    "expires": Option("text", "D", "Give a run up if it has not started after this long."),
    "overdue": Option("text", "D", "Alert when a run has been held this long. Default: 1d."),
    "slow": Option("text", "D", "Alert when an attempt has been running this long."),
    "stale": Option("text", "D", "Alert when there has been no success for this long."),
    "ping": Option("text", "URL", "Report each start, success and failure to a monitor such as healthchecks.io."),
    "cpu": Option("text", "D", "Kill an attempt that uses more CPU time."),
    "memory": Option("text", "SIZE", "Kill an attempt that uses more memory, such as 512MiB."),
    "cwd": Option("text", "DIR", "The folder to run in. Default: this one."),
    "env": Option("table", "K=V", "Set a variable. It is stored: keep secrets in --env-file."),
    "env-file": Option("text", "FILE", "Read variables from this file at each run."),
    "stdin": Option("text", "TEXT", "Give it this text as its standard input."),
    "shell": Option("flag", "", "Run PROGRAM as a line of /bin/sh."),
    "keep-children": Option("flag", "", "Do not kill what it leaves running when it exits."),
    "stop-signal": Option("text", "SIG", "The signal that asks it to stop. Default: TERM."),
    "stop-grace": Option("text", "D", "How long after that signal it is killed. Default: 5s."),
    "ok-exit": Option("list", "N", "An exit code that counts as success, besides 0."),
}
TIMES = ("every", "daily", "weekly", "cron", "at")
ONLY_WITH = {
    "tz": ("daily", "weekly", "cron", "at"),
    "flex": TIMES,
    "missed": TIMES,
    "debounce": ("watch", "on-event"),
    "scope": ("on-event",),
    "about": ("on-alert",),
    "repeat": ("on-alert",),
    "if-unknown": ("when",),
    "if-every": ("if",),
    "if-timeout": ("if",),
    "backoff": ("attempts",),
}


class BadOption(InvalidInput):
    """It knows the option at fault, so that a jobs file can name the line."""

    def __init__(self, option: str, message: str) -> None:
        super().__init__(message)
        self.option = option


@contextmanager
def about(option: str) -> Iterator[None]:
    try:
        yield
    except BadOption:
        raise
    except InvalidInput as error:
        raise BadOption(option, str(error)) from None


def overlaid(base: Given, changes: Given) -> Given:
    """A new schedule replaces the old one, of whatever kind, and variables add up. None unsets an option."""
    kept = dict(base)
    if any(changes.get(name) for name in TIMES):
        kept = {name: value for name, value in base.items() if name not in TIMES}
    merged = kept | changes
    if base.get("env") and changes.get("env"):
        merged["env"] = base["env"] | changes["env"]
    for name, partners in ONLY_WITH.items():
        if name not in changes and not any(merged.get(partner) for partner in partners):
            merged.pop(name, None)
    return {name: value for name, value in merged.items() if value not in (None, [], {})}


def job_options(command: F) -> F:
    """Give a Click command a flag for each option."""
    for name, option in reversed(OPTIONS.items()):
        flag, settings = f"--{name}", dict[str, Any](help=option.help)
        if option.kind == "flag":
            flag = "--shell/--no-shell" if name == "shell" else flag
            settings |= {"is_flag": True, "default": None}
        else:
            settings |= {"metavar": option.metavar, "multiple": option.kind in ("list", "table")}
        if option.kind == "number":
            settings["type"] = int
        if name == "on-alert":
            settings |= {"is_flag": False, "flag_value": "any"}
        command = click.option(flag, _parameter(name), **settings)(command)
    return command


def from_flags(flags: Mapping[str, Any]) -> Given:
    from bide.cli.parsers import pairs

    given: Given = {}
    for name, option in OPTIONS.items():
        value = flags[_parameter(name)]
        if value is None or value == ():
            continue
        if option.kind == "table":
            value = pairs(value, f"--{name}", "LEVEL=3")
        given[name] = list(value) if option.kind == "list" else value
    return given


def _parameter(name: str) -> str:
    return f"option_{name.replace('-', '_')}"
