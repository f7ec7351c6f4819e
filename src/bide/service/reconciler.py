"""`app.service`: store the intent, tell the system, and read back what it has. The same on every system."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from msgspec.structs import replace

from bide import launch
from bide.model.errors import InvalidInput, ServiceError
from bide.model.service import FORMS, Form, ServiceForm, ServiceStatus, Standing
from bide.model.units import SECOND, Duration, DurationLike, to_datetime
from bide.rules.eligibility import needs_resident
from bide.runtime import service_intent as intents
from bide.runtime.async_forms import async_form
from bide.runtime.client import Runtime
from bide.runtime.service_intent import Intent
from bide.service import schedulers, source
from bide.service.processes import Traces
from bide.store import jobs
from bide.store.sqlite import listeners, locks
from bide.system.registration import Found, Registration

# XDG_STATE_HOME leads to the witness of withdrawn grants.
_KEPT_VARIABLES = ("BIDE_HOME", "BIDE_DEVICE", "XDG_STATE_HOME", "DJANGO_SETTINGS_MODULE")
_SHORTEST_LIMIT = 10 * SECOND
_STOP_WAIT = 3.0


class Service:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime

    def desired(self) -> frozenset[Form]:
        """The forms that have been asked for. Unlike `status`, it does not ask the system."""
        intent = intents.load(self._runtime.service_folder)
        return intent.forms if intent else frozenset()

    def install(self, form: Form = "resident", *, time_limit: DurationLike | None = None) -> ServiceStatus:
        """Turn a form on, or repair it. `time_limit` is that of a headless run: 5 minutes at first."""
        self._runtime.refuse_while_importing()
        form = _checked(form)
        limit = Duration.optional(time_limit, "the time limit", least=_SHORTEST_LIMIT)
        if limit is not None and form == "resident":
            raise InvalidInput("only the on-demand form has a time limit: leave it out, or install that form")
        here = self._here()
        source.require_startable(here)
        self._runtime.store_declarations()
        with self._runtime.read() as db:
            self._runtime.require_own(db)
        with _alone_in(here.folder):
            before = intents.load(here.folder) or here
            intent = replace(
                here, forms=before.forms | {form}, time_limit=int(limit or before.time_limit), refusals=before.refusals
            )
            intents.save(intent)
            _leave_old_place(before, here)
            moved = source.what_has_moved(before, here) is not None  # The other form then needs repair too.
            _reconcile(intent, [each for each in FORMS if each == form or (moved and each in intent.forms)])
        return self.status()

    def uninstall(self, form: Form | None = None) -> ServiceStatus:
        """Turn a form off, or both. It is off even if the system then refuses to remove it."""
        self._runtime.refuse_while_importing()
        forms = list(FORMS) if form is None else [_checked(form)]
        here = self._here()
        if not os.path.exists(here.folder) and all(each.state == "off" for each in self.status().forms):
            return self.status()
        with _alone_in(here.folder):
            before = intents.load(here.folder) or here
            intent = replace(before, folder=here.folder, store=here.store, forms=before.forms - set(forms))
            intents.save(intent)
            _leave_old_place(before, here)
            intent = _reconcile(intent, [each for each in FORMS if each in forms])
        if not intent.forms and not intent.refusals:
            shutil.rmtree(here.folder, ignore_errors=True)
        return self.status()

    def uninstall_own(self, *, upgrade: bool = False) -> None:
        """For an uninstaller: turn both forms off and remove them, unless they run another installation of the app.

        With `upgrade` they stay as they are. It raises ServiceError if any is left, and the program must then stay.
        """
        here = self._here()
        intent = intents.load(here.folder)
        if upgrade or intent is None or source.is_anothers(intent, here):
            return
        self.uninstall()
        if any(Traces(here.folder, form).is_running() for form in FORMS):
            raise ServiceError("the service is off, but is still finishing an attempt: try again when it has ended")

    def status(self) -> ServiceStatus:
        """What is desired, and what the system has. It changes nothing."""
        here = self._here()
        intent = intents.load(here.folder) or here
        resident, on_demand = (_describe(intent, here, form) for form in FORMS)
        return ServiceStatus(
            system=schedulers.registration(here.launch("resident")).system,
            resident=resident,
            on_demand=on_demand,
            time_limit=str(Duration(intent.time_limit)) if on_demand.desired else None,
            needs_resident=self._too_long(intent) if on_demand.desired else [],
        )

    desired_async = async_form(desired)
    install_async = async_form(install)
    uninstall_async = async_form(uninstall)
    uninstall_own_async = async_form(uninstall_own)
    status_async = async_form(status)

    def _too_long(self, intent: Intent) -> list[str]:
        with self._runtime.store.read() as db:
            specs = [job.spec for job in jobs.current(db)]
        lifespan = intent.working_time()
        return sorted(spec.name for spec in specs if needs_resident(spec, lifespan))

    def _here(self) -> Intent:
        runtime = self._runtime
        variables = {name: os.environ[name] for name in _KEPT_VARIABLES if name in os.environ}
        code = source.source_of(runtime)
        return Intent(runtime.name, runtime.url, runtime.tenant, runtime.service_folder, code, os.getcwd(), variables)


def _checked(form: Form) -> Form:
    if form not in FORMS:
        raise InvalidInput(f"the form must be 'resident' or 'on-demand', not {form!r}")
    return form


@contextmanager
def _alone_in(folder: str) -> Iterator[None]:
    """The lock is not the store's, so that a service can be turned off while its store is damaged or out of reach."""
    try:
        for path in (*reversed(Path(folder).parents[:2]), Path(folder)):
            os.makedirs(path, 0o700, exist_ok=True)
        with locks.held(os.path.join(folder, "lock")):
            yield
    except OSError as error:
        raise ServiceError(_cause(error)) from error


def _reconcile(intent: Intent, forms: list[Form]) -> Intent:
    refusals: dict[Form, str] = {}
    for form in forms:
        traces = Traces(intent.folder, form)
        traces.note_failure(None)
        desired = form in intent.forms
        in_place = _stop(traces, restart=desired) if form == "resident" or not desired else traces.is_running()
        if refusal := _apply(schedulers.registration(intent.launch(form)), desired, in_place):
            refusals[form] = refusal
    earlier = {form: refusal for form, refusal in intent.refusals.items() if form not in forms}
    intents.save(intent := replace(intent, refusals=earlier | refusals))
    listeners.leave_notice(os.path.join(intent.folder, launch.NOTICES))
    if refusals:
        raise ServiceError("; ".join(dict.fromkeys(refusals.values())))
    return intent


def _stop(traces: Traces, restart: bool) -> bool:
    """Returns whether a process is left, waiting for attempts that cannot be repeated. That may take hours."""
    traces.restart_wanted = False
    traces.stop_processes()
    if traces.wait_until_stopped(_STOP_WAIT):
        return False
    traces.restart_wanted = restart
    return traces.is_running()  # The process reads that wish after it has stopped listening, so none is missed.


def _apply(registration: Registration, desired: bool, in_place: bool = False) -> str | None:
    """Return why the system is not as desired afterwards."""
    try:
        found = registration.look()
        if found.actual == "foreign":
            return f"{found.detail} has our name but is not ours, and was left alone: remove it" if desired else None
        if desired and in_place:
            registration.register_in_place()
        elif desired:
            registration.register()
        elif found.actual != "absent" and in_place:
            registration.remove_in_place()
        elif found.actual != "absent":
            registration.remove()
        found = registration.look()
    except (ServiceError, OSError) as error:
        return _cause(error)
    if found.actual == ("active" if desired else "absent"):
        return None
    return f"{registration.system} reports {registration.launch.name} as {found.actual}: {found.detail or 'try again'}"


def _cause(error: Exception) -> str:
    if isinstance(error, OSError):
        return f"{error.filename or 'the registration'} cannot be used ({error.strerror}): check its permissions"
    return str(error)


def _leave_old_place(before: Intent, here: Intent) -> None:
    """A store that has moved takes its intent along. One that was copied must leave the original's service alone."""
    if before.folder != here.folder and not os.path.exists(before.folder):
        for form in before.forms:
            _apply(schedulers.registration(before.launch(form)), desired=False)


def _describe(intent: Intent, here: Intent, form: Form) -> ServiceForm:
    moved, traces = source.what_has_moved(intent, here), Traces(here.folder, form)
    registration, desired = (
        schedulers.registration(replace(intent, folder=here.folder).launch(form)),
        form in intent.forms,
    )
    try:
        found = registration.look()
    except (ServiceError, OSError) as error:
        found = Found("unknown", _cause(error))
    state: Standing
    if desired:
        failure = traces.failure and f"its last start failed: {traces.failure}"
        unregistered = found.actual != "active" and (intent.refusals.get(form) or _detail(found))
        problem = moved or failure or unregistered or None
        state = "needs repair" if problem else "on"
        if state == "on" and traces.restart_wanted:
            problem = "it is finishing its attempts, and will then start again with the new code"
    elif found.actual in ("absent", "foreign") or (found.actual == "unknown" and form not in intent.refusals):
        state, problem = "off", None if found.actual == "absent" else _detail(found)
    else:
        state, problem = "leftover", intent.refusals.get(form) or "the system still has it, but it starts no job"
    next_start = None
    if form == "on-demand" and state == "on" and (alarm := launch.alarm(here.folder)) is not None:
        next_start = to_datetime(round(alarm * 1000))
    log = traces.log if os.path.exists(traces.log) else None
    name = registration.launch.name
    return ServiceForm(form, name, desired, found.actual, state, problem, registration.precision, next_start, log)


def _detail(found: Found) -> str:
    if found.actual == "foreign":
        return f"{found.detail} has our name but is not ours"
    return found.detail or "the system does not have it"
