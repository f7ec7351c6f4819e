"""From options to a job's definition, and back."""

import os
from collections.abc import Iterator
from datetime import datetime
from typing import Any

import bide
from bide import InvalidInput
from bide.cli import parsers
from bide.cli.options import ONLY_WITH, OPTIONS, TIMES, BadOption, Given, about
from bide.execution.runners.commands import environment_of
from bide.execution.runners.env_files import read_env_file
from bide.model.conditions import parse_conditions, spell_condition
from bide.model.retry import parse_retry
from bide.model.spec import JobSpec
from bide.model.triggers import ALERT_KINDS, ENDINGS, TROUBLES, Timed
from bide.model.units import LONGEST, one_of
from bide.model.value import Value

_OF_THE_COMMAND = ("shell", "cwd", "env", "env-file", "stdin", "keep-children", "stop-signal", "ping")
_OF_THE_JOB = (
    *("timeout", "stop-grace", "idempotent", "essential", "large-transfer", "priority", "concurrency"),
    *("expires", "overdue", "slow", "stale"),
)
_NEVER = bide.Duration(LONGEST)


def _argument(option: str) -> str:
    return option.replace("-", "_")


def command_of(spec: JobSpec) -> bide.Command:
    if spec.command is None:
        raise InvalidInput(f"{spec.name} is not a command job: change it where it is defined")
    return spec.command


def to_spec(name: str, given: Given, now: datetime) -> JobSpec:
    """It looks at no file and no sensor; `check_here` does."""
    for option, partners in ONLY_WITH.items():
        if option in given and not any(given.get(partner) for partner in partners):
            raise BadOption(option, f"--{option} has no meaning without {' or '.join(f'--{p}' for p in partners)}")
    command = _command(given)
    settings: dict[str, Any] = {"on": _triggers(given, now), "when": _conditions(given)}
    for option in given.keys() & _OF_THE_JOB:
        never = option == "timeout" and given[option].strip().lower() in ("never", "none")
        setting: dict[str, Any] = {_argument(option): _NEVER if never else given[option]}
        with about(option):
            JobSpec("trial", command, **setting)
        settings |= setting
    with about("attempts"):
        parse_retry(given.get("attempts"), None)
    with about("backoff"):
        settings["retry"] = parse_retry(given.get("attempts"), given.get("backoff"))
    with about("pool"):
        settings["pool"] = parsers.pool(given.get("pool"))
    for option in ("cpu", "memory"):
        with about(option):
            settings["budget"] = settings.get("budget", bide.Budget()).replace(**{option: given.get(option)})
    return JobSpec(name, command, **settings)


def _command(given: Given) -> bide.Command:
    with about("command"):
        command = bide.Command(given.get("command", ()), shell=given.get("shell", False), cwd=given.get("cwd"))
    for option in given.keys() & _OF_THE_COMMAND:
        with about(option):
            command = command.replace(**{_argument(option): given[option]})
    with about("ok-exit"):
        return command.replace(ok_exit=parsers.numbers(given.get("ok-exit", ()), "--ok-exit"))


def _triggers(given: Given, now: datetime) -> list[bide.Trigger]:
    _check_modifiers(given)
    found = []
    for option in (*TIMES, "watch", "after", "on-event"):
        with about(option):
            found += [_trigger(option, text, given, now) for text in given.get(option, ())]
    if kinds := [kind.strip() for listed in given.get("on-alert", ()) for kind in listed.lower().split(",")]:
        kinds = [each for kind in kinds for each in {"any": TROUBLES, "all": ALERT_KINDS}.get(kind, [kind])]
        with about("on-alert"):
            found.append(bide.OnAlert(kinds, jobs=given.get("about", ()), repeat=given.get("repeat")))
    found += [kind() for option, kind in (("at-start", bide.Startup), ("at-boot", bide.Boot)) if given.get(option)]
    if given.get("once", not found and bool(given.get("when") or given.get("if"))):
        found.append(bide.Once())
    return found


def _check_modifiers(given: Given) -> None:
    """Each is checked alone first, so that an error is laid at its door and not at its trigger's."""
    for option in given.keys() & {"flex", "debounce", "repeat", "if-every", "if-timeout"}:
        with about(option):
            bide.Duration.parse(given[option], option)
    with about("missed"):
        one_of(given.get("missed", "merge"), "missed", ("merge", "skip"))
    with about("if-unknown"):
        one_of(given.get("if-unknown", "wait"), "if-unknown", ("wait", "run"))
    with about("tz"):
        bide.find_zone(given.get("tz", "UTC"))


def _trigger(option: str, text: str, given: Given, now: datetime) -> bide.Trigger:
    timing = {"flex": given.get("flex"), "missed": given.get("missed", "merge")}
    match option:
        case "watch":
            return bide.Watch(text, debounce=given.get("debounce", "2s"))
        case "on-event":
            return bide.Event(text, scope=given.get("scope"), debounce=given.get("debounce"))
        case "after":
            job, _, outcome = text.rpartition(":")
            return bide.After(job).replace(outcome=outcome) if outcome.lower() in ENDINGS and job else bide.After(text)
        case "at":
            return bide.At(parsers.instant(text, given.get("tz"), now), **timing)
        case _:
            return bide.parse_schedule(option, text, tz=given.get("tz"), **timing)


def _conditions(given: Given) -> list[bide.Condition]:
    with about("when"):
        found = parse_conditions(given.get("when", ()), given.get("if-unknown", "wait"))
    every, timeout = given.get("if-every", "1m"), given.get("if-timeout", "30s")
    with about("if"):
        return found + [bide.Check(line, every=every, timeout=timeout) for line in given.get("if", ())]


def check_here(app: bide.App, spec: JobSpec, old: JobSpec | None, given: Given) -> None:
    """Refuse what could not work on this machine. Triggers and conditions that the job already had are let be."""
    command = command_of(spec)
    if command.env_file:
        with about("env-file"):
            read_env_file(command.env_file, command.inherited | command.env)
    with about("command" if os.path.isdir(command.cwd) else "cwd"):
        environment_of(command)
    for trigger in set(spec.on).difference(old.on if old else ()):
        if isinstance(trigger, bide.Watch) and not os.path.exists(trigger.path):
            raise BadOption("watch", f"--watch {trigger.path}: there is no such folder or file; create it first")
        if isinstance(trigger, bide.At) and trigger.instant < 1000 * (app.time().timestamp() - 60):
            raise BadOption("at", f"{trigger.time} has passed: give a time to come, or none and use `bide now`")
    conditions = set(spec.when).difference(old.when if old else ())
    for condition in conditions:
        if isinstance(condition, bide.Mounted) and (real := os.path.realpath(condition.path)) != condition.path:
            raise BadOption("when", f"{condition.path} is a link, where nothing can be mounted: use mounted:{real}")
    if conditions and "if-unknown" not in given:
        _refuse_unknown_readings(app, conditions)


def _refuse_unknown_readings(app: bide.App, conditions: set[bide.Condition]) -> None:
    unknown = {entry.signal for entry in app.device.read().readings if entry.value is None}
    for condition in conditions:
        for signal in unknown.intersection(condition.needs):
            raise BadOption(
                "when",
                f"--when {condition.word}: the {signal} reading is unknown on this device, so the job might never "
                f"run: choose --if-unknown run or wait, or state it with `bide device set {signal}=...`",
            )


def to_options(spec: JobSpec) -> Given:
    """The options that differ from their defaults. What only Python can define is left out."""
    command = command_of(spec)
    given: Given = {}
    for option, value in (*_trigger_options(spec), *_condition_options(spec), *_limit_options(spec)):
        if OPTIONS[option].kind == "list":
            given.setdefault(option, []).append(value)
        elif value is not None:
            given[option] = value
    plain = bide.Command("true")
    for ours, usual, options in ((command, plain, _OF_THE_COMMAND), (spec, JobSpec("usual", plain), _OF_THE_JOB)):
        for option in options:
            value = getattr(ours, _argument(option))
            if option == "cwd" or value != getattr(usual, _argument(option)):
                given[option] = str(value) if isinstance(value, bide.Duration) else value
    if spec.timeout == _NEVER:
        given["timeout"] = "never"
    if codes := [str(code) for code in command.ok_exit if code]:
        given["ok-exit"] = codes
    return {"command": list(command.argv)} | {option: given[option] for option in OPTIONS if option in given}


def _text(value: object) -> str | None:
    return None if value is None else str(value)


def _trigger_options(spec: JobSpec) -> Iterator[tuple[str, Any]]:
    if bool(spec.when and not spec.on) or bide.Once() in spec.on:
        yield "once", bide.Once() in spec.on
    for trigger in spec.on:
        if isinstance(trigger, Timed):
            yield from _time_options(trigger)
        match trigger:
            case bide.Watch():
                yield "watch", trigger.path
                yield "debounce", None if trigger.debounce == bide.Watch(".").debounce else str(trigger.debounce)
            case bide.Event():
                yield from (("on-event", trigger.name), ("scope", trigger.scope), ("debounce", _text(trigger.debounce)))
            case bide.After():
                yield "after", trigger.job + ("" if trigger.outcome == "succeeded" else f":{trigger.outcome}")
            case bide.OnAlert():
                yield "on-alert", {TROUBLES: "any", ALERT_KINDS: "all"}.get(trigger.kinds, ",".join(trigger.kinds))
                yield from (("about", job) for job in trigger.jobs)
                yield "repeat", _text(trigger.repeat)
            case bide.Startup():
                yield "at-start", True
            case bide.Boot():
                yield "at-boot", True


def _time_options(trigger: Timed) -> Iterator[tuple[str, Any]]:
    match trigger:
        case bide.Every():
            yield "every", str(trigger.interval)
        case bide.Daily():
            yield "daily", trigger.time
        case bide.Weekly():
            yield "weekly", f"{trigger.day}@{trigger.time}"
        case bide.Cron():
            yield "cron", trigger.expression
        case bide.At():
            yield "at", trigger.time
    yield "tz", getattr(trigger, "tz", None)
    yield "flex", _text(trigger.flex)
    yield "missed", None if trigger.missed == "merge" else trigger.missed


def _condition_options(spec: JobSpec) -> Iterator[tuple[str, Any]]:
    for condition in spec.when:
        if isinstance(condition, bide.Check):
            usual = bide.Check("true")
            yield "if", condition.command
            yield "if-every", None if condition.every == usual.every else str(condition.every)
            yield "if-timeout", None if condition.timeout == usual.timeout else str(condition.timeout)
        elif word := spell_condition(condition):
            yield "when", word
            yield "if-unknown", None if condition.if_unknown == "wait" else condition.if_unknown


def _limit_options(spec: JobSpec) -> Iterator[tuple[str, Any]]:
    if spec.retry:
        yield "attempts", spec.retry.attempts
    if isinstance(spec.retry, bide.Fixed):
        yield "backoff", str(spec.retry.delay)
    if isinstance(spec.retry, bide.Exponential) and spec.retry != parse_retry(spec.retry.attempts, None):
        yield "backoff", f"{spec.retry.base}..{spec.retry.max_delay}"
    if pool := spec.pool:
        yield "pool", pool.name + (f":{pool.concurrency}" if (pool.concurrency or 1) > 1 else "")
    yield "cpu", _text(spec.budget.cpu)
    yield "memory", spec.budget.memory and parsers.exact_size(spec.budget.memory)


def amended(old: JobSpec, new: JobSpec, now: datetime) -> JobSpec:
    """`old`, with only what `new` changes of its options. So what no option expresses stays as it is."""
    expressed = to_spec(old.name, to_options(old), now)
    was, wanted = command_of(old), command_of(new)
    command = was.replace(**_differences(command_of(expressed), wanted))
    if command.argv[0] != was.argv[0]:  # The new program was chosen with the PATH of today.
        command = command.replace(inherited=wanted.inherited)
    return old.replace(**_differences(expressed, new) | {"handler": command})


def _differences(before: Value, after: Value) -> dict[str, Any]:
    was = before.arguments()
    return {name: value for name, value in after.arguments().items() if value != was[name]}
