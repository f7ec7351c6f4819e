"""Getting a run's final failure to the host's error tracker, with no wiring on the host's part.

Most trackers, and Sentry before version 3, make an event of each record at ERROR. Sentry 3 does so only if it is asked.
"""

import logging
import sys
from typing import Any


def is_set_up() -> bool:
    """Trackers that read the log add no handler, and wrap this method instead."""
    is_wrapped = logging.Logger.callHandlers.__code__.co_filename != logging.Logger.handle.__code__.co_filename
    return is_wrapped or _sentry() is not None


def report(record: logging.LogRecord) -> bool:
    """It is a filter that lets every record through. Sentry drops an exception that it then meets again in the log."""
    is_final_failure = record.name == "bide" and record.levelno >= logging.ERROR and hasattr(record, "run")
    if is_final_failure and (sentry := _sentry()):
        extras = {name: getattr(record, name, None) for name in ("job", "run", "attempt")}
        if record.exc_info:
            sentry.capture_exception(record.exc_info, extras=extras)
        else:
            sentry.capture_message(record.getMessage(), "error", extras=extras)
    return True


def _sentry() -> Any:
    sentry = sys.modules.get("sentry_sdk")
    needs_telling = sentry and not getattr(sentry, "VERSION", "0.").startswith(("0.", "1.", "2."))
    return sentry if sentry and needs_telling and sentry.is_initialized() else None
