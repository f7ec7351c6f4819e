"""What the public API returns when asked about jobs and runs. No view holds a payload."""

from datetime import datetime

import msgspec

from bide.model.device import Level, Signal
from bide.model.errors import ErrorClass, gist
from bide.model.output import cleaned
from bide.model.settings import DevicePolicy
from bide.model.spec import DEFAULT_QUEUE, JobSpec
from bide.model.states import Ending, State
from bide.model.work import Progress


class RunInfo(msgspec.Struct, frozen=True):
    """`attempts` counts executions; `spent` counts those that the retry policy charges for."""

    id: int
    job: str
    state: State
    attempts: int
    spent: int
    origin: str
    priority: str
    key: str
    unique: str | None
    parent: int | None
    step: str | None  # It names a step of the workflow that is the run's parent.
    merged: int
    needs_attention: bool
    error: str | None
    progress: Progress | None
    created_at: datetime
    due_at: datetime | None
    started_at: datetime | None
    finished_at: datetime | None
    error_class: ErrorClass | None
    extension: str | None
    queue: str = DEFAULT_QUEUE
    partition: str | None = None  # The value of the argument that its job is partitioned by.
    error_kind: str | None = None  # The exception's type, or else how it failed in a few words.
    resolved: bool = False  # A person has given a verdict on it.
    owner: int | None = None  # The id of the owner that made its latest attempt.
    tags: dict[str, str] = {}
    requested: str | None = None  # "cancel", "retry" or a verdict that is stored and has not been carried out.
    interrupted: bool = False  # It is stored as running, but its owner is gone.
    summary: str | None = None  # Its error as a list may show it, which is only the gist if its job redacts anything.
    redacted: bool = False  # Its job redacts something, which its errors and output may quote.

    @property
    def gist(self) -> str | None:
        """The kind of its error, without the handler's own words."""
        return self.error and (self.error_kind or gist(self.error, self.error_class))


class Receipt(msgspec.Struct, frozen=True):
    """The record of one attempt. One that is still running has no `ending`."""

    run: int
    attempt: int
    ending: Ending | None
    started_at: datetime
    finished_at: datetime | None
    error: str | None
    error_class: ErrorClass | None
    output: str | None
    commits: int
    effects: list[str]

    @property
    def shown_output(self) -> str:
        """Its output without colours or other control codes."""
        return cleaned(self.output or "")


class StepInfo(msgspec.Struct, frozen=True):
    """`state` is ahead, running, done, failed, compensating, compensated or compensation_failed.

    A step has `total` runs, more than one if it fans out. `run` is one of the `open` ones, or else one that failed.
    """

    name: str
    job: str
    after: tuple[str, ...]
    state: str
    total: int
    open: int
    run: RunInfo | None
    awaits: str | None  # It names an event that has not come yet.
    compensation: str | None
    failed: int = 0  # How many of its runs have failed.


class JobInfo(msgspec.Struct, frozen=True):
    name: str
    spec: JobSpec
    paused: bool
    quarantined: bool
    needs_review: bool
    next_times: list[datetime]
    counts: dict[State, int]  # Only runs that are active or need attention are counted.
    last: RunInfo | None
    held: list[str]  # These are the reasons why its due runs do not start.
    stage: str | None  # It says where the job's latest running workflow stands.
    interrupted: int  # This many of the runs that are counted as running have lost their owner.
    overdue: bool
    stopped_by: list[str] = []  # What would keep its next scheduled or delayed run from starting, conditions aside.


class Owner(msgspec.Struct, frozen=True):
    pid: int
    device: str
    since: datetime
    concurrency: int
    temporary: bool
    queues: dict[str, int | None] = {}  # Those that it serves, with their limits. With none, it serves all.
    id: int = 0
    running: int = 0  # The runs that it has claimed.
    stopping: bool = False


class QueueInfo(msgspec.Struct, frozen=True):
    """`depth` counts the runs that are due, and `waiting_since` is when the longest wait among them began."""

    name: str
    depth: int
    running: int
    waiting_since: datetime | None
    paused: bool
    served: bool


class Status(msgspec.Struct, frozen=True):
    app: str
    store: str
    paused: bool
    owners: list[Owner]
    jobs: list[JobInfo]
    queues: list[QueueInfo] = []

    @property
    def owned(self) -> bool:
        """Whether an owner is running that takes on any job, as a temporary one does not."""
        return any(not owner.temporary for owner in self.owners)


class Why(msgspec.Struct, frozen=True):
    """One reason: since when it has held, what will release it, and the command that overrides it."""

    code: str
    message: str
    release: str
    since: datetime | None
    until: datetime | None
    override: str | None
    passing: bool
    forcible: bool = False  # `Job.force` overrides it.


class Explanation(msgspec.Struct, frozen=True):
    job: str
    reasons: list[Why]
    due: int
    running: int
    next_at: datetime | None

    @property
    def codes(self) -> list[str]:
        return [reason.code for reason in self.reasons]

    @property
    def holds(self) -> list[Why]:
        """The reasons, without those that only tell how earlier runs ended."""
        return [reason for reason in self.reasons if reason.code not in ("unknown", "failed", "last_failed")]

    @property
    def lacks_only_an_owner(self) -> bool:
        """Whether any owner could start a due run. After `App.finish` was the owner, its handler did not load."""
        return self.due > 0 and [reason.code for reason in self.holds] == ["no_owner"]


class Upcoming(msgspec.Struct, frozen=True):
    """When a job's triggers will fire, and when its delayed runs and retries fall due."""

    job: str
    triggers: list[datetime]
    runs: list[datetime]


class Counters(msgspec.Struct, frozen=True):
    """Sums over the store's whole life. `attempts` is by "host" or "extension", ending and class of error."""

    attempts: dict[tuple[str, Ending, ErrorClass | None], int]
    retries: int
    wakeups: int  # It counts the steps in which a trigger or a delayed run fell due.
    extension_cpu: int  # It is in milliseconds.
    extension_network: int  # It is in bytes.
    due_since: datetime | None  # This is no sum, but the time at which the longest wait of a due run began.


class DeviceReading(msgspec.Struct, frozen=True):
    """`value` is None if nothing can read the signal."""

    signal: Signal
    value: Level | None
    source: str
    overridden: bool
    until: datetime | None


class DeviceState(msgspec.Struct, frozen=True):
    readings: list[DeviceReading]
    policy: DevicePolicy


class PolicyInfo(msgspec.Struct, frozen=True):
    layer: str
    state: str
    key: str | None
    epoch: int | None
    expires_at: datetime | None
    limits: dict[str, str]


class PrivacyInfo(msgspec.Struct, frozen=True):
    anonymous: bool
    route: str | None
    periodic_network: bool


class Arrivals(msgspec.Struct, frozen=True):
    """After an import or a recovery: jobs that await approval, extensions that await consent, and names left alone."""

    jobs: list[str]
    extensions: list[str]
    skipped: list[str]
    kept: str | None = None
    """After a restore, the file that holds what was replaced."""
