"""The errors that Bide raises, and the classes of a failure."""

import re
from enum import StrEnum


class BideError(Exception):
    """The base of every error that Bide raises. The message names the cause and the remedy."""


class InvalidInput(BideError, ValueError):
    """A definition, setting or argument was refused. Nothing was stored."""


class NotFound(BideError, LookupError):
    """There is no such job or run."""


class MisspeltJob(NotFound):
    """There is a job of nearly that name."""

    given = meant = ""


class Conflict(BideError):
    """The request does not fit the present state of the job, the run or the process."""


class MissingExtra(Conflict):
    """A feature needs an optional part of Bide that is not installed. The message says which."""


class Denied(BideError):
    """A grant, a policy or the host does not allow it."""


class RouteDown(BideError, ConnectionError):
    """A request must take the anonymous route, and that is not available. Nothing was sent any other way."""


class QueueFull(BideError):
    """Too many runs are pending. Nothing was stored."""


class QuotaFull(QueueFull):
    """The pending runs of one party have reached its quota, so a retry would not help."""


class StoreError(BideError):
    """The store could not be read or written."""


class StoreBusy(StoreError):
    """The store is locked or out of reach for now. The same call may succeed later."""


class ServiceError(BideError):
    """The system did not register or remove a service. The intent is kept, and `service.status()` shows the rest."""


class RunFailed(BideError):
    """The run that was waited for ended without a result."""

    def __init__(self, message: str, state: str = "failed") -> None:
        super().__init__(message)
        self.state = state


class Cancelled(BaseException):
    """Raised in a handler that has been told to stop. A broad `except Exception` does not swallow it."""


class ErrorClass(StrEnum):
    """The kind of a failure. The first three are worth retrying."""

    TRANSPORT = "transport"
    RATE_LIMIT = "rate_limit"
    INTERNAL = "internal"
    PERMISSION_DENIED = "permission_denied"
    INVALID_INPUT = "invalid_input"
    RESOURCE_LIMIT = "resource_limit"
    PERMANENT = "permanent"

    @property
    def retryable(self) -> bool:
        return self in (ErrorClass.TRANSPORT, ErrorClass.RATE_LIMIT, ErrorClass.INTERNAL)


_IMPERSONAL = re.compile(
    r"^[\w.]*(?:Error|Exception|Timeout|Exit)(?=:|$)|^exited with code \d+$|could not start(?=:)"
    r"|^was ended by a SIGTERM"
)


def gist(error: str, error_class: ErrorClass | None) -> str:
    """An error without the words that a handler chose, since they may quote its arguments."""
    if error_class is None:  # Bide's own words, which quote others only after a colon
        return error.partition(": ")[0]
    found = _IMPERSONAL.search(error)
    return found[0] if found else f"{error_class.replace('_', ' ')} error"
