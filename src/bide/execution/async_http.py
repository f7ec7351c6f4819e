"""A job's HTTP for async handlers. Each request takes a thread, so that the route and its checks are written once."""

import asyncio
import threading
from collections.abc import Mapping
from concurrent.futures import Future
from contextvars import copy_context
from functools import partialmethod
from typing import Any

from bide.execution.http import Http, Response


class AsyncHttp:
    def __init__(self, http: Http) -> None:
        self._http = http

    async def request(
        self,
        method: str,
        url: str,
        *,
        headers: Mapping[str, str] | None = None,
        content: bytes | str = b"",
        json: Any = None,
        follow_redirects: bool = True,
    ) -> Response:
        """Raises ConnectionError if no answer comes. Any status is an answer."""
        answer: Future[Response] = Future()

        def send() -> None:
            if not answer.set_running_or_notify_cancel():
                return
            try:
                answer.set_result(
                    self._http.request(
                        method, url, headers=headers, content=content, json=json, follow_redirects=follow_redirects
                    )
                )
            except BaseException as error:
                answer.set_exception(error)

        # The loop's own executor has few threads, so slow requests there would hold up all others.
        threading.Thread(target=copy_context().run, args=(send,), name="bide-http", daemon=True).start()
        return await asyncio.wrap_future(answer)

    get = partialmethod(request, "GET")
    head = partialmethod(request, "HEAD")
    post = partialmethod(request, "POST")
    put = partialmethod(request, "PUT")
    patch = partialmethod(request, "PATCH")
    delete = partialmethod(request, "DELETE")
