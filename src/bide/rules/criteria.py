"""Checking the filters of a search, which come alike from Python, the command and a page's address."""

from collections.abc import Callable, Collection

from bide.model.errors import InvalidInput
from bide.model.past_times import past_time
from bide.model.search import Criteria, RunFilters, bare_type
from bide.model.states import State
from bide.model.units import Millis, did_you_mean, one_of, whole_number
from bide.rules import tags

_MOST_IDS = 10_000


def criteria(
    job: str | None, state: str | Collection[str] | None, filters: RunFilters, now: Callable[[], Millis]
) -> Criteria:
    for name in filters.keys() - RunFilters.__annotations__.keys():
        raise InvalidInput(f"runs have no filter {name!r}{did_you_mean(name, RunFilters.__annotations__)}")
    partition, error, workflow, ids = (
        filters.get("partition"),
        filters.get("error"),
        filters.get("workflow"),
        filters.get("ids"),
    )
    first, last = filters.get("since"), filters.get("until")
    since = None if first is None else past_time(first, "since", now())
    until = None if last is None else past_time(last, "until", now(), end_of_day=True)
    if since is not None and until is not None and since > until:
        raise InvalidInput("since is later than until, so nothing could match: swap them")
    if ids is not None and len(ids) > _MOST_IDS:
        raise InvalidInput(f"{len(ids):,} ids were given, and the most is {_MOST_IDS:,}")
    return Criteria(
        job=_text(job, "job"),
        states=_states(state),
        tags=tags.sought(filters.get("tags") or {}),
        queue=_text(filters.get("queue"), "queue"),
        partition=None if partition is None else tags.stored_value(partition),
        error=None if error is None else bare_type(_text(error, "error") or ""),
        since=since,
        until=until,
        workflow=None if workflow is None else _run_id(workflow),
        step=_text(filters.get("step"), "step"),
        ids=None if ids is None else tuple(dict.fromkeys(map(_run_id, ids))),
        with_extensions=job is not None,
    )


def _run_id(given: int) -> int:
    return whole_number(given, "a run's id", most=2**62)


def _text(given: str | None, what: str) -> str | None:
    if given is not None and not (isinstance(given, str) and given and given.isprintable()):
        raise InvalidInput(f"{what} must be one line of text, not {given!r:.50}")
    return given


def _states(given: str | Collection[str] | None) -> tuple[State, ...]:
    if given is None:
        return tuple(State)
    words = [given] if isinstance(given, str) else given
    return tuple(dict.fromkeys(State(one_of(word, "state", list(State))) for word in words))
