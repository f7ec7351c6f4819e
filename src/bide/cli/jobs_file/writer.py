"""Writing a jobs file."""

from collections.abc import Mapping, Sequence
from datetime import datetime

from bide.cli import specs
from bide.cli.config import spelled
from bide.cli.jobs_file.spelling import HIDDEN, comment, from_home, key, literally, toml
from bide.cli.options import OPTIONS, Given
from bide.model.settings import Config
from bide.model.spec import JobSpec


def of_specs(chosen: Sequence[JobSpec], config: Config, now: datetime, secrets: bool) -> str:
    usual = spelled(Config())
    settings = {name: value for name, value in spelled(config).items() if value != usual[name]}
    tables = [table("settings", settings)] if settings else []
    for spec in chosen:
        given = specs.to_options(spec)
        notes = [f"From {from_home(spec.jobs_file)}"] if spec.jobs_file else []
        if _has_more(spec, specs.to_spec(spec.name, given, now)):
            notes.append("It has settings that only Python can give. `edit` and `set` keep them; `apply` does not.")
        tables.append(table(f"jobs.{key(spec.name)}", as_written(given, secrets), notes))
    return "\n".join(tables)


def _has_more(spec: JobSpec, expressed: JobSpec) -> bool:
    same = expressed.replace(handler=spec.handler, jobs_file=spec.jobs_file, on=spec.on, when=spec.when) == spec
    return not (same and set(spec.on) == set(expressed.on) and set(spec.when) == set(expressed.when))


def as_written(given: Given, secrets: bool) -> Given:
    """The values that a reader of the file would turn into these options."""
    written = dict(given)
    if "command" in given and not given.get("shell"):
        written["command"] = [from_home(literally(word)) for word in given["command"]]
    elif "command" in given:
        written["command"] = given["command"][0] if len(given["command"]) == 1 else given["command"]
    for option in given.keys() & {"cwd", "env-file"}:
        written[option] = from_home(given[option])
    if "watch" in given:
        written["watch"] = [*map(from_home, given["watch"])]
    if "ok-exit" in given:
        written["ok-exit"] = [*map(int, given["ok-exit"])]
    if "env" in given:
        written["env"] = {name: literally(value) if secrets else HIDDEN for name, value in given["env"].items()}
    if "ping" in given and not secrets:
        written["ping"] = HIDDEN
    for option in given.keys() & OPTIONS.keys():
        if OPTIONS[option].kind == "list" and len(written[option]) == 1:
            written[option] = written[option][0]
    return written


def table(name: str, values: Mapping[str, object], notes: Sequence[str] = ()) -> str:
    lines = [*map(comment, notes), f"[{name}]", *(f"{key(each)} = {toml(value)}" for each, value in values.items())]
    return "\n".join(lines) + "\n"
