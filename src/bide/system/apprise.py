"""Apprise, which speaks to push, chat and mail services. Nothing that leaves this module holds an address."""

import logging
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from bide.model.errors import InvalidInput

_one_at_a_time = threading.Lock()


class _Complaints(logging.Handler):
    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.messages: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        self.messages.append(record.getMessage())


def _quotes_no_request(record: logging.LogRecord) -> bool:
    return record.levelno >= logging.ERROR


@contextmanager
def _complaints() -> Iterator[list[str]]:
    """Apprise tells what went wrong only in its log, where it may quote the address, as urllib3 does in its own."""
    handler, log = _Complaints(), logging.getLogger("apprise")
    requests = logging.getLogger("urllib3.connectionpool")
    with _one_at_a_time:
        requests.addFilter(_quotes_no_request)
        propagated, log.propagate = log.propagate, False
        log.addHandler(handler)
        try:
            yield handler.messages
        finally:
            requests.removeFilter(_quotes_no_request)
            log.removeHandler(handler)
            log.propagate = propagated


def _client(url: str) -> Any:
    import apprise

    client = apprise.Apprise(asset=apprise.AppriseAsset(app_id="Bide", app_desc="Bide", async_mode=False))
    return client if url.isprintable() and client.add(url) else None


def check(url: str) -> None:
    with _complaints():
        if _client(url) is None:
            raise InvalidInput(
                "Apprise does not understand that address: it begins with the service, as ntfy://TOPIC, "
                "mailtos://USER:PASSWORD@HOST and jsons://HOST/PATH do"
            )


def send(url: str, title: str, text: str, trouble: bool) -> str | None:
    """What went wrong, or None."""
    with _complaints() as complaints:
        client = _client(url)
        kind = "failure" if trouble else "success"
        if client and client.notify(title=title, body=text, notify_type=kind, body_format="text"):
            return None
    problem = complaints[-1] if complaints else "the service did not take it"
    for part in sorted(re.findall(r"[^\s/:@?&=,]{4,}", url.partition("://")[2]), key=len, reverse=True):
        problem = problem.replace(part, "<hidden>")
    return problem[:300].rstrip(".")
