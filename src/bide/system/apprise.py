"""Apprise, which speaks to push, chat and mail services. Nothing that leaves this module holds an address."""

import logging
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any
from urllib.parse import unquote

from bide.model.errors import InvalidInput

_MARKUP = 20  # This is room for what Apprise puts between a title and a body.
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

    # A redirect turns a POST into an empty GET, whose 200 would count as a delivery.
    asset = apprise.AppriseAsset(app_id="Bide", app_desc="Bide", async_mode=False, http_redirects=False)
    client = apprise.Apprise(asset=asset)
    with suppress(Exception):  # Some of its parsers raise at a malformed address, and a traceback could show it.
        if url.isprintable() and client.add(url):
            return client
    return None


def check(url: str) -> None:
    with _complaints() as complaints:
        if (client := _client(url)) is None:
            if any("disabled on this system" in complaint for complaint in complaints):
                raise InvalidInput(
                    "Apprise needs a further package for that service, or another system: its page in Apprise's "
                    "manual says which"
                )
            raise InvalidInput(
                "Apprise does not understand that address: it begins with the service, as ntfy://TOPIC, "
                "mailtos://USER:PASSWORD@HOST and jsons://HOST/PATH do"
            )
        if len(client) > 1:  # A retry for one would repeat the alert to the others.
            raise InvalidInput("that is several addresses: add each by itself")


def _fitted(service: Any, title: str, text: str) -> str:
    """Left to itself, Apprise sends a text that is too long for the service, which then refuses it at every retry."""
    from apprise import OverflowMode

    if service.overflow_mode == OverflowMode.SPLIT:
        return text
    service.overflow_mode = OverflowMode.TRUNCATE  # Escapes can still lengthen what is cut here.
    room = service.body_maxlen - len(title) - _MARKUP
    if len(text) <= room or room < 3:
        return text
    # An alert begins with the error, and ends with the last of the output and the command that shows more.
    start = min(len(text.partition("\n")[0]), room // 2)
    return f"{text[:start]}\n...\n{text[start - room :]}"


def send(url: str, title: str, text: str, trouble: bool) -> str | None:
    """What went wrong, or None."""
    with _complaints() as complaints:
        client = _client(url)
        kind = "failure" if trouble else "success"
        if client and client.notify(
            title=title, body=_fitted(client[0], title, text), notify_type=kind, body_format="text"
        ):
            return None
    problem = complaints[-1] if complaints else "the service did not take it"
    parts = re.findall(r"[^\s/:@?&=,]{4,}", url.partition("://")[2])
    for part in sorted({*parts, *map(unquote, parts)}, key=len, reverse=True):
        problem = re.sub(re.escape(part), "<hidden>", problem, flags=re.IGNORECASE)
    return problem[:300].rstrip(".")
