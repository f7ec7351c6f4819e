"""What the store holds, as the engine and the rules see it."""

import msgspec

from bide.model.device import Reading, Signal
from bide.model.spec import DEFAULT_QUEUE, JobSpec
from bide.model.states import Origin, Priority
from bide.model.triggers import Trigger
from bide.model.units import Millis, roughly


class JobRecord(msgspec.Struct):
    id: int
    spec: JobSpec
    device: str | None = None
    paused_at: Millis | None = None
    review_at: Millis | None = None
    quarantined_at: Millis | None = None
    removal: str | None = None  # "finish" or "cancel": what becomes of a running attempt


class Lane(msgspec.Struct, gc=False):
    """Ready runs that are alike to the engine, so that one decision holds for all, and the first of them."""

    key: int
    job_id: int
    version: int
    origin: Origin
    priority: Priority
    alone: bool
    head: int
    since: Millis
    suspect: bool = False  # The first run has been interrupted before.
    named_queue: str = ""  # Empty unless the runs were enqueued for another queue than their job's.
    partitioned: bool = False
    only_head: bool = False  # The runs after the first are not to be claimed.
    precedence: int = 0

    def queue(self, spec: JobSpec) -> str:
        return self.named_queue or spec.queue or DEFAULT_QUEUE


class Timer(msgspec.Struct):
    """A trigger and where it stands. It may fire from `opens_at`, and wakes the owner at `wake_at`."""

    id: int
    job_id: int
    trigger: Trigger
    # These are its events' scopes, or None once one had no scope or there are too many to keep.
    scopes: tuple[str, ...] | None
    anchored_at: Millis  # This is when `due_at` was worked out, or the source last gave a sign.
    due_at: Millis | None = None
    opens_at: Millis | None = None
    wake_at: Millis | None = None
    last_run: int | None = None
    signs: int = 0  # It counts the events or file changes since the trigger last fired.
    first_sign_at: Millis | None = None


class Alert(msgspec.Struct, frozen=True):
    """A job needs attention. Alerts of one kind about one job merge while they wait: `count` says how many.

    The details are those of the latest. `duration` is in milliseconds, `output` is the last lines of the attempt's,
    and `command` shows more.
    """

    kind: str
    job: str
    message: str
    run: int | None = None
    count: int = 1
    machine: str | None = None
    exit_code: int | None = None
    signal: str | None = None
    duration: Millis | None = None
    output: str | None = None
    command: str | None = None

    @property
    def title(self) -> str:
        return f"{self.job}: {self.kind}" + (f" on {self.machine}" if self.machine else "")

    @property
    def text(self) -> str:
        """All of it, for a person to read."""
        lines = [self.message]
        if self.count > 1:
            lines.append(f"This has happened {self.count:,} times.")
        if self.duration is not None:
            lines.append(f"It ran for {roughly(self.duration)}.")
        if self.output:
            lines += ("", "Its output ended:", self.output)
        if self.command:
            lines += ("", f"For more, on {self.machine}: {self.command}")
        return "\n".join(lines)


class Cause(msgspec.Struct, frozen=True, omit_defaults=True):
    """Why a trigger created a run. `count` is how many times, events or changes the run stands for.

    `scopes` are those of the events, or None if one had no scope or there were over a hundred.
    """

    trigger: str
    count: int = 1
    due_at: Millis | None = None
    scopes: tuple[str, ...] | None = None
    alert: Alert | None = None
    period: str | None = None  # It is the same on every device for the same time of the same rule.
    attempt: int | None = None  # This is the attempt that a reconcile function is asked about.


class Sensed(msgspec.Struct, frozen=True):
    reading: Reading
    since: Millis


class OwnerInfo(msgspec.Struct):
    """What an owner tells the store about itself, so that a client can explain its decisions."""

    pid: int
    device: str
    concurrency: int
    handlers: dict[str, list[int]]  # Each handler is listed with the payload versions that it understands.
    presence: str = ""  # By this name the store can tell whether the owner is still there.
    temporary: bool = False
    stopping: bool = False
    unconfined: str | None = None  # It says why this owner cannot confine an extension.
    command_concurrency: int | None = None  # None if commands take the same slots as functions.
    queues: dict[str, int | None] = {}  # Those that it serves, with their limits. With none, it serves all.
    unreadable: dict[str, str] = {}  # Jobs whose definitions it cannot read, and why.
    broken: dict[str, str] = {}  # These handlers could not be loaded or started, for the reasons given.
    stuck: list[int] = []  # These runs have a thread that will not stop.
    sensed: dict[Signal, Sensed] = {}
    followed: frozenset[Signal] = frozenset()  # The readings of these signals are being kept up to date.
    unwatched: dict[str, str] = {}  # These paths are checked by interval, for the reasons given.
    wakeups_held: dict[str, Millis] = {}  # These groups have spent their budget until the times given.
    lifespan: Millis | None = None  # A headless owner had this long at its start, and still has `time_left`.
    time_left: Millis | None = None


class Reason(msgspec.Struct, frozen=True, omit_defaults=True):
    """One thing that keeps a run from starting. A `passing` reason ends by itself as other work goes on.

    A reason that another attempt's end can lift names its `limit`. When that is reached it holds every run that it has
    held before, so the engine asks again about just one of them. Any other reason stands until the job, the settings,
    the owner or one of its `signals` changes, or `until` comes.
    """

    code: str
    message: str
    release: str
    since: Millis | None = None
    until: Millis | None = None
    override: str | None = None
    signals: tuple[Signal, ...] = ()
    passing: bool = False
    limit: str | None = None
    forcible: bool = False
    behind: int | None = None  # The run waits for this ready one, and so for whatever holds that.
    output: str | None = None  # What a program printed about it, which a discreet explanation leaves out.
