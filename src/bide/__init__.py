"""Durable background jobs that wait for the right moment."""

from bide.api.app import App
from bide.api.job import Enqueuer, Job
from bide.api.run import Run
from bide.api.workflow import Workflow
from bide.execution.context import Context
from bide.model.command import Command
from bide.model.conditions import (
    AnonymousPath,
    BatteryAbove,
    Charging,
    Condition,
    Idle,
    LocalNetwork,
    Mains,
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
    NotFound,
    QueueFull,
    RouteDown,
    RunFailed,
    ServiceError,
    StoreBusy,
    StoreError,
)
from bide.model.graphs import Step
from bide.model.limits import Breaker, Budget, Group, Pool, Rate, Wakeups
from bide.model.records import Alert, Cause
from bide.model.retry import Continue, Defer, Delays, Exponential, Fail, Fixed, Retry
from bide.model.service import ServiceForm, ServiceStatus
from bide.model.states import Ending, State
from bide.model.triggers import At, Cron, Daily, Event, Every, OnAlert, Once, Startup, Trigger, Watch, Weekly
from bide.model.units import Duration
from bide.model.views import (
    Arrivals,
    Counters,
    DeviceReading,
    DeviceState,
    Explanation,
    ExtensionInfo,
    JobInfo,
    PolicyInfo,
    Receipt,
    Review,
    RunInfo,
    Status,
    StepInfo,
    Upcoming,
    Why,
)
from bide.model.work import Progress
from bide.model.zones import find_zone, local_zone
from bide.rules.admission import Admission
from bide.runtime.owners import Running
from bide.store.base import HostSql

__all__ = [
    "Admission",
    "Alert",
    "AnonymousPath",
    "App",
    "Arrivals",
    "At",
    "BatteryAbove",
    "BideError",
    "Breaker",
    "Budget",
    "Cancelled",
    "Cause",
    "Charging",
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
    "Enqueuer",
    "ErrorClass",
    "Event",
    "Every",
    "Explanation",
    "Exponential",
    "ExtensionInfo",
    "Fail",
    "Fixed",
    "Group",
    "HostSql",
    "Idle",
    "InvalidInput",
    "Job",
    "JobInfo",
    "LocalNetwork",
    "Mains",
    "NotFound",
    "OnAlert",
    "Once",
    "Online",
    "PolicyInfo",
    "Pool",
    "Progress",
    "QueueFull",
    "Rate",
    "Reading",
    "Receipt",
    "Retry",
    "Review",
    "RouteDown",
    "Run",
    "RunFailed",
    "RunInfo",
    "Running",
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
    "Workflow",
    "find_zone",
    "local_zone",
]
