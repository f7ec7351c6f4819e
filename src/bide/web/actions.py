"""All that a page can change. Nothing here creates a job, or edits what one does."""

from collections.abc import Callable
from typing import Any, cast

import bide
from bide.web import extensions, search, settings, usage_actions
from bide.web.site import Done, Given, Site, field, number

_NOT_YET = "The request is stored, and the next owner will carry it out."


def _now(site: Site, form: Given) -> Done:
    job = site.app.get(field(form, "job"))
    run = job.now(force="force" in form)
    site.see_through(run)
    if run.info().extension:
        return Done(f"A run of {job.name} is queued.")
    return Done(f"Run {run.id} of {job.name} is queued.", f"/runs/{run.id}")


def _force(site: Site, form: Given) -> Done:
    job = site.app.get(field(form, "job"))
    forced = job.force()
    for run in forced[:1]:
        site.see_through(run)
    if len(forced) == 1 and not job.info().spec.extension:
        return Done(f"Run {forced[0].id} of {job.name} no longer waits for its conditions.", f"/runs/{forced[0].id}")
    return Done(f"Forced {bide.formats.counted(len(forced), 'held run')} of {job.name}.")


def _queue(site: Site, form: Given) -> Done:
    name, paused = field(form, "queue"), field(form, "value") == "paused"
    (site.app.pause if paused else site.app.resume)(queue=name)
    return Done(f"The queue {name} is {'paused. Running attempts finish' if paused else 'resumed'}.")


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
    before = run.info()
    if form.get("attempts", str(before.attempts)) != str(before.attempts):
        raise bide.Conflict(f"run {run.id} has had another attempt since the page showed it, so nothing was done")
    if not run.retry():
        return Done(_NOT_YET)
    site.see_through(run)
    return Done(f"Run {run.id} is {'due now' if before.due_at else 'queued again'}.")


def _resolve(site: Site, form: Given) -> Done:
    run, verdict = site.app.run(number(form, "run")), field(form, "verdict")
    return Done(f"Run {run.id} is resolved as {verdict}." if run.resolve(cast(Any, verdict)) else _NOT_YET)


def _set(site: Site, form: Given) -> Done:
    return Done(settings.save(site, form))


ACTIONS: dict[str, Callable[[Site, Given], Done]] = {
    "now": _now,
    "force": _force,
    "pause": _pause,
    "resume": _resume,
    "queue": _queue,
    "cancel": _cancel,
    "retry": _retry,
    "resolve": _resolve,
    "bulk": search.act_on_all,
    **extensions.ACTIONS,
    "set": _set,
    **usage_actions.ACTIONS,
}
