"""The module that an extension gets as `bide`: its context and its exceptions.

It is loaded in the sandbox, with nothing but the standard library. Nothing here enforces anything, because the host
checks every frame.
"""

import binascii
import json
import os
import socket
import sys
import time
from collections.abc import MutableMapping

TYPE_CHECKING = False  # Importing `typing` would slow each start.
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator, Mapping
    from datetime import timedelta
    from pathlib import Path
    from typing import Any, TypedDict, Unpack

    class RequestOptions(TypedDict, total=False):
        headers: dict[str, str] | None
        content: bytes | str
        json: Any


class BideError(Exception):
    pass


class Denied(BideError, PermissionError):
    """The grant does not cover it."""


class InvalidInput(BideError, ValueError):
    pass


class Cancelled(BaseException):
    """This is never raised here, since an extension is killed. It is for code that hosts run too."""


class Fail(Exception):
    def __init__(self, message: str = "", error_class: str = "permanent") -> None:
        super().__init__(message)
        self.error_class = error_class
        self.after: str | timedelta | None = None


class Retry(Fail):
    def __init__(self, message: str = "", *, after: "str | timedelta | None" = None) -> None:
        super().__init__(message, "transport" if after is None else "rate_limit")
        self.after = after


class DestinationClosed(Retry, ConnectionError):
    """The request was not sent, because the server asked for a pause or has kept failing."""


class Defer(Exception):
    def __init__(self, delay: "str | timedelta") -> None:
        self.delay = delay


class Continue(Defer):
    def __init__(self) -> None:
        super().__init__("0")


_ERRORS = {"denied": Denied, "invalid": InvalidInput, "transport": ConnectionError}


class Host:
    """The one socket that leads out of the sandbox."""

    def __init__(self, number: int) -> None:
        if sys.platform == "win32":  # The number is that of a pipe, which brings the socket.
            import msvcrt

            with open(msvcrt.open_osfhandle(number, os.O_RDONLY), "rb") as pipe:
                self._socket = socket.fromshare(pipe.read())
        else:
            self._socket = socket.socket(fileno=number)
        self._socket.setblocking(True)  # A host that has a default timeout makes non-blocking sockets.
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
        if "after" in answer:
            raise DestinationClosed(answer["message"], after=answer["after"])
        if "error" in answer:
            raise _ERRORS.get(answer["error"], BideError)(answer["message"])
        return answer["value"]


def duration_text(given: "str | timedelta | None") -> "str | None":
    if given is None:
        return None
    return f"{given.total_seconds():.3f}s" if hasattr(given, "total_seconds") else str(given)


class Response:
    def __init__(self, status: int, headers: dict[str, str], body: str, encoding: str) -> None:
        self.status = self.status_code = status
        self.encoding = encoding
        self.headers = headers
        self.content = binascii.a2b_base64(body)

    @property
    def text(self) -> str:
        return self.content.decode(self.encoding, "replace")

    def json(self) -> "Any":
        return json.loads(self.content)


class Http:
    def __init__(self, host: Host) -> None:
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
        answer = self._host.ask("http", method=method, url=url, headers=headers or {}, content=body, json=json)
        return Response(**answer)

    def get(self, url: str, **options: "Unpack[RequestOptions]") -> Response:
        return self.request("GET", url, **options)

    def head(self, url: str, **options: "Unpack[RequestOptions]") -> Response:
        return self.request("HEAD", url, **options)

    def post(self, url: str, **options: "Unpack[RequestOptions]") -> Response:
        return self.request("POST", url, **options)

    def put(self, url: str, **options: "Unpack[RequestOptions]") -> Response:
        return self.request("PUT", url, **options)

    def patch(self, url: str, **options: "Unpack[RequestOptions]") -> Response:
        return self.request("PATCH", url, **options)

    def delete(self, url: str, **options: "Unpack[RequestOptions]") -> Response:
        return self.request("DELETE", url, **options)


class Storage(MutableMapping[str, "Any"]):
    """Private JSON values by key. Changes are stored with the checkpoint."""

    def __init__(self, host: Host) -> None:
        self._host = host

    def __getitem__(self, key: str) -> "Any":
        found = self._host.ask("get", key=key)
        if not found:
            raise KeyError(key)
        return found[0]

    def __setitem__(self, key: str, value: "Any") -> None:
        self._host.ask("put", key=key, value=[value])

    def __delitem__(self, key: str) -> None:
        self._host.ask("put", key=key, value=[])

    def keys(self) -> "Any":
        return self._host.ask("keys")

    def __iter__(self) -> "Iterator[str]":
        keys: list[str] = self.keys()
        return iter(keys)

    def __len__(self) -> int:
        return len(self.keys())


class ExtensionContext:
    """What an extension's handler is given. Annotate with it to have a type checker check the handler."""

    stopping = False

    def __init__(self, host: Host, given: "dict[str, Any]", cleanups: "list[Callable[[], object]]") -> None:
        self._host = host
        self._cleanups = cleanups
        self._folder: str | None = given["folder"]
        self._folders: dict[str, str] = given["folders"]
        self.http = Http(host)
        self.storage = Storage(host)
        self.key: str = given["key"]
        self.job: str = given["job"]
        self.attempt: int = given["attempt"]
        self.last_attempt: bool = given["last_attempt"]
        self.state: dict[str, Any] = given["state"]
        self.job_state: dict[str, Any] = given["job_state"]
        self.results: Mapping[str, Any] = given["results"]
        self.settings: Mapping[str, Any] = given["settings"]
        self.event: str | None = given["event"]
        self.handles: list[str] = given["handles"]
        self.rescan: bool = given["rescan"]

    @property
    def folder(self) -> "Path":
        """The extension's own folder, which lasts between runs and updates."""
        from pathlib import Path

        if self._folder is None:
            self._host.ask("need", permission="folder")
        return Path(self._folder or "")

    @property
    def folders(self) -> "Mapping[str, Path]":
        """The folders that the user chose, by the names in the job's permissions."""
        from pathlib import Path

        return {name: Path(path) for name, path in self._folders.items()}

    def check(self) -> None:
        """This does nothing, because an extension is killed rather than asked to stop."""

    def sleep(self, length: "str | timedelta") -> None:
        time.sleep(self._host.ask("seconds", length=duration_text(length)))

    def cleanup(self, action: "Callable[[], object]") -> "Callable[[], object]":
        self._cleanups.append(action)
        return action

    def progress(self, done: "float | None" = None, total: "float | None" = None, message: object = None) -> None:
        self._host.ask("progress", done=done, total=total)

    def enqueue(self, job: str, /, *, delay: "str | timedelta | None" = None, **arguments: "Any") -> None:
        self._host.ask("enqueue", job=job, delay=duration_text(delay), arguments=arguments)

    def commit(self) -> None:
        self._host.ask("commit", state=self.state, job_state=self.job_state)

    def secret(self, name: str) -> str:
        """A reference to put in a header. The host fills in the value, which the extension never sees."""
        return f"{{secret:{name}}}"

    def call(self, name: str, /, **arguments: "Any") -> "Any":
        return self._host.ask("host", name=name, arguments=arguments)

    def read(self, handle: str) -> "Any":
        return self._host.ask("read", handle=handle)

    def notify(self, text: str) -> bool:
        """Ask the host to show one short line. Returns False if the extension has shown too many."""
        return bool(self._host.ask("notify", text=text))

    def heartbeat(self) -> None:
        self._host.ask("heartbeat")

    def promote(self, reason: str) -> None:
        self._host.ask("promote", reason=reason)


Context = ExtensionContext
