"""The pages about queues and owners."""

import bide
from bide.web.activity import charts
from bide.web.site import COUNT_TO, Given, Page, Site, field

_JOBS_SHOWN = 30


def queues(site: Site, given: Given) -> Page:
    return {"status": site.status(()), "queues": site.app.queues(count_to=COUNT_TO)}


def queue(site: Site, given: Given) -> Page:
    app, name = site.app, field(given, "name")
    info = next((each for each in app.queues(count_to=COUNT_TO) if each.name == name), None)
    # A queue that only enqueues name exists while it has runs to do, but its history is still of interest.
    if info is None and not app.runs(queue=name, limit=1):
        raise bide.NotFound(f"there is no queue named {name!r}")
    names = app.find_jobs(queue=name, limit=_JOBS_SHOWN + 1)
    return {
        "name": name,
        "queue": info,
        "owners": [
            owner for owner in site.status(()).owners if not owner.temporary and name in (owner.queues or [name])
        ],
        "names": names[:_JOBS_SHOWN],
        "more": len(names) > _JOBS_SHOWN,
        "activity": charts(app, given, queue=name),
    }


def owners(site: Site, given: Given) -> Page:
    running = site.app.select(state="running").runs(limit=50)
    return {"status": site.status(()), "running": running, "stale_at": min(site.next_look(running), default=None)}
