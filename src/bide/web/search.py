"""The pages that find runs, and that act on all that are found. A search is wholly in the page's address."""

from collections.abc import Iterator
from datetime import datetime
from typing import Any, NamedTuple, cast
from urllib.parse import urlencode

import bide
from bide import State
from bide.web.formats import extension_path
from bide.web.site import Done, Elsewhere, Given, Page, Site, choice, field, number, whole

_RUNS_A_PAGE, _GROUPS_A_PAGE, _SAMPLE = 50, 100, 8
_MOST_JOB_CHOICES = 200
_COUNT_TO = 2000
_AT_ONCE = 1000
"""An action on more runs than this goes on after its request has been answered."""
_TEXTS = ("job", "queue", "partition", "error", "since", "until", "step")
_VERBS = {"retry": "Retry", "cancel": "Cancel", "resolve": "Resolve"}
_OUTCOMES = {
    "retry": "Queued {} again.",
    "cancel": "Cancelled {}.",
    "succeeded": "Resolved {} as succeeded.",
    "failed": "Resolved {} as failed.",
}
BULK = "the action on many runs"


class Query(NamedTuple):
    """The filters of a search as they were typed, without those that were left empty."""

    pairs: list[tuple[str, str]]

    @classmethod
    def of(cls, given: Given) -> "Query":
        names = (*_TEXTS, "state", "tag", "workflow", "id")
        return cls([(name, text.strip()) for name, text in given.multi_items() if name in names and text.strip()])

    def get(self, name: str) -> str:
        return dict(self.pairs).get(name, "")

    def all(self, name: str) -> list[str]:
        return [text for each, text in self.pairs if each == name]

    def link(self, **changes: object) -> str:
        """The query string, with these filters set, or dropped if they are empty."""
        kept = [(name, text) for name, text in self.pairs if name not in changes]
        return "?" + urlencode([*kept, *((name, value) for name, value in changes.items() if value)])

    def select(self, app: bide.App, **changes: Any) -> bide.Selection:
        filters: dict[str, Any] = {name: self.get(name) or None for name in _TEXTS} | {
            "state": self.all("state") or None,
            "tags": bide.parse_tags(self.all("tag")),
            "workflow": whole(self.get("workflow"), "workflow") if self.get("workflow") else None,
            "ids": [whole(id, "id") for id in self.all("id")] or None,
        }
        return app.select(**filters | changes)


def _query(site: Site, given: Given) -> Query:
    """An extension's runs are never listed, even if its job is named."""
    query = Query.of(given)
    if query.get("job") and (latest := site.app.runs(query.get("job"), limit=1)) and latest[0].extension:
        raise Elsewhere(extension_path(latest[0].extension))
    return query


def _form(site: Site, query: Query) -> Page:
    names = site.app.find_jobs(limit=_MOST_JOB_CHOICES + 1)
    choices = sorted({*names, *query.all("job")}) if len(names) <= _MOST_JOB_CHOICES else None
    return {
        "query": query,
        "names": choices,
        "refusal": None,
        "mishap": site.mishaps.get(BULK),
        "busy": BULK in site.errands,
    }


def runs(site: Site, given: Given) -> Page:
    before = number(given, "before") if given.get("before") else None
    page = _form(site, Query.of(given)) | {"before": before, "states": list(State), "verbs": _VERBS}
    try:
        found = _query(site, given).select(site.app).runs(_RUNS_A_PAGE + 1, before)
    except (bide.InvalidInput, bide.NotFound) as error:  # The form is shown again, with what was typed.
        return page | {"refusal": error, "runs": [], "older": None}
    page["stale_at"] = min(site.next_look(found), default=None)
    return page | {"runs": found[:_RUNS_A_PAGE], "older": found[_RUNS_A_PAGE - 1].id if found[_RUNS_A_PAGE:] else None}


def failures(site: Site, given: Given) -> Page:
    page = _form(site, Query.of(given))
    try:
        groups = _query(site, given).select(site.app).failures(_GROUPS_A_PAGE + 1)
    except (bide.InvalidInput, bide.NotFound) as error:
        return page | {"refusal": error, "groups": [], "more": False}
    return page | {"groups": groups[:_GROUPS_A_PAGE], "more": len(groups) > _GROUPS_A_PAGE}


def bulk(site: Site, given: Given) -> Page:
    """The question before an action. Its form carries the time of asking, so the server need remember nothing."""
    query, verb, asked_at = _query(site, given), choice(given, "verb", _VERBS), site.app.time()
    chosen = query.select(site.app).suited_to(cast(Any, "succeeded" if verb == "resolve" else verb)).as_of(asked_at)
    count, named = chosen.count(_COUNT_TO), bool(query.get("state") or query.get("id"))
    unknown = query.select(site.app, state="unknown").count(_COUNT_TO) if not named or _may_be_unknown(query) else 0
    return {
        "query": query,
        "verb": verb,
        "title": f"{_VERBS[verb]} {bide.formats.counted(count, 'run')}{' or more' * (count == _COUNT_TO)}",
        "count": count,
        "sample": chosen.runs(_SAMPLE) if count else [],
        "unknown_taken": unknown if named else 0,
        "unknown_left": 0 if named else unknown,
        "asked_at": asked_at.isoformat(),
        "still": True,
    }


def _may_be_unknown(query: Query) -> bool:
    return not query.get("state") or "unknown" in map(str.casefold, query.all("state"))


def act_on_all(site: Site, form: Given) -> Done:
    action, query = choice({"action": field(form, "deed")}, "action", _OUTCOMES), _query(site, form)
    try:
        asked_at = datetime.fromisoformat(field(form, "asked_at"))
    except ValueError:
        raise bide.InvalidInput("the form is damaged: open the search again") from None
    chosen = query.select(site.app).suited_to(cast(Any, action)).as_of(asked_at).frozen()
    back = "/runs" + query.link(id="")

    def act() -> bide.BulkResult:
        return {"retry": chosen.retry, "cancel": chosen.cancel}.get(action, lambda: chosen.resolve(cast(Any, action)))()

    if chosen.count() <= _AT_ONCE:
        return Done(" ".join(_report(site, action, act())), back=back)
    if not site.start(BULK, act):
        raise bide.Conflict("another action on many runs is still going on: wait for it, and try again")
    return Done(f"Working through {bide.formats.counted(chosen.count(), 'run')} in batches.", back=back)


def _report(site: Site, action: str, result: bide.BulkResult) -> Iterator[str]:
    if result.done or not result.stored:
        yield _OUTCOMES[action].format(bide.formats.counted(result.done, "run"))
    if result.stored:
        yield f"The request is stored for {bide.formats.counted(result.stored, 'run')}, and an owner will carry it out."
    if result.moved_on:
        yield f"Left alone {bide.formats.counted(result.moved_on, 'run')} that had moved on."
    if action == "retry" and result.done and not site.status(()).owned:
        yield "No owner is running, so nothing starts."
