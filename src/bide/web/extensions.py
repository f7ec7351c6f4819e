"""The page about extensions, and what it can change. It gives only a coarse status of their runs."""

import os
from collections.abc import Callable
from typing import Any, cast

import bide
from bide import State
from bide.web.attention import awaiting
from bide.web.site import Done, Given, Page, Site, choice, field, whole_path

_SCHEDULES = {"own": "Its own", "every": "Every", "daily": "Daily", "weekly": "Weekly", "cron": "Cron"}


def extensions(site: Site, given: Given) -> Page:
    app, installed = site.app, site.app.extensions.list()
    named = {job.name: job for job in site.status([job.name for each in installed for job in each.jobs]).jobs}
    path, offered, problem = given.get("path", "").strip(), None, None
    try:
        offered = app.extensions.review(whole_path(given, "path")) if path else None
    except bide.BideError as error:  # The form is shown again, with what was typed.
        problem = str(error)
    return {
        "extensions": [(info, *_review(app, info.id)) for info in installed],
        "jobs": named,
        "unknown": {name: awaiting(app, name, State.UNKNOWN) for name in named if State.UNKNOWN in named[name].counts},
        "consequences": app.extensions.CONSEQUENCES,
        "schedules": _SCHEDULES,
        "path": path,
        "offered": offered,
        "problem": problem,
        "still": bool(offered),
    }


def _review(app: bide.App, id: str) -> tuple[bide.Review | None, str | None]:
    """What awaits consent, or why it cannot have it."""
    try:
        return app.extensions.pending(id), None
    except (bide.Denied, bide.InvalidInput, bide.Conflict) as error:
        return None, str(error)


def _consent(site: Site, form: Given) -> Done:
    """It covers exactly the files whose review was shown, whether those are in the store or at a path."""
    id, is_new = field(form, "id"), bool(form.get("path"))
    review = site.app.extensions.review(whole_path(form, "path")) if is_new else site.app.extensions.pending(id)
    if review is None or review.digest != field(form, "digest"):
        raise bide.Conflict(f"what {id} asks for has changed since you read it, so nothing was allowed: read it again")
    site.app.extensions.install(review, trusted="trust" in form, daemon="daemon" in form)
    return Done(f"Version {review.version} of {review.id} is allowed.", back="/extensions" if is_new else None)


def _disable(site: Site, form: Given) -> Done:
    id, mode = field(form, "id"), field(form, "mode")
    consequences = site.app.extensions.disable(id, cast(Any, mode))
    return Done(f"The extension {id} is {'revoked' if mode == 'stop_and_revoke' else 'disabled'}. {consequences}")


def _enable(site: Site, form: Given) -> Done:
    site.app.extensions.enable(id := field(form, "id"))
    return Done(f"The extension {id} is enabled.")


def _configure(site: Site, form: Given) -> Done:
    id, values = field(form, "id"), dict[str, object]()
    for setting in site.app.extensions.get(id).settings:
        typed = form.get(f"setting {setting.name}", "")
        if setting.type == "switch":
            values[setting.name] = bool(typed)
        elif setting.type != "secret" or typed or f"forget {setting.name}" in form:  # A secret left empty stays.
            values[setting.name] = typed or None
    widenings = site.app.extensions.review_settings(id, values)
    if widenings and "consent" not in form:
        raise bide.Denied(f"nothing was saved. {' '.join(widenings)} If you agree, tick the box and save again")
    site.app.extensions.configure(id, values, consent=bool(widenings))
    return Done(" ".join([f"The settings of {id} are saved.", *widenings]))


def _grant_folder(site: Site, form: Given) -> Done:
    id, name = field(form, "id"), field(form, "name")
    path = whole_path(form, "path") if form.get("path", "").strip() else None
    site.app.extensions.grant_folder(id, name, path)
    return Done(
        f"The extension {id} has the folder {os.path.realpath(path)}." if path else f"The folder is taken from {id}."
    )


def _reschedule(site: Site, form: Given) -> Done:
    id, job, kind = field(form, "id"), field(form, "job"), choice(form, "kind", _SCHEDULES)
    rule = (
        None
        if kind == "own"
        else bide.parse_schedule(kind, field(form, "rule"), tz=form.get("zone", "").strip() or None)
    )
    site.app.extensions.set_schedule(id, job, rule)
    runs = next(each.runs for each in site.app.extensions.get(id).jobs if each.name in (job, f"{id}/{job}"))
    return Done(f"The job {job} runs {runs}.")


ACTIONS: dict[str, Callable[[Site, Given], Done]] = {
    "consent": _consent,
    "disable": _disable,
    "enable": _enable,
    "configure": _configure,
    "folder": _grant_folder,
    "reschedule": _reschedule,
}
