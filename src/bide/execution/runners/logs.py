"""A worker's log records, carried to the logging that its owner has set up.

Logging that the app's module sets up exists in both processes, and what its `main` sets up only in the owner. So a
record names the handlers that have had it in the worker, and the owner gives it to the others.
"""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import msgspec

from bide.execution import error_trackers

_LONGEST_TEXT = 256 * 1024
_NOT_CARRIED = ("msg", "args", "exc_info", "exc_text")


class Logged(msgspec.Struct):
    fields: dict[str, Any]
    error: tuple[str, str] | None  # The name of the exception's type, and its words.
    handled_by: list[str]
    tracked: bool  # An error tracker has seen it.


def levels() -> dict[str, int]:
    loggers = logging.root.manager.loggerDict.copy()
    named = {name: each.level for name, each in loggers.items() if isinstance(each, logging.Logger) and each.level}
    return {"": logging.root.level, **named}


class Forwarder(logging.Handler):
    """The worker's end. `unseen` is given the warnings that no handler in the worker prints."""

    def __init__(self, send: Callable[[Logged], None], unseen: Callable[[str], None]) -> None:
        super().__init__()
        self._send = send
        self._unseen = unseen

    @contextmanager
    def aside(self, owners_levels: dict[str, int]) -> Iterator[None]:
        """For importing the app, whose `basicConfig` would do nothing if the root logger had a handler."""
        logging.root.removeHandler(self)
        try:
            yield
        finally:
            logging.root.addHandler(self)
            for name, level in owners_levels.items():
                logging.getLogger(name).setLevel(level)

    def emit(self, record: logging.LogRecord) -> None:
        try:
            others = [handler for handler in _handlers_of(record.name) if handler is not self]
            if not others and record.levelno >= logging.WARNING:
                self._unseen(f"{self.format(record)}\n")
            self._send(
                Logged(_fields(record), _error(record), list(map(_identity, others)), error_trackers.is_set_up())
            )
        except Exception:
            self.handleError(record)


def deliver(logged: Logged) -> None:
    """The owner's end."""
    record = logging.makeLogRecord(logged.fields)
    if logged.error:  # The frames stayed in the worker. Formatters print the text of them, which has come along.
        name, words = logged.error
        error = type(name, (Exception,), {"__module__": "builtins"})(words)
        record.exc_info = (type(error), error, None)
    if not logging.getLogger(record.name).isEnabledFor(record.levelno):
        return
    handlers = [handler for handler in _handlers_of(record.name) if _identity(handler) not in logged.handled_by]
    if not handlers and not logged.handled_by and logging.lastResort:
        handlers = [logging.lastResort]
    if logged.tracked:
        for handler in handlers:
            if record.levelno >= handler.level:
                handler.handle(record)
    else:
        error_trackers.report(record)
        stand_in = logging.Logger(record.name)
        stand_in.handlers = handlers or [logging.NullHandler()]
        stand_in.callHandlers(record)


def _handlers_of(name: str) -> Iterator[logging.Handler]:
    logger: logging.Logger | None = logging.getLogger(name)
    while logger:
        yield from logger.handlers
        logger = logger.parent if logger.propagate else None


def _identity(handler: logging.Handler) -> str:
    """What is the same for the handlers that one line of set-up has made in two processes."""
    place = getattr(handler, "baseFilename", None) or getattr(getattr(handler, "stream", None), "name", "")
    return ascii((type(handler).__qualname__, place))


def _fields(record: logging.LogRecord) -> dict[str, Any]:
    fields = {name: _carried(value) for name, value in vars(record).items() if name not in _NOT_CARRIED}
    fields["msg"] = _carried(record.getMessage())
    if record.exc_info:
        fields["exc_text"] = _carried(logging.Formatter().formatException(record.exc_info))
    return fields


def _error(record: logging.LogRecord) -> tuple[str, str] | None:
    error = record.exc_info[1] if record.exc_info else None
    return None if error is None else (type(error).__name__, _carried(str(error)))


def _carried(value: Any) -> Any:
    """A value as it is if MessagePack can hold it, and otherwise its text."""
    if not isinstance(value, str):
        try:
            if len(msgspec.msgpack.encode(value)) <= _LONGEST_TEXT:
                return value
        except (TypeError, ValueError, OverflowError, RecursionError):
            pass
    return str(value)[:_LONGEST_TEXT].encode(errors="backslashreplace").decode()
