"""Reading a manifest into job definitions. No code of the extension's is imported, or even parsed."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeVar

import msgspec

from bide.execution.destinations import LOCAL_ADDRESSES, is_plainly_local, parse_destination
from bide.extensions.files import parse_toml
from bide.extensions.packages import MANIFEST, Package
from bide.model.conditions import Online, parse_conditions
from bide.model.errors import InvalidInput
from bide.model.grants import Grant, Sandboxed
from bide.model.graphs import Call, Graph, Step
from bide.model.limits import Budget, Group, Pool
from bide.model.retry import parse_retry
from bide.model.spec import JobSpec
from bide.model.triggers import SCHEDULES, Event, Once, Startup, Trigger, parse_schedule
from bide.model.units import Duration, did_you_mean, one_of
from bide.rules.authority import MOST_ATTEMPTS, background_classes

T = TypeVar("T", bound=msgspec.Struct)
LARGEST = 64 * 1024
_NAME = r"[A-Za-z][A-Za-z0-9_-]{0,63}"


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
    priority: str = "normal"
    daemon: bool = False
    expires: str | None = None
    timeout: str | None = None
    cpu: str = "10s"
    memory: str = "128MiB"
    network: str = "10MiB"
    writes: str = "1MiB"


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
    permissions: list[str] | None = None
    jobs: dict[str, dict[str, Any]]
    workflows: dict[str, dict[str, Any]] = {}


class Manifest(NamedTuple):
    id: str
    version: str
    jobs: dict[str, JobSpec]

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


def read_manifest(package: Package) -> Manifest:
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
        specs = []
        for name, table in top.jobs.items():
            with _within(f"job {name[:70]!r}"):
                specs.append(_job(id, name, _table(table, _Job), package, foreground))
        for name, table in top.workflows.items():
            with _within(f"workflow {name[:70]!r}"):
                specs.append(_workflow(id, name, _table(table, _Workflow), list(top.jobs)))
    return Manifest(id, top.version.strip(), {spec.name: spec for spec in specs})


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
    if kind.lower() == "network":
        return f"network:{parse_destination(detail)}"
    if kind.lower() == "secret":
        return f"secret:{_name(detail, 'the secret')}"
    if not re.fullmatch(r"[a-z][a-z0-9_.:-]{0,99}", name := f"{kind}{colon}{detail}".lower()):
        raise InvalidInput(f"{given[:70]!r} is not the name of a permission")
    return name


def _triggers(table: _Triggered) -> list[Trigger]:
    """All have flex, since an extension has no claim to an exact wakeup."""
    flex, found = table.flex or "5m", list[Trigger]()
    for kind in SCHEDULES:
        if text := getattr(table, kind):
            usual = Duration(Duration.parse(text, "every") // 4) if kind == "every" else flex
            found.append(parse_schedule(kind, text, tz=table.tz, flex=table.flex or usual))
    if len(found) > 1:
        raise InvalidInput("give only one of every, daily, weekly and cron")
    Duration.parse(flex, "flex", least=60_000)
    if table.event:
        found.append(
            Event(table.event, scope=table.scope, debounce=Duration.parse(table.debounce, "debounce", least=1000))
        )
    return found


def _job(id: str, name: str, table: _Job, package: Package, foreground: set[str] | None) -> JobSpec:
    entry = re.fullmatch(r"([A-Za-z_]\w*(?:\.[A-Za-z_]\w*)*):[A-Za-z_]\w*", table.handler.strip(), re.ASCII)
    if not entry:
        raise InvalidInput(f"the handler {table.handler[:70]!r} should be like 'module:function'")
    path = entry[1].replace(".", "/")
    if not {f"{path}.py", f"{path}/__init__.py"} & package.files.keys():
        raise InvalidInput(f"the handler's module {path}.py is not in the extension's folder")
    code = Sandboxed(
        entry[0],
        permissions=[*map(_permission, table.permissions)],
        network=table.network,
        writes=table.writes,
        daemon=table.daemon,
    )
    if foreground is not None and (wider := set(code.permissions) - foreground):
        raise InvalidInput(f"it asks for {min(wider)} in the background, which the extension's own permissions lack")
    distant = LOCAL_ADDRESSES not in code.permissions and not all(map(is_plainly_local, code.destinations))
    return JobSpec(
        *(f"{id}/{_name(name, 'its name')}", code),
        extension=id,
        on=[*_triggers(table), *([Once(), Startup()] if table.daemon else [])],
        when=[*parse_conditions(table.when), *([Online()] if distant else [])],
        idempotent=table.idempotent or table.daemon,  # it is stopped and started as a matter of course
        retry=parse_retry(MOST_ATTEMPTS if table.daemon and table.attempts is None else table.attempts, table.backoff),
        timeout=table.timeout or ("24h" if table.daemon else "1m"),
        priority=one_of(table.priority, "priority", ("normal", "background", "maintenance")),
        concurrency=1,
        pool=Pool(f"{id}/{'daemon' if table.daemon else 'extension'}"),
        group=Group(f"{id}/extension"),
        budget=Budget(cpu=table.cpu, memory=table.memory),
        expires=table.expires,
    )


def _workflow(id: str, name: str, table: _Workflow, jobs: list[str]) -> JobSpec:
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
        steps[-1].scope_for({})  # an extension's workflow has no arguments of its own
    (graph := Graph(steps)).check_whole(name)
    options: dict[str, Any] = {"on": _triggers(table), "when": parse_conditions(table.when), "concurrency": 1}
    return JobSpec(f"{id}/{_name(name, 'its name')}", graph, extension=id, group=Group(f"{id}/extension"), **options)
