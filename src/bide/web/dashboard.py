"""The ASGI app: who may ask, what answers, and how answers are sent."""

import inspect
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime
from functools import partial
from urllib.parse import parse_qsl, quote

import jinja2
from prometheus_client import CollectorRegistry, exposition
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, RedirectResponse, Response, StreamingResponse
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import Message, Receive, Scope, Send

import bide
from bide.web import actions, extensions, fleet, formats, pages, search, settings, usage
from bide.web.guards import HEADERS, is_foreign
from bide.web.live import Changes
from bide.web.metrics import Metrics
from bide.web.site import Done, Elsewhere, Given, Page, Site, log

_PAGES: dict[str, Callable[[Site, Given], Page]] = {
    "/": pages.overview,
    "/jobs": pages.jobs,
    "/jobs/{name:path}": pages.job,
    "/runs": search.runs,
    "/failures": search.failures,
    "/bulk": search.bulk,
    "/queues": fleet.queues,
    "/queues/{name:path}": fleet.queue,
    "/owners": fleet.owners,
    "/runs/{run}": pages.run,
    "/extensions": extensions.extensions,
    "/usage": usage.usage,
    "/settings": settings.settings,
}
_LONGEST_FORM = 16 * 1024
_REFUSALS = (
    (bide.NotFound, 404, "Not found"),
    (bide.InvalidInput, 400, "That was not understood"),
    (bide.StoreError, 503, "The store cannot be used"),
    (bide.BideError, 409, "That was not done"),
)


class Dashboard:
    """`allow` is asked about every request, and may be async. Whoever it lets in can steer all of the app's jobs.

    With `stand_in`, a run that is started from a page while no owner is running is run by this process.
    `hint` rewrites the `bide` commands that pages suggest, to add `--app` and the like.
    """

    def __init__(
        self,
        app: bide.App,
        *,
        allow: Callable[[Request], bool | Awaitable[bool]],
        stand_in: bool = False,
        hint: Callable[[str], str] = str,
    ) -> None:
        self._allow, self.changes = allow, Changes(app)
        self.site = Site(app, stand_in, self.changes.announce)
        self._registry = CollectorRegistry()
        self._registry.register(Metrics(app))
        self._templates = jinja2.Environment(
            loader=jinja2.PackageLoader("bide.web"),
            autoescape=True,
            undefined=jinja2.StrictUndefined,
            auto_reload=False,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        self._templates.filters |= formats.FILTERS | {"hint": hint}
        self._routes = Starlette(
            routes=[
                *(Route(path, partial(self._show, page)) for path, page in _PAGES.items()),
                Route("/do/{action}", self._act, methods=["POST"]),
                Route("/runs/{run}/output", self._send_output),
                Route("/usage.csv", self._download_usage),
                Route("/changes", self._stream),
                Route("/metrics", self._measure),
                Mount("/static", StaticFiles(packages=[("bide.web", "static")])),
            ],
            exception_handlers={bide.BideError: self._refuse, 404: self._refuse},
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(HEADERS)
            await send(message)

        if scope["type"] != "http":
            await self._routes(scope, receive, send)
            return
        request = Request(scope)
        if is_foreign(request):
            refusal = "This request came from another site, so it was refused."
        elif not await self._allows(request):
            refusal = "You may not see this dashboard. Sign in first."
        else:
            await self._routes({**scope, "bide.root": scope.get("root_path", "")}, receive, send_guarded)
            return
        await PlainTextResponse(refusal, 403)(scope, receive, send_guarded)

    async def _allows(self, request: Request) -> bool:
        answer = await run_in_threadpool(self._allow, request)
        return bool(await answer if inspect.isawaitable(answer) else answer)

    def _render(self, request: Request, name: str, page: Page, status: int = 200) -> Response:
        shared = {
            "root": _root(request),
            "app_name": self.site.app.name,
            "now": datetime.now(UTC),
            "stale_at": None,
            "still": False,
        }
        return HTMLResponse(self._templates.get_template(f"{name}.html").render(shared | page), status)

    def _show(self, page: Callable[[Site, Given], Page], request: Request) -> Response:
        try:
            found = page(self.site, _given(request))
        except Elsewhere as elsewhere:
            return RedirectResponse(_root(request) + elsewhere.path, 303)
        status = _refusal(found["refusal"])[0] if found.get("refusal") else 200
        return self._render(request, page.__name__, {"now": self.site.app.time()} | found, status)

    def _send_output(self, request: Request) -> Response:
        return StreamingResponse(pages.output(self.site, _given(request)), media_type="text/plain")

    def _download_usage(self, request: Request) -> Response:
        headers = {"Content-Disposition": 'attachment; filename="usage.csv"'}
        return Response(usage.as_csv(self.site, _given(request)), media_type="text/csv", headers=headers)

    async def _act(self, request: Request) -> Response:
        name, body = request.path_params["action"], b""
        if name not in actions.ACTIONS:
            raise HTTPException(404)
        async for chunk in request.stream():
            if len(body := body + chunk) > _LONGEST_FORM:
                raise bide.InvalidInput("the form is too long: shorten what you typed")
        form = Given(parse_qsl(body.decode(errors="replace")))
        try:
            done = await run_in_threadpool(actions.ACTIONS[name], self.site, form)
        except Elsewhere:
            raise bide.Denied("an extension's runs are steered from its own page") from None
        log.info("from the dashboard: %s", done.message)
        self.changes.announce()  # Not every setting is one that owners hear of.
        return self._render(request, "outcome", {"title": "Done", **done._asdict()})

    def _refuse(self, request: Request, error: Exception) -> Response:
        if isinstance(error, HTTPException):
            error = bide.NotFound("there is no such page")
        status, title = _refusal(error)
        return self._render(request, "outcome", {"title": title, **Done(str(error))._asdict()}, status)

    async def _stream(self, request: Request) -> Response:
        events = self.changes.events(partial(self._allows, request))
        return StreamingResponse(events, media_type="text/event-stream", headers={"X-Accel-Buffering": "no"})

    def _measure(self, request: Request) -> Response:
        encode, content_type = exposition.choose_encoder(request.headers.get("accept", ""))
        return Response(encode(self._registry), headers={"Content-Type": content_type})


def _refusal(error: Exception) -> tuple[int, str]:
    return next((status, title) for kind, status, title in _REFUSALS if isinstance(error, kind))


def _given(request: Request) -> Given:
    return Given([*request.query_params.multi_items(), *request.path_params.items()])


def _root(request: Request) -> str:
    return quote(request.scope["bide.root"])
