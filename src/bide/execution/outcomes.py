"""Reducing whatever a handler returned or raised to one outcome, and telling the host's log of a failure."""

import logging
import traceback
from types import TracebackType

from bide.execution import error_trackers
from bide.execution.attempt_state import AttemptState
from bide.execution.payloads import to_json
from bide.execution.runners.tail import storable
from bide.model.errors import Cancelled, ErrorClass, InvalidInput, MissingExtra
from bide.model.retry import Defer, Fail
from bide.model.states import Ending
from bide.model.units import SECOND, Millis
from bide.model.work import LONGEST_MISFIT_WAIT, OUTPUT_TAIL, RESULT_NOT_KEPT, Outcome

log = logging.getLogger("bide")
log.addFilter(error_trackers.report)
_LONGEST_ERROR = 1000
_LONGEST_TRACEBACK = OUTPUT_TAIL // 4


class Misfit(Exception):
    """The run's stored arguments do not fit this code, though they may fit that of another owner."""


def of_return(state: AttemptState, result: object, started_at: Millis) -> Outcome:
    outcome = Outcome(state.attempt.run, Ending.STOPPED if state.saw_stop else Ending.SUCCEEDED, started_at)
    if state.effects:
        outcome.effects = state.effects
    if state.saw_stop:
        return outcome
    if result is not None:
        try:
            outcome.result = to_json(result, RESULT_NOT_KEPT)
        except InvalidInput as error:  # The work is done, so this is no reason to do it again.
            outcome.error = str(error)
    return _with_changes(state, outcome)


def of_error(
    state: AttemptState, error: BaseException, started_at: Millis, permanent: tuple[type[BaseException], ...]
) -> Outcome:
    outcome = Outcome(state.attempt.run, Ending.FAILED, started_at, effects=state.effects or None)
    if isinstance(error, Defer):
        outcome.ending = Ending.DEFERRED
        outcome.delay = int(error.delay)
        return _with_changes(state, outcome)
    if isinstance(error, Misfit):
        outcome.ending = Ending.DEFERRED
        outcome.delay = min(LONGEST_MISFIT_WAIT, SECOND << min(state.attempt.number, 20))
        outcome.error = _one_line(str(error))
        outcome.error_class = ErrorClass.INVALID_INPUT
    elif isinstance(error, MissingExtra) and _may_be_held(state, error):
        outcome.ending = Ending.UNAVAILABLE
        outcome.error = _one_line(str(error))
    elif state.saw_stop or (isinstance(error, Cancelled) and state.link.stopping):
        outcome.ending = Ending.STOPPED
    elif isinstance(error, Fail):
        outcome.error = _one_line(str(error))
        outcome.error_class = error.error_class
        outcome.delay = None if error.after is None else int(error.after)
    else:
        outcome.error = _summary(error)
        outcome.error_type = _one_line(type(error).__name__[:200])
        outcome.error_class = _class_of(error, permanent)
        outcome.output = _traceback(error)
    return outcome


def _may_be_held(state: AttemptState, error: BaseException) -> bool:
    """A held run starts again, so it must be idempotent, or no code but Bide's own may have run."""
    modules = (str(frame.f_globals.get("__name__")) for frame, _ in traceback.walk_tb(error.__traceback__))
    return state.link.brief.idempotent or all(module.startswith("bide.") for module in modules)


def of_failed_lifespan(run: int, error: BaseException) -> Outcome:
    """The handler was not called, so the run is held and spends no attempt."""
    log.error("a lifespan failed as it began", exc_info=error)
    problem = f"a lifespan of the app raised {type(error).__name__}, as the log shows"
    return Outcome(run, Ending.UNAVAILABLE, error=problem, error_class=ErrorClass.INTERNAL)


def decisive(error: BaseException) -> BaseException:
    """A TaskGroup wraps what its tasks raise. A lone error stands for the group, as does the gravest of our own."""
    if not isinstance(error, BaseExceptionGroup):
        return error
    inner = [decisive(each) for each in error.exceptions]
    if failures := [each for each in inner if isinstance(each, Fail)]:
        return min(failures, key=lambda failure: failure.error_class.retryable)
    return inner[0] if len(inner) == 1 or all(isinstance(each, Defer) for each in inner) else error


def add_failed_cleanup(outcome: Outcome, error: BaseException) -> None:
    outcome.output = f"{outcome.output or ''}bide: a cleanup failed\n{_traceback(error)}"[-_LONGEST_TRACEBACK:]


def log_failure(state: AttemptState, outcome: Outcome, error: BaseException) -> None:
    """Only here does the exception still exist, with the frames that an error tracker wants."""
    job, attempt = state.link.brief.job, state.attempt
    fields = {"job": job, "run": attempt.run, "attempt": attempt.number}
    is_final = state.is_last or not (outcome.error_class or ErrorClass.INTERNAL).retryable
    log.log(
        logging.ERROR if is_final else logging.WARNING,
        "%s: run %d failed: %s" if is_final else "%s: run %d will be retried: %s",
        job,
        attempt.run,
        outcome.error,
        exc_info=(type(error), error, _own_frames(error)),
        extra=fields,
    )
    outcome.logged = True


def _with_changes(state: AttemptState, outcome: Outcome) -> Outcome:
    try:
        outcome.changes = state.changes()
    except InvalidInput as error:
        outcome.ending = Ending.FAILED
        outcome.error = str(error)
        outcome.error_class = ErrorClass.INVALID_INPUT
        outcome.result = outcome.delay = None
    return outcome


def _class_of(error: BaseException, permanent: tuple[type[BaseException], ...]) -> ErrorClass:
    if isinstance(error, permanent):
        return ErrorClass.PERMANENT
    return ErrorClass.TRANSPORT if isinstance(error, ConnectionError | TimeoutError) else ErrorClass.INTERNAL


def _one_line(text: str) -> str:
    return storable(" ".join(text[:_LONGEST_ERROR].split()))


def _summary(error: BaseException) -> str:
    """A SyntaxError begins with indented lines that show its place."""
    return _one_line(next(line for line in traceback.format_exception_only(error) if not line.startswith(" ")))


def _own_frames(error: BaseException) -> TracebackType | None:
    """Its traceback, from the first frame that is not this package's."""
    inside = error.__traceback__
    while inside and inside.tb_frame.f_globals.get("__package__") == __package__:
        inside = inside.tb_next
    return inside


def _traceback(error: BaseException) -> str:
    """Only text is kept, so the exception and the locals that it holds are let go."""
    parts = traceback.format_exception(type(error), error, _own_frames(error), limit=-50)
    return storable("".join(part[: 4 * _LONGEST_ERROR] for part in parts)[-_LONGEST_TRACEBACK:])
