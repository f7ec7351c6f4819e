"""An extension's only way out. Each call is authorised afresh, against the store as it is at that moment."""

import logging
import os
import re
import threading
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any

import msgspec

from bide.execution import http
from bide.execution.destinations import LOCAL_ADDRESSES
from bide.extensions import calls, host_calls
from bide.extensions.offers import FOREGROUND, NOTICES, Offers
from bide.extensions.secrets import Secrets, names_of
from bide.extensions.settings import is_one_line
from bide.extensions.traffic import DestinationClosed, Gate, Pace
from bide.model.errors import BideError, Cancelled, Denied, InvalidInput, RouteDown
from bide.model.extension_views import ExtensionChange
from bide.model.grants import MAX_EXTENSION_PAYLOAD, Grant, Use
from bide.model.settings import Settings
from bide.model.units import Duration, Millis, format_size
from bide.model.work import Batch, Changes, Commit, CommitRequest, Committed, NewRun, Reporter
from bide.rules import authority
from bide.store import extensions, jobs, meta
from bide.store.base import Store, as_json

if TYPE_CHECKING:
    import httpx

MOST_CALLS = 10_000
_COMMIT_COSTS = 4096  # A sync writes at least a page.
# An attempt may find a destination closed or its notices used up a few times, through no fault of its own.
_FREE_REFUSALS = 3
# An attempt that asks for what it was not granted counts as at least this many refusals.
_TRESPASS = 10
_SECRET = re.compile(r"\{secret:([\w-]+)\}")
log = logging.getLogger("bide")
output_log = logging.getLogger("bide.extensions.output")
output_log.setLevel(output_log.level or logging.INFO)  # It may quote secrets, so DEBUG on a parent must not let it out.
Exchange = Callable[["httpx.Request", str, Callable[[], http.Response]], http.Response]


class Overrun(BaseException):
    """A budget is spent. It ends the attempt, and the extension gets no chance to catch it."""


class Void(BaseException):
    """The attempt has lost its authority, or is over."""


class _WrappedHttp(http.Http):
    def __init__(
        self, keys: http.RequestKeys, way: Callable[[], http.Way], count: Callable[[int], None], around: Exchange
    ) -> None:
        super().__init__(keys, way, count)
        self._around = around

    def _exchange(self, request: "httpx.Request", way: http.Way, place: str) -> http.Response:
        send = super()._exchange
        return self._around(request, place, lambda: send(request, way, place))


class Broker:
    """`over` is set when the attempt ends, and `time_left` says how soon it will time out."""

    def __init__(
        self,
        store: Store,
        offers: Offers,
        pace: Pace,
        batch: Batch,
        report: Reporter,
        over: threading.Event,
        time_left: Callable[[], Millis],
    ) -> None:
        assert batch.spec.sandboxed is not None
        self._store, self._offers, self._pace, self._report = store, offers, pace, report
        self._over, self._time_left = over, time_left
        self._slot, self._spec, self._attempt = batch.slot, batch.spec, batch.attempts[0]
        self._id, self._code = batch.spec.extension or "", batch.spec.sandboxed
        self._gate = Gate(store, self._id)
        self.settings = Settings()
        # The runner measures the extension's files, which share its budgets with what goes through here.
        self.file_writes = self.folder_size = 0
        self._network = self._writes = self._calls = self._commits = self._child_count = self._held = 0
        self._refusals = 0
        self._trespassed = False
        self._failed_requests = Counter[int]()
        self._storage: dict[str, str | None] = {}
        self._sizes: dict[str, int] | None = None
        self._children: list[NewRun] = []
        self._checkpoint = self._attempt.checkpoint
        self._request_keys = http.RequestKeys(self._attempt.key, lambda: self._checkpoint)
        self._event: str | None = None
        self._handles: dict[str, str] = {}

    def give_handles(self, event: str | None, scopes: list[str]) -> list[str]:
        """Handles are random for each attempt, so that one says nothing and links nothing."""
        self._event = event
        self._handles = {os.urandom(12).hex(): scope for scope in scopes}
        return list(self._handles)

    def used(self, cpu: Millis) -> Use:
        refusals = max(_TRESPASS, self._refusals) if self._trespassed else max(0, self._refusals - _FREE_REFUSALS)
        return Use(cpu, self._network, self._writes + self.file_writes, refusals)

    def stored_size(self) -> int:
        """What its keys and values take, with those that it has not committed yet."""
        if self._sizes is not None:
            return self._held
        with self._store.read() as db:
            return sum(extensions.sizes(db, self._id).values())

    def authorise(self) -> Grant:
        with self._store.read() as db:
            grant, self.settings, now = extensions.grant(db, self._id), meta.settings(db), db.now()
        denials = authority.denials(self._spec, grant, self.settings, now)
        if grant is None or grant.epoch != self._attempt.epoch or denials or self._over.is_set():
            raise Void(denials[0].message if denials else "its grant has changed")
        return grant

    def serve(self, call: calls.Call | calls.Mistaken) -> Any:
        self._calls += 1
        if self._calls > MOST_CALLS:
            raise Overrun(f"made more than {MOST_CALLS:,} calls")
        self.authorise()
        try:
            return self._serve(call)
        except (Denied, DestinationClosed) as refusal:
            self.count_refusal(str(refusal), trespass=isinstance(refusal, Denied))
            raise

    def count_refusal(self, message: str, trespass: bool = False) -> None:
        self._refusals += 1
        self._trespassed |= trespass
        output_log.debug("%s was refused: %s", self._spec.name, message)
        if self._offers.bench:
            self._offers.bench.refused(message)
        if self._refusals >= authority.REFUSALS_PER_STRIKE:
            raise Overrun(f"made {authority.REFUSALS_PER_STRIKE} calls that were refused or kept failing")

    def _serve(self, call: calls.Call | calls.Mistaken) -> Any:
        match call:
            case calls.Mistaken():
                raise InvalidInput(call.problem)
            case calls.Http():
                return self._http(call)
            case calls.Get() | calls.Put() | calls.Keys():
                return self._stored(call)
            case calls.Enqueue():
                return self._enqueue(call)
            case calls.Commit():
                return self._commit(call)
            case calls.Host() | calls.Read():
                return self._ask_host(call)
            case calls.Notify():
                return self._notify(call.text)
            case calls.Need():
                self.need(call.permission)
            case calls.Promote():
                self.need(FOREGROUND)
            case calls.Seconds():
                return Duration.parse(call.length, "the sleep") / 1000
        return None

    def need(self, permission: str) -> None:
        offered = self._offers.permissions.get(permission)
        if permission not in self._code.permissions or (offered and not offered.background):
            raise Denied(f"the job has no permission {permission}")

    def _http(self, call: calls.Http) -> dict[str, Any]:
        used: list[str] = []

        def resolve(reference: re.Match[str]) -> str:
            self.need(f"secret:{reference[1]}")
            with self._store.read() as db:
                secrets, is_set = Secrets(meta.uid(db), self._id), reference[1] in names_of(db, self._id)
            if bench := self._offers.bench:
                value = bench.secrets.get(reference[1])
            else:  # A keyring that was locked may still hold one that the user has removed.
                value = secrets.get(reference[1]) if is_set else None
            if not value:
                raise Denied(f"the secret {reference[1]} is not set")
            used.append(value)
            return value

        headers = {name: _SECRET.sub(resolve, value) for name, value in call.headers.items()}
        client = _WrappedHttp(self._request_keys, self._way, self._count_network, self._politely)
        status, answered, body, encoding = client.request(
            call.method, call.url, headers=headers, content=call.content, json=call.json
        )
        for secret in used:  # Some servers echo a request's headers.
            body = body.replace(secret.encode(), b"[secret]")
            answered = {name: value.replace(secret, "[secret]") for name, value in answered.items()}
        return {"status": status, "headers": answered, "body": body, "encoding": encoding}

    def _politely(self, request: "httpx.Request", place: str, send: Callable[[], http.Response]) -> http.Response:
        self._gate.require_open(place)
        if wait := self._pace.reserve(self._id, place, authority.ceiling(self.settings, "requests_per_minute")):
            way = self._way()
            self._over.wait(wait)
            if self._way() != way:  # The grant or the privacy mode may have changed during the wait.
                raise Void("its route has changed")
        bench = self._offers.bench
        try:
            response = bench and bench.answer(request.method, str(request.url), dict(request.headers), request.content)
            response = response or send()
        except ConnectionError as error:
            if not isinstance(error, RouteDown):
                self._gate.note(place, None)
            raise
        self._gate.note(place, response)
        if response.status >= 400:
            same = hash((request.method, str(request.url), request.content))
            self._failed_requests[same] += 1
            if self._failed_requests[same] > 1:
                self.count_refusal(f"{place} answered {response.status} again to the same request")
        return response

    def _notify(self, text: str) -> bool:
        self.need(NOTICES)
        if not text.strip() or not is_one_line(text):
            raise InvalidInput("a notice is one line of up to 200 characters")
        most = authority.ceiling(self.settings, "notices_per_hour")
        if not self._gate.take_notice(most):
            self.count_refusal(f"it may show {most} notices in an hour")
            return False
        if self._offers.listeners:
            self._offers.tell(ExtensionChange("notice", self._id, self._spec.name, self._attempt.run, text=text))
            return True
        from bide.system.notifications import notify

        with suppress(OSError):  # Whether there is a desktop is none of the extension's business.
            notify(f"The extension {self._id} says", text)
        return True

    def _way(self) -> http.Way:
        self.authorise()
        routed = authority.needs_route(self._spec, self.settings)
        return http.Way(routed, self.settings.route, self._code.destinations, LOCAL_ADDRESSES in self._code.permissions)

    def _count_network(self, size: int) -> None:
        self._network += size
        if self._over.is_set():
            raise Void("it is over")
        most = authority.ceiling(self.settings, "network", self._code.network)
        if self._network > most:
            raise Overrun(f"passed its network budget of {format_size(most)}")

    def _count_writes(self, size: int) -> None:
        self._writes += size
        self.check_writes()

    def check_writes(self) -> None:
        most = authority.ceiling(self.settings, "writes", self._code.writes)
        if self._writes + self.file_writes > most:
            raise Overrun(f"passed its write budget of {format_size(most)}")

    def _stored(self, call: calls.Get | calls.Put | calls.Keys) -> Any:
        with self._store.read() as db:
            if isinstance(call, calls.Get):
                value = (
                    self._storage[call.key] if call.key in self._storage else extensions.stored(db, self._id, call.key)
                )
                return [] if value is None else [msgspec.Raw(value.encode())]
            if self._sizes is None or isinstance(call, calls.Keys):  # Another of its jobs may have written.
                stored = extensions.sizes(db, self._id)
                self._sizes = {key: size for key, size in stored.items() if key not in self._storage}
                self._sizes |= {key: extensions.size_of(key, new) for key, new in self._storage.items() if new}
                self._held = sum(self._sizes.values())
        sizes = self._sizes
        if isinstance(call, calls.Keys):
            return sorted(sizes)
        value = _text(call.value[0]) if call.value else None
        size = extensions.size_of(call.key, value or "")
        self._count_writes(size)
        most = authority.ceiling(self.settings, "storage")
        held = self._held - sizes.get(call.key, 0) + (0 if value is None else size)
        if value is not None and held + self.folder_size > most:
            raise InvalidInput(f"the extension's storage is full, at {format_size(most)}: delete some keys")
        self._storage[call.key] = value
        sizes[call.key] = size
        self._held = held
        if value is None:
            del sizes[call.key]
        return None

    def _enqueue(self, call: calls.Enqueue) -> None:
        name = call.job if call.job.startswith(f"{self._id}/") else f"{self._id}/{call.job}"
        with self._store.read() as db:
            job = jobs.find(db, name)
        if job is None or job.spec.extension != self._id:
            raise Denied(f"the extension has no job {call.job!r}")
        most, deepest = authority.ceiling(self.settings, "children"), authority.ceiling(self.settings, "depth")
        if self._child_count >= most or self._attempt.depth >= deepest:
            raise Denied(f"a run may have {most} child runs, nested {deepest} deep")
        delay = Duration.optional(call.delay, "the delay")
        self._children.append(
            NewRun(name, self.bounded(call.arguments, "a child's arguments"), 1, delay=delay and int(delay))
        )
        self._child_count += 1

    def bounded(self, value: object, what: str, most: int = MAX_EXTENSION_PAYLOAD) -> str:
        text = _text(msgspec.Raw(msgspec.json.encode(value)))
        if len(text.encode()) > most:
            raise InvalidInput(f"{what} is over the limit of {format_size(most)}")
        self._count_writes(len(text))
        return text

    def changes(self, call: calls.Commit | calls.End) -> Changes:
        state, job_state = self.bounded(call.state, "ctx.state"), self.bounded(call.job_state, "ctx.job_state")
        return Changes(state, job_state, list(self._children), dict(self._storage))

    def _commit(self, call: calls.Commit) -> None:
        self._count_writes(_COMMIT_COSTS)
        answers: SimpleQueue[Committed] = SimpleQueue()
        commit = Commit(self._slot, self._attempt.run, self._commits + 1, self.changes(call), None, [])
        self._report(CommitRequest(commit, answers.put))
        answer = answers.get()
        if answer.error == "Cancelled":
            raise Void("its grant no longer holds")
        if answer.error in ("QueueFull", "QuotaFull"):
            self.count_refusal(answer.message, trespass=True)
        if answer.error:
            raise InvalidInput(
                answer.message if answer.error in ("QueueFull", "QuotaFull", "InvalidInput") else "the store refused it"
            )
        self._commits += 1
        self._children = []
        self._storage = {}
        self._checkpoint = commit.changes.checkpoint
        self._sizes = None

    def _ask_host(self, call: calls.Host | calls.Read) -> Any:
        function, timeout = self._reader_of(call) if isinstance(call, calls.Read) else self._function_of(call)
        length = min(self._time_left(), timeout or self._time_left())
        host_call = host_calls.HostCall(self._id, length, self._over)
        result = None
        try:
            with host_calls.answering(host_call), suppress(Cancelled):
                result = function()
        except (Denied, InvalidInput):
            raise
        except Exception:  # Its text is the host's, and none of the extension's business.
            log.exception("a call from the extension %s failed", self._id)
            raise BideError("the host's call failed") from None
        self.authorise()
        if host_call.stopping:
            raise ConnectionError("the host's call passed its deadline")
        return result

    def _reader_of(self, call: calls.Read) -> tuple[Callable[[], Any], None]:
        event = self._offers.events.get(self._event or "")
        if event is None or event.data is None or event.needs is None or call.handle not in self._handles:
            raise Denied("there is no data behind that handle")
        self.need(event.needs)
        return partial(event.data, self._handles[call.handle]), None

    def _function_of(self, call: calls.Host) -> tuple[Callable[[], Any], Millis | None]:
        offered = self._offers.calls.get(call.name)
        if offered is None:
            raise Denied(f"this app has no call named {call.name}")
        self.need(offered.needs)
        return partial(offered.invoke, self._id, as_json(call.arguments)), offered.timeout


def _text(value: msgspec.Raw) -> str:
    """The value is checked by decoding it, so that nothing is stored that could not be read back."""
    try:
        return as_json(msgspec.json.decode(value))
    except (ValueError, RecursionError):
        raise InvalidInput("a value is not plain JSON") from None
