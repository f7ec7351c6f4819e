"""Bounds on a job, or on several jobs that name the same pool, partition, group or breaker."""

from typing import Any, Literal

from bide.model.errors import InvalidInput
from bide.model.units import SECOND, Duration, DurationLike, one_of, parse_size, valid_name, whole_number
from bide.model.value import Value, instance_of


def _optional_number(given: int | None, what: str, least: int = 1) -> int | None:
    return None if given is None else whole_number(given, what, least)


class Budget(Value):
    """What one attempt may use. CPU time and resident memory are those of its whole process tree."""

    def __init__(
        self, *, cpu: DurationLike | None = None, memory: int | str | None = None, cleanup: DurationLike = "5s"
    ) -> None:
        self.cpu = Duration.optional(cpu, "the CPU budget", least=1)
        self.memory = None if memory is None else parse_size(memory, "the memory budget")
        self.cleanup = Duration.parse(cleanup, "the cleanup budget", least=1)

    @property
    def metered(self) -> bool:
        return self.cpu is not None or self.memory is not None


class Rate(Value):
    """At most `count` attempts start in any stretch of time as long as `per`."""

    def __init__(self, count: int, per: DurationLike) -> None:
        self.count = whole_number(count, "the count of a rate")
        self.per = Duration.parse(per, "the period of a rate", least=1)


class Pool(Value):
    """Limits that the jobs in the pool share."""

    def __init__(self, name: str, *, concurrency: int | None = None, rate: Rate | None = None) -> None:
        self.name = valid_name(name, "pool")
        self.concurrency = _optional_number(concurrency, "the concurrency of a pool")
        self.rate: Rate | None = instance_of(rate, Rate, "rate", "bide.Rate(10, per='1m')")


class Partition(Value):
    """Groups a job's runs by the value of one argument. The limits hold for each value, and the values take turns.

    With `ordered`, the runs of a value start and end in the order of their enqueueing. One that has failed for good,
    or is unknown, then holds those after it until it is resolved, unless `on_failure` is "continue".
    Jobs that give the same `name` share their partitions.
    """

    def __init__(
        self,
        argument: str,
        *,
        concurrency: int | None = 1,
        rate: Rate | None = None,
        ordered: bool = False,
        on_failure: Literal["hold", "continue"] = "hold",
        name: str | None = None,
    ) -> None:
        if not isinstance(argument, str) or not argument.isidentifier():
            raise InvalidInput(f"a partition takes the name of an argument, such as 'customer', not {argument!r}")
        self.argument = argument
        self.concurrency = _optional_number(concurrency, "the concurrency of a partition")
        self.rate: Rate | None = instance_of(rate, Rate, "rate", "bide.Rate(10, per='1m')")
        self.ordered: bool = instance_of(ordered, bool, "ordered", "True")
        self.on_failure = one_of(on_failure, "on_failure", ("hold", "continue"))
        self.name = None if name is None else valid_name(name, "partition")
        if ordered and concurrency != 1:
            raise InvalidInput("the runs of an ordered partition go one at a time: leave its concurrency at 1")

    def to_json(self) -> dict[str, Any]:
        """No limit is not the default, so it must be stored."""
        return super().to_json() | {"concurrency": self.concurrency}

    @property
    def limits(self) -> "Partition":
        """What jobs that share it must agree on. Each may call its argument by another name."""
        return self.replace(argument="value")


class Wakeups(Value):
    """How often timers may wake the owner: in any hour, and for exact times (those without flex) in any day."""

    def __init__(self, *, per_hour: int | None = None, exact_per_day: int | None = None) -> None:
        self.per_hour = _optional_number(per_hour, "wakeups per hour")
        self.exact_per_day = _optional_number(exact_per_day, "exact wakeups per day")


class Group(Value):
    """Jobs that share slots with other groups in proportion to `weight`, and have one wakeup budget."""

    def __init__(self, name: str, *, weight: int = 1, wakeups: Wakeups | None = None) -> None:
        self.name = valid_name(name, "group")
        self.weight = whole_number(weight, "weight", most=1000)
        self.wakeups: Wakeups | None = instance_of(wakeups, Wakeups, "wakeups", "bide.Wakeups(per_hour=4)")


class Breaker(Value):
    """Holds the jobs that use a destination after `failures` in a row. After `cooldown`, one run probes it."""

    def __init__(self, name: str, *, failures: int = 5, cooldown: DurationLike = "1m") -> None:
        self.name = valid_name(name, "breaker")
        self.failures = whole_number(failures, "failures")
        self.cooldown = Duration.parse(cooldown, "cooldown", least=SECOND)


class Workers(Value):
    """How an owner uses worker processes. If more attempts may run at once than `processes`, they share those.

    A worker is replaced, between attempts, after `max_runs` of them or once it holds more than `max_memory`.
    """

    def __init__(
        self, *, processes: int | None = None, max_runs: int | None = None, max_memory: int | str | None = None
    ) -> None:
        self.processes = None if processes is None else whole_number(processes, "processes", most=1000)
        self.max_runs = _optional_number(max_runs, "max_runs")
        self.max_memory = None if max_memory is None else parse_size(max_memory, "max_memory")
