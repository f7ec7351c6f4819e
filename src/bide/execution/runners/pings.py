"""Telling an outside monitor how a command fares, in the manner of healthchecks.io."""

import logging
import threading
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from urllib.parse import urlsplit

_TIMEOUT_SECONDS = 5.0
_PAUSES_SECONDS = (0, 1, 3)

log = logging.getLogger("bide")


class Pings:
    """Those of one attempt, in order. None delays the command or changes its outcome, and none carries its output."""

    def __init__(self, address: str, job: str, allowed: Callable[[], bool]) -> None:
        self._address, self._job, self._allowed = urlsplit(address), job, allowed
        self._id = uuid.uuid4()  # The monitor pairs a start with its end by this.
        self._last: threading.Thread | None = None

    def started(self) -> None:
        self._send("/start", tries=1)

    def succeeded(self) -> None:
        self._send("", tries=len(_PAUSES_SECONDS))

    def failed(self) -> None:
        self._send("/fail", tries=len(_PAUSES_SECONDS))

    def _send(self, suffix: str, tries: int) -> None:
        # It is no daemon, so that an owner that is about to exit still sends it.
        thread = threading.Thread(
            target=self._deliver, args=(self._last, suffix, tries), name="bide-ping", daemon=False
        )
        with suppress(RuntimeError):  # No thread can be started, and the job matters more.
            thread.start()
            self._last = thread

    def _deliver(self, earlier: threading.Thread | None, suffix: str, tries: int) -> None:
        if earlier:
            earlier.join()
        problem = None
        for pause in _PAUSES_SECONDS[:tries]:
            time.sleep(pause)
            if (problem := self._request(suffix)) is None:
                return
        log.error("%s: its ping was not delivered (%s)", self._job, problem)

    def _request(self, suffix: str) -> str | None:
        """What went wrong, in words that do not hold the address, which is a secret."""
        import httpx

        address = self._address
        query = "&".join(filter(None, (address.query, f"rid={self._id}")))
        url = address._replace(path=address.path.rstrip("/") + suffix, query=query).geturl()
        try:
            if not self._allowed():
                return None
            # A transport, unlike a client, neither logs the address nor reads proxy variables.
            with httpx.HTTPTransport() as transport:
                request = httpx.Request("GET", url, extensions={"timeout": httpx.Timeout(_TIMEOUT_SECONDS).as_dict()})
                if request.url.userinfo:
                    request = next(httpx.BasicAuth(request.url.username, request.url.password).auth_flow(request))
                status = transport.handle_request(request).status_code
        except Exception as error:  # Whatever it is, it must not reach the job.
            return type(error).__name__
        return None if 200 <= status < 300 else f"HTTP {status}"
