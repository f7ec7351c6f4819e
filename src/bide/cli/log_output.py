"""How a command that runs jobs prints its log: as lines of text, or of JSON."""

import json
import logging
import os
import sys
from datetime import UTC, datetime

from bide.cli.output import plain

log = logging.getLogger("bide")
_STANDARD_FIELDS = {*vars(logging.makeLogRecord({})), "message", "asctime"}


class _TextFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return plain(super().format(record))


class _JsonHandler(logging.StreamHandler):  # type: ignore[type-arg]
    def format(self, record: logging.LogRecord) -> str:
        line: dict[str, object] = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname,
            "logger": record.name,
            "message": record.getMessage(),
            "pid": record.process,
        }
        if record.exc_info:
            line["exception"] = record.exc_text or logging.Formatter().formatException(record.exc_info)
        extras = {name: value for name, value in vars(record).items() if name not in _STANDARD_FIELDS}
        return json.dumps(extras | line, default=str, skipkeys=True)


class _ToHostsHandlers(logging.Handler):
    """It does what propagation would, but at the root's own level, and without printing a record a second time."""

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno < logging.root.level or record.process != os.getpid():  # A worker has the same handlers.
            return
        for handler in logging.root.handlers:
            is_console = getattr(handler, "stream", None) in (sys.stdout, sys.stderr)
            if record.levelno >= handler.level and not is_console:
                handler.handle(record)


def show_log(level: int, as_json: bool = False, endings: bool = True) -> None:
    """Without `endings`, how attempts end is left for the command itself to say."""
    handler: logging.Handler = _JsonHandler() if as_json else logging.StreamHandler()
    handler.setFormatter(_TextFormatter("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    handler.addFilter(lambda record: endings or not hasattr(record, "run"))
    log.addHandler(handler)
    log.addHandler(_ToHostsHandlers())
    log.setLevel(level)
    log.propagate = False
    if as_json and not logging.root.handlers:  # Otherwise the app's own warnings would be printed as plain text.
        logging.root.addHandler(handler)
