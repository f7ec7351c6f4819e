"""Durable background jobs that wait for the right moment."""

from typing import TYPE_CHECKING

from bide.api.app import App
from bide.api.job import Enqueuer, Job
from bide.api.run import Run
from bide.api.selection import BulkResult, Selection
from bide.api.workflow import Workflow
from bide.execution.context import Context
from bide.execution.middleware import Enqueue
from bide.extensions.host_calls import HostCall
from bide.frozen import freeze_support
from bide.model import formats
from bide.model.command import Command
from bide.model.conditions import (
    AnonymousPath,
    BatteryAbove,
    Charging,
    Check,
    Condition,
    Idle,
    InterfaceUp,
    LocalNetwork,
    Mains,
    Mounted,
    Online,
    ThermalBelow,
    Unmetered,
)
from bide.model.device import Reading, Sensor, Signal, Subscription
from bide.model.errors import (
    BideError,
    Cancelled,
    Conflict,
    Denied,
    ErrorClass,
    InvalidInput,
    MissingExtra,
    NotFound,
    QueueFull,
    RouteDown,
    RunFailed,
    ServiceError,
    StoreBusy,
    StoreError,
)
from bide.model.extension_views import ExtensionChange, ExtensionFolder, ExtensionInfo, ExtensionSetting, Review
from bide.model.graphs import Step
from bide.model.limits import Breaker, Budget, Group, Partition, Pool, Rate, Wakeups, Workers
from bide.model.output import Output
from bide.model.records import Alert, Cause
from bide.model.retry import Continue, Defer, Delays, Exponential, Fail, Fixed, Retry
from bide.model.search import Activity, FailureGroup, Histogram, JobCounts, JobTotals, RunDetails, RunFilters
from bide.model.service import ServiceForm, ServiceStatus
from bide.model.states import Ending, State
from bide.model.tags import parse_tags
from bide.model.triggers import (
    After,
    At,
    Boot,
    Cron,
    Daily,
    Event,
    Every,
    OnAlert,
    Once,
    Startup,
    Trigger,
    Watch,
    Weekly,
    parse_schedule,
)
from bide.model.units import Duration
from bide.model.views import (
    Arrivals,
    Counters,
    DeviceReading,
    DeviceState,
    Explanation,
    JobInfo,
    PolicyInfo,
    QueueInfo,
    Receipt,
    RunInfo,
    Status,
    StepInfo,
    Upcoming,
    Why,
)
from bide.model.work import Progress
from bide.model.zones import find_zone, local_zone
from bide.rules.admission import Admission
from bide.runtime.host_database import HostDatabase
from bide.runtime.owners import Running
from bide.store.base import HostSql

if TYPE_CHECKING:
    from bide.extensions.sandbox.context import ExtensionContext
else:

    def __getattr__(name: str) -> object:
        """Only an extension's author needs this type, and it would cost every program the loading of sockets."""
        if name != "ExtensionContext":
            raise AttributeError(f"module 'bide' has no attribute {name!r}")
        from bide.extensions.sandbox.context import ExtensionContext

        return ExtensionContext


__all__ = [
    "Activity",
    "Admission",
    "After",
    "Alert",
    "AnonymousPath",
    "App",
    "Arrivals",
    "At",
    "BatteryAbove",
    "BideError",
    "Boot",
    "Breaker",
    "Budget",
    "BulkResult",
    "Cancelled",
    "Cause",
    "Charging",
    "Check",
    "Command",
    "Condition",
    "Conflict",
    "Context",
    "Continue",
    "Counters",
    "Cron",
    "Daily",
    "Defer",
    "Delays",
    "Denied",
    "DeviceReading",
    "DeviceState",
    "Duration",
    "Ending",
    "Enqueue",
    "Enqueuer",
    "ErrorClass",
    "Event",
    "Every",
    "Explanation",
    "Exponential",
    "ExtensionChange",
    "ExtensionContext",
    "ExtensionFolder",
    "ExtensionInfo",
    "ExtensionSetting",
    "Fail",
    "FailureGroup",
    "Fixed",
    "Group",
    "Histogram",
    "HostCall",
    "HostDatabase",
    "HostSql",
    "Idle",
    "InterfaceUp",
    "InvalidInput",
    "Job",
    "JobCounts",
    "JobInfo",
    "JobTotals",
    "LocalNetwork",
    "Mains",
    "MissingExtra",
    "Mounted",
    "NotFound",
    "OnAlert",
    "Once",
    "Online",
    "Output",
    "Partition",
    "PolicyInfo",
    "Pool",
    "Progress",
    "QueueFull",
    "QueueInfo",
    "Rate",
    "Reading",
    "Receipt",
    "Retry",
    "Review",
    "RouteDown",
    "Run",
    "RunDetails",
    "RunFailed",
    "RunFilters",
    "RunInfo",
    "Running",
    "Selection",
    "Sensor",
    "ServiceError",
    "ServiceForm",
    "ServiceStatus",
    "Signal",
    "Startup",
    "State",
    "Status",
    "Step",
    "StepInfo",
    "StoreBusy",
    "StoreError",
    "Subscription",
    "ThermalBelow",
    "Trigger",
    "Unmetered",
    "Upcoming",
    "Wakeups",
    "Watch",
    "Weekly",
    "Why",
    "Workers",
    "Workflow",
    "find_zone",
    "formats",
    "freeze_support",
    "local_zone",
    "parse_schedule",
    "parse_tags",
]
