"""HTTP on a job's behalf: by the anonymous route if there is one, and only to the destinations that it may reach."""

import json
import socket
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from datetime import datetime
from functools import cache, partialmethod
from hashlib import sha256
from typing import TYPE_CHECKING, Any, NamedTuple

from bide.execution.destinations import is_local, is_plainly_local, origin
from bide.execution.route import answers
from bide.model import extras
from bide.model.errors import Denied, InvalidInput, RouteDown
from bide.model.units import Millis

if TYPE_CHECKING:
    import ssl

    import httpx

_READS = ("GET", "HEAD", "OPTIONS")
_METHODS = (*_READS, "POST", "PUT", "PATCH", "DELETE")
_OURS = {"host", "content-length", "transfer-encoding", "connection", "upgrade", "te", "expect", "accept-encoding"}
_ABOUT_THE_BODY = ("content-type", "content-encoding")
_MOST_REDIRECTS = 5
_LARGEST = 64 * 1024 * 1024


class Response(NamedTuple):
    status: int
    headers: dict[str, str]  # The names are in lower case.
    content: bytes
    encoding: str  # This is what its Content-Type says.

    @property
    def status_code(self) -> int:
        return self.status

    @property
    def text(self) -> str:
        return self.content.decode(self.encoding, "replace")

    def json(self) -> Any:
        return json.loads(self.content)


class Way(NamedTuple):
    """How the next request may travel. With no `destinations`, anywhere."""

    routed: bool
    route: str | None
    destinations: Collection[str] | None = None
    local_addresses: bool = True
    public_only: bool = False  # Not even an address that is plainly local may be reached.


@cache
def _trust() -> "ssl.SSLContext":
    import httpx

    return httpx.create_ssl_context()


class RequestKeys:
    """The Idempotency-Key of each of an attempt's requests.

    A receiver drops a write whose key it has seen, and a retry may go on from any point. So a write is known by what
    it says, by the checkpoint that it follows, and by how often it has been said since, with other writes in between.
    """

    def __init__(self, key: str, checkpoint: Callable[[], str | None]) -> None:
        self._key, self._checkpoint, self._last, self._times = key, checkpoint, "", Counter[str]()

    def of(self, request: "httpx.Request") -> str:
        if request.method in _READS:
            return self._key
        head = f"{self._checkpoint() or {}} {request.method} {request.url} "
        said = sha256(head.encode() + request.content).hexdigest()[:20]
        self._times[said] += said != self._last
        self._last = said
        return f"{self._key}-{said}-{self._times[said]}"


class Http:
    """`way` is asked before each request and each redirect. `count` is told of bytes, and raises to stop them."""

    def __init__(
        self, keys: RequestKeys, way: Callable[[], Way], count: Callable[[int], None] = lambda size: None
    ) -> None:
        self._keys, self._way, self._count = keys, way, count

    def request(
        self,
        method: str,
        url: str,
        *,
        headers: Mapping[str, str] | None = None,
        content: bytes | str = b"",
        json: Any = None,
        follow_redirects: bool = True,
        public_only: bool = False,
    ) -> Response:
        """Raises ConnectionError if no answer comes. Any status is an answer.

        With `public_only`, an address on this device or a private network raises Denied, whatever name leads to it.
        """
        import httpx

        method, given = method.upper(), {name.lower(): value for name, value in (headers or {}).items()}
        if method not in _METHODS or any(name in _OURS or name.startswith("proxy-") for name in given):
            raise InvalidInput(
                f"a request's method is one of {', '.join(_METHODS)}, and its framing headers are Bide's"
            )
        try:
            # Nothing is compressed, so that the bytes that are counted are the bytes that are held.
            fixed = {"accept-encoding": "identity", "user-agent": "bide"}
            request = httpx.Request(method, url, headers=fixed | given, content=content or None, json=json)
            fixed["idempotency-key"] = key = self._keys.of(request)
            request.headers.setdefault("idempotency-key", key)
            for _ in range(_MOST_REDIRECTS + 1):
                response = self._send(request, public_only)
                if (
                    not follow_redirects
                    or response.status not in (301, 302, 303, 307, 308)
                    or "location" not in response.headers
                ):
                    return response
                request = _redirected(request, response, fixed)
        except (httpx.InvalidURL, httpx.LocalProtocolError, UnicodeError):  # Its words may quote a secret.
            raise InvalidInput("the request's address or one of its headers is not valid") from None
        raise ConnectionError(f"there were more than {_MOST_REDIRECTS} redirects")

    get, head, post = partialmethod(request, "GET"), partialmethod(request, "HEAD"), partialmethod(request, "POST")
    put, patch, delete = (
        partialmethod(request, "PUT"),
        partialmethod(request, "PATCH"),
        partialmethod(request, "DELETE"),
    )

    def _send(self, request: "httpx.Request", public_only: bool) -> Response:
        way, url = self._way()._replace(public_only=public_only), request.url
        host = url.raw_host.decode()
        place = origin(url.scheme, host, url.port)
        if url.scheme not in ("http", "https") or not host or url.userinfo:
            raise InvalidInput("a request's address starts with http:// or https://, and has no user or password")
        if way.destinations is not None and place not in way.destinations:
            raise Denied(f"the job has no permission network:{place}")
        if public_only and is_plainly_local(place):
            raise Denied(f"{host} is a local address")
        if way.routed and way.route is None:
            raise RouteDown("anonymous mode is on, and no route is set")
        return self._exchange(request, way, place)

    def _exchange(self, request: "httpx.Request", way: Way, place: str) -> Response:
        """Send one request that has been allowed. A subclass may wrap this, to pace its requests."""
        import httpx

        url = request.url
        host = url.raw_host.decode()
        failures = _failures_of_route() if way.routed else (httpx.TransportError,)
        self._count(len(request.content) + len(url.raw_path) + sum(len(k) + len(v) for k, v in request.headers.raw))
        # The route looks the name up. Otherwise we do, once, and connect to the very address that we checked.
        hosts = [host] if way.routed else _addresses(host, way.local_addresses or is_plainly_local(place))
        if way.public_only and not way.routed and any(map(is_local, hosts)):
            raise Denied(f"{host} leads to a local address")
        with httpx.HTTPTransport(verify=_trust(), proxy=way.route if way.routed else None) as transport:
            for address in hosts:
                extensions = {"sni_hostname": host, "timeout": httpx.Timeout(30, connect=10).as_dict()}
                pinned = httpx.Request(
                    request.method,
                    url.copy_with(host=address),
                    headers=request.headers,
                    content=request.content,
                    extensions=extensions,
                )
                try:
                    return self._read(transport.handle_request(pinned))
                except httpx.LocalProtocolError:
                    raise
                except failures as error:
                    unreached = isinstance(error, httpx.ConnectError | httpx.ConnectTimeout)
                    if way.routed and not answers(way.route):
                        raise RouteDown("the anonymous route is down") from None
                    if not unreached or address == hosts[-1]:
                        raise ConnectionError(f"{place} did not answer ({type(error).__name__})") from None
        raise ConnectionError(f"{place} has no address")

    def _read(self, response: "httpx.Response") -> Response:
        body = bytearray()
        self._count(sum(len(name) + len(value) for name, value in response.headers.raw))
        for chunk in response.iter_raw():
            self._count(len(chunk))
            body += chunk
            if len(body) > _LARGEST:
                raise ConnectionError("the answer is over 64 MiB")
        return Response(response.status_code, dict(response.headers), bytes(body), response.encoding or "utf-8")


def _failures_of_route() -> tuple[type[Exception], ...]:
    """What a routed request may raise. Without the SOCKS library there is no route, so nothing is sent."""
    if not extras.is_installed("extensions"):
        raise RouteDown(extras.advice("extensions", "the anonymous route"))
    from httpx import TransportError
    from socksio import SOCKSError

    return TransportError, SOCKSError


def _addresses(host: str, may_be_local: bool) -> list[str]:
    try:
        found = list(
            dict.fromkeys(str(entry[4][0]) for entry in socket.getaddrinfo(host, None, type=socket.SOCK_STREAM))
        )
    except OSError:
        raise ConnectionError(f"the name {host} was not found") from None
    if not may_be_local and any(map(is_local, found)):
        raise Denied(f"{host} leads to a local address, and the job has no permission local-addresses")
    return found


def _redirected(request: "httpx.Request", response: Response, fixed: dict[str, str]) -> "httpx.Request":
    import httpx

    old, new = request.url, request.url.join(response.headers["location"])
    same_place = (old.scheme, old.host, old.port) == (new.scheme, new.host, new.port)
    kept = {name: value for name, value in request.headers.items() if same_place and name not in _OURS}
    if response.status in (307, 308):
        kept |= {name: value for name, value in request.headers.items() if name in _ABOUT_THE_BODY}
        return httpx.Request(request.method, new, headers=fixed | kept, content=request.content)
    return httpx.Request("HEAD" if request.method == "HEAD" else "GET", new, headers=fixed | kept)


def retry_after(header: str, now: datetime) -> Millis | None:
    """How long a Retry-After header asks for, whether it gives seconds or a date."""
    from email.utils import parsedate_to_datetime

    try:
        seconds = int(header) if header.strip().isdecimal() else (parsedate_to_datetime(header) - now).total_seconds()
    except (ValueError, TypeError, OverflowError):
        return None
    return max(0, round(seconds * 1000))
