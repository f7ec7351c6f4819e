"""A job's definition."""

from collections.abc import Sequence
from typing import Literal, TypedDict

from bide.model import tags
from bide.model.command import Command
from bide.model.conditions import Condition
from bide.model.errors import InvalidInput
from bide.model.grants import Sandboxed
from bide.model.graphs import Graph
from bide.model.limits import Breaker, Budget, Group, Partition, Pool, Rate
from bide.model.retry import RetryPolicy
from bide.model.states import Priority
from bide.model.triggers import Trigger
from bide.model.units import Duration, DurationLike, one_of, valid_name, whole_number
from bide.model.value import Value, instance_of, tuple_of

MAX_VERSION = 2**16 - 1
MAX_TRIGGERS = 64
DEFAULT_QUEUE = "default"
SlotKind = Literal["function", "command"]
PriorityName = Literal["security", "core", "interactive", "normal", "background", "maintenance"]


class JobOptions(TypedDict, total=False):
    """The settings that `App.job` and `App.add` take. See docs/reference/settings.md."""

    on: Trigger | Sequence[Trigger] | None
    when: Condition | Sequence[Condition]
    idempotent: bool
    retry: RetryPolicy | None
    timeout: DurationLike
    stop_grace: DurationLike
    priority: PriorityName
    routed: bool
    scope: Literal["this_device", "any_device"]
    essential: bool
    large_transfer: bool
    concurrency: int | None
    queue: str
    partition: Partition | None
    pool: Pool | None
    group: Group | None
    rate: Rate | None
    breaker: Breaker | None
    budget: Budget
    isolation: Literal["process"] | None
    max_pending: int | None
    expires: DurationLike | None
    on_expiry: Literal["drop", "fail", "notify"]
    overdue: DurationLike
    tag_by: Sequence[str]
    redact: bool | Sequence[str]
    slow: DurationLike | None
    stale: DurationLike | None


class Unreadable(Trigger):
    """Stands in for a stored handler or trigger that this code cannot read. It is never stored itself."""

    def __init__(self, problem: str) -> None:
        self.problem = problem

    def describe(self) -> str:
        return "by a rule that cannot be read here"


class JobSpec(Value):
    def __init__(
        self,
        name: str,
        handler: str | Command | Sandboxed | Graph | Unreadable,
        *,
        declared: bool = False,  # A declared job comes from a decorator, so the code has the last word on it.
        version: int = 1,
        payload: str = "{}",  # A triggered or manual run is given this. It is empty if the handler needs more.
        reconciler: str | None = None,
        renamed_from: str | None = None,
        extension: str | None = None,
        routed: bool = False,
        scope: str = "this_device",
        on: Trigger | Sequence[Trigger] | None = None,
        when: Condition | Sequence[Condition] = (),
        idempotent: bool = False,
        retry: RetryPolicy | None = None,
        timeout: DurationLike | None = None,
        stop_grace: DurationLike | None = None,
        priority: str = "normal",
        essential: bool = False,
        large_transfer: bool = False,
        concurrency: int | None = None,
        queue: str | None = None,
        partition: Partition | None = None,
        partition_default: str | None = None,  # This is the JSON of that argument's default, if it has one.
        pool: Pool | None = None,
        group: Group | None = None,
        rate: Rate | None = None,
        breaker: Breaker | None = None,
        budget: Budget | None = None,
        isolation: str | None = None,
        max_pending: int | None = None,
        expires: DurationLike | None = None,
        on_expiry: str = "notify",
        overdue: DurationLike = "1d",
        tag_by: Sequence[str] | None = None,
        tag_defaults: str | None = None,  # It is the JSON of those arguments' defaults, by name.
        redact: bool | Sequence[str] | None = None,
        slow: DurationLike | None = None,
        stale: DurationLike | None = None,
        jobs_file: str | None = None,  # The file that `bide apply` made it from.
    ) -> None:
        self.name = valid_name(name, "job")
        self.handler = handler
        self.declared = declared
        self.version = whole_number(version, "version", most=MAX_VERSION)
        self.payload = payload
        self.reconciler = reconciler
        self.renamed_from = None if renamed_from is None else valid_name(renamed_from, "job")
        self.extension = extension
        self.routed: bool = instance_of(routed, bool, "routed", "True")
        self.scope = one_of(scope, "scope", ("this_device", "any_device"))
        self.on: tuple[Trigger, ...] = tuple_of(on, Trigger, "on", "bide.Every('15m')")
        self.when: tuple[Condition, ...] = tuple_of(when, Condition, "when", "[bide.Online()]")
        self.idempotent: bool = instance_of(idempotent, bool, "idempotent", "True")
        self.retry: RetryPolicy | None = instance_of(retry, RetryPolicy, "retry", "bide.Exponential(attempts=5)")
        if timeout is None:
            timeout = "24h" if isinstance(handler, Command) else "1h"
        self.timeout = Duration.parse(timeout, "timeout", least=1)
        if stop_grace is None:
            stop_grace = "5s" if isinstance(handler, Command) else "2s"
        self.stop_grace = Duration.parse(stop_grace, "stop_grace")
        self._priority = Priority.parse(priority)
        self.priority = self._priority.name.lower()
        self.essential: bool = instance_of(essential, bool, "essential", "True")
        self.large_transfer: bool = instance_of(large_transfer, bool, "large_transfer", "True")
        self.concurrency = None if concurrency is None else whole_number(concurrency, "concurrency")
        self.queue = None if queue is None else valid_name(queue, "queue")
        self.partition: Partition | None = instance_of(partition, Partition, "partition", "bide.Partition('customer')")
        self.partition_default = partition_default
        self.pool: Pool | None = instance_of(pool, Pool, "pool", "bide.Pool('db', concurrency=2)")
        self.group: Group | None = instance_of(group, Group, "group", "bide.Group('feeds', weight=2)")
        self.rate: Rate | None = instance_of(rate, Rate, "rate", "bide.Rate(10, per='1m')")
        self.breaker: Breaker | None = instance_of(breaker, Breaker, "breaker", "bide.Breaker('api.example.org')")
        self.budget: Budget = instance_of(budget, Budget, "budget", "bide.Budget(memory='256MiB')") or _NO_BUDGET
        self.isolation = None if isolation is None else one_of(isolation, "isolation", ("process",))
        self.max_pending = None if max_pending is None else whole_number(max_pending, "max_pending")
        self.expires = Duration.optional(expires, "expires", least=1)
        self.on_expiry = one_of(on_expiry, "on_expiry", ("drop", "fail", "notify"))
        self.overdue = Duration.parse(overdue, "overdue", least=1)
        self.slow = Duration.optional(slow, "slow", least=1)
        self.stale = Duration.optional(stale, "stale", least=1000)
        self.jobs_file = jobs_file
        # These are None unless they are given, so that the definitions of other jobs are stored as they always were.
        self.redact = True if redact is True else tags.names(redact, "redact") if redact else None
        self.tag_by = tags.tag_names(tag_by) if tag_by else None
        self.tag_defaults = tag_defaults
        if len(self.on) > MAX_TRIGGERS:
            raise InvalidInput(f"job {name!r} has {len(self.on)} triggers; the most is {MAX_TRIGGERS}")

    @property
    def rank(self) -> Priority:
        return self._priority

    @property
    def command(self) -> Command | None:
        return self.handler if isinstance(self.handler, Command) else None

    @property
    def sandboxed(self) -> Sandboxed | None:
        return self.handler if isinstance(self.handler, Sandboxed) else None

    @property
    def daemon(self) -> bool:
        return self.sandboxed is not None and self.sandboxed.daemon

    @property
    def graph(self) -> Graph | None:
        return self.handler if isinstance(self.handler, Graph) else None

    @property
    def unreadable(self) -> str | None:
        """Why this code cannot read the stored definition, if it cannot."""
        return self.handler.problem if isinstance(self.handler, Unreadable) else None

    @property
    def author(self) -> Literal["host", "extension"]:
        return "extension" if self.extension else "host"

    @property
    def slot_kind(self) -> SlotKind | None:
        """None if its runs execute nothing themselves, and so take none of an owner's slots."""
        if isinstance(self.handler, Graph):
            return None
        return "command" if isinstance(self.handler, Command) else "function"

    @property
    def loaded_as(self) -> str:
        """The name under which an owner notes that it could not load or start the handler."""
        return self.handler if isinstance(self.handler, str) else self.name

    @property
    def may_be_claimed_ahead(self) -> bool:
        return self.idempotent and not self.budget.metered and self.scope == "this_device"

    @property
    def most_at_once(self) -> int | None:
        """Commands and jobs with triggers do not overlap unless they say so."""
        return self.concurrency or (1 if self.on or self.command else None)

    @property
    def max_attempts(self) -> int:
        return self.retry.attempts if self.retry else 1

    @property
    def needs_worker(self) -> bool:
        return self.isolation == "process" or self.budget.metered


_NO_BUDGET = Budget()
