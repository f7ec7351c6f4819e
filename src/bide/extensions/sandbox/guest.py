"""The sandboxed process, and the module that an extension gets as `bide`. It runs one attempt, and is not trusted.

It is started as a script with no site-packages. Nothing here enforces anything: the host checks every frame.
"""

import binascii
import importlib
import io
import json
import os
import socket
import sys
import time
from collections.abc import MutableMapping

TYPE_CHECKING = False  # importing `typing` would slow each start
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_OUTPUT_KEPT = 8000


class BideError(Exception):
    pass


class Denied(BideError, PermissionError):
    """The grant does not cover it."""


class InvalidInput(BideError, ValueError):
    pass


class Cancelled(BaseException):
    """Never raised here, since an extension is killed. It is for code that hosts run too."""


class Fail(Exception):
    def __init__(self, message: str = "", error_class: str = "permanent") -> None:
        super().__init__(message)
        self.error_class, self.after = error_class, None


class Retry(Fail):
    def __init__(self, message: str = "", *, after: "Any" = None) -> None:
        super().__init__(message, "transport" if after is None else "rate_limit")
        self.after = after


class Defer(Exception):
    def __init__(self, delay: "Any") -> None:
        self.delay = delay


class Continue(Defer):
    def __init__(self) -> None:
        super().__init__("0")


_ERRORS = {"denied": Denied, "invalid": InvalidInput, "transport": ConnectionError}


class _Host:
    def __init__(self, number: int) -> None:
        if sys.platform == "win32":  # the number is a pipe, which brings the socket
            import msvcrt

            with open(msvcrt.open_osfhandle(number, os.O_RDONLY), "rb") as pipe:
                self._socket = socket.fromshare(pipe.read())
        else:
            self._socket = socket.socket(fileno=number)
        self._socket.setblocking(True)  # a host with a default timeout makes non-blocking sockets
        self._reader = self._socket.makefile("rb")

    def receive(self) -> "Any":
        body = self._reader.read(int.from_bytes(self._reader.read(4)))
        if not body:
            os._exit(0)
        return json.loads(body)

    def send(self, call: str, /, **arguments: "Any") -> None:
        body = json.dumps({"call": call, **arguments}, allow_nan=False, ensure_ascii=False).encode(errors="replace")
        self._socket.sendall(len(body).to_bytes(4) + body)

    def ask(self, call: str, /, **arguments: "Any") -> "Any":
        self.send(call, **arguments)
        answer = self.receive()
        if "error" in answer:
            raise _ERRORS.get(answer["error"], BideError)(answer["message"])
        return answer["value"]


def _duration(given: "Any") -> "str | None":
    return (
        f"{given.total_seconds():.3f}s" if hasattr(given, "total_seconds") else given if given is None else str(given)
    )


class Response:
    def __init__(self, status: int, headers: dict[str, str], body: str, encoding: str) -> None:
        self.status = self.status_code = status
        self.encoding = encoding
        self.headers, self.content = headers, binascii.a2b_base64(body)

    @property
    def text(self) -> str:
        return self.content.decode(self.encoding, "replace")

    def json(self) -> "Any":
        return json.loads(self.content)


class Http:
    def __init__(self, host: _Host) -> None:
        self._host = host

    def request(
        self,
        method: str,
        url: str,
        *,
        headers: "dict[str, str] | None" = None,
        content: bytes | str = b"",
        json: "Any" = None,
    ) -> Response:
        body = binascii.b2a_base64(content.encode() if isinstance(content, str) else content, newline=False).decode()
        return Response(
            **self._host.ask("http", method=method, url=url, headers=headers or {}, content=body, json=json)
        )

    def __getattr__(self, method: str) -> "Callable[..., Response]":
        if method not in ("get", "head", "post", "put", "patch", "delete"):
            raise AttributeError(method)
        return lambda url, **options: self.request(method, url, **options)


class Storage(MutableMapping[str, "Any"]):
    """Private JSON values by key. Changes are stored with the checkpoint."""

    def __init__(self, host: _Host) -> None:
        self._host = host

    def __getitem__(self, key: str) -> "Any":
        if not (found := self._host.ask("get", key=key)):
            raise KeyError(key)
        return found[0]

    def __setitem__(self, key: str, value: "Any") -> None:
        self._host.ask("put", key=key, value=[value])

    def __delitem__(self, key: str) -> None:
        self._host.ask("put", key=key, value=[])

    def keys(self) -> "Any":
        return self._host.ask("keys")

    def __iter__(self) -> "Any":
        return iter(self.keys())

    def __len__(self) -> int:
        return len(self.keys())


class Context:
    stopping = False

    def __init__(self, host: _Host, given: "dict[str, Any]") -> None:
        self._host, self.http, self.storage = host, Http(host), Storage(host)
        self._cleanups: list[Callable[[], object]] = []
        self.key, self.job, self.attempt, self.last_attempt = (
            given[n] for n in ("key", "job", "attempt", "last_attempt")
        )
        self.state, self.job_state, self.results = given["state"], given["job_state"], given["results"]
        self.event, self.handles = given["event"], given["handles"]

    def check(self) -> None:
        """An extension is killed, not asked."""

    def sleep(self, length: "Any") -> None:
        time.sleep(self._host.ask("seconds", length=_duration(length)))

    def cleanup(self, action: "Callable[[], object]") -> "Callable[[], object]":
        self._cleanups.append(action)
        return action

    def progress(self, done: "float | None" = None, total: "float | None" = None, message: object = None) -> None:
        self._host.ask("progress", done=done, total=total)

    def enqueue(self, job: str, /, *, delay: "Any" = None, **arguments: "Any") -> None:
        self._host.ask("enqueue", job=job, delay=_duration(delay), arguments=arguments)

    def commit(self) -> None:
        self._host.ask("commit", state=self.state, job_state=self.job_state)

    def secret(self, name: str) -> str:
        """A reference to put in a header. The host fills in the value, which the extension never sees."""
        return f"{{secret:{name}}}"

    def call(self, name: str, /, **arguments: "Any") -> "Any":
        return self._host.ask("host", name=name, arguments=arguments)

    def read(self, handle: str) -> "Any":
        return self._host.ask("read", handle=handle)

    def heartbeat(self) -> None:
        self._host.ask("heartbeat")

    def promote(self, reason: str) -> None:
        self._host.ask("promote", reason=reason)


class _Output(io.TextIOBase):
    """Keeps the end, where a traceback would be."""

    tail = ""

    def write(self, text: str) -> int:
        self.tail = (self.tail + text[-_OUTPUT_KEPT:])[-_OUTPUT_KEPT:]
        return len(text)


def _call(ctx: Context, given: "dict[str, Any]") -> "Any":
    module, _, name = given["entry"].partition(":")
    handler, arguments = getattr(importlib.import_module(module), name), given["arguments"]
    if given["in_workflow"] and not (code := handler.__code__).co_flags & 0x08:  # it takes no **kwargs
        taken = code.co_varnames[1 : code.co_argcount + code.co_kwonlyargcount]
        arguments = {name: value for name, value in arguments.items() if name in taken}
    try:
        result = handler(ctx, **arguments)
        if (hasattr(result, "gi_frame") or hasattr(result, "ag_frame")) and result.__name__ != "<genexpr>":
            raise InvalidInput("the handler is a generator, so nothing was done: make it a plain function")
        return importlib.import_module("asyncio").run(result) if hasattr(result, "__await__") else result
    finally:
        for action in reversed(ctx._cleanups):
            action()


def _failure(error: BaseException) -> "dict[str, Any]":
    if isinstance(error, MemoryError):
        return {"ending": "over_budget"}
    importlib.import_module("traceback").print_exc()
    if isinstance(error, Fail):
        return {"ending": "failed", "error_class": error.error_class, "delay": _duration(error.after)}
    kinds = ((Denied, "permission_denied"), (InvalidInput, "invalid_input"), (ConnectionError, "transport"))
    error_class = next((name for kind, name in kinds if isinstance(error, kind)), "internal")
    return {"ending": "failed", "error_class": error_class, "kind": type(error).__name__}


def _hide_the_machine() -> None:
    """Parts of the standard library ask for these, and expect an answer that is not a refusal."""
    if sys.platform != "win32":
        system = os.uname()
        anonymous = os.uname_result((system.sysname, "sandbox", "", "", system.machine))
        os.uname = lambda: anonymous
        socket.gethostname = lambda: anonymous.nodename


def main() -> None:
    host = _Host(int(sys.argv[1]))
    sys.path.append(os.path.dirname(__file__))
    jail = importlib.import_module("jail").Jail(host.receive())
    sys.path.pop()
    del sys.modules["jail"]
    given = host.receive()
    os.chdir(given["code"])
    os.environ.clear()
    _hide_the_machine()
    jail.enter(given["code"], given["cpu"], given["memory"])
    host.send("confined")
    sys.modules["bide"] = sys.modules["__main__"]
    sys.path.insert(0, given["code"])
    sys.stdout = sys.stderr = output = _Output()
    ctx = Context(host, given)
    try:
        try:
            result = _call(ctx, given)
            end = {"ending": "succeeded", "result": result if given["in_workflow"] else None}
        except Defer as deferral:
            end = {"ending": "deferred", "delay": _duration(deferral.delay)}
        host.send("end", **end, state=ctx.state, job_state=ctx.job_state, output=output.tail)
    except BaseException as error:
        host.send("end", **_failure(error), output=output.tail)
    host.receive()  # the host reads its counters, and then kills it


if __name__ == "__main__":
    main()
