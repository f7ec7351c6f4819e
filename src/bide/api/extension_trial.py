"""Trying an extension out: in the real sandbox, with a scratch store and a host that is made up."""

import os
import tempfile
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, Self

import msgspec

from bide.api.app import App
from bide.api.run import Run
from bide.engine.triggers import NEXT_RUN
from bide.execution.http import Response
from bide.extensions import consent, folders
from bide.extensions.manifests import read_manifest
from bide.extensions.offers import ANY_EVENT, Call, Permission
from bide.extensions.packages import Package
from bide.extensions.sandbox.confinement import obstacle
from bide.extensions.witness import Witness
from bide.model.errors import Denied, RunFailed
from bide.model.extension_views import ExtensionChange
from bide.model.grants import Account, Traffic
from bide.model.states import PENDING, Origin, State
from bide.model.work import NewRun
from bide.runtime.enqueue import enqueue
from bide.store import extensions


class Request(NamedTuple):
    method: str
    url: str
    headers: dict[str, str]
    content: bytes

    def json(self) -> Any:
        return msgspec.json.decode(self.content)


class TrialRun(msgspec.Struct):
    """How a run went. `output` ends with the traceback if it raised, and `refusals` name the permissions it lacked."""

    state: State = State.READY
    result: Any = None
    error: str | None = None
    output: str = ""
    refusals: list[str] = []
    notices: list[str] = []
    requests: list[Request] = []


class _Bench:
    def __init__(self, network: bool) -> None:
        self.secrets: dict[str, str] = {}
        self.answers: dict[tuple[str | None, str], Response] = {}
        self.run = TrialRun()
        self._network = network

    def refused(self, message: str) -> None:
        self.run.refusals.append(message)

    def printed(self, text: str) -> None:
        self.run.output += text

    def heard(self, change: ExtensionChange) -> None:
        if change.text is not None:
            self.run.notices.append(change.text)

    def answer(self, method: str, url: str, headers: dict[str, str], content: bytes) -> Response | None:
        self.run.requests.append(Request(method, url, headers, content))
        for address in (url, url.partition("?")[0]):
            if response := self.answers.get((method, address)) or self.answers.get((None, address)):
                return response
        if not self._network:
            raise ConnectionError(f"no answer has been set for {method} {url}")
        return None


class ExtensionTrial:
    """An extension that is installed in a scratch store until `close`.

    With `host` it is offered what that app offers. Otherwise every permission and event that it names exists.
    Requests reach the network only with `network`, and it runs where there is no sandbox only if `trusted`.
    """

    def __init__(
        self, folder: str | os.PathLike[str], *, host: App | None = None, network: bool = False, trusted: bool = False
    ) -> None:
        package = Package.read(folder)
        self._manifest = read_manifest(package)
        self.id = self._manifest.id
        if not trusted and (problem := obstacle()):
            raise Denied(f"this system cannot confine {self.id} ({problem}): it is tried only if you mark it trusted")
        self._scratch = Path(tempfile.mkdtemp(prefix="bide-trial-"))
        self._bench = _Bench(network)
        self._data: dict[str, dict[str, Any]] = {}
        self._app = App("trial", data_dir=self._scratch / "store")
        self._runtime = self._app.internals.runtime
        self._runtime.witness = Witness(str(self._scratch / "witness"))
        self._runtime.system_sensors = []
        try:
            self._make_offers(host)
            self.review = self._app.extensions.review(folder)
            self._app.extensions.install(self.review, trusted=trusted, daemon=True)
        except BaseException:
            self.close()
            raise

    def _make_offers(self, host: App | None) -> None:
        offers = self._runtime.offers
        offers.bench = self._bench
        offers.listeners.append(self._bench.heard)
        if host is None:
            self._app.extensions.event(ANY_EVENT)
            for name in filter(consent.is_the_hosts, self._manifest.permissions):
                offers.permissions[name] = Permission(f"use the app's permission {name}", background=True)
            return
        theirs = host.internals.runtime.offers
        offers.permissions |= theirs.permissions
        offers.calls |= theirs.calls
        offers.events |= theirs.events
        offers.version = theirs.version

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._app.close()
        folders.remove(self._scratch)

    def configure(self, values: Mapping[str, Any]) -> None:
        """Set settings, as a user who consents would. Secrets stay in memory."""
        self._app.extensions.review_settings(self.id, values)
        is_secret = {name: self._manifest.settings[name].type == "secret" for name in values}
        self._bench.secrets |= {name: value for name, value in values.items() if is_secret[name]}
        plain = {name: value for name, value in values.items() if not is_secret[name]}
        self._app.extensions.configure(self.id, plain, consent=True)

    def set_secret(self, name: str, value: str) -> None:
        self._bench.secrets[name] = value

    def grant_folder(self, name: str, path: str | os.PathLike[str]) -> None:
        self._app.extensions.grant_folder(self.id, name, path)

    def offer(self, name: str, function: Callable[..., Any], *, needs: str) -> None:
        """Answer `ctx.call(name, **arguments)` with `function(**arguments)`, for jobs that have the permission."""
        self._define(needs)
        self._runtime.offers.calls[name] = Call(lambda _, given: function(**msgspec.json.decode(given)), needs.lower())

    def answer(
        self,
        url: str,
        *,
        method: str | None = None,
        status: int = 200,
        headers: Mapping[str, str] | None = None,
        content: bytes | str = b"",
        json: Any = None,
    ) -> None:
        """Answer requests for that address, with or without a query. The job still needs its permission."""
        if json is not None:
            content = msgspec.json.encode(json)
        body = content.encode() if isinstance(content, str) else content
        names = {name.lower(): value for name, value in (headers or {}).items()}
        self._bench.answers[method and method.upper(), url] = Response(status, names, body, "utf-8")

    def emit(self, event: str, scope: str | None = None, *, data: Any = None, needs: str | None = None) -> None:
        """Have an event await the next run. `ctx.read` gives `data` for its handle, to jobs that have `needs`."""
        if needs is not None:
            self._define(needs)
            behind = self._data.setdefault(event, {})
            behind[scope or ""] = data
            self._app.extensions.event(event, data=behind.get, needs=needs)
        self._app.emit(event, scope=scope)

    def _define(self, permission: str) -> None:
        self._runtime.offers.permissions.setdefault(permission.lower(), Permission(permission, background=True))

    @property
    def folder(self) -> Path:
        """What the extension has as `ctx.folder`."""
        with self._runtime.read() as db:
            return folders.root(self._runtime.store, db) / self.id

    @property
    def storage(self) -> dict[str, Any]:
        """What it has committed to `ctx.storage`."""
        with self._runtime.read() as db:
            stored = {key: extensions.stored(db, self.id, key) for key in extensions.sizes(db, self.id)}
        return {key: msgspec.json.decode(value or "null") for key, value in stored.items()}

    def run(self, job: str, /, **arguments: Any) -> TrialRun:
        """Run a job now, whatever its conditions, until it ends or puts itself off."""
        target = self._app.get(job if "/" in job else f"{self.id}/{job}")
        self._start_afresh()
        payload = target.encode_arguments((), arguments)
        new = NewRun(target.name, payload, target.spec.version, origin=Origin.FORCED, unique=NEXT_RUN)
        (id,), _ = enqueue(self._runtime, target.spec, (new,))
        run, report = Run[Any](self._app.internals, id), self._bench.run
        (info,) = self._app.finish([run], wait_for_retries=False)
        report.state, report.error = info.state, info.error
        if info.state is State.READY:
            holds = self._app.why(target.name).holds
            report.error = "; ".join(hold.message for hold in holds if hold.code != "no_owner")
        elif info.state is State.SUCCEEDED:
            with suppress(RunFailed):  # The result could not be sent, as its error says.
                report.result = run.result()
        return report

    def _start_afresh(self) -> None:
        """An earlier run must not hold this one, by its retries, its strikes or the destinations that it closed."""
        self._bench.run = TrialRun()
        for info in self._app.runs(limit=2000):
            if info.state in (*PENDING, State.UNKNOWN):
                self._app.run(info.id).cancel()
        self._app.extensions.enable(self.id)
        with self._runtime.write() as db:
            extensions.save_account(db, self.id, Account())
            extensions.save_traffic(db, self.id, Traffic())
