"""Reading a manifest into job definitions. No code of the extension's is imported, or even parsed."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeVar

import msgspec

from bide.execution.destinations import LOCAL_ADDRESSES, is_plainly_local, parse_destination
from bide.extensions import settings, versions
from bide.extensions.files import parse_toml
from bide.extensions.packages import MANIFEST, Package
from bide.extensions.settings import Setting
from bide.model.conditions import Condition, InterfaceUp, Mounted, Online, parse_conditions
from bide.model.errors import InvalidInput
from bide.model.grants import Choices, Grant, Sandboxed
from bide.model.graphs import Call, Graph, Step
from bide.model.limits import Budget, Group, Pool
from bide.model.retry import parse_retry
from bide.model.spec import JobSpec
from bide.model.triggers import SCHEDULES, Calendar, Event, Every, Once, Startup, Trigger, parse_schedule
from bide.model.units import Duration, did_you_mean, one_of
from bide.model.value import from_json
from bide.rules.authority import MOST_ATTEMPTS, background_classes

T = TypeVar("T", bound=msgspec.Struct)
LARGEST = 64 * 1024
FOLDER = "folder"
_NAME = r"[A-Za-z][A-Za-z0-9_-]{0,63}"
_BY_SETTING = re.compile(rf"network:\{{({_NAME})\}}")
_CHOSEN_FOLDER = re.compile(rf"folder:(read|write):({_NAME})")
_NOTHING_CHOSEN = Choices()


class _Table(msgspec.Struct, forbid_unknown_fields=True):
    pass


class _Triggered(_Table):
    every: str | None = None
    daily: str | None = None
    weekly: str | None = None
    cron: str | None = None
    tz: str | None = None
    flex: str | None = None
    event: str | None = None
    scope: str | None = None
    debounce: str = "10s"
    when: list[str] = []


class _Job(_Triggered, kw_only=True):
    handler: str
    permissions: list[str] = []
    idempotent: bool = False
    attempts: int | None = None
    backoff: str | None = None
    priority: str = "background"
    daemon: bool = False
    expires: str | None = None
    timeout: str | None = None
    cpu: str = "10s"
    memory: str = "128MiB"
    network: str = "10MiB"
    writes: str | None = None


class _Step(_Table):
    job: str
    name: str | None = None
    after: list[str] = []
    compensate: str | None = None
    over: str | None = None
    each: str | None = None
    max_items: int = 20
    delay: str | None = None
    event: str | None = None
    scope: str | None = None


class _Workflow(_Triggered, kw_only=True):
    steps: list[dict[str, Any]]


class _Top(_Table, kw_only=True):
    id: str
    version: str
    name: str = ""
    description: str = ""
    host: str | None = None
    settings: dict[str, dict[str, Any]] = {}
    permissions: list[str] | None = None
    jobs: dict[str, dict[str, Any]]
    workflows: dict[str, dict[str, Any]] = {}


class Manifest(NamedTuple):
    id: str
    version: str
    jobs: dict[str, JobSpec]
    host: str | None  # This is the range of the host's versions that it fits.
    settings: dict[str, Setting]
    values: dict[str, Any]

    @property
    def folders(self) -> dict[str, bool]:
        """The folders that it asks the user for, and whether it would write in each."""
        asked = [found for name in self.permissions if (found := _CHOSEN_FOLDER.fullmatch(name))]
        return {found[2]: f"folder:write:{found[2]}" in self.permissions for found in asked}

    @property
    def reach(self) -> set[tuple[str, str]]:
        """Each permission and chosen folder of each job."""
        codes = {name: spec.sandboxed for name, spec in self.jobs.items() if spec.sandboxed}
        folders = {
            (job, f"{name}={path}") for job, code in codes.items() for name, path in (code.folders or {}).items()
        }
        return folders | {(job, permission) for job, code in codes.items() for permission in code.permissions}

    @property
    def permissions(self) -> list[str]:
        return sorted({name for spec in self.jobs.values() if spec.sandboxed for name in spec.sandboxed.permissions})

    def describing(self, grant: Grant) -> Grant:
        """The grant, with what a policy needs to know of the extension as a whole."""
        periodic = any("scheduled" in background_classes(spec) for spec in self.jobs.values())
        return msgspec.structs.replace(grant, jobs=len(self.jobs), periodic=periodic)

    @property
    def has_daemon(self) -> bool:
        return any(spec.daemon for spec in self.jobs.values())


class _Source(NamedTuple):
    """What the definition of each job draws on."""

    id: str
    package: Package
    foreground: set[str] | None
    settings: dict[str, Setting]
    values: dict[str, Any]
    choices: Choices


def read_manifest(package: Package, choices: Choices = _NOTHING_CHOSEN) -> Manifest:
    """The jobs have the user's choices worked in, so that every check of a definition covers those too."""
    if len(package.files[MANIFEST]) > LARGEST:
        raise InvalidInput(f"{MANIFEST} is too large: the limit is {LARGEST // 1024} KiB")
    document = parse_toml(package.files[MANIFEST], MANIFEST)
    with _within(MANIFEST):
        top = _table(document, _Top)
        id = _name(top.id.strip().lower(), "the id")
        if not re.fullmatch(r"[\w.+-]{1,40}", top.version.strip(), re.ASCII):
            raise InvalidInput(f"the version {top.version[:50]!r} should be like '1.0.0'")
        if not top.jobs or top.jobs.keys() & top.workflows.keys():
            raise InvalidInput("it needs at least one [jobs.NAME], and no workflow of the same name")
        foreground = None if top.permissions is None else set(map(_permission, top.permissions))
        if top.host is not None:
            versions.fits("0", top.host)
        declared = _settings(top.settings)
        source = _Source(id, package, foreground, declared, settings.values_of(declared, choices.settings), choices)
        specs = []
        for name, table in top.jobs.items():
            with _within(f"job {name[:70]!r}"):
                specs.append(_job(source, name, _table(table, _Job)))
        for name, table in top.workflows.items():
            with _within(f"workflow {name[:70]!r}"):
                specs.append(_workflow(source, name, _table(table, _Workflow), list(top.jobs)))
    return Manifest(id, top.version.strip(), {spec.name: spec for spec in specs}, top.host, declared, source.values)


def _settings(tables: dict[str, dict[str, Any]]) -> dict[str, Setting]:
    if len(tables) > settings.MOST_SETTINGS:
        raise InvalidInput(f"it has {len(tables)} settings, and the most is {settings.MOST_SETTINGS}")
    declared = {}
    for name, table in tables.items():
        with _within(f"setting {name[:70]!r}"):
            declared[_name(name, "its name")] = _table(table, Setting).checked()
    return declared


@contextmanager
def _within(place: str) -> Iterator[None]:
    try:
        yield
    except (InvalidInput, msgspec.ValidationError) as error:
        raise InvalidInput(f"{place}: {error}") from None


def _table(given: dict[str, Any], kind: type[T]) -> T:
    table = {key.lower().replace("-", "_"): value for key, value in given.items()}
    for key in table.keys() - set(kind.__struct_fields__):
        raise InvalidInput(f"there is no setting {key[:50]!r}{did_you_mean(key, kind.__struct_fields__)}")
    if len(table) < len(given):
        raise InvalidInput("a setting is given twice, in different spellings")
    return msgspec.convert(table, kind)


def _name(given: str, what: str) -> str:
    if not re.fullmatch(_NAME, given):
        raise InvalidInput(f"{what} {given[:70]!r} must be up to 64 letters, digits, - and _, starting with a letter")
    return given


def _permission(given: str) -> str:
    kind, colon, detail = (part.strip() for part in given.partition(":"))
    if kind.lower() == FOLDER and colon:
        mode, _, name = (part.strip() for part in detail.partition(":"))
        if mode.lower() not in ("read", "write") or not name:
            raise InvalidInput(f"{given[:70]!r} should be like 'folder:read:NAME' or 'folder:write:NAME'")
        return f"folder:{mode.lower()}:{_name(name, 'the folder')}"
    if kind.lower() == "network" and _BY_SETTING.fullmatch(f"network:{detail}"):
        return f"network:{detail}"
    if kind.lower() == "network":
        return f"network:{parse_destination(detail)}"
    if kind.lower() == "secret":
        return f"secret:{_name(detail, 'the secret')}"
    if not re.fullmatch(r"[a-z][a-z0-9_.:-]{0,99}", name := f"{kind}{colon}{detail}".lower()):
        raise InvalidInput(f"{given[:70]!r} is not the name of a permission")
    return name


def _conditions(given: list[str]) -> list[Condition]:
    conditions = parse_conditions(given)
    for condition in conditions:
        if isinstance(condition, Mounted | InterfaceUp):
            raise InvalidInput(
                f"an extension cannot wait for {condition.describe()}, since it would learn what the user has"
            )
    return conditions


def _triggers(table: _Triggered, chosen: dict[str, Any] | None) -> list[Trigger]:
    """All have flex, since an extension has no claim to an exact wakeup."""
    found: list[Trigger] = []
    if table.flex:
        Duration.parse(table.flex, "flex", least=60_000)
    for kind in SCHEDULES:
        if text := getattr(table, kind):
            found.append(with_flex(parse_schedule(kind, text, tz=table.tz, flex=table.flex or None)))
    if len(found) > 1:
        raise InvalidInput("give only one of every, daily, weekly and cron")
    if chosen:
        found = [from_json(chosen)]
    if table.event:
        debounce = Duration.parse(table.debounce, "debounce", least=1000)
        found.append(Event(table.event, scope=table.scope, debounce=debounce))
    return found


def with_flex(rule: Trigger) -> Trigger:
    if not isinstance(rule, Every | Calendar):
        raise InvalidInput(f"a schedule is a bide.Every, Daily, Weekly or Cron, not {rule!r:.50}")
    if (rule.flex or 0) >= 60_000:
        return rule
    return rule.replace(flex=Duration(rule.interval // 4) if isinstance(rule, Every) else "5m")


def _entry(handler: str, package: Package) -> str:
    entry = re.fullmatch(r"([A-Za-z_]\w*(?:\.[A-Za-z_]\w*)*):[A-Za-z_]\w*", handler.strip(), re.ASCII)
    if not entry:
        raise InvalidInput(f"the handler {handler[:70]!r} should be like 'module:function'")
    path = entry[1].replace(".", "/")
    if not {f"{path}.py", f"{path}/__init__.py"} & package.files.keys():
        raise InvalidInput(f"the handler's module {path}.py is not in the extension's folder")
    return entry[0]


def _code(source: _Source, table: _Job) -> Sandboxed:
    asked = sorted(set(map(_permission, table.permissions)))
    if source.foreground is not None and (wider := set(asked) - source.foreground):
        raise InvalidInput(f"it asks for {min(wider)} in the background, which the extension's own permissions lack")
    # A folder that was chosen for reading must be chosen again before it is written in.
    chosen = {
        name: path
        for name, path in source.choices.folders.items()
        if name in source.choices.writable or f"folder:write:{name}" not in asked
    }
    permissions, folders, lacks = [], {}, []
    for permission in asked:
        by_setting, folder = _BY_SETTING.fullmatch(permission), _CHOSEN_FOLDER.fullmatch(permission)
        if by_setting is None:
            permissions.append(permission)
        elif by_setting[1] not in source.settings or source.settings[by_setting[1]].type != "url":
            raise InvalidInput(f"{permission} needs a [settings.{by_setting[1]}] whose type is url")
        elif url := source.values[by_setting[1]]:
            permissions.append(f"network:{settings.origin_of(url)}")
        else:
            lacks.append(permission)
        if folder and folder[2] in chosen:
            folders[folder[2]] = chosen[folder[2]]
        elif folder:
            lacks.append(permission)
    if any(permission.startswith("network:") for permission in asked):
        permissions += [f"secret:{name}" for name, setting in source.settings.items() if setting.type == "secret"]
    has_files = any(permission == FOLDER or permission.startswith("folder:write:") for permission in asked)
    return Sandboxed(
        _entry(table.handler, source.package),
        permissions=permissions,
        network=table.network,
        writes=table.writes or ("8MiB" if has_files else "1MiB"),
        daemon=table.daemon,
        folders=folders,
        lacks=lacks,
    )


def _job(source: _Source, name: str, table: _Job) -> JobSpec:
    id, code = source.id, _code(source, table)
    full_name = f"{id}/{_name(name, 'its name')}"
    triggers = _triggers(table, source.choices.schedules.get(full_name))
    conditions = _conditions(table.when)
    if table.daemon:
        triggers += [Once(), Startup()]
    if LOCAL_ADDRESSES not in code.permissions and not all(map(is_plainly_local, code.destinations)):
        conditions.append(Online())
    return JobSpec(
        full_name,
        code,
        extension=id,
        on=triggers,
        when=conditions,
        idempotent=table.idempotent or table.daemon,  # A daemon is stopped and started as a matter of course.
        retry=parse_retry(MOST_ATTEMPTS if table.daemon and table.attempts is None else table.attempts, table.backoff),
        timeout=table.timeout or ("24h" if table.daemon else "1m"),
        priority=one_of(table.priority, "priority", ("normal", "background", "maintenance")),
        concurrency=1,
        pool=Pool(f"{id}/{'daemon' if table.daemon else 'extension'}"),
        group=Group(f"{id}/extension"),
        budget=Budget(cpu=table.cpu, memory=table.memory),
        expires=table.expires or (None if table.daemon else "7d"),
    )


def _workflow(source: _Source, name: str, table: _Workflow, jobs: list[str]) -> JobSpec:
    id = source.id

    def call(job: str, step: str) -> Call:
        if job not in jobs:
            raise InvalidInput(f"step {step!r} names the job {job[:70]!r}, which is not in the manifest")
        return Call(f"{id}/{job}")

    steps = []
    for given in (_table(step, _Step) for step in table.steps):
        label = _name(given.name or given.job, "the step")
        plain = {key: getattr(given, key) for key in ("after", "over", "each", "max_items", "delay", "event", "scope")}
        undo = call(given.compensate, label) if given.compensate else None
        steps.append(Step(label, call(given.job, label), compensate=undo, **plain))
        steps[-1].scope_for({})  # An extension's workflow has no arguments of its own.
    graph = Graph(steps)
    graph.check_whole(name)
    full_name = f"{id}/{_name(name, 'its name')}"
    return JobSpec(
        full_name,
        graph,
        extension=id,
        on=_triggers(table, source.choices.schedules.get(full_name)),
        when=_conditions(table.when),
        priority="background",
        concurrency=1,
        group=Group(f"{id}/extension"),
    )
