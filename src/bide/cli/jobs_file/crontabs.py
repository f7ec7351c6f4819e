"""Making a jobs file from a crontab, so that each job behaves as it did under cron."""

import getpass
import os
import re
import subprocess
import sys
from collections.abc import Iterator
from string import Template
from typing import NamedTuple

import bide
from bide import InvalidInput
from bide.cli.jobs_file import cron_daemon, cron_lines, writer
from bide.cli.jobs_file.cron_daemon import MAILERS_PATH, Daemon
from bide.cli.jobs_file.cron_lines import Comment, Entry, Variable
from bide.cli.jobs_file.cron_names import name_for
from bide.cli.jobs_file.spelling import comment, key, literally, toml
from bide.cli.options import Given
from bide.system.files import read_limited

LARGEST = 128 * 1024
MOST_LINES = 500
_DEFAULTS = {
    "cwd": ("~", "Cron starts each command in the home folder."),
    "shell": (True, "It hands the line to /bin/sh."),
    "env": ({}, "It gives these variables: its own, the system's, and the crontab's."),
    "missed": ("skip", 'It skips the times that pass while the machine is off. "merge" makes up for them, once.'),
    "concurrency": (10, "It starts a job again while the last run is still going. 1 prevents that."),
    "timeout": ("never", "It stops no job. Bide's own default is 24h."),
    "essential": (True, "It runs jobs in energy saver, in heat and on a low battery. With false, they wait."),
    "keep-children": (True, "It lets what a command has started in the background live on."),
}
_WRAPPERS = {
    r"flock|run-one|lockrun|setlock": "concurrency = 1 keeps its runs apart, and pool = NAME those of several jobs",
    r"timeout": 'timeout = "1h" stops it, with all that it started',
    r"chronic|cronic": "Bide keeps the output, and alerts only when the job fails",
    r"on_ac_power": 'when = "mains" waits for power, and does not lose the run',
    r"mountpoint": 'when = "mounted:PATH" waits for the disk, and does not lose the run',
    r"hc-ping\.com": "ping = URL reports the start, success and failure",
}
NO_SENDMAIL = "This machine has no sendmail, so MAILTO reaches nobody. Install one, or use: bide notify add URL"
_MAIL = (
    'printf "To: %s\\nSubject: %s\\nContent-Type: text/plain; charset=utf-8\\n\\n%s\\n" '
    '"$MAILTO" "$BIDE_ALERT_TITLE" "$BIDE_ALERT_TEXT" | sendmail -i -t ${MAILFROM:+-f "$MAILFROM"}'
)


class Converted(NamedTuple):
    text: str
    jobs: int
    problems: list[str]
    mail_is_lost: bool
    """Whether the crontab has a MAILTO, though this machine has no sendmail."""


def convert(file: str | None, system: bool, user: str | None) -> Converted:
    """With no `file` it is the user's own crontab, and "-" is standard input."""
    path = os.path.realpath(file) if file else ""
    system = system or path.endswith("/etc/crontab") or os.path.dirname(path).endswith("/etc/cron.d")
    if user and not system:
        raise InvalidInput("--user chooses among the lines of a system crontab: add --system")
    return Conversion(system, user or getpass.getuser(), cron_daemon.of_this_machine()).of(_content(file))


def _content(file: str | None) -> str:
    if file is None:
        content = _own_crontab()
    else:
        content = sys.stdin.buffer.read(LARGEST + 1) if file == "-" else read_limited(file, "the crontab", LARGEST)
    if len(content) > LARGEST:
        raise InvalidInput(f"the crontab is too large: the limit is {LARGEST // 1024} KiB")
    # A byte that is not UTF-8 spoils only its own line, and a comment not even that.
    text = content.decode("utf-8-sig", errors="replace")
    if "\0" in text:
        raise InvalidInput("the crontab is not UTF-8 text: save it as UTF-8")
    return text


def _own_crontab() -> bytes:
    try:
        listed = subprocess.run(["crontab", "-l"], capture_output=True, stdin=subprocess.DEVNULL, timeout=30)
    except (OSError, subprocess.TimeoutExpired):
        raise InvalidInput("`crontab -l` cannot be run here: give the file, as in `bide crontab FILE`") from None
    if listed.returncode:
        raise InvalidInput(f"`crontab -l` says: {listed.stderr.decode(errors='replace').strip()[:200]}")
    return listed.stdout


class Conversion:
    def __init__(self, system: bool, user: str, daemon: Daemon) -> None:
        self._system, self._user, self._daemon = system, user, daemon
        self._variables = dict(daemon.variables)
        self._shared = dict(daemon.variables)  # These are the variables of the first job, which go in [defaults].
        self._names: set[str] = set()
        self._mailed: dict[tuple[str, str], list[str]] = {}  # The jobs for each MAILTO and MAILFROM.
        self._blocks: list[str] = []
        self._problems: list[str] = []

    def of(self, text: str) -> Converted:
        lines = [(number, line) for number, line in cron_lines.numbered(text) if line.strip()]
        if sum(not line.startswith("#") for _, line in lines) > MOST_LINES:
            raise InvalidInput(f"the crontab has too many lines: the limit is {MOST_LINES}, besides comments")
        for number, line in lines:
            try:
                self._take(line)
            except InvalidInput as error:
                self._problems.append(f"line {number} is not carried over: {error}")
                self._blocks.append(f"{comment(f'NOT CARRIED OVER, line {number}: {error}')}\n{comment(line)}\n\n")
        jobs = len(self._names)
        self._blocks += self._mail_jobs()
        written = f"{_heading(self._shared)}\n{''.join(self._blocks)}".rstrip() + "\n"
        return Converted(written, jobs, self._problems, bool(self._mailed) and not self._daemon.has_sendmail)

    def _take(self, line: str) -> None:
        parsed = cron_lines.parse(line, self._system, self._daemon.is_cronie)
        if isinstance(parsed, Comment):
            self._blocks.append(f"{comment(parsed.text)}\n")
        elif "\ufffd" in line:
            raise InvalidInput("it is not UTF-8 text: save the crontab as UTF-8")
        elif isinstance(parsed, Variable):
            bide.Command("true", env={parsed.name: parsed.value})
            if parsed.name != "LOGNAME":  # Cron does not let this one be changed.
                self._variables[parsed.name] = parsed.value
        else:
            self._add(parsed)

    def _add(self, entry: Entry) -> None:
        schedule = self._schedule(entry.rule)
        self._check_user(entry)
        given: Given = {"command": None} | schedule | self._command(entry)
        name = self._unused(name_for(entry.command))
        # With no MAILTO at all, cron mails the crontab's owner.
        if address := self._address("MAILTO", self._user if self._daemon.has_sendmail else ""):
            self._mailed.setdefault((address, self._address("MAILFROM", "")), []).append(name)
        written = writer.as_written({"shell": True} | given, secrets=True)
        if written["shell"]:
            del written["shell"]
        self._blocks.append(writer.table(f"jobs.{key(name)}", written, [*self._notes(entry)]) + "\n")

    def _address(self, variable: str, otherwise: str) -> str:
        """Cronie expands the user's name in an address, though nothing in any other value."""
        return Template(self._variables.get(variable, otherwise)).safe_substitute(USER=self._user, LOGNAME=self._user)

    def _check_user(self, entry: Entry) -> None:
        if entry.user not in (None, self._user):
            raise InvalidInput(f"it is run by {entry.user[:40]}: bring it over as that user, or with --user")
        if entry.user is None and re.match(rf"(root|{re.escape(self._user)})[ \t]+\S", entry.command):
            raise InvalidInput("its command begins with a user's name: for a system crontab, add --system")

    def _schedule(self, rule: str) -> Given:
        if rule.lower() == "@reboot":
            return {"at-boot": True}
        zone = self._variables.get("CRON_TZ") or self._daemon.zone
        trigger = bide.Cron(rule, tz=zone or None)
        return {"cron": [trigger.expression]} | ({"tz": trigger.tz} if zone else {})

    def _command(self, entry: Entry) -> Given:
        variables = self._variables
        shell = variables.get("SHELL") or "/bin/sh"
        bide.Command(entry.command, shell=True)
        given: Given = {"command": [entry.command]}
        if shell != "/bin/sh":
            given = {"command": [shell, "-c", entry.command], "shell": False}
        if entry.stdin:
            given["stdin"] = entry.stdin
        if variables.get("HOME"):
            given["cwd"] = variables["HOME"]
        if not self._names:
            self._shared = dict(variables)
        if env := {name: value for name, value in variables.items() if self._shared.get(name) != value}:
            given["env"] = env
        return given

    def _notes(self, entry: Entry) -> Iterator[str]:
        for pattern, remedy in _WRAPPERS.items():
            if found := re.search(rf"(?<![\w.-])({pattern})(?![\w.=-])", entry.command):
                yield f"{found[0]} is no longer needed: {remedy}."
        if re.search(r">\s*/dev/null", entry.command):
            yield "Without its > /dev/null, `bide logs` and alerts would have the output. Bide mails none of it."
        if entry.stdin:
            yield "Cron ends a command at its first %, and gives it the rest as input. Check that this was meant."
        if re.match(r"(\[|test |pgrep )", entry.command) and "&&" in entry.command and "||" not in entry.command:
            yield "When its test says no, it exits with 1, which is a failure. `if TEST; then ...; fi` does not."
        if entry.rule.lower() == "@reboot":
            yield "It runs once after each boot. A server that never exits is better off as a unit of its own."
        if entry.command.rstrip().endswith("&"):
            yield "Without its last &, Bide would know when it ends, and whether it failed."
        if (step := re.match(r"\*/([0-9]+) ", entry.rule)) and int(step[1]) > 60:
            yield f'To cron this means once an hour. For every {step[1]} minutes, use every = "{step[1]}m".'
        if not self._daemon.is_cronie and entry.rule.lower() != "@reboot":
            yield from self._departures_from_debian(entry.rule.split()[-1])

    def _departures_from_debian(self, weekdays: str) -> Iterator[str]:
        """Debian's cron takes these without a complaint, and does not do what they say."""
        if "#" in weekdays:
            yield "Debian's cron ignores the # and all after it, so it ran this every week. Bide obeys it."
        if re.search(r"(?<![^,])(?!0|sun)\w+-(0|sun)", weekdays, re.IGNORECASE):
            yield "To Debian's cron a range that ends in 0 or sun has no days. Bide runs this on each of them."
        if zone := self._variables.get("CRON_TZ"):
            yield f"Debian's cron ignores CRON_TZ, so it ran this by the machine's zone. Bide goes by {zone}."

    def _unused(self, stem: str) -> str:
        name, count = stem, 1
        while name in self._names:
            count += 1
            name = f"{stem}-{count}"
        self._names.add(name)
        return name

    def _mail_jobs(self) -> Iterator[str]:
        for (address, sender), jobs in self._mailed.items():
            env = {"MAILTO": address, "PATH": MAILERS_PATH} | {"MAILFROM": sender}
            values = {"command": _MAIL, "on-alert": True, "about": jobs, "repeat": "1h", "attempts": 10}
            values |= writer.as_written({"env": env}, secrets=True)
            notes = ["Cron mailed any output. This mails when a job fails or is in trouble, with its last lines."]
            notes += [] if self._daemon.has_sendmail else [NO_SENDMAIL]
            yield writer.table(f"jobs.{self._unused('mail-alerts')}", values, notes) + "\n"


def _heading(variables: dict[str, str]) -> str:
    lines = [
        comment("Made from a crontab. Read it, and then: bide apply FILE"),
        comment("To hear of failures on your phone or in a chat: bide notify add URL"),
        "",
        comment("These keep what cron did. Change them here, or for one job in its own table."),
        "[defaults]",
    ]
    for option, (value, reason) in _DEFAULTS.items():
        written = {name: literally(text) for name, text in variables.items()} if option == "env" else value
        lines += [comment(reason), f"{option} = {toml(written)}"]
    return "\n".join(lines) + "\n"
