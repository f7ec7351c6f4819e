"""The switches: what is desired, what is actually so, and saving a change."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Literal, NamedTuple

import bide
from bide.web.formats import counted
from bide.web.site import COUNT_TO, Given, Page, Site, choice, field

Form = Literal["resident", "on-demand"]


class Actual(NamedTuple):
    tone: Literal["on", "off", "held", "failed"]
    words: str
    repairable: bool = False


class Switch(NamedTuple):
    title: str
    meaning: str
    desired: Callable[[Site], bool]
    actual: Callable[["Survey"], Actual]
    turn: Callable[[Site, bool], object]


class Survey(NamedTuple):
    site: Site
    status: bide.Status
    service: bide.ServiceStatus
    saving_energy: bool | None


def _idle(survey: Survey) -> Actual | None:
    """Why nothing starts by itself."""
    if survey.status.paused:
        return Actual("held", "held, as automation is off")
    if not survey.status.owned and survey.service.on_demand.state != "on":
        return Actual("held", "no owner is running, so nothing starts")
    return None


def _automation(survey: Survey) -> Actual:
    if survey.status.paused:
        return Actual("off", "paused: only manual runs start")
    return _idle(survey) or Actual("on", "jobs start when they are due")


def _energy(survey: Survey) -> Actual:
    if not survey.site.app.device.read().policy.energy_saver:
        return Actual("off", "energy saver holds nothing")
    if survey.saving_energy is None:
        return Actual("held", "no effect: energy saver cannot be read here")
    if survey.saving_energy:
        return Actual("held", "holding automatic work now")
    return Actual("on", "holding nothing, as the system's energy saver is off")


def _sources(survey: Survey) -> list[bide.JobInfo]:
    return [job for job in survey.status.jobs if job.spec.on and not (job.paused or job.quarantined)]


def _stopped(survey: Survey) -> Actual | None:
    stopped = sum(bool(job.spec.on) for job in survey.status.jobs) - len(_sources(survey))
    return Actual("held", f"{counted(stopped, 'source')} paused or quarantined") if stopped else None


def _collection(survey: Survey) -> Actual:
    if stopped := _stopped(survey):
        return stopped
    if sources := _sources(survey):
        return _idle(survey) or Actual("on", f"{counted(len(sources), 'source')} on a schedule")
    if survey.site.collector.settings().automatic:
        return Actual("held", "nothing is scheduled: the interval is 0, or no source is enabled")
    return Actual("off", "only when you ask")


def _watching(survey: Survey) -> Actual:
    app, stored = survey.site.app, survey.site.collector.settings()
    watched = [job for job in _sources(survey) if any(isinstance(trigger, bide.Watch) for trigger in job.spec.on)]
    if not stored.watch:
        return Actual("off", "nothing is watched")
    if stopped := _stopped(survey):
        return stopped
    if not watched:
        return Actual("held", "no source has a folder to watch" if stored.automatic else "needs automatic collection")
    for job in watched:
        for reason in app.why(job.name, count_to=COUNT_TO, discreet=True).reasons:
            if reason.code == "watch_failed":
                return Actual("failed", reason.message)
    if not survey.status.owned:
        return Actual("held", "no owner is running, so nothing is watched")
    return _idle(survey) or Actual("on", f"watching {counted(len(watched), 'source')}")


def _registration(form: Form, survey: Survey) -> Actual:
    found = next(each for each in survey.service.forms if each.form == form)
    if found.state == "on":
        return Actual("on", f"registered with {survey.service.system}; jobs start {found.precision}")
    if found.state == "off":
        return Actual("off", "not registered" + (f": {found.problem}" if found.problem else ""))
    return Actual("failed", f"{found.state}: {found.problem}", repairable=True)


def _service(form: Form, title: str, meaning: str) -> Switch:
    return Switch(
        title,
        meaning,
        lambda site: form in site.app.service.desired(),
        partial(_registration, form),
        lambda site, on: site.app.service.install(form) if on else site.app.service.uninstall(form),
    )


_SWITCHES = {
    "automation": Switch(
        "Automation",
        "Start jobs when they fall due. While this is off, runs wait and are not lost.",
        lambda site: not site.status(()).paused,
        _automation,
        lambda site, on: site.app.resume() if on else site.app.pause(),
    ),
    "energy": Switch(
        "Energy saving",
        "Hold automatic work while the system's energy saver is on. Manual and essential runs go ahead.",
        lambda site: site.app.device.read().policy.energy_saver,
        _energy,
        lambda site, on: site.app.device.set_policy(energy_saver=on),
    ),
    "login": _service("resident", "Start at login", "Have the system keep an owner running from when you log in."),
    "exit": _service(
        "on-demand", "Run after exit", "Have the system start a short headless run when something is due."
    ),
    "collection": Switch(
        "Automatic collection",
        "Collect agents' token usage on a schedule, and whenever an owner starts.",
        lambda site: site.collector.settings().automatic,
        _collection,
        lambda site, on: site.collector.configure(automatic=on),
    ),
    "watching": Switch(
        "Watching",
        "Also collect two quiet seconds after an agent's log changes.",
        lambda site: site.collector.settings().watch,
        _watching,
        lambda site, on: site.collector.configure(watch=on),
    ),
}
_GROUPS = {"Jobs": ("automation", "energy"), "System": ("login", "exit"), "Usage": ("collection", "watching")}


def settings(site: Site, given: Given) -> Page:
    readings = {reading.signal: reading.value for reading in site.app.device.read().readings}
    saver = readings[bide.Signal.ENERGY_SAVER]
    survey = Survey(
        site, site.status(site.collecting_jobs()), site.app.service.status(), None if saver is None else bool(saver)
    )
    groups, collecting = dict(_GROUPS), None
    try:
        collecting = site.collector.settings()
    except (bide.NotFound, bide.Conflict):
        del groups["Usage"]
    rows = {
        title: [
            (name, switch, switch.desired(site), switch.actual(survey))
            for name in names
            for switch in [_SWITCHES[name]]
        ]
        for title, names in groups.items()
    }
    return {"groups": rows, "collecting": collecting}


def save(site: Site, form: Given) -> str:
    """Say what is now so. An error says whether the old setting stands."""
    name = choice({"name": field(form, "name")}, "name", {**_SWITCHES, "interval": None, "tz": None})
    if name not in _SWITCHES:
        return _save_text(site, name, field(form, "value") if name == "interval" else form.get("value", "").strip())
    switch, word = _SWITCHES[name], choice({"value": field(form, "value")}, "value", {"on": True, "off": False})
    try:
        switch.turn(site, word == "on")
    except bide.BideError as error:
        outcome = "was not saved, and the old setting stands"
        with suppress(bide.BideError):  # A choice is stored before the system is told of it.
            if switch.desired(site) == (word == "on"):
                outcome = f"is saved as {word}, but is not in effect"
        raise type(error)(f"{switch.title} {outcome}: {error}") from error
    return f"{switch.title} is {word}."


def _save_text(site: Site, name: str, text: str) -> str:
    title = "The interval" if name == "interval" else "The zone of reports"
    before = site.collector.settings()
    try:
        saved = site.collector.configure(**{name: text or None})
    except bide.BideError as error:
        kept = site.collector.settings() == before
        outcome = "was not saved, and the old setting stands" if kept else "is saved, but is not in effect"
        raise type(error)(f"{title} {outcome}: {error}") from error
    return f"{title} is {getattr(saved, name) or 'the local one'}."
