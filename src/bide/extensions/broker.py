"""An extension's only way out. Each call is authorised afresh, against the store as it is at that moment."""

import logging
import os
import re
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any

import msgspec

from bide.execution import http
from bide.execution.destinations import LOCAL_ADDRESSES
from bide.extensions import calls
from bide.extensions.offers import Offers
from bide.extensions.secrets import Secrets
from bide.model.errors import BideError, Denied, InvalidInput
from bide.model.grants import MAX_EXTENSION_PAYLOAD, Grant
from bide.model.records import Cause
from bide.model.settings import Settings
from bide.model.triggers import Event
from bide.model.units import Duration, format_size
from bide.model.work import Batch, Changes, Commit, CommitRequest, Committed, NewRun, Reporter
from bide.rules import authority
from bide.store import extensions, jobs, meta
from bide.store.base import Store, as_json

MOST_CALLS = 10_000
_COMMIT_COSTS = 4096  # a sync writes a page at least
_SECRET = re.compile(r"\{secret:([\w-]+)\}")
log = logging.getLogger("bide")


class Overrun(BaseException):
    """A budget is spent. It ends the attempt, and the extension gets no chance to catch it."""


class Void(BaseException):
    """The attempt has lost its authority, or is over."""


class Broker:
    def __init__(
        self, store: Store, offers: Offers, batch: Batch, report: Reporter, is_over: Callable[[], bool]
    ) -> None:
        self._store, self._offers, self._report, self._is_over = store, offers, report, is_over
        self._slot, self._spec, self._attempt = batch.slot, batch.spec, batch.attempts[0]
        assert batch.spec.sandboxed is not None
        self._id, self._code = batch.spec.extension or "", batch.spec.sandboxed
        self.settings = Settings()
        self.network = self.writes = self._calls = self._commits = self._child_count = self._held = 0
        self._storage: dict[str, str | None] = {}
        self._sizes: dict[str, int] | None = None
        self._children: list[NewRun] = []
        self._checkpoint = self._attempt.checkpoint
        self._request_keys = http.RequestKeys(self._attempt.key, lambda: self._checkpoint)
        cause = msgspec.json.decode(self._attempt.cause, type=Cause) if self._attempt.cause else None
        listens = [trigger for trigger in self._spec.on if isinstance(trigger, Event)]
        self.event = next((trigger.name for trigger in listens if cause and cause.trigger == trigger.describe()), None)
        # Random for each attempt, so that a handle says nothing and links nothing.
        self.handles = {os.urandom(12).hex(): scope for scope in (cause.scopes or () if cause and self.event else ())}

    def authorise(self) -> Grant:
        with self._store.read() as db:
            grant, self.settings, now = extensions.grant(db, self._id), meta.settings(db), db.now()
        denials = authority.denials(self._spec, grant, self.settings, now)
        if grant is None or grant.epoch != self._attempt.epoch or denials or self._is_over():
            raise Void(denials[0].message if denials else "its grant has changed")
        return grant

    def serve(self, call: calls.Call | calls.Mistaken) -> Any:
        self._calls += 1
        if self._calls > MOST_CALLS:
            raise Overrun(f"made more than {MOST_CALLS:,} calls")
        self.authorise()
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
                secrets = Secrets(meta.uid(db), self._id)
            if not (value := secrets.get(reference[1])):
                raise Denied(f"the secret {reference[1]} is not set")
            used.append(value)
            return value

        headers = {name: _SECRET.sub(resolve, value) for name, value in call.headers.items()}
        client = http.Http(self._request_keys, self._way, self._count_network)
        status, answered, body, encoding = client.request(
            call.method, call.url, headers=headers, content=call.content, json=call.json
        )
        for secret in used:  # some servers echo a request's headers
            body = body.replace(secret.encode(), b"[secret]")
            answered = {name: value.replace(secret, "[secret]") for name, value in answered.items()}
        return {"status": status, "headers": answered, "body": body, "encoding": encoding}

    def _way(self) -> http.Way:
        self.authorise()
        routed = authority.needs_route(self._spec, self.settings)
        return http.Way(routed, self.settings.route, self._code.destinations, LOCAL_ADDRESSES in self._code.permissions)

    def _count_network(self, size: int) -> None:
        self.network += size
        if self._is_over():
            raise Void("it is over")
        if self.network > (most := authority.ceiling(self.settings, "network", self._code.network)):
            raise Overrun(f"passed its network budget of {format_size(most)}")

    def _count_writes(self, size: int) -> None:
        self.writes += size
        if self.writes > (most := authority.ceiling(self.settings, "writes", self._code.writes)):
            raise Overrun(f"passed its write budget of {format_size(most)}")

    def _stored(self, call: calls.Get | calls.Put | calls.Keys) -> Any:
        with self._store.read() as db:
            if isinstance(call, calls.Get):
                value = (
                    self._storage[call.key] if call.key in self._storage else extensions.stored(db, self._id, call.key)
                )
                return [] if value is None else [msgspec.Raw(value.encode())]
            if self._sizes is None or isinstance(call, calls.Keys):  # another of its jobs may have written
                stored = extensions.sizes(db, self._id)
                self._sizes = {key: size for key, size in stored.items() if key not in self._storage}
                self._sizes |= {key: extensions.size_of(key, new) for key, new in self._storage.items() if new}
                self._held = sum(self._sizes.values())
        sizes = self._sizes
        if isinstance(call, calls.Keys):
            return sorted(sizes)
        value = _text(call.value[0]) if call.value else None
        self._count_writes(size := extensions.size_of(call.key, value or ""))
        most = authority.ceiling(self.settings, "storage")
        held = self._held - sizes.get(call.key, 0) + (0 if value is None else size)
        if value is not None and held > most:
            raise InvalidInput(f"the extension's storage is full, at {format_size(most)}: delete some keys")
        self._storage[call.key], sizes[call.key], self._held = value, size, held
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

    def bounded(self, value: object, what: str) -> str:
        text = _text(msgspec.Raw(msgspec.json.encode(value)))
        if len(text.encode()) > MAX_EXTENSION_PAYLOAD:
            raise InvalidInput(f"{what} is over the limit of {format_size(MAX_EXTENSION_PAYLOAD)}")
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
        if answer.error:
            raise InvalidInput(
                answer.message if answer.error in ("QueueFull", "InvalidInput") else "the store refused it"
            )
        self._commits, self._children, self._storage = self._commits + 1, [], {}
        self._checkpoint, self._sizes = commit.changes.checkpoint, None

    def _ask_host(self, call: calls.Host | calls.Read) -> Any:
        try:
            if isinstance(call, calls.Read):
                event = self._offers.events.get(self.event or "")
                if event is None or event.data is None or event.needs is None or call.handle not in self.handles:
                    raise Denied("there is no data behind that handle")
                self.need(event.needs)
                return event.data(self.handles[call.handle])
            if call.name not in self._offers.calls:
                raise Denied(f"this app has no call named {call.name}")
            self.need(self._offers.calls[call.name].needs)
            return self._offers.calls[call.name].invoke(self._id, as_json(call.arguments))
        except (Denied, InvalidInput):
            raise
        except Exception:  # its text is the host's, and none of the extension's business
            log.exception("a call from the extension %s failed", self._id)
            raise BideError("the host's call failed") from None


def _text(value: msgspec.Raw) -> str:
    """Checked by decoding it, so that nothing is stored that could not be read back."""
    try:
        return as_json(msgspec.json.decode(value))
    except (ValueError, RecursionError):
        raise InvalidInput("a value is not plain JSON") from None
