"""All that a page can change. Nothing here creates a job, or edits what one does."""

from collections.abc import Callable
from typing import Any, NamedTuple, cast

import bide
from bide.web import settings, usage
from bide.web.site import Given, Site, field, number

_NOT_YET = "The request is stored, and the next owner will carry it out."


class Done(NamedTuple):
    message: str
    link: str | None = None


def _now(site: Site, form: Given) -> Done:
    job = site.app.get(field(form, "job"))
    run = job.now(force="force" in form)
    site.see_through(run)
    if run.info().extension:
        return Done(f"A run of {job.name} is queued.")
    return Done(f"Run {run.id} of {job.name} is queued.", f"/runs/{run.id}")


def _pause(site: Site, form: Given) -> Done:
    site.app.pause(name := field(form, "job"))
    return Done(f"The job {name} is paused. A running attempt finishes.")


def _resume(site: Site, form: Given) -> Done:
    site.app.resume(name := field(form, "job"))
    return Done(f"The job {name} is resumed.")


def _cancel(site: Site, form: Given) -> Done:
    run = site.app.run(number(form, "run"))
    if not run.cancel():
        return Done(_NOT_YET)
    state = run.state
    return Done(f"Run {run.id} {'is being stopped' if state is bide.State.RUNNING else f'has ended as {state}'}.")


def _retry(site: Site, form: Given) -> Done:
    run = site.app.run(number(form, "run"))
    if not run.retry():
        return Done(_NOT_YET)
    site.see_through(run)
    return Done(f"Run {run.id} is queued again.")


def _resolve(site: Site, form: Given) -> Done:
    run, verdict = site.app.run(number(form, "run")), field(form, "verdict")
    return Done(f"Run {run.id} is resolved as {verdict}." if run.resolve(cast(Any, verdict)) else _NOT_YET)


def _disable(site: Site, form: Given) -> Done:
    id, mode = field(form, "id"), field(form, "mode")
    consequences = site.app.extensions.disable(id, cast(Any, mode))
    return Done(f"The extension {id} is {'revoked' if mode == 'stop_and_revoke' else 'disabled'}. {consequences}")


def _enable(site: Site, form: Given) -> Done:
    site.app.extensions.enable(id := field(form, "id"))
    return Done(f"The extension {id} is enabled.")


def _consent(site: Site, form: Given) -> Done:
    review = site.app.extensions.pending(id := field(form, "id"))
    if review is None or review.digest != field(form, "digest"):
        raise bide.Conflict(f"what {id} asks for has changed since you read it, so nothing was allowed: read it again")
    site.app.extensions.install(review, trusted="trust" in form, daemon="daemon" in form)
    return Done(f"Version {review.version} of {id} is allowed.")


def _collect(site: Site, form: Given) -> Done:
    collector = site.collector
    collector.settings()  # a store that cannot hold usage says so here
    site.start(usage.COLLECTING, lambda: collector.collect(workers=True))
    return Done("Collecting from every enabled source.")


def _source(site: Site, form: Given) -> Done:
    name, enabled = field(form, "source"), field(form, "value") == "on"
    site.collector.enable_source(name, enabled)
    return Done(f"The source {name} is {'enabled' if enabled else 'disabled. Its history stays'}.")


def _schedule(site: Site, form: Given) -> Done:
    name = field(form, "source")
    site.collector.schedule(name, usage.rule_from(form))
    rule = site.collector.rule(name)
    return Done(f"The source {name} is collected {rule.describe() if rule else 'at the global interval'}.")


def _set(site: Site, form: Given) -> Done:
    return Done(settings.save(site, form))


ACTIONS: dict[str, Callable[[Site, Given], Done]] = {
    action.__name__.removeprefix("_"): action
    for action in (
        *(_now, _pause, _resume, _cancel, _retry, _resolve),
        *(_disable, _enable, _consent, _collect, _source, _schedule, _set),
    )
}
