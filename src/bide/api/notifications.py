"""Sending alerts to other services, through Apprise.

Each target is a job, so an alert that cannot be sent is kept and retried. Its address is a secret, so it is in a
file that only this user can read, and never in the store.
"""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import msgspec
from msgspec.structs import replace

from bide.execution.context import Context
from bide.model import extras
from bide.model.errors import Conflict, InvalidInput, NotFound
from bide.model.records import Alert
from bide.model.retry import Defer, Exponential, Fail
from bide.model.spec import JobSpec
from bide.model.triggers import ALERT_KINDS, OnAlert
from bide.model.units import DurationLike, did_you_mean
from bide.runtime import added_jobs
from bide.runtime.async_forms import async_form
from bide.runtime.client import Runtime
from bide.runtime.details import redacted
from bide.runtime.output import private_folder
from bide.store import history, jobs
from bide.store.base import as_json
from bide.system import apprise

HANDLER = "bide.send_alert"
_FEATURE = "sending alerts to other services"
_RETRY = Exponential("10s", "1h", attempts=80)  # That is about three days.


class Notifications:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime

    def add(
        self,
        url: str,
        *,
        name: str | None = None,
        kinds: Iterable[str] = ALERT_KINDS,
        repeat: DurationLike = "1h",
    ) -> str:
        """Send alerts to an Apprise address, and return the name of the job that does so."""
        extras.require("notify", _FEATURE)
        url, known = url.strip(), self.targets()
        apprise.check(url)
        same = next((each for each, spec in known.items() if self._address(spec) == url), None)
        name = name or same or self._unused_name(url)
        old = known.get(name)
        secret = f"{os.urandom(16).hex()}.url"
        spec = JobSpec(
            name,
            HANDLER,
            payload=as_json({"secret": secret}),
            on=OnAlert(tuple(kinds), repeat=repeat),
            essential=True,
            idempotent=True,
            retry=_RETRY,
            timeout="2m",
        )
        if old:  # Alerts that are waiting name the file that it has.
            spec = spec.replace(payload=old.payload)
        elif name in self._names():
            raise Conflict(f"there is already a job named {name!r}: choose another name")
        self._keep(spec, url)
        with self._runtime.write() as db:
            added_jobs.store(db, self._runtime, added_jobs.Plan([(old, spec)]))
            if db.shared:  # Only this machine has the address.
                jobs.redefine(db, jobs.named(db, name).id, spec, self._runtime.device)
        return name

    def targets(self) -> dict[str, JobSpec]:
        """The job of each target, by its name."""
        with self._runtime.read() as db:
            return {job.spec.name: job.spec for job in jobs.current(db) if job.spec.handler == HANDLER}

    def without_address(self) -> list[str]:
        """The targets whose addresses are not on this machine, as after restoring a backup on a new one."""
        return [name for name, spec in self.targets().items() if self._address(spec) is None]

    def remove(self, name: str) -> None:
        """Forget a target, its address, and the alerts that wait for it."""
        spec = self._named(name)
        added_jobs.carry_out(self._runtime, added_jobs.Plan([(spec, None)]))
        with suppress(FileNotFoundError):
            os.unlink(self._path(_secret_of(spec)))

    def test(self, name: str) -> str | None:
        """Send a trial alert now. Returns what went wrong, or None."""
        extras.require("notify", _FEATURE)
        if self._runtime.settings().anonymous:
            return "anonymous mode is on, and an alert would use the network directly"
        alert = Alert("test", "bide", "This is a test. Alerts will arrive like this.", machine=self._runtime.device)
        return self._deliver(_secret_of(self._named(name)), alert)

    def send(self, ctx: Context, secret: str) -> None:
        """The handler of each target's job."""
        extras.require("notify", _FEATURE)
        if ctx.cause is None or ctx.cause.alert is None:
            raise Fail("only an alert starts this job: to try it, use `bide notify test`")
        if self._runtime.settings().anonymous:
            raise Defer("10m")
        if problem := self._deliver(secret, self._redacted(ctx.alert)):
            raise Fail(problem, "transport")

    add_async = async_form(add)
    targets_async = async_form(targets)
    without_address_async = async_form(without_address)
    remove_async = async_form(remove)
    test_async = async_form(test)

    def _redacted(self, alert: Alert) -> Alert:
        """An error or the output may quote the arguments that a job has asked to be hidden."""
        if alert.run is None:
            return alert
        with self._runtime.read() as db:
            job, runs = jobs.find(db, alert.job), history.runs(db, [alert.run])
            is_redacted = (job and job.spec.redact) or any(
                redacted(self._runtime.registry, db, run.id, run.parent) for run in runs
            )
        if not is_redacted:
            return alert
        return replace(alert, message=f"{alert.job}: run {alert.run}: {alert.kind}. The rest is redacted.", output=None)

    def _deliver(self, secret: str, alert: Alert) -> str | None:
        try:
            with open(self._path(secret), encoding="utf-8") as file:
                url = file.read()
        except OSError as error:
            return f"its address cannot be read ({error.strerror}): give it again with `bide notify add --name`"
        return apprise.send(url, alert.title, alert.text, trouble=alert.kind not in ("recovered", "test"))

    def _address(self, spec: JobSpec) -> str | None:
        with suppress(OSError), open(self._path(_secret_of(spec)), encoding="utf-8") as file:
            return file.read()
        return None

    def _keep(self, spec: JobSpec, url: str) -> None:
        path = self._path(_secret_of(spec))
        os.makedirs(os.path.dirname(path), 0o700, exist_ok=True)
        with open(path, "w", encoding="utf-8", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(url)
            file.flush()
            os.fsync(file.fileno())

    def _path(self, secret: str) -> str:
        if not re.fullmatch(r"[0-9a-f]{32}\.url", secret):
            raise InvalidInput("that is not a target of alerts: add one with `bide notify add`")
        return os.path.join(private_folder(self._runtime, "notify"), secret)

    def _named(self, name: str) -> JobSpec:
        known = self.targets()
        if name not in known:
            raise NotFound(
                f"there is no target named {name!r}{did_you_mean(name, known)}: `bide notify list` lists them"
            )
        return known[name]

    def _names(self) -> list[str]:
        with self._runtime.read() as db:
            return jobs.names(db)

    def _unused_name(self, url: str) -> str:
        stem, taken = f"notify-{url.partition(':')[0].lower()}", self._names()
        names = (stem if number == 1 else f"{stem}-{number}" for number in range(1, len(taken) + 2))
        return next(name for name in names if name not in taken)


def _secret_of(spec: JobSpec) -> str:
    arguments: dict[str, Any] = msgspec.json.decode(spec.payload)
    return str(arguments["secret"])
